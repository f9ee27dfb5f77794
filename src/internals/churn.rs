//! A fleet in use with many flavors, in which instances come and go, for the benchmark of the packing strategy.

use std::sync::Arc;
use std::time::Instant;

use uuid::Uuid;

use crate::catalog::{Catalog, Order};
use crate::engine::{self, DecisionInput, Policy, packing, query, resident};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Allocation, Held, NetworkNeeds, Request, Size};
use crate::scheduler::empty_fleet;
use crate::standalone::file::CloudFile;
use crate::standalone::fleet_of;

pub struct Churn {
    fleet: Fleet,
    policy: Policy,
    flavors: Vec<Request>,
    living: Vec<(Uuid, usize, NodeIndex, Held)>,
    rng: fastrand::Rng,
}

impl Churn {
    /// Each host is given random instances, up to a random share of its memory, so that hardly two have the same room.
    /// That is the strategy's worst case.
    ///
    /// # Panics
    /// If there are no hosts.
    pub fn new(hosts: usize, flavors: u32, packs: bool) -> Self {
        let text = format!("hosts: [{{name: h, count: {hosts}, vcpus: 64, memory: 256GiB, disk: 8TiB}}]");
        let mut policy = Policy::default();
        if packs {
            packing::adopt(&mut policy, 8);
        }
        let mut fleet = empty_fleet(&policy);
        fleet.apply(fleet_of(CloudFile::read(text.as_bytes()).unwrap()).unwrap(), Instant::now());
        let flavor = |number: u32| {
            let (vcpus, gib) = (1 + number % 10, i64::from(1 + number / 10));
            let (memory, disk) = (Size::from_mib(i64::from(vcpus) * gib * 512), Size::from_mib(gib * 10_240));
            let order = Order { vcpus: Some(vcpus), memory: Some(memory), disk: Some(disk), ..Order::default() };
            Catalog::default().build_request(&order, false).unwrap()
        };
        let (flavors, rng) = ((0..flavors).map(flavor).collect(), fastrand::Rng::with_seed(0));
        let mut churn = Self { fleet, policy, flavors, living: Vec::new(), rng };
        for id in 0..hosts as NodeIndex {
            let keeps_free = churn.rng.i64(50..200) * 1024;
            while churn.fleet.host(id).node.free_ram_mb > keeps_free {
                let flavor = churn.rng.usize(..churn.flavors.len());
                let amounts = query::of_flavor(&churn.flavors[flavor]).unwrap().amounts();
                churn.arrive(flavor, id, Allocation::on(churn.fleet.host(id).node.uuid, amounts));
            }
        }
        churn
    }

    fn arrive(&mut self, flavor: usize, id: NodeIndex, allocation: Allocation) {
        let (uuid, request) = (Uuid::from_u128(self.rng.u128(..)), &self.flavors[flavor]);
        let held = Held { by_provider: allocation.by_provider, ..Held::default() };
        resident::arrive(&mut self.fleet, id, uuid, &request.flavor, &held);
        self.fleet.count_flavor(request, 1);
        self.living.push((uuid, flavor, id, held));
    }

    /// Removes a random instance, and places one of a random flavor.
    ///
    /// # Panics
    /// If that is refused.
    pub fn step(&mut self) {
        let (uuid, flavor, id, held) = self.living.swap_remove(self.rng.usize(..self.living.len()));
        resident::leave(&mut self.fleet, id, uuid, &self.flavors[flavor].flavor, &held);
        self.fleet.count_flavor(&self.flavors[flavor], -1);
        let flavor = self.rng.usize(..self.flavors.len());
        let request = &self.flavors[flavor];
        let queries = query::translate(request, &self.fleet, &self.policy, &NetworkNeeds::default()).unwrap();
        let input = DecisionInput::new(request, &self.policy, Some(&queries), None, chrono::Utc::now());
        let mut decision = engine::decide(&mut self.fleet, &input).0.unwrap();
        self.fleet.withdraw(&decision.tickets);
        let claim = decision.claims.remove(0);
        self.arrive(flavor, self.fleet.id_of(claim.node).unwrap(), Arc::unwrap_or_clone(claim.allocation));
    }
}
