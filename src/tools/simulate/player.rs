//! Places and removes a trace's instances with the real engine. Each is built the moment it is placed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use uuid::Uuid;

use super::trace::Trace;
use crate::catalog::{ANONYMOUS, add_device_groups};
use crate::engine::query::{self, Queries};
use crate::engine::{self, DecisionInput, Detail, Policy, resident};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Fault, Held, NetworkNeeds, Request, Timestamp};
use crate::scheduler::sandbox::Sandbox;

pub struct Player<'a> {
    trace: &'a Trace,
    policy: &'a Policy,
    fleet: Fleet,
    /// By flavor. There are no queries for one that is refused before any host is looked at.
    requests: Vec<(Request, Option<Queries>)>,
    rng: fastrand::Rng,
    /// By number in the trace.
    living: BTreeMap<usize, (NodeIndex, Held)>,
    /// Times that are not negative sort as their bits do.
    departures: BinaryHeap<Reverse<(u64, usize)>>,
    pub hosts_in_use: usize,
    pub most_on_a_host: usize,
}

impl<'a> Player<'a> {
    pub fn new(trace: &'a Trace, fleet: Fleet, policy: &'a Policy, adds_device_groups: bool, seed: u64) -> Self {
        let prepare = |request: &Request| {
            let (project_id, user_id) = (ANONYMOUS.into(), ANONYMOUS.into());
            let mut request = Request { project_id, user_id, ..request.clone() };
            let is_valid = !(adds_device_groups && policy.pci_in_placement) || add_device_groups(&mut request).is_ok();
            let queries = query::translate(&request, &fleet, policy, &NetworkNeeds::default());
            (request, queries.ok().filter(|_| is_valid))
        };
        let requests = trace.flavors.iter().map(|demand| prepare(&demand.request)).collect();
        let (rng, living, departures) = (fastrand::Rng::with_seed(seed), BTreeMap::new(), BinaryHeap::new());
        Self { trace, policy, fleet, requests, rng, living, departures, hosts_in_use: 0, most_on_a_host: 0 }
    }

    /// Where the flavor's next instance would go. The engine is told of no flavor before it has been asked for.
    fn choose(&mut self, flavor: usize, instance: Uuid) -> Result<Option<(NodeIndex, Held)>, Fault> {
        let (request, Some(queries)) = &mut self.requests[flavor] else { return Ok(None) };
        (request.instance_uuid, request.instance_uuids) = (Some(instance), Some(vec![instance]));
        self.fleet.count_flavor(request, 0);
        let input = DecisionInput::new(request, self.policy, Some(queries), None, Timestamp::UNIX_EPOCH);
        let mut decision = match engine::decide(&mut self.fleet, &DecisionInput { seed: self.rng.u64(..), ..input }).0 {
            Ok(decision) => decision,
            Err(fault @ Fault::Internal(_)) => return Err(fault),
            Err(_) => return Ok(None),
        };
        self.fleet.withdraw(&decision.tickets);
        let Some(claim) = decision.claims.pop() else { return Ok(None) };
        let fit = |id| {
            Some((
                id,
                resident::fit(
                    &self.fleet.host(id).node,
                    request,
                    Arc::unwrap_or_clone(claim.allocation),
                    self.policy.pack_numa_cells,
                )?,
            ))
        };
        Ok(self.fleet.id_of(claim.node).and_then(fit))
    }

    /// Why no host would take the flavor, if none would.
    pub fn objection(&mut self, flavor: usize) -> Result<Option<String>, Fault> {
        if self.choose(flavor, Uuid::max())?.is_some() {
            return Ok(None);
        }
        let mut sandbox = Sandbox::new(self.fleet.clone(), self.policy, Timestamp::UNIX_EPOCH);
        let (result, report) = sandbox.decide(&self.requests[flavor].0, None, Detail::Reasons);
        let cause = report.main_cause.map(|cause| cause.to_string()).or(result.err().map(|fault| fault.to_string()));
        Ok(Some(cause.unwrap_or_else(|| "the chosen host lacks its NUMA cells or devices".into())))
    }

    /// Whether the request with this number is placed.
    pub fn arrive(&mut self, number: usize) -> Result<bool, Fault> {
        let arrival = self.trace.arrivals[number];
        let Some((id, held)) = self.choose(arrival.flavor, uuid(number))? else { return Ok(false) };
        let request = &self.requests[arrival.flavor].0;
        resident::arrive(&mut self.fleet, id, uuid(number), &request.flavor, &held);
        self.fleet.count_flavor(request, 1);
        let count = self.fleet.host(id).node.num_instances as usize;
        (self.hosts_in_use, self.most_on_a_host) =
            (self.hosts_in_use + usize::from(count == 1), self.most_on_a_host.max(count));
        self.living.insert(number, (id, held));
        self.departures.extend(arrival.end.map(|end| Reverse((end.to_bits(), number))));
        Ok(true)
    }

    /// Removes the instances that have ended by the time this request comes.
    pub fn depart_before(&mut self, number: usize) {
        let now = self.trace.arrivals[number].start.to_bits();
        while let Some(&Reverse((_, leaver))) = self.departures.peek().filter(|next| next.0.0 <= now) {
            self.departures.pop();
            let Some((id, held)) = self.living.remove(&leaver) else { continue };
            let request = &self.requests[self.trace.arrivals[leaver].flavor].0;
            resident::leave(&mut self.fleet, id, uuid(leaver), &request.flavor, &held);
            self.fleet.count_flavor(request, -1);
            self.hosts_in_use -= usize::from(self.fleet.host(id).node.num_instances == 0);
        }
    }
}

fn uuid(number: usize) -> Uuid {
    Uuid::from_u128(number as u128 + 1)
}
