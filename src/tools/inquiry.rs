//! From what an operator names to the request that Nova would send.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::aliases;
use crate::backend::Backend;
use crate::model::suggest::unknown;
use crate::model::{Fault, Flavor, GroupRule, Request, ServerGroup, Size};
use crate::openstack::Cloud;
use crate::scheduler::Scheduler;
use crate::standalone::{Catalog, Group, Sizes};
use crate::wire::plain::{Order, Policy};

/// What a question is about.
#[derive(Clone, Debug)]
pub enum Inquiry {
    Order(Box<Order>),
    /// An instance whose request Nova has stored.
    Instance(Uuid),
}

impl Inquiry {
    /// A name that means nothing is `Fault::Nova`, whose message is for the one who typed it.
    pub async fn request(self, backend: &Backend, scheduler: &Scheduler) -> Result<Request, Fault> {
        let mut request = match (self, backend) {
            (Self::Order(mut order), _) => {
                // That is how `openstack server create` names a group.
                let hinted = order.hints.get("group").and_then(|groups| groups.first().cloned());
                order.group = order.group.take().or(hinted);
                check_zone(order.zone.as_deref(), scheduler)?;
                let catalog = match backend {
                    Backend::OpenStack(cloud) => Arc::new(catalog_for(&mut order, cloud).await?),
                    Backend::Standalone(standalone) => standalone.catalog(),
                };
                catalog.request(&Order { dry_run: false, ..*order })?
            }
            (Self::Instance(instance), Backend::OpenStack(cloud)) => {
                let unknown = || Fault::invalid(format!("Nova's API database has no request for instance {instance}"));
                let stored = cloud.request_of(instance).await?.ok_or_else(unknown)?;
                Request { instance_uuids: Some(vec![instance]), wants_alternates: true, ..stored }
            }
            (Self::Instance(_), Backend::Standalone(_)) => {
                return Err(Fault::invalid("a cloud file keeps no requests; name a flavor or sizes instead"));
            }
        };
        if scheduler.policy().pci_in_placement {
            aliases::ask_placement_for_devices(&mut request)?;
        }
        Ok(request)
    }
}

/// Nova's API refuses an unknown zone. A scheduler would take it for no zone at all.
pub fn check_zone(zone: Option<&str>, scheduler: &Scheduler) -> Result<(), Fault> {
    let fleet = scheduler.fleet();
    let mut zones: BTreeSet<&str> = fleet.aggregates().all().iter().filter_map(|it| it.zone()).collect();
    zones.insert(&scheduler.policy().default_availability_zone);
    match zone.filter(|zone| !zones.iter().any(|known| known.eq_ignore_ascii_case(zone))) {
        Some(zone) => Err(Fault::invalid(unknown("zone", zone, zones))),
        None => Ok(()),
    }
}

/// As much of Nova's catalog as the order needs. A flavor's ID in the order becomes its name.
async fn catalog_for(order: &mut Order, cloud: &Cloud) -> Result<Catalog, Fault> {
    let mut catalog = Catalog::default();
    if let Some(called) = &mut order.flavor {
        let flavors = cloud.flavors().await?;
        catalog.flavors = flavors.iter().map(|(_, flavor)| (flavor.name.clone(), sizes(flavor))).collect();
        let by_id = flavors.iter().find(|(id, _)| id == called);
        if let Some((_, flavor)) = by_id.filter(|_| !catalog.flavors.contains_key(called)) {
            called.clone_from(&flavor.name);
        }
    }
    let flavor = order.flavor.as_ref().and_then(|name| catalog.flavors.get(name));
    if flavor.iter().map(|it| &it.extra_specs).chain([&order.extra_specs]).any(|it| it.contains_key(ALIAS_SPEC)) {
        catalog.pci_aliases = aliases::parse(cloud.pci_aliases())?;
    }
    if let Some(called) = &order.group {
        let found = cloud.server_groups(Some(called)).await?;
        if found.len() > 1 {
            return Err(Fault::invalid(format!("{} server groups are called {called:?}; give a UUID", found.len())));
        }
        if found.is_empty() && order.policy.is_none() {
            return Err(Fault::invalid(format!(
                "Nova has no server group {called:?}; with a policy, any name will do"
            )));
        }
        catalog.server_groups.extend(found.iter().map(|(_, found)| (called.clone(), group(found))));
    }
    Ok(catalog)
}

pub(super) const ALIAS_SPEC: &str = "pci_passthrough:alias";

pub(super) fn sizes(flavor: &Flavor) -> Sizes {
    let gib = |gib: i64| Size::from_mib(gib.saturating_mul(1024));
    Sizes {
        vcpus: flavor.vcpus.try_into().unwrap_or(0),
        memory: Size::from_mib(flavor.memory_mb),
        disk: gib(flavor.root_gb),
        ephemeral: gib(flavor.ephemeral_gb),
        swap: Size::from_mib(flavor.swap_mb),
        extra_specs: flavor.extra_specs.clone(),
    }
}

pub(super) fn group(group: &ServerGroup) -> Group {
    let (policy, max_server_per_host) = match group.policy {
        GroupRule::Affinity => (Policy::Affinity, None),
        GroupRule::AntiAffinity { max_per_host } => (Policy::AntiAffinity, Some(max_per_host).filter(|&most| most > 1)),
        GroupRule::SoftAffinity => (Policy::SoftAffinity, None),
        GroupRule::SoftAntiAffinity => (Policy::SoftAntiAffinity, None),
    };
    Group { uuid: group.uuid.unwrap_or_default(), policy, max_server_per_host, members: group.members.clone() }
}
