//! Single changes that would let a refused request succeed. Each is tried.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use uuid::Uuid;

use crate::catalog::ALIAS_SPEC;
use crate::engine::Detail;
use crate::engine::filters::FilterRule;
use crate::engine::numa::constraints;
use crate::fleet::NodeIndex;
use crate::model::{
    COMPUTE_STATUS_DISABLED, FleetUpdate, Name, ProviderAllocation, Report, Request, Service, Size, StepKind,
};
use crate::scheduler::sandbox::{self, Sandbox};

/// The most extra specs, image properties or hints that are dropped in turn.
const MOST_TERMS: usize = 64;

// How big a change is. Asking for less counts as the part that is given up, from 0 to 1.
const MENDING_THE_CLOUD: f64 = 0.0;
const DROPPING_A_TERM: f64 = 1.0;
const DROPPING_A_FILTER: f64 = 2.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remedy {
    /// What to do.
    pub change: String,
    /// Where the first instance then goes.
    pub host: Name,
}

pub(super) struct Change {
    advice: String,
    size: f64,
    pub request: Request,
    to_the_cloud: Option<CloudChange>,
}

enum CloudChange {
    RestoreService(NodeIndex),
    DropFilter(StepKind),
    /// By provider, what is given back.
    Free(BTreeMap<Uuid, ProviderAllocation>),
}

impl Change {
    fn of_request(advice: impl Into<String>, size: f64, request: Request) -> Self {
        Self { advice: advice.into(), size, request, to_the_cloud: None }
    }

    /// Deleting some allocations.
    pub fn freeing(advice: String, request: &Request, shares: BTreeMap<Uuid, ProviderAllocation>) -> Self {
        Self {
            to_the_cloud: Some(CloudChange::Free(shares)),
            ..Self::of_request(advice, MENDING_THE_CLOUD, request.clone())
        }
    }

    pub fn asks_for_less(&self) -> bool {
        self.size > MENDING_THE_CLOUD && self.size < DROPPING_A_TERM
    }

    /// Leaves the sandbox as it was.
    pub fn try_on(&self, sandbox: &mut Sandbox) -> Option<Remedy> {
        let mut changed = self.to_the_cloud.as_ref().map(|change| change.apply(sandbox.clone()));
        let host = host_for(changed.as_mut().unwrap_or(sandbox), &self.request)?;
        Some(Remedy { change: self.advice.clone(), host })
    }
}

impl CloudChange {
    fn apply(&self, mut sandbox: Sandbox) -> Sandbox {
        match *self {
            Self::DropFilter(ref step) => sandbox.policy.filters.retain(|filter| !is_step_of(step, filter)),
            Self::Free(ref shares) => {
                let trees = sandbox::edited_trees(&sandbox.fleet, shares, |it, share| it.charge(&share.resources, -1));
                sandbox.fleet.apply(FleetUpdate { trees, ..FleetUpdate::default() }, Instant::now());
            }
            Self::RestoreService(id) => {
                let (node, providers) = (&sandbox.fleet.host(id).node, sandbox.fleet.providers());
                let mut tree = providers.tree_of(node.uuid).and_then(|tree| providers.tree(tree)).cloned();
                tree.iter_mut()
                    .for_each(|tree| tree.providers[0].traits.retain(|name| &**name != COMPUTE_STATUS_DISABLED));
                let (services, trees) = (vec![(node.host.clone(), Some(Service::default()))], vec![(node.uuid, tree)]);
                sandbox.fleet.apply(FleetUpdate { services, trees, ..FleetUpdate::default() }, Instant::now());
            }
        }
        sandbox
    }
}

fn is_step_of(step: &StepKind, filter: &Arc<dyn FilterRule>) -> bool {
    *step == StepKind::Filter(filter.name().clone())
}

fn host_for(sandbox: &mut Sandbox, request: &Request) -> Option<Name> {
    Some(sandbox.decide(request, None, Detail::Counts).0.ok()?.first()?.first()?.host.clone())
}

