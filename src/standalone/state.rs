//! A cloud, the copy of its ledger, and which of their changes the fleet still lacks.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{SubsecRound, Utc};
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::cloud::Cloud;
use super::ledger::{Draft, Index, Usage};
use super::reported;
use super::store::StoredAnswer;
use crate::model::{FlavorUse, FleetUpdate, Name, Timestamp};
use crate::scheduler::NodeQuery;

pub struct State {
    file: Arc<Cloud>,
    /// The file's cloud with the ledger's hosts. It is the very same until one of them differs.
    pub cloud: Arc<Cloud>,
    pub index: Index,
    /// The hosts that `cloud` does not have from the file, each with its description, or `None` if it is removed.
    differences: HashMap<Name, Option<Name>>,
    unreported: Unreported,
}

#[derive(Default)]
struct Unreported {
    is_everything: bool,
    /// Whether the cells or the aggregates may have changed.
    has_layout: bool,
    hosts: BTreeSet<Name>,
    /// Trees that have been described anew, have gone, or have been read by `read_nodes`.
    roots: Vec<Uuid>,
}

/// To the millisecond, as the ledger shows it.
pub fn now() -> Timestamp {
    Utc::now().trunc_subsecs(3)
}

impl State {
    pub fn new(file: Arc<Cloud>) -> Self {
        let (index, differences) = Default::default();
        let unreported = Unreported { is_everything: true, ..Unreported::default() };
        Self { cloud: file.clone(), file, index, differences, unreported }
    }

