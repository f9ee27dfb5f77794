//! Instances that exist. No decision needs them, so only the commands that plan, list or copy them load them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use serde::Serialize;
use uuid::Uuid;

use super::numa::GuestNuma;
use super::pci::PciPool;
use super::{Extras, GroupRule, Labels, Name, ProviderAllocation, Request, ServerGroup, Timestamp};

/// The `vm_state` of an instance that runs. A standalone instance has no other.
pub const ACTIVE: &str = "active";
pub const SOFT_DELETED: &str = "soft-delete";

/// What one reading has found on all hosts, or on some.
#[derive(Clone, Debug, Default)]
pub struct Census {
    pub instances: Vec<Instance>,
    pub groups: HashMap<Uuid, NamedGroup>,
    /// The allocations of consumers that are no instance on that node, such as migrations.
    pub other_allocations: Vec<OtherAllocation>,
}

#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub uuid: Uuid,
    pub name: Option<Name>,
    pub labels: Labels,
    pub node: Uuid,
    /// The name of that node's host, when the instance was read.
    pub host: Name,
    pub created: Option<Timestamp>,
    /// From [`Requests::share`]. Without `has_request` it has only the sizes that are known.
    pub request: Arc<Request>,
    pub has_request: bool,
    pub group: Option<Uuid>,
    /// Nova's `vm_state`.
    pub state: Name,
    /// Nova's `task_state`, or what else is under way.
    pub task: Option<Name>,
    pub is_locked: bool,
    /// Whether a Manila share is attached.
    pub has_share: bool,
    /// Whether a cloud file lists it, so that no ledger can move it.
    pub is_in_file: bool,
    /// Whether that file gives only its UUID.
    pub is_bare: bool,
    pub held: Held,
}

impl Instance {
    /// The `task` of an instance that is said to run and does not. Nova soon marks such a one as stopped.
    pub const UNPOWERED: &str = "not running";

    /// Whether nothing is under way that would give it an allocation, or take one away.
    pub fn is_idle(&self) -> bool {
        self.task.as_deref().is_none_or(|task| task == Self::UNPOWERED)
            && !matches!(&*self.state, "building" | "resized")
    }
}

/// What an instance has of its node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Held {
    pub by_provider: BTreeMap<Uuid, ProviderAllocation>,
    /// As it was fitted.
    pub numa: Option<GuestNuma>,
    /// How many devices it has of each pool, as far as that is known.
    pub devices: Vec<PciPool>,
}

#[derive(Clone, Debug)]
pub struct NamedGroup {
    pub name: Name,
    pub policy: GroupRule,
    pub members: Vec<Uuid>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OtherAllocation {
    pub consumer: Uuid,
    /// The root of the tree that it is in.
    pub root: Uuid,
    pub by_provider: BTreeMap<Uuid, ProviderAllocation>,
    /// Why it is a leak, if it has been found to be one.
    pub leak: Option<Name>,
}

/// How an instance gets to another host. JSON output has it, so the names are a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Live,
    Cold,
    Evacuate,
    /// Standalone, where only the ledger changes.
    Ledger,
}

/// A flavor that is in use, or has been asked for.
#[derive(Clone, Debug)]
pub struct FlavorUse {
    /// Its [`Request::flavor_key`].
    pub key: u64,
    /// From [`Request::of_flavor`].
    pub request: Arc<Request>,
    pub instances: u32,
}

impl FlavorUse {
    /// The most flavors that are kept track of. Those with the fewest instances are left out.
    pub const MOST: usize = 256;

    pub fn of(request: &Request, instances: u32) -> Self {
        Self { key: request.flavor_key(), request: Arc::new(request.of_flavor()), instances }
    }

    /// Adds up those with the same key.
    pub fn summed(uses: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut by_key = HashMap::<u64, Self>::default();
        for used in uses {
            by_key.entry(used.key).and_modify(|sum| sum.instances += used.instances).or_insert(used);
        }
        let mut uses = by_key.into_values().collect();
        Self::keep_commonest(&mut uses);
        uses
    }

    pub fn keep_commonest(uses: &mut Vec<Self>) {
        if uses.len() > Self::MOST {
            uses.select_nth_unstable_by_key(Self::MOST, |it| (std::cmp::Reverse(it.instances), it.key));
            uses.truncate(Self::MOST);
        }
    }
}

impl Request {
    /// The same for requests whose instances take the same room on a host.
    pub fn flavor_key(&self) -> u64 {
        let (flavor, mut hasher) = (&self.flavor, FixedState::default().build_hasher());
        (&flavor.name, flavor.vcpus, flavor.memory_mb, flavor.root_gb, flavor.ephemeral_gb).hash(&mut hasher);
        (flavor.swap_mb, self.boots_from_volume).hash(&mut hasher);
        // A sum, since the order of extra specs means nothing.
        let specs = flavor.extra_specs.iter().map(|spec| FixedState::default().hash_one(spec));
        specs.fold(0, u64::wrapping_add).hash(&mut hasher);
        for cell in self.numa.iter().flat_map(|numa| &numa.cells) {
            (cell.shared_cpus.len(), cell.dedicated_cpus.len(), cell.memory_mb, cell.page_size).hash(&mut hasher);
        }
        self.pci_requests.iter().for_each(|devices| (devices.count, &devices.specs).hash(&mut hasher));
        hasher.finish()
    }

    /// A request with only what goes into the [`Self::flavor_key`].
    pub fn of_flavor(&self) -> Self {
        let Self { flavor, boots_from_volume, numa, pci_requests, .. } = self;
        let (flavor, numa, pci_requests) = (flavor.clone(), numa.clone(), pci_requests.clone());
        Self { flavor, boots_from_volume: *boots_from_volume, numa, pci_requests, num_instances: 1, ..Self::default() }
    }
}

/// Lets instances that are alike share a request, which saves memory and lets a planner judge them together.
#[derive(Default)]
pub struct Requests(HashMap<u64, Vec<Arc<Request>>>);

impl Requests {
    /// The request without what names its instance, its server group or a host.
    pub fn share(&mut self, request: Request) -> Arc<Request> {
        let policy = request.group.as_ref().map(|group| group.policy);
        let mut request = Request {
            instance_uuid: None,
            instance_uuids: None,
            num_instances: 1,
            wants_alternates: false,
            force_hosts: Vec::new(),
            force_nodes: Vec::new(),
            group: policy.map(|policy| ServerGroup { uuid: None, policy, members: Vec::new(), hosts: Vec::new() }),
            extras: Extras {
                host_labels: request.extras.host_labels,
                spread: request.extras.spread,
                ..Extras::default()
            },
            ..request
        };
        // Each instance has ids of its own for the same devices.
        for (number, devices) in request.pci_requests.iter_mut().enumerate() {
            devices.request_id = devices.request_id.as_ref().map(|_| Uuid::from_u128(number as u128).to_string());
        }
        let Request { project_id, user_id, availability_zone, image, hints, .. } = &request;
        let key = (request.flavor_key(), project_id, user_id, availability_zone, &image.id, hints);
        let alike = self.0.entry(FixedState::default().hash_one(key)).or_default();
        if let Some(known) = alike.iter().rev().take(MOST_COMPARED).find(|known| ***known == request) {
            return known.clone();
        }
        alike.push(Arc::new(request));
        alike[alike.len() - 1].clone()
    }
}

/// Requests that differ only in their ports have one hash, and comparing each with all would take long.
const MOST_COMPARED: usize = 16;
