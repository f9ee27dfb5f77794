//! Accepts or refuses claims. It makes the checks of Placement and of the compute, and notes what they rest on.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::record::LedgerAllocation;
use super::usage::Usage;
use super::{Claiming, group_guard};
use crate::engine::domains::failure_domain;
use crate::engine::resident::devices_taken;
use crate::engine::{skips_filters, take_hardware};
use crate::fleet::Headroom;
use crate::model::numa::GuestNuma;
use crate::model::pci::PciPool;
use crate::model::{Claim, Fault, GroupRule, Image, Member, Name, Node, Request, Tree, python};
use crate::scheduler::ClaimError;
use crate::standalone::store::{Guard, Key, Kind};

/// Judges the claims of one request in turn. Each must be in the ledger's index before the next is judged, and after
/// a refusal the admission is of no more use.
pub struct Admission<'a> {
    request: &'a Request,
    pack_numa_cells: bool,
    image_properties: Vec<(Name, Name)>,
    /// By host, the members of the request's group, if its policy is a hard one.
    members: HashMap<Name, HashSet<Uuid>>,
    rule: Option<GroupRule>,
    /// The instance and node of each claim. What an instance already has on that node is about to be replaced.
    claimed: HashSet<(Uuid, Uuid)>,
    /// The nodes whose NUMA cells or devices have been claimed so far. Building a node takes time in proportion to its
    /// instances, so it is done once.
    nodes: HashMap<Uuid, Node>,
    /// By node, its providers as the cloud file describes them.
    trees: HashMap<Uuid, Tree>,
    guards: Vec<(Key, Guard)>,
}

impl<'a> Admission<'a> {
    pub fn new(usage: Usage<'_>, claiming: &'a Claiming) -> Result<Self, ClaimError> {
        let Claiming { claims, request, .. } = claiming;
        usage.check_policy(request).map_err(ClaimError::Failed)?;
        let is_hard = |rule| matches!(rule, GroupRule::Affinity | GroupRule::AntiAffinity { .. });
        let rule =
            request.group.as_ref().map(|group| group.policy).filter(|rule| is_hard(*rule) && !skips_filters(request));
        let counts = rule.is_some() || claiming.separates_domains || request.extras.spread.is_some();
        let located = request.group.as_ref().filter(|_| counts).map_or(Vec::new(), |group| usage.members(group));
        if has_a_domain_grown(usage, claiming, &located) {
            return Err(ClaimError::Outdated);
        }
        // Such a member is on two hosts, and nobody knows yet on which it will stay.
        let is_on_its_way = |member: &&Member| {
            let record = usage.index.record(member.instance).filter(|record| record.claims().count() > 1);
            record.and_then(|record| record.about()?.migration).is_some()
                && claims.iter().all(|it| it.instance != member.instance)
        };
        if let Some(Member { instance, .. }) =
            located.iter().find(is_on_its_way).filter(|_| rule == Some(GroupRule::Affinity))
        {
            let why =
                format!("Instance {instance} of this affinity group is being moved; confirm or revert that first.");
            return Err(ClaimError::Failed(Fault::nova("InstanceInvalidState", why)));
        }
        let mut members = HashMap::<Name, HashSet<Uuid>>::default();
        for member in located {
            members.entry(member.host).or_default().insert(member.instance);
        }
        let guards = request.group.iter().map(|group| {
            let uuid = group.uuid.unwrap_or_default();
            // A group's first member sets its policy.
            let is_exact = counts || usage.index.members(uuid).next().is_none();
            (group_guard(uuid), Guard { tolerance: if is_exact { 0 } else { i64::MAX }, ..Guard::EXACT })
        });
        Ok(Self {
            request,
            pack_numa_cells: claiming.pack_numa_cells,
            image_properties: stored_properties(&request.image),
            members,
            rule,
            claimed: claims.iter().map(|claim| (claim.instance, claim.node)).collect(),
            nodes: HashMap::default(),
            trees: HashMap::default(),
            guards: guards.collect(),
        })
    }

    /// What to record for a claim.
    pub fn admit(&mut self, usage: Usage<'_>, claim: &Claim) -> Result<LedgerAllocation, ClaimError> {
        self.try_to_admit(usage, claim).map_err(|provider| ClaimError::Refused { providers: vec![provider] })
    }

    pub fn into_guards(self) -> Vec<(Key, Guard)> {
        self.guards
    }

    /// An error is the provider at fault.
    fn try_to_admit(&mut self, usage: Usage<'_>, claim: &Claim) -> Result<LedgerAllocation, Uuid> {
        let host = &usage.cloud.nodes.get(&claim.node).ok_or(claim.node)?.host;
        let is_out = usage.index.host(host).is_some_and(|it| it.cordoned || it.has_expired(usage.now));
        if !usage.has_host(host) || is_out && !skips_filters(self.request) {
            return Err(claim.node);
        }
        self.check_capacity(usage, claim)?;
        if !self.group_allows(claim.instance, host) {
            return Err(claim.node);
        }
        let (numa, devices) = self.fit(usage, claim).ok_or(claim.node)?;
        // Which CPUs and devices are free cannot be told from shares.
        let tolerance = if numa.is_some() || !devices.is_empty() { 0 } else { Guard::WHOLE };
        self.guards.push(((Kind::Room, claim.node), Guard { tolerance, ..Guard::EXACT }));
        self.members.entry(host.clone()).or_default().insert(claim.instance);
        let footprint = &claim.footprint;
        Ok(LedgerAllocation {
            host: host.clone(),
            node: claim.node,
            claimed: true,
            amounts: (&claim.allocation.by_provider).into(),
            vcpus: footprint.vcpus,
            memory_mb: footprint.memory_mb,
            disk_gb: footprint.disk_gb,
            server_group: footprint.server_group,
            numa,
            devices,
            image_properties: self.image_properties.clone(),
        })
    }

