//! The engine alone, on a cloud file, for its benchmark.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use crate::catalog::Catalog;
use crate::engine::{self, DecisionInput, Policy, filters, query};
use crate::fleet::Fleet;
use crate::model::{NetworkNeeds, Request};
use crate::scheduler::{Refresh, Source};
use crate::standalone::{Access, Location, Standalone};

pub struct Engine {
    fleet: Fleet,
    policy: Policy,
    catalog: Arc<Catalog>,
}

pub struct Prepared(Request);

impl Engine {
    /// Gives every host a different load, so that each default weigher has something to tell apart.
    ///
    /// # Panics
    /// If the file cannot be used.
    pub fn load(cloud_file: &Path) -> Self {
        let cloud = Standalone::open(&Location::beside(cloud_file.into()), Access::ReadOnly, false).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let mut update = runtime.block_on(cloud.refresh(Refresh::Full)).unwrap();
        let mut rng = fastrand::Rng::with_seed(0);
        for node in update.nodes.iter_mut().filter_map(|(_, node)| node.as_mut()) {
            node.vcpus_used = rng.i64(0..node.vcpus);
            node.free_ram_mb = rng.i64(0..node.memory_mb);
            node.free_disk_mb = rng.i64(0..node.free_disk_mb);
            (node.num_instances, node.io_ops) = (rng.i64(5..15), rng.i64(0..2));
        }
        let mut fleet = Fleet::new(Arc::new(|node, claim| engine::occupy(node, claim, false)));
        fleet.apply(update, Instant::now());
        let mut policy = Policy::default();
        policy.filters.extend(filters::named("NUMATopologyFilter"));
        Self { fleet, policy, catalog: cloud.catalog() }
    }

    /// # Panics
    /// If `order` is not a plain JSON request.
    pub fn prepare(&self, order: &str) -> Prepared {
        let request = self.catalog.build_request(&serde_json::from_str(order).unwrap(), false).unwrap();
        Prepared(Request { wants_alternates: true, ..request })
    }

    /// Translates, decides and withdraws the claims again. Returns how many hosts were chosen, alternates included.
    ///
    /// # Panics
    /// If the request is refused.
    pub fn decide(&mut self, Prepared(request): &Prepared) -> usize {
        let queries = query::translate(request, &self.fleet, &self.policy, &NetworkNeeds::default()).unwrap();
        let input = DecisionInput::new(request, &self.policy, Some(&queries), None, chrono::Utc::now());
        let decision = engine::decide(&mut self.fleet, &input).0.unwrap();
        self.fleet.withdraw(&decision.tickets);
        decision.selections.iter().map(Vec::len).sum()
    }
}