    pub fn usage(&self) -> Usage<'_> {
        Usage { cloud: &self.cloud, index: &self.index, now: Utc::now() }
    }

    pub fn draft(&mut self, answers: HashMap<Uuid, StoredAnswer>) -> Draft<'_> {
        Draft::new(&self.file, &self.cloud, &mut self.index, now(), answers)
    }

    pub fn replace_file(&mut self, file: Arc<Cloud>) {
        self.unreported.is_everything = true;
        self.unreported.hosts.extend(self.cloud.hosts.keys().filter(|host| !file.hosts.contains_key(*host)).cloned());
        self.unreported.roots.extend(self.cloud.roots().filter(|root| file.root_of(*root) != Some(*root)));
        (self.cloud, self.file, self.differences) = (file.clone(), file, HashMap::default());
        let names: Vec<Name> = self.index.host_names().cloned().collect();
        self.index.touched_hosts.extend(names);
        self.settle();
    }

    /// Brings the cloud up to date with the hosts in the index.
    pub fn settle(&mut self) {
        self.index.expire(Utc::now());
        for name in std::mem::take(&mut self.index.touched_hosts) {
            let record = self.index.host(&name).filter(|record| record.removed || record.report.is_some());
            let difference = record.map(|record| record.report.as_ref().map(|report| report.description.clone()));
            if self.differences.get(&name) != difference.as_ref() {
                self.describe(&name, difference);
            }
            self.unreported.hosts.insert(name);
        }
    }

    fn describe(&mut self, name: &Name, difference: Option<Option<Name>>) {
        let cloud = Arc::make_mut(&mut self.cloud);
        self.unreported.roots.extend(cloud.hosts.get(name).into_iter().flat_map(|host| &host.nodes));
        self.unreported.has_layout = true;
        reported::remove(cloud, name);
        match &difference {
            None => reported::restore(cloud, &self.file, name),
            Some(None) => {}
            Some(Some(description)) => {
                if let Err(why) = reported::add(cloud, &self.file, description) {
                    tracing::warn!(
                        host = &**name,
                        "a reported host does not suit this worker's cloud file, and is left out: {why}"
                    );
                }
            }
        }
        match difference {
            Some(difference) => self.differences.insert(name.clone(), difference),
            None => self.differences.remove(name),
        };
    }

    pub fn refresh(&mut self) -> FleetUpdate {
        let Unreported { is_everything, has_layout, hosts, roots: described } = std::mem::take(&mut self.unreported);
        let (cloud, touched) = (&self.cloud, std::mem::take(&mut self.index.touched));
        let mut roots: Vec<Uuid> = touched.into_iter().filter_map(|uuid| cloud.root_of(uuid)).collect();
        roots.extend(described);
        let mut arrivals = std::mem::take(&mut self.index.arrivals);
        // New hosts join the fleet in the order in which they are reported, which is the order of hosts that tie.
        roots.extend(hosts.iter().filter_map(|host| cloud.hosts.get(host)).flat_map(|host| &host.nodes));
        let (mut update, usage, mut seen) = (FleetUpdate::default(), self.usage(), HashSet::default());
        if is_everything {
            roots.retain(|root| cloud.root_of(*root) != Some(*root));
            update.versions = Some(cloud.versions);
            cloud
                .hosts
                .keys()
                .filter(|host| !hosts.contains(*host))
                .for_each(|host| usage.report_host(host, &mut update));
            self.warn_of_strays();
        }
        roots.retain(|root| seen.insert(*root));
        usage.report(
            roots.into_iter().chain(cloud.roots().take(if is_everything { usize::MAX } else { 0 })),
            &mut update,
        );
        hosts.iter().for_each(|host| usage.report_host(host, &mut update));
        arrivals.retain(|arrival| !is_everything && !seen.contains(&arrival.node));
        update.arrivals = arrivals;
        update.flavors =
            self.index.flavors().map(|of_ledger| FlavorUse::summed(of_ledger.chain(&cloud.flavors).cloned()));
        if is_everything || has_layout {
            (update.cells, update.aggregates) = (Some(cloud.cells.clone()), Some(cloud.aggregates.clone()));
        }
        update
    }

    /// Leaves the aggregates out, since only a refresh can change them.
    pub fn read_nodes(&mut self, query: &NodeQuery) -> FleetUpdate {
        let mut roots: HashSet<Uuid> = query.nodes.iter().map(|node| node.uuid).collect();
        roots.extend(query.also_providers.iter().map(|&uuid| self.cloud.root_of(uuid).unwrap_or(uuid)));
        // The next refresh must not tell of arrivals there, since the fleet may have them from this read.
        self.unreported.roots.extend(&roots);
        self.unreported.hosts.extend(query.nodes.iter().map(|node| node.host.clone()));
        let mut update = FleetUpdate::default();
        self.usage().report(roots, &mut update);
        query.nodes.iter().for_each(|node| self.usage().report_host(&node.host, &mut update));
        update
    }

    /// See [`crate::scheduler::Source::vacated`].
    pub fn vacated(&self, instance: Uuid) -> Option<FleetUpdate> {
        let (usage, cloud) = (self.usage(), &self.cloud);
        let held: Vec<_> = self.index.record(instance)?.claims().collect();
        let (cells, aggregates) = (Some(cloud.cells.clone()), Some(cloud.aggregates.clone()));
        let mut update = FleetUpdate { versions: Some(cloud.versions), cells, aggregates, ..FleetUpdate::default() };
        let sharing = cloud.exact_trees.keys().filter(|root| !cloud.nodes.contains_key(*root));
        usage.report(held.iter().map(|held| held.node).chain(sharing.copied()), &mut update);
        held.iter().for_each(|held| usage.report_host(&held.host, &mut update));
        for (uuid, node) in &mut update.nodes {
            *node = usage.node_without(*uuid, |other| other == instance);
        }
        update.instances.iter_mut().for_each(|(_, instances)| instances.uuids.retain(|other| *other != instance));
        for provider in update.trees.iter_mut().flat_map(|(_, tree)| tree).flat_map(|tree| &mut tree.providers) {
            let uuid = provider.uuid;
            provider.consumers.retain(|other| *other != instance);
            for (_, share) in held.iter().flat_map(|held| held.amounts.by_provider()).filter(|it| it.0 == uuid) {
                provider.charge(&share.map(|(class, amount)| (class.clone(), amount)).collect(), -1);
            }
        }
        Some(update)
    }

    fn warn_of_strays(&self) {
        let nodes = self.index.occupied_nodes().filter(|node| !self.cloud.nodes.contains_key(node)).count();
        if nodes > 0 {
            tracing::warn!(
                nodes,
                "the ledger has instances on nodes that the cloud file lacks; they stay until released"
            );
        }
    }
}