    fn check_capacity(&mut self, usage: Usage<'_>, claim: &Claim) -> Result<(), Uuid> {
        let own_tree = self.trees.entry(claim.node).or_insert_with(|| usage.cloud.tree(claim.node).unwrap_or_default());
        // A second claim on one node takes the place of the first.
        let replaced = usage.index.allocation_on(claim.instance, claim.node);
        for (&uuid, wanted) in &claim.allocation.by_provider {
            let shared = usage.cloud.exact_roots.get(&uuid).and_then(|root| usage.cloud.exact_trees.get(root));
            let tree = shared.unwrap_or(own_tree);
            let provider = tree.providers.iter().find(|provider| provider.uuid == uuid).ok_or(uuid)?;
            let mut guard = Guard { step: 0, tolerance: Guard::WHOLE };
            for (class, &amount) in &wanted.resources {
                let inventory = provider.inventories.iter().find(|inventory| inventory.class == *class).ok_or(uuid)?;
                let held = replaced.map_or(0, |it| it.amounts.of(uuid, class));
                let others = inventory.used.saturating_add(usage.index.used(uuid, class).saturating_sub(held));
                if !Headroom::with_usage(inventory, others).grants(amount) {
                    return Err(uuid);
                }
                let capacity = inventory.capacity();
                let share = |amount: i64| (i128::from(amount) * i128::from(Guard::WHOLE) / i128::from(capacity)) as i64;
                guard.step = guard.step.max(share(amount) + 1);
                guard.tolerance = guard.tolerance.min(share((capacity - others - amount.max(held)).max(0)));
            }
            self.guards.push(((Kind::Room, tree.root()), guard));
        }
        Ok(())
    }

    fn group_allows(&self, instance: Uuid, host: &Name) -> bool {
        let others = |members: &HashSet<Uuid>| members.len() - usize::from(members.contains(&instance));
        let here = self.members.get(host).map_or(0, others);
        match self.rule {
            Some(GroupRule::AntiAffinity { max_per_host }) => here < max_per_host as usize,
            Some(GroupRule::Affinity) => {
                let last_seen_on = self.request.group.as_ref().map_or(&[][..], |group| &group.hosts);
                let is_first = || last_seen_on.is_empty() && self.members.values().all(|members| others(members) == 0);
                here > 0 || is_first() || last_seen_on.contains(host)
            }
            _ => true,
        }
    }

    /// The instance's fitted topology and its devices. `None` if the node has no room for them.
    fn fit(&mut self, usage: Usage<'_>, claim: &Claim) -> Option<(Option<GuestNuma>, Vec<PciPool>)> {
        if claim.footprint.numa.is_none() && claim.footprint.pci_requests.is_empty() {
            return Some((None, Vec::new()));
        }
        let node = match self.nodes.entry(claim.node) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(usage.node_without(claim.node, |instance| self.claimed.contains(&(instance, claim.node)))?)
            }
        };
        let pools_before = node.pci_pools.clone();
        let hardware = take_hardware(node, claim, self.pack_numa_cells);
        hardware.fits.then(|| (hardware.numa, devices_taken(&pools_before, &node.pci_pools)))
    }
}

/// Whether a failure domain that a claim is in, or a value of the spread's label, has more members than the decision
/// reckoned with.
fn has_a_domain_grown(usage: Usage<'_>, claiming: &Claiming, now: &[Member]) -> bool {
    let Claiming { claims, request, members: then, .. } = claiming;
    let has_grown = |domain_of: &dyn Fn(&str) -> Option<Name>| {
        let ours: HashSet<Uuid> = claims.iter().map(|claim| claim.instance).collect();
        let mut growth = HashMap::<Name, i64>::default();
        for (members, sign) in [(&then[..], -1), (now, 1)] {
            let others = members.iter().filter(|member| !member.soft_deleted && !ours.contains(&member.instance));
            let distinct: HashSet<_> = others.map(|member| (member.instance, &member.host)).collect();
            distinct
                .iter()
                .filter_map(|(_, host)| domain_of(host))
                .for_each(|it| *growth.entry(it).or_default() += sign);
        }
        let mut chosen = claims.iter().filter_map(|claim| domain_of(&usage.cloud.nodes.get(&claim.node)?.host));
        chosen.any(|domain| growth.get(&domain) > Some(&0))
    };
    let by_label = |label: &Name| has_grown(&|host| usage.cloud.labels_of(host)?.get(label).cloned());
    request.extras.spread.as_ref().is_some_and(by_label)
        || claiming.separates_domains
            && has_grown(&|host| failure_domain(usage.cloud.aggregates_of(host)).map(Name::from))
}

/// As Nova keeps them in an instance's system metadata: a row for each item of a list.
fn stored_properties(image: &Image) -> Vec<(Name, Name)> {
    let mut rows = Vec::new();
    for (name, value) in &image.properties {
        let mut row = |name: &str, value: &str| rows.push((name.into(), value.into()));
        match (name.as_str(), value.as_array()) {
            ("traits_required", Some(traits)) => {
                traits.iter().for_each(|name| row(&format!("trait:{}", python::text(name)), "required"));
            }
            ("hw_numa_mem" | "hw_numa_cpus", Some(cells)) => {
                (0..).zip(cells).for_each(|(index, cell)| row(&format!("{name}.{index}"), &python::text(cell)));
            }
            _ => row(name, &python::text(value)),
        }
    }
    rows
}
