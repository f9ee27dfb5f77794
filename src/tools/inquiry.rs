//! From what an operator names to the request that Nova would send.

use std::sync::Arc;

use uuid::Uuid;

use crate::backend::Backend;
use crate::catalog::{ALIAS_SPEC, Catalog, Order, add_device_groups, parse_aliases, zones_of};
use crate::model::{Fault, Request};
use crate::openstack::Cloud;
use crate::scheduler::Scheduler;

/// What `explain`, `capacity` or the web page is asked about.
#[derive(Clone, Debug)]
pub enum Inquiry {
    Order(Box<Order>),
    /// An instance whose request Nova has stored.
    Instance(Uuid),
}

impl Inquiry {
    /// An unknown name gives `Fault::Nova`, whose message may be shown to the operator.
    pub async fn request(self, backend: &Backend, scheduler: &Scheduler) -> Result<Request, Fault> {
        let policy = scheduler.policy();
        match (self, backend) {
            (Self::Order(mut order), _) => {
                let catalog = match backend {
                    Backend::OpenStack(cloud) => {
                        let zones = scheduler.with_fleet(|fleet| zones_of(fleet.aggregates().all())).await;
                        Arc::new(Catalog { zones, ..catalog_for(&mut order, cloud).await? })
                    }
                    Backend::Standalone(standalone) => standalone.catalog(),
                };
                catalog.check_zone(order.zone.as_deref(), &policy.default_availability_zone)?;
                catalog.build_request(&order, policy.pci_in_placement)
            }
            (Self::Instance(instance), Backend::OpenStack(cloud)) => {
                let unknown = || Fault::invalid(format!("Nova's API database has no request for instance {instance}"));
                let stored = cloud.request_of(instance).await?.ok_or_else(unknown)?;
                let mut request = Request { instance_uuids: Some(vec![instance]), wants_alternates: true, ..stored };
                if policy.pci_in_placement {
                    add_device_groups(&mut request)?;
                }
                Ok(request)
            }
            (Self::Instance(_), Backend::Standalone(_)) => {
                Err(Fault::invalid("a cloud file keeps no requests; name a flavor or sizes instead"))
            }
        }
    }
}

/// Reads what the order names from Nova's API database. If it names a flavor by its ID, that is replaced by the name.
async fn catalog_for(order: &mut Order, cloud: &Cloud) -> Result<Catalog, Fault> {
    let mut catalog = Catalog::default();
    if let Some(called) = &mut order.flavor {
        let flavors = cloud.flavors().await?;
        catalog.flavors = flavors.iter().map(|(_, flavor)| (flavor.name.clone(), flavor.into())).collect();
        let by_id = flavors.iter().find(|(id, _)| id == called);
        if let Some((_, flavor)) = by_id.filter(|_| !catalog.flavors.contains_key(called)) {
            called.clone_from(&flavor.name);
        }
    }
    let flavor = order.flavor.as_ref().and_then(|name| catalog.flavors.get(name));
    if flavor.iter().map(|it| &it.extra_specs).chain([&order.extra_specs]).any(|it| it.contains_key(ALIAS_SPEC)) {
        catalog.pci_aliases = parse_aliases(cloud.pci_aliases())?;
    }
    if let Some(called) = order.group_name() {
        let found = cloud.server_groups(Some(called)).await?;
        if found.len() > 1 {
            return Err(Fault::invalid(format!("{} server groups are called {called:?}; give a UUID", found.len())));
        }
        if found.is_empty() && order.policy.is_none() {
            return Err(Fault::invalid(format!(
                "Nova has no server group {called:?}; with a policy, any name will do"
            )));
        }
        catalog.server_groups.extend(found.iter().map(|(_, found)| (called.to_owned(), found.into())));
    }
    Ok(catalog)
}