/// The changes that work, smallest first.
pub(super) fn search(
    sandbox: &mut Sandbox,
    request: &Request,
    report: &Report,
    out_of_service: &[NodeIndex],
) -> Vec<(Change, Remedy)> {
    let request = &Request { wants_alternates: false, ..request.clone() };
    let mut changes: Vec<Change> = fewer(request, report.instance_index).into_iter().collect();
    changes.extend(amounts(request).into_iter().filter_map(|amount| amount.shrink(sandbox, request)));
    changes.extend(without_a_term(request));
    for step in report.steps.iter().filter(|step| step.after < step.before) {
        let filters = &sandbox.policy.filters;
        let Some(filter) = filters.iter().find(|filter| is_step_of(&step.kind, filter)) else { continue };
        if !filter.flags().essential {
            let change = Change::of_request(filter.how_to_disable(), DROPPING_A_FILTER, request.clone());
            changes.push(Change { to_the_cloud: Some(CloudChange::DropFilter(step.kind.clone())), ..change });
        }
    }
    let restorations: Vec<_> = out_of_service.iter().map(|&id| restoration(sandbox, request, id)).collect();
    let mut try_out = |change: Change| change.try_on(sandbox).map(|remedy| (change, remedy));
    let mut working: Vec<_> = changes.into_iter().filter_map(&mut try_out).collect();
    working.extend(restorations.into_iter().find_map(try_out));
    working.sort_by(|(a, _), (b, _)| a.size.total_cmp(&b.size));
    working
}

fn restoration(sandbox: &Sandbox, request: &Request, id: NodeIndex) -> Change {
    let host = sandbox.fleet.host(id);
    let advice = match &host.service {
        Some(service) if service.disabled => format!("enable nova-compute on {}", host.node.host),
        _ => format!("bring nova-compute on {} up again", host.node.host),
    };
    let change = Change::of_request(advice, MENDING_THE_CLOUD, request.clone());
    Change { to_the_cloud: Some(CloudChange::RestoreService(id)), ..change }
}

fn fewer(request: &Request, count: usize) -> Option<Change> {
    let (mut fewer, asked) = (Request { num_instances: count, ..request.clone() }, request.count());
    fewer.instance_uuids.iter_mut().for_each(|instances| instances.truncate(count));
    let advice = format!("ask for {count} instead of {asked} instances");
    (count > 0).then(|| Change::of_request(advice, 1.0 - count as f64 / asked as f64, fewer))
}

/// Something that a request asks for a number of.
enum Amount {
    Vcpus,
    Memory,
    RootDisk,
    EphemeralDisk,
    /// A `resources:` extra spec.
    Spec(String),
    /// By position among the PCI requests.
    Devices(usize),
}

fn amounts(request: &Request) -> Vec<Amount> {
    let specs = request.flavor.extra_specs.keys().filter(|key| key.starts_with("resources")).take(MOST_TERMS);
    let sizes = [Amount::Vcpus, Amount::Memory, Amount::RootDisk, Amount::EphemeralDisk].into_iter();
    let devices = (0..request.pci_requests.len().min(MOST_TERMS)).map(Amount::Devices);
    sizes.chain(specs.cloned().map(Amount::Spec)).chain(devices).collect()
}

impl Amount {
    /// The change to the largest amount that fits, if any does.
    fn shrink(&self, sandbox: &mut Sandbox, request: &Request) -> Option<Change> {
        let (asked, unit) = self.asked(request)?;
        let mut fits = |units| self.set(request, units * unit).filter(|it| host_for(sandbox, it).is_some());
        let (mut low, mut high) = (1, (asked - 1) / unit);
        let mut best = (high >= low).then(|| fits(low))??;
        while low < high {
            let middle = low + (high - low + 1) / 2;
            match fits(middle) {
                Some(smaller) => (low, best) = (middle, smaller),
                None => high = middle - 1,
            }
        }
        let most = low * unit;
        let advice = match self {
            Self::Vcpus => format!("ask for {most} instead of {asked} vCPUs"),
            Self::Memory => format!("ask for {} instead of {} of memory", Size::from_mib(most), Size::from_mib(asked)),
            Self::RootDisk => format!("ask for {most}GiB instead of {asked}GiB of root disk"),
            Self::EphemeralDisk => format!("ask for {most}GiB instead of {asked}GiB of ephemeral disk"),
            Self::Spec(key) => format!("set {key} to {most} instead of {asked}"),
            Self::Devices(position) => {
                let alias = request.pci_requests[*position].alias_name.as_deref().unwrap_or_default();
                format!("ask for {most} instead of {asked} of PCI alias {alias}")
            }
        };
        Some(Change::of_request(advice, 1.0 - most as f64 / asked as f64, best))
    }

