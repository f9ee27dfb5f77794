//! The last word on a claim: what Placement and the compute would check, made while no other worker can write.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::book::Stay;
use super::view::View;
use crate::engine::numa::{self, PciAsk};
use crate::engine::{pci, skips_filters};
use crate::model::numa::NumaLimits;
use crate::model::pci::PciPool;
use crate::model::{Claim, GroupRule, Image, Inventory, Name, ProviderAllocation, Request, python};

/// Judges the claims of one request in turn. Each must be in the book before the next is judged.
pub struct Admission<'a> {
    request: &'a Request,
    pack_numa_cells: bool,
    /// By host, the members of the request's group, if its policy is a hard one.
    members: HashMap<Name, HashSet<Uuid>>,
    rule: Option<GroupRule>,
}

impl<'a> Admission<'a> {
    pub fn new(view: View<'_>, request: &'a Request, pack_numa_cells: bool) -> Self {
        let is_hard = |rule| matches!(rule, GroupRule::Affinity | GroupRule::AntiAffinity { .. });
        let group = request.group.as_ref().filter(|group| is_hard(group.policy) && !skips_filters(request));
        let mut members = HashMap::<Name, HashSet<Uuid>>::default();
        for member in group.into_iter().flat_map(|group| view.members(group)) {
            members.entry(member.host).or_default().insert(member.instance);
        }
        Self { request, pack_numa_cells, members, rule: group.map(|group| group.policy) }
    }

    /// The stay that a claim makes, or else the provider at fault.
    pub fn admit(&mut self, view: View<'_>, claim: &Claim) -> Result<Stay, Uuid> {
        let footprint = &claim.footprint;
        let mut node = view.node(claim.node, Some(claim.instance)).ok_or(claim.node)?;
        check_capacity(view, claim)?;
        if !self.group_allows(claim.instance, &node.host) {
            return Err(claim.node);
        }

        let mappings = Some(&claim.allocation.mappings);
        let mut fitted = None;
        if let Some(guest) = footprint.numa.as_ref().filter(|guest| !guest.cells.is_empty()) {
            let limits = NumaLimits {
                cpu_allocation_ratio: node.cpu_allocation_ratio,
                ram_allocation_ratio: node.ram_allocation_ratio,
                network_metadata: self.request.network_metadata.clone(),
            };
            let devices = PciAsk { pools: &node.pci_pools, requests: &footprint.pci_requests, mappings };
            let host = node.numa.as_deref().ok_or(claim.node)?;
            fitted = Some(
                numa::fit(host, guest, Some(&limits), Some(devices), self.pack_numa_cells).map_err(|_| claim.node)?,
            );
        }
        let mut devices = Vec::new();
        if !footprint.pci_requests.is_empty() {
            let before = node.pci_pools.clone();
            let near = node.numa.as_deref().zip(fitted.as_ref());
            pci::consume(&mut node.pci_pools, &footprint.pci_requests, mappings, near).map_err(|_| claim.node)?;
            devices = taken(&before, &node.pci_pools);
        }

        self.members.entry(node.host.clone()).or_default().insert(claim.instance);
        Ok(Stay {
            host: node.host,
            node: claim.node,
            claimed: true,
            allocations: claim.allocation.by_provider.clone(),
            vcpus: footprint.vcpus,
            memory_mb: footprint.memory_mb,
            disk_gb: footprint.disk_gb,
            server_group: footprint.server_group,
            numa: fitted,
            devices,
            image_properties: stored_properties(&self.request.image),
        })
    }

    fn group_allows(&self, instance: Uuid, host: &Name) -> bool {
        let others = |members: &HashSet<Uuid>| members.len() - usize::from(members.contains(&instance));
        let here = self.members.get(host).map_or(0, others);
        match self.rule {
            Some(GroupRule::AntiAffinity { max_per_host }) => here < max_per_host as usize,
            Some(GroupRule::Affinity) => {
                let last_seen_on = self.request.group.as_ref().map_or(&[][..], |group| &group.hosts);
                let is_first = last_seen_on.is_empty() && self.members.values().all(|members| others(members) == 0);
                here > 0 || is_first || last_seen_on.contains(host)
            }
            _ => true,
        }
    }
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

fn check_capacity(view: View<'_>, claim: &Claim) -> Result<(), Uuid> {
    let own_tree = view.cloud.tree(claim.node).unwrap_or_default();
    // A second claim on one node takes the place of the first.
    let none = BTreeMap::<Uuid, ProviderAllocation>::new();
    let replaced = view.book.stays(claim.instance).iter().find(|stay| stay.node == claim.node);
    let replaced = replaced.map_or(&none, |stay| &stay.allocations);
    for (&uuid, share) in &claim.allocation.by_provider {
        let shared = view.cloud.exact_roots.get(&uuid).and_then(|root| view.cloud.exact_trees.get(root));
        let provider =
            shared.unwrap_or(&own_tree).providers.iter().find(|provider| provider.uuid == uuid).ok_or(uuid)?;
        for (class, &amount) in &share.resources {
            let inventory = provider.inventories.iter().find(|inventory| inventory.class == *class).ok_or(uuid)?;
            let given_back = replaced.get(&uuid).and_then(|share| share.resources.get(class)).copied().unwrap_or(0);
            if !has_room(inventory, view.book.used(uuid, class).saturating_sub(given_back), amount) {
                return Err(uuid);
            }
        }
    }
    Ok(())
}

/// Placement's own test, in its own arithmetic.
fn has_room(inventory: &Inventory, claimed: i64, amount: i64) -> bool {
    let capacity = (inventory.total - inventory.reserved) as f64 * inventory.allocation_ratio;
    (inventory.min_unit.max(1)..=inventory.max_unit).contains(&amount)
        && amount % inventory.step_size == 0
        && inventory.used.saturating_add(claimed).saturating_add(amount) as f64 <= capacity
}

/// The devices that have gone from each kind of pool.
fn taken(before: &[PciPool], after: &[PciPool]) -> Vec<PciPool> {
    let mut counts = BTreeMap::<_, i64>::new();
    for (pools, sign) in [(before, 1), (after, -1)] {
        pools
            .iter()
            .for_each(|pool| *counts.entry((pool.numa_node, &pool.tags)).or_default() += sign * i64::from(pool.count));
    }
    let pool = |((numa_node, tags), count): ((_, &BTreeMap<_, _>), i64)| {
        Some(PciPool { count: u32::try_from(count).ok().filter(|&count| count > 0)?, numa_node, tags: tags.clone() })
    };
    counts.into_iter().filter_map(pool).collect()
}
