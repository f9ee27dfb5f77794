//! Takes a source's update into the fleet.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use uuid::Uuid;

use super::in_flight::Origin;
use super::{Fleet, HostFacts, HostState, NodeIndex, NodeSummary};
use crate::model::{Aggregate, Arrival, Cell, FleetUpdate, Name, Node, Tree, sorted};

/// Longer than any read takes, so that no older one can still arrive.
const UPDATE_LIFETIME: Duration = Duration::from_secs(600);

/// A thing that updates replace as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Cells,
    Aggregates,
    Membership(Name),
    Service(Name),
    HostInstances(Name),
    Node(Uuid),
    Tree(Uuid),
}

/// What one update has touched so far.
#[derive(Default)]
struct Touched {
    nodes: HashSet<Uuid>,
    /// Nodes whose cell, aggregates or providers changed, which deriving them again does not notice.
    changed: HashSet<Uuid>,
    /// Every node holds the position of its cell, so all must be derived again.
    cells: bool,
}

impl Fleet {
    /// Applies an update whose read began at `began`, except to things of which a later read has been applied.
    /// Its arrivals always count.
    pub fn apply(&mut self, update: FleetUpdate, began: Instant) {
        let mut touched = Touched::default();
        self.revision += 1;
        if let Some(versions) = update.versions.filter(|versions| *versions != self.versions) {
            (self.versions, self.versions_revised) = (versions, self.revision);
        }
        if let Some(cells) = update.cells.filter(|_| self.is_newest(Subject::Cells, began)) {
            self.put_cells(cells, &mut touched);
        }
        if let Some(aggregates) = update.aggregates.filter(|_| self.is_newest(Subject::Aggregates, began)) {
            self.put_aggregates(aggregates, &mut touched);
        }
        if let Some(flavors) = update.flavors {
            self.put_flavors(flavors);
        }
        for (host, mut ids) in update.memberships {
            ids.sort_unstable();
            ids.dedup();
            self.revise_facts(Subject::Membership, host, began, &mut touched, |facts| facts.aggregate_ids = ids);
        }
        for (host, service) in update.services {
            self.revise_facts(Subject::Service, host, began, &mut touched, |facts| facts.service = service);
        }
        for (host, instances) in update.instances {
            self.revise_facts(Subject::HostInstances, host, began, &mut touched, |facts| {
                facts.instances = Arc::new(instances)
            });
        }
        for (uuid, node) in update.nodes {
            if self.is_newest(Subject::Node(uuid), began) {
                self.put_node(uuid, node);
                touched.nodes.insert(uuid);
            }
        }
        for claim in update.unreported {
            touched.nodes.insert(claim.node);
            self.begin_adopted(claim, began, Origin::Ledger);
        }
        for (root, tree) in update.trees {
            if self.is_newest(Subject::Tree(root), began) {
                self.put_tree(root, tree, began, &mut touched);
            }
        }
        if !update.arrivals.is_empty() {
            self.put_arrivals(update.arrivals, &mut touched);
        }
        for (node, consumers) in update.consumers {
            self.check_allocations(node, began, |consumer| consumers.contains(&consumer));
            touched.nodes.insert(node);
        }
        self.settle(&touched, began);
    }

    /// Drops bookkeeping that can no longer matter, and claims that have been in flight for too long.
    pub fn tidy(&mut self, now: Instant, claim_timeout: Duration) {
        self.read_at.retain(|_, began| now.saturating_duration_since(*began) < UPDATE_LIFETIME);
        self.shared_revised.retain(|_, (_, began)| now.saturating_duration_since(*began) < UPDATE_LIFETIME);
        self.expire_claims(now, claim_timeout);
    }

    fn is_newest(&mut self, subject: Subject, began: Instant) -> bool {
        let newest = self.read_at.entry(subject).or_insert(began);
        *newest = began.max(*newest);
        *newest == began
    }

    fn put_cells(&mut self, cells: Vec<Cell>, touched: &mut Touched) {
        let old = std::mem::replace(&mut self.cells, cells);
        touched.cells = old != self.cells;
        if touched.cells {
            let is_changed = |cell: &&Cell| !old.contains(cell) || !self.cells.contains(cell);
            let changed: HashSet<Uuid> = old.iter().chain(&self.cells).filter(is_changed).map(|it| it.uuid).collect();
            let nodes = self.hosts.iter().map(|host| &host.reported).filter(|node| changed.contains(&node.cell));
            touched.changed.extend(nodes.map(|node| node.uuid));
        }
    }

    fn put_aggregates(&mut self, aggregates: Arc<Vec<Aggregate>>, touched: &mut Touched) {
        let changed = self.aggregates.replace(aggregates);
        if !changed.is_empty() {
            self.aggregates_revised = self.revision;
            let members = self.facts.values().filter(|facts| facts.aggregate_ids.iter().any(|id| changed.contains(id)));
            touched.changed.extend(members.flat_map(|facts| &facts.nodes));
        }
    }

    fn revise_facts(
        &mut self,
        subject: fn(Name) -> Subject,
        host: Name,
        began: Instant,
        touched: &mut Touched,
        revise: impl FnOnce(&mut HostFacts),
    ) {
        if self.is_newest(subject(host.clone()), began) {
            touched.nodes.extend(self.facts.get(&host).into_iter().flat_map(|facts| &facts.nodes));
            self.edit_facts(host, revise);
        }
    }

