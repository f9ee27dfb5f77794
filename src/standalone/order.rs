//! Turns an order into the request that Nova's API would have made of it.

use uuid::Uuid;

use super::catalog::{Catalog, Group, Sizes};
use crate::engine::numa::constraints;
use crate::model::pci::{PciNumaPolicy, PciRequest};
use crate::model::suggest::unknown;
use crate::model::{Fault, Flavor, Image, MAX_INSTANCES, MAX_REQUEST_GROUPS, Request, ServerGroup};
use crate::wire::plain::Order;

/// The project and user of an order that names none.
const ANONYMOUS: &str = "novasched";
const ALIAS_SPEC: &str = "pci_passthrough:alias";

impl Catalog {
    /// Whether an order names anything that only a catalog can explain.
    pub fn is_needed_for(order: &Order) -> bool {
        order.flavor.is_some()
            || order.extra_specs.contains_key(ALIAS_SPEC)
            || (order.group.is_some() && order.policy.is_none())
    }

    pub fn request(&self, order: &Order) -> Result<Request, Fault> {
        let count = order.count.unwrap_or(order.instances.len().max(1));
        if !(1..=MAX_INSTANCES).contains(&count) {
            return Err(Fault::invalid(format!("`count` must be from 1 to {MAX_INSTANCES}, not {count}")));
        }
        let mut instances = order.instances.clone();
        if instances.is_empty() {
            instances.resize_with(count, Uuid::new_v4);
        }
        if instances.len() != count || instances.iter().collect::<foldhash::HashSet<_>>().len() != count {
            return Err(Fault::invalid(format!("`instances` must list {count} different UUIDs")));
        }
        let named = |id: &Option<String>| id.clone().filter(|id| !id.is_empty()).unwrap_or_else(|| ANONYMOUS.into());
        let request = Request {
            instance_uuid: instances.first().copied(),
            instance_uuids: Some(instances),
            num_instances: count,
            project_id: named(&order.project),
            user_id: named(&order.user),
            availability_zone: order.zone.clone(),
            group: self.group(order).map_err(Fault::invalid)?,
            hints: order.hints.clone(),
            wants_alternates: true,
            ..self.hardware(self.flavor(order).map_err(Fault::invalid)?)?
        };
        request.within_limits()
    }

    fn flavor(&self, order: &Order) -> Result<Flavor, String> {
        let mut sizes = match &order.flavor {
            Some(name) => lookup("flavor", name, &self.flavors)?.clone(),
            None if order.vcpus.is_some() && order.memory.is_some() => Sizes::default(),
            None => return Err("name a `flavor`, or give `vcpus` and `memory`".into()),
        };
        sizes.vcpus = order.vcpus.unwrap_or(sizes.vcpus);
        sizes.memory = order.memory.unwrap_or(sizes.memory);
        sizes.disk = order.disk.unwrap_or(sizes.disk);
        sizes.extra_specs.extend(order.extra_specs.clone());
        sizes.flavor(order.flavor.as_deref().unwrap_or("custom"))
    }

    fn group(&self, order: &Order) -> Result<Option<ServerGroup>, String> {
        let Some(name) = &order.group else {
            return match order.policy.is_some() || order.max_server_per_host.is_some() {
                true => Err("`policy` and `max_server_per_host` need a `group`".into()),
                false => Ok(None),
            };
        };
        let group = match (lookup("server group", name, &self.server_groups), order.policy) {
            (Ok(group), _) => group.clone(),
            (Err(_), Some(policy)) => Group::named(name, policy, order.max_server_per_host),
            (Err(why), None) => return Err(format!("{why} (with a `policy`, any name makes a group)")),
        };
        let agrees = order.policy.is_none_or(|policy| policy == group.policy)
            && order.max_server_per_host.is_none_or(|most| most == group.max_server_per_host.unwrap_or(1));
        if !agrees {
            return Err(format!("the cloud file gives server group {name:?} another policy"));
        }
        Ok(Some(ServerGroup {
            uuid: Some(group.uuid),
            policy: group.rule()?,
            members: group.members,
            hosts: Vec::new(),
        }))
    }

    /// A request with just a flavor and what follows from its extra specs.
    pub(super) fn hardware(&self, flavor: Flavor) -> Result<Request, Fault> {
        let numa = constraints::guest_numa(&flavor, &Image::default())?;
        let numa_policy = constraints::pci_numa_policy(&flavor, &Image::default())?;
        let pci_requests = self.pci_requests(&flavor, numa_policy).map_err(Fault::invalid)?;
        Ok(Request { flavor, numa, pci_requests, ..Request::default() })
    }

    fn pci_requests(&self, flavor: &Flavor, policy: Option<PciNumaPolicy>) -> Result<Vec<PciRequest>, String> {
        let request = |item: &str| {
            let (name, count) = item.rsplit_once(':').unwrap_or((item, ""));
            let count = count.trim().parse().ok().filter(|&count| count > 0);
            let count =
                count.ok_or_else(|| format!("write {ALIAS_SPEC} as NAME:COUNT, such as gpu:1 or gpu:1,nic:2"))?;
            let alias = lookup("PCI alias", name.trim(), &self.pci_aliases)?;
            Ok(PciRequest {
                count,
                specs: alias.wanted(),
                alias_name: Some(name.trim().to_owned()),
                numa_policy: policy.unwrap_or(alias.numa_policy),
                ..PciRequest::default()
            })
        };
        let items: Vec<_> = flavor.extra_specs.get(ALIAS_SPEC).into_iter().flat_map(|list| list.split(',')).collect();
        if items.len() > MAX_REQUEST_GROUPS {
            return Err(format!("{ALIAS_SPEC} may list {MAX_REQUEST_GROUPS} aliases at most"));
        }
        items.into_iter().map(request).collect()
    }
}

fn lookup<'a, T>(what: &str, name: &str, known: &'a indexmap::IndexMap<String, T>) -> Result<&'a T, String> {
    known.get(name).ok_or_else(|| unknown(what, name, known.keys().map(String::as_str)))
}