    /// The amount, and the steps in which it can go down: an instance's NUMA cells are equal, and its pages whole.
    fn asked(&self, request: &Request) -> Option<(i64, i64)> {
        let cells = request.numa.as_ref().map(|numa| numa.cells.len().max(1) as i64);
        Some(match self {
            Self::Vcpus => (request.flavor.vcpus, cells.unwrap_or(1)),
            Self::Memory => (request.flavor.memory_mb, cells.map_or(1, |cells| cells * 1024)),
            Self::RootDisk => (request.flavor.root_gb, 1),
            Self::EphemeralDisk => (request.flavor.ephemeral_gb, 1),
            Self::Spec(key) => (request.flavor.extra_specs[key].trim().parse::<u32>().ok()?.into(), 1),
            Self::Devices(position) => (request.pci_requests[*position].count.into(), 1),
        })
    }

    fn set(&self, request: &Request, amount: i64) -> Option<Request> {
        revised(request, |request| match self {
            Self::Vcpus => request.flavor.vcpus = amount,
            Self::Memory => request.flavor.memory_mb = amount,
            Self::RootDisk => request.flavor.root_gb = amount,
            Self::EphemeralDisk => request.flavor.ephemeral_gb = amount,
            Self::Spec(key) => request.flavor.extra_specs[key] = amount.to_string(),
            Self::Devices(position) => set_devices(request, *position, amount as u32),
        })
    }
}

/// Lowers a PCI request's count, and removes the request groups of the devices that it no longer asks for.
fn set_devices(request: &mut Request, position: usize, count: u32) {
    let wanted = &mut request.pci_requests[position];
    let prefix = format!("{}-", wanted.request_id.as_deref().unwrap_or_default());
    let number = |suffix: &str| suffix.strip_prefix(&prefix)?.parse::<u32>().ok();
    wanted.count = count;
    request.requested_resources.retain(|it| it.requester_id.as_deref().and_then(number).is_none_or(|it| it < count));
}

/// An edited request, with the NUMA topology that follows from the edit. `None` if it then makes no sense.
fn revised(request: &Request, edit: impl FnOnce(&mut Request)) -> Option<Request> {
    let mut revised = request.clone();
    edit(&mut revised);
    let topology = |request: &Request| constraints::guest_numa(&request.flavor, &request.image).ok();
    let after = topology(&revised);
    if after != topology(request) {
        revised.numa = after?;
    }
    Some(revised)
}

fn without_a_term(request: &Request) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut offer = |advice: String, edit: &dyn Fn(&mut Request)| {
        let changed = revised(request, edit).filter(|changed| changed != request);
        changes.extend(changed.map(|changed| Change::of_request(advice, DROPPING_A_TERM, changed)));
    };
    let zone = request.availability_zone.as_deref().unwrap_or_default();
    offer(format!("do not ask for zone {zone}"), &|it| it.availability_zone = None);
    offer("leave the server group out".into(), &|it| it.group = None);
    // A move has to leave its host and stay in its cell, so neither is worth advising against.
    if request.destination.cell.is_none() {
        offer("let it go to the hosts that it is to avoid".into(), &|it| it.ignore_hosts.clear());
    }
    offer("do not name a destination".into(), &|it| {
        (it.destination.host, it.destination.node, it.force_hosts, it.force_nodes) = Default::default();
    });
    for hint in request.hints.keys().take(MOST_TERMS) {
        offer(format!("drop the hint {hint}"), &|it| drop(it.hints.remove(hint)));
    }
    for (key, value) in request.flavor.extra_specs.iter().take(MOST_TERMS) {
        offer(format!("drop the extra spec {key}={value}"), &|it| {
            it.flavor.extra_specs.shift_remove(key);
            if key == ALIAS_SPEC {
                let of_aliases = |&position: &usize| request.pci_requests[position].alias_name.is_some();
                (0..request.pci_requests.len()).filter(of_aliases).for_each(|position| set_devices(it, position, 0));
                it.pci_requests.retain(|wanted| wanted.count > 0);
            }
        });
    }
    for name in request.image.properties.keys().take(MOST_TERMS) {
        offer(format!("use an image without the property {name}"), &|it| drop(it.image.properties.remove(name)));
    }
    changes
}