    fn edit_facts(&mut self, host: Name, edit: impl FnOnce(&mut HostFacts)) {
        let facts = self.facts.entry(host.clone()).or_default();
        edit(facts);
        if facts.nodes.is_empty() && *facts == HostFacts::default() {
            self.facts.remove(&host);
        }
    }

    fn put_node(&mut self, uuid: Uuid, node: Option<Node>) {
        let known = self.id_of(uuid);
        let old_host = known.map(|id| self.host(id).reported.host.clone());
        let new_host = node.as_ref().map(|node| node.host.clone());
        if old_host != new_host {
            if let Some(host) = old_host {
                self.edit_facts(host, |facts| facts.nodes.retain(|node| *node != uuid));
            }
            if let Some(host) = new_host {
                self.edit_facts(host, |facts| facts.nodes.push(uuid));
            }
        }
        match (known, node.map(Arc::new)) {
            (Some(id), Some(node)) => self.hosts[id as usize].reported = node,
            (None, Some(node)) => self.add_node(node),
            (Some(id), None) => self.remove_node(id),
            (None, None) => {}
        }
    }

    fn add_node(&mut self, node: Arc<Node>) {
        self.id_of_node.insert(node.uuid, self.hosts.len() as NodeIndex);
        self.hosts.push(HostState {
            node: node.clone(),
            service: None,
            instances: Arc::default(),
            expected: Default::default(),
            reported: node,
            revised: self.revision,
        });
        self.summaries.push(NodeSummary::default());
        self.weigher_inputs.iter_mut().for_each(|column| column.push(0.0));
    }

    fn remove_node(&mut self, id: NodeIndex) {
        let index = id as usize;
        self.id_of_node.remove(&self.hosts.swap_remove(index).reported.uuid);
        self.summaries.swap_remove(index);
        for column in &mut self.weigher_inputs {
            column.swap_remove(index);
        }
        if let Some(moved) = self.hosts.get(index) {
            self.id_of_node.insert(moved.reported.uuid, id);
        }
    }

    fn put_tree(&mut self, root: Uuid, tree: Option<Tree>, began: Instant, touched: &mut Touched) {
        let providers = tree.as_ref().map_or(&[][..], |tree| &tree.providers);
        let consumes = |consumer| providers.iter().any(|provider| provider.consumers.binary_search(&consumer).is_ok());
        self.check_allocations(root, began, consumes);
        touched.nodes.insert(root);
        let mut shared = Vec::new();
        if self.id_of(root).is_none() {
            let old = self.providers.tree_of(root).and_then(|id| self.providers.tree(id));
            shared.extend(old.iter().flat_map(|tree| &tree.providers).chain(providers).map(|provider| provider.uuid));
        }
        if self.providers.put(root, tree) {
            touched.changed.insert(root);
            self.shared_revised.extend(shared.into_iter().map(|provider| (provider, (self.revision, began))));
        }
    }

    fn put_arrivals(&mut self, mut arrivals: Vec<Arrival>, touched: &mut Touched) {
        let placeholders = (Arc::<Node>::default(), Arc::default());
        arrivals.sort_unstable_by_key(|arrival| arrival.node.as_u128());
        let by_node = || arrivals.chunk_by(|one, next| one.node == next.node);
        by_node().for_each(|arrivals| self.prefetch(arrivals[0].node));
        for arrivals in by_node() {
            self.providers.count_arrivals(arrivals[0].node, arrivals);
            let Some(id) = self.id_of(arrivals[0].node) else { continue };
            let host = &mut self.hosts[id as usize];
            // Without these second pointers, both can be changed in place. They come back when the node is derived.
            (host.node, host.instances) = placeholders.clone();
            let node = Arc::make_mut(&mut host.reported);
            let facts = self.facts.get_mut(&node.host).expect("a host's facts list its nodes");
            let instances = Arc::make_mut(&mut facts.instances);
            for arrival in arrivals {
                node.add_sizes(1, arrival.vcpus, arrival.memory_mb, arrival.disk_gb);
                // The host may list it already, if the update has replaced another of its nodes.
                sorted::count(&mut instances.uuids, arrival.instance, 1);
            }
            touched.nodes.extend(&facts.nodes);
        }
    }

    /// Reads what an arrival changes. In so short a loop the processor waits for the memory of many nodes at once.
    fn prefetch(&self, node: Uuid) {
        let root = self.providers.reported_with(node).and_then(|tree| tree.providers.first());
        let used = root.map(|root| root.inventories.iter().fold(0, |all, it| all ^ it.used));
        black_box((used, root.and_then(|root| root.consumers.last().copied())));
        if let Some(HostState { reported, instances, .. }) = self.id_of(node).map(|id| self.host(id)) {
            let facts = self.facts.get(&reported.host).map(|facts| facts.nodes.len());
            black_box((Arc::strong_count(reported), reported.vcpus_used, instances.uuids.last().copied(), facts));
        }
    }

    fn settle(&mut self, touched: &Touched, began: Instant) {
        for &node in touched.nodes.union(&touched.changed) {
            self.retire_reported_claims(node, began);
            if let Some(id) = self.id_of(node)
                && (self.derive(id) || touched.changed.contains(&node))
            {
                self.hosts[id as usize].revised = self.revision;
            }
        }
        // Unused classes pile up as hosts move between aggregates. At most one class for each node can be in use.
        if touched.cells || self.aggregates.classes().len() > 2 * self.hosts.len() + 64 {
            self.aggregates.forget_classes();
            for id in 0..self.hosts.len() as NodeIndex {
                self.derive(id);
            }
        }
    }
}
