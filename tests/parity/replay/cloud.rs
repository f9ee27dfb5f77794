//! A recorded cloud as a scheduler's source and ledger.

use std::io::Write;
use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::driver::candidates::all_candidates;
use crate::engine::candidates::Search;
use crate::fleet::Providers;
use crate::model::{
    AllocationCandidates, Caller, CandidateQuery, Claim, Fault, FleetUpdate, Inventory, Member, NetworkNeeds, Node,
    Request, Resources, ServerGroup,
};
use crate::scheduler::{ClaimError, Earlier, Intent, Ledger, NodeQuery, Receipt, Refresh, Refused, Source};
use crate::standalone::{Access, Location, Standalone};

/// What `novasched snapshot` wrote, read once for all the cases of its world.
pub struct Snapshot {
    file: Arc<Standalone>,
    everything: FleetUpdate,
    providers: Providers,
    /// Capacity less usage, by provider.
    pub free: HashMap<Uuid, Resources>,
}

impl Snapshot {
    pub async fn read(text: &str) -> Self {
        let mut written = tempfile::NamedTempFile::new().unwrap();
        written.write_all(text.as_bytes()).unwrap();
        let file = Standalone::open(&Location::beside(written.path().into()), Access::ReadOnly, false).unwrap();
        let mut everything = file.refresh(Refresh::Full).await.unwrap();
        // Equal weights keep the order of the nodes, and Nova was made to order them by name.
        everything.nodes.sort_by_key(|(_, node)| node.as_ref().map(|node| node.name.clone()));

        let mut providers = Providers::default();
        for (root, tree) in everything.trees.clone() {
            providers.put(root, tree);
        }
        let left = |it: &Inventory| {
            (it.class.clone(), ((it.total - it.reserved) as f64 * it.allocation_ratio) as i64 - it.used)
        };
        let all = everything.trees.iter().flat_map(|(_, tree)| tree).flat_map(|tree| &tree.providers);
        let free = all.map(|provider| (provider.uuid, provider.inventories.iter().map(left).collect())).collect();
        Self { file, everything, providers, free }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.everything.nodes.iter().flat_map(|(_, node)| node)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Mirror,
    Ask,
}

/// The cloud during one call.
pub struct Cloud {
    pub snapshot: Arc<Snapshot>,
    pub mode: Mode,
    pub neutron: Result<NetworkNeeds, Fault>,
    /// The claims that stand, each with its project and user. None is ever refused.
    pub claims: Mutex<Vec<(Claim, [String; 2])>>,
}

#[async_trait]
impl Source for Cloud {
    async fn refresh(&self, _: Refresh) -> Result<FleetUpdate, Fault> {
        let mut update = self.snapshot.everything.clone();
        if self.mode == Mode::Ask {
            update.trees.clear();
        }
        Ok(update)
    }

    async fn read_nodes(&self, query: &NodeQuery) -> Result<FleetUpdate, Fault> {
        let wanted = self.snapshot.nodes().filter(|node| query.nodes.iter().any(|it| it.uuid == node.uuid));
        Ok(FleetUpdate { nodes: wanted.map(|node| (node.uuid, Some(node.clone()))).collect(), ..Default::default() })
    }

    async fn locate_members(&self, group: &ServerGroup) -> Result<Vec<Member>, Fault> {
        self.snapshot.file.locate_members(group).await
    }

    async fn network_needs(&self, _: &Request, _: &Caller) -> Result<NetworkNeeds, Fault> {
        self.neutron.clone()
    }

    fn mirrors_providers(&self) -> bool {
        self.mode == Mode::Mirror
    }

    /// The mirror's search stands in for Placement. The `candidates` oracle shows that they agree.
    async fn ask(&self, query: &CandidateQuery, _: &Caller) -> Result<AllocationCandidates, Fault> {
        let Snapshot { providers, free, .. } = &*self.snapshot;
        let search = Search::new(providers, query);
        let allocations = self.snapshot.nodes().flat_map(|node| all_candidates(&search, providers, node.uuid));
        Ok(AllocationCandidates { allocations: allocations.collect(), free: free.clone(), truncated: false })
    }

    async fn reload(&self) -> Result<(), Fault> {
        Ok(())
    }
}

#[async_trait]
impl Ledger for Cloud {
    async fn earlier(&self, _: &[Uuid], _: &Caller) -> Result<Earlier, Fault> {
        unreachable!("a recorded call has no id")
    }

    async fn refuse(&self, _: Refused<'_>, _: &Caller) -> Result<bool, Fault> {
        unreachable!("a recorded call has no id")
    }

    async fn claim(&self, claims: &[Claim], request: &Request, _: &Caller, _: &Intent) -> Result<Receipt, ClaimError> {
        let owner = [request.project_id.clone(), request.user_id.clone()];
        self.claims.lock().extend(claims.iter().map(|claim| (claim.clone(), owner.clone())));
        Ok(Receipt::default())
    }

    async fn undo(&self, _: &Receipt, _: &Caller) -> Result<bool, Fault> {
        Err(Fault::Internal("nothing races with a replayed call, so it has no reason to undo a claim".into()))
    }
}
