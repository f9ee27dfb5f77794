//! The cloud as its computes would report it if every instance in the ledger had been built.

use foldhash::HashSet;
use uuid::Uuid;

use super::index::Index;
use super::record::LedgerAllocation;
use crate::engine::resident::add_hardware;
use crate::model::suggest::unknown;
use crate::model::{
    COMPUTE_STATUS_DISABLED, Fault, FleetUpdate, GroupRule, HostInstances, HostStatus, Member, Name, Node, Request,
    ServerGroup, Service, Timestamp, Tree,
};
use crate::standalone::cloud::{Cloud, Host, HostFacts};

#[derive(Clone, Copy)]
pub struct Usage<'a> {
    pub cloud: &'a Cloud,
    pub index: &'a Index,
    pub now: Timestamp,
}

impl Usage<'_> {
    pub fn node(self, uuid: Uuid) -> Option<Node> {
        let mut node = self.cloud.node(uuid)?;
        if let Some(usage) = self.index.node_usage(uuid) {
            node.add_sizes(usage.instances.len() as i64, usage.vcpus, usage.memory_mb, usage.disk_gb);
            self.particular(uuid)
                .for_each(|allocation| add_hardware(&mut node, allocation.numa.as_ref(), &allocation.devices));
        }
        Some(node)
    }

    /// The node as if some instances were not on it.
    pub fn node_without(self, uuid: Uuid, is_left_out: impl Fn(Uuid) -> bool) -> Option<Node> {
        let mut node = self.cloud.node(uuid)?;
        let staying = self.index.instances_on(uuid).iter().filter(|instance| !is_left_out(**instance));
        for allocation in staying.filter_map(|instance| self.index.allocation_on(*instance, uuid)) {
            node.add_sizes(1, allocation.vcpus, allocation.memory_mb, allocation.disk_gb);
            add_hardware(&mut node, allocation.numa.as_ref(), &allocation.devices);
        }
        Some(node)
    }

    fn particular(&self, node: Uuid) -> impl Iterator<Item = &LedgerAllocation> {
        let instances = self.index.node_usage(node).into_iter().flat_map(|usage| &usage.particular);
        instances.filter_map(move |instance| self.index.allocation_on(*instance, node))
    }

    pub fn tree(self, root: Uuid) -> Option<Tree> {
        let mut tree = self.cloud.tree(root)?;
        tree.providers.iter_mut().for_each(|provider| self.index.charge(provider));
        let record = self.cloud.nodes.get(&root).and_then(|slot| self.index.host(&slot.host));
        let traits = &mut tree.providers[0].traits;
        if record.is_some_and(|record| record.cordoned)
            && let Err(position) = traits.binary_search_by(|name| (**name).cmp(COMPUTE_STATUS_DISABLED))
        {
            traits.insert(position, COMPUTE_STATUS_DISABLED.into());
        }
        Some(tree)
    }

    /// Unlike the cloud, this heeds changes that are not yet committed.
    pub fn has_host(self, name: &str) -> bool {
        let is_in_the_file = || self.cloud.hosts.get(name).is_some_and(|host| !host.facts.is_reported);
        match self.index.host(name) {
            Some(record) => !record.removed && (record.report.is_some() || is_in_the_file()),
            None => is_in_the_file(),
        }
    }

    pub fn service(self, name: &str, facts: &HostFacts) -> Service {
        let mut service = facts.service.clone();
        if let Some(record) = self.index.host(name) {
            service.disabled |= record.cordoned;
            service.disabled_reason = record.reason.clone().or(service.disabled_reason);
            // Each host has a time of its own, so `service_down_time` must have no say.
            service.last_seen = record.has_expired(self.now).then_some(Timestamp::UNIX_EPOCH);
        }
        service
    }

    pub fn status(self, name: &str, facts: &HostFacts) -> HostStatus {
        match self.index.host(name) {
            record if facts.service.forced_down || record.is_some_and(|it| it.has_expired(self.now)) => {
                HostStatus::Down
            }
            Some(record) if record.cordoned => HostStatus::Cordoned,
            _ if facts.service.disabled => HostStatus::Disabled,
            _ => HostStatus::Up,
        }
    }

    /// Adds some trees, their nodes and the instances of those nodes' hosts. What the cloud lacks is reported as gone.
    pub fn report(self, roots: impl IntoIterator<Item = Uuid>, update: &mut FleetUpdate) {
        let mut hosts_done = HashSet::default();
        for root in roots {
            update.trees.push((root, self.tree(root)));
            update.nodes.push((root, self.node(root)));
            let host = self.cloud.nodes.get(&root).and_then(|slot| self.cloud.hosts.get_key_value(&slot.host));
            if let Some((name, host)) = host.filter(|(name, host)| host.nodes.len() == 1 || hosts_done.insert(*name)) {
                update.instances.push((name.clone(), self.instances(host)));
            }
        }
    }

    /// Adds what no claim changes of a host.
    pub fn report_host(self, name: &Name, update: &mut FleetUpdate) {
        let host = self.cloud.hosts.get(name);
        update.services.push((name.clone(), host.map(|host| self.service(name, &host.facts))));
        update.memberships.push((name.clone(), host.map_or(Vec::new(), |host| host.facts.aggregate_ids.clone())));
        update.instances.extend(host.is_none().then(|| (name.clone(), HostInstances::default())));
    }

    fn instances(self, host: &Host) -> HostInstances {
        let mut instances = HostInstances::clone(&host.facts.instances);
        for &node in &host.nodes {
            instances.uuids.extend(self.index.instances_on(node));
            for property in self.particular(node).flat_map(|allocation| &allocation.image_properties) {
                let count = instances.image_properties.entry(property.clone()).or_default();
                *count = count.saturating_add(1);
            }
        }
        if host.nodes.len() > 1 || !host.facts.instances.uuids.is_empty() {
            instances.uuids.sort();
            instances.uuids.dedup();
        }
        instances
    }

    /// A group that the cloud file does not define has the policy of its members, for as long as it has any.
    pub fn check_policy(self, request: &Request) -> Result<(), Fault> {
        let Some(ServerGroup { uuid: Some(uuid), policy, .. }) = request.group else { return Ok(()) };
        if self.cloud.catalog.group_with_uuid(uuid).is_some() {
            return Ok(());
        }
        let is_other = |member: &Uuid| request.claimants().is_none_or(|ours| ours.len() > 1 || ours[0] != *member);
        match self.rule_of(uuid, is_other) {
            Some(theirs) if theirs != policy => {
                let name = request.extras.group_name.clone().unwrap_or_else(|| uuid.to_string().into());
                Err(Fault::invalid(format!("server group {name:?} has another policy: {theirs}")))
            }
            _ => Ok(()),
        }
    }

    /// The policy with which a group's members were placed, going by those that `counts`.
    pub fn rule_of(self, group: Uuid, counts: impl Fn(&Uuid) -> bool) -> Option<GroupRule> {
        self.index
            .members(group)
            .filter(counts)
            .find_map(|member| self.index.record(member)?.about()?.request?.group_rule())
    }

    pub fn unknown_host(self, host: &str) -> Fault {
        Fault::nova("HostNotFound", unknown("host", host, self.cloud.hosts.keys().map(|name| &**name)))
    }

    pub fn members(self, group: &ServerGroup) -> Vec<Member> {
        let defined = group.uuid.and_then(|uuid| self.cloud.catalog.group_with_uuid(uuid));
        let mut instances = group.members.clone();
        instances.extend(defined.iter().flat_map(|defined| &defined.members));
        instances.extend(group.uuid.into_iter().flat_map(|uuid| self.index.members(uuid)));
        instances.sort();
        instances.dedup();
        let mut members = Vec::with_capacity(instances.len());
        for instance in instances {
            let allocations = self.index.allocations(instance).iter();
            members.extend(allocations.map(|allocation| Member::settled(instance, allocation.host.clone())));
            members.extend(self.cloud.residents.get(&instance).into_iter().flatten().cloned());
        }
        members
    }
}
