//! Turns an order into the request that Nova's API would have made of it.

use uuid::Uuid;

use super::{Catalog, Order, add_device_groups};
use crate::engine::numa::constraints;
use crate::model::{Fault, Flavor, Image, MAX_INSTANCES, Request};

/// The project and user of an order that names none.
const ANONYMOUS: &str = "novasched";

impl Catalog {
    /// `pci_in_placement` is the option of `[filter_scheduler]`, which in Nova changes what the API asks for.
    pub fn build_request(&self, order: &Order, pci_in_placement: bool) -> Result<Request, Fault> {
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
        let mut request = Request {
            instance_uuid: instances.first().copied(),
            instance_uuids: Some(instances),
            num_instances: count,
            project_id: named(&order.project),
            user_id: named(&order.user),
            availability_zone: order.zone.clone(),
            group: self.group(order).map_err(Fault::invalid)?,
            hints: order.hints.clone(),
            wants_alternates: true,
            ..self.flavor_request(self.flavor(order).map_err(Fault::invalid)?)?
        };
        if pci_in_placement && !self.has_devices_without_providers {
            add_device_groups(&mut request)?;
        }
        request.within_limits()
    }

    /// A request with only a flavor, and the NUMA topology and PCI devices that its extra specs ask for.
    pub fn flavor_request(&self, flavor: Flavor) -> Result<Request, Fault> {
        let numa = constraints::guest_numa(&flavor, &Image::default())?;
        let numa_policy = constraints::pci_numa_policy(&flavor, &Image::default())?;
        let pci_requests = self.pci_requests(&flavor, numa_policy).map_err(Fault::invalid)?;
        Ok(Request { flavor, numa, pci_requests, ..Request::default() })
    }
}
