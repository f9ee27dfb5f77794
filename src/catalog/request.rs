//! Turns an order into the request that Nova's API would have made of it.

use uuid::Uuid;

use super::{ALIAS_SPEC, Catalog, Order, add_device_groups};
use crate::engine::numa::constraints;
use crate::model::{
    Fault, Flavor, GroupRule, Image, MAX_INSTANCES, Name, Request, ServerGroup, check_labels, is_fit_name,
};

/// The project and user of an order that names none.
pub const ANONYMOUS: &str = "novasched";

impl Catalog {
    /// `pci_in_placement` is the option of `[filter_scheduler]`, which in Nova changes what the API asks for.
    pub fn build_request(&self, order: &Order, pci_in_placement: bool) -> Result<Request, Fault> {
        let instances = instances(order)?;
        let named = |id: &Option<String>| id.clone().filter(|id| !id.is_empty()).unwrap_or_else(|| ANONYMOUS.into());
        let mut request = Request {
            instance_uuid: instances.first().copied(),
            num_instances: instances.len(),
            instance_uuids: Some(instances),
            project_id: named(&order.project),
            user_id: named(&order.user),
            availability_zone: order.zone.clone(),
            group: self.group(order).map_err(Fault::invalid)?,
            hints: order.hints.clone(),
            wants_alternates: true,
            ..self.flavor_request(self.flavor(order, None).map_err(Fault::invalid)?)?
        };
        add_extras(&mut request, order).map_err(Fault::invalid)?;
        if pci_in_placement && !self.has_devices_without_providers {
            add_device_groups(&mut request)?;
        }
        request.within_limits()
    }

    /// The request that Nova or the ledger has stored for `instance`, with all that the order says in place of what it says itself.
    pub fn revise_request(
        &self,
        instance: Uuid,
        mut request: Request,
        order: &Order,
        pci_in_placement: bool,
    ) -> Result<Request, Fault> {
        let mut instances =
            instances(&Order { count: order.count.or(Some(request.num_instances)), ..Order::default() })?;
        instances[0] = instance;
        (request.num_instances, request.instance_uuids) = (instances.len(), Some(instances));
        if order.says_anything_of_the_flavor() {
            let flavor = self.flavor(order, Some(&request.flavor)).map_err(Fault::invalid)?;
            request.numa = constraints::guest_numa(&flavor, &request.image)?;
            // The stored requests have what their aliases meant to nova-api, whose configuration we may lack.
            if flavor.extra_specs.get(ALIAS_SPEC) != request.flavor.extra_specs.get(ALIAS_SPEC) {
                let policy = constraints::pci_numa_policy(&flavor, &request.image)?;
                request.pci_requests.retain(|of_port| of_port.alias_name.is_none());
                request.pci_requests.splice(..0, self.pci_requests(&flavor, policy).map_err(Fault::invalid)?);
            }
            request.flavor = flavor;
        }
        request.group = self.group(order).map_err(Fault::invalid)?.or(request.group);
        request.availability_zone = order.zone.clone().or(request.availability_zone).filter(|zone| !zone.is_empty());
        request.project_id = order.project.clone().unwrap_or(request.project_id);
        request.user_id = order.user.clone().unwrap_or(request.user_id);
        request.hints.extend(order.hints.clone());
        request.wants_alternates = true;
        add_extras(&mut request, order).map_err(Fault::invalid)?;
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

/// Puts in the order's host, and what only a standalone order can say.
fn add_extras(request: &mut Request, order: &Order) -> Result<(), String> {
    let texts = [("host", order.host.as_deref()), ("name", order.name.as_deref()), ("spread", order.spread.as_deref())];
    if let Some((key, _)) = texts.into_iter().find(|(_, text)| text.is_some_and(|text| !is_fit_name(text))) {
        return Err(format!("`{key}` needs 1 to 255 bytes of printable text"));
    }
    check_labels(&order.labels)?;
    check_labels(order.host_labels.iter().flat_map(|(key, values)| values.iter().map(move |value| (key, value))))?;
    request.destination.host = order.host.clone().or(request.destination.host.take());
    let extras = &mut request.extras;
    extras.name = order.name.clone().or(extras.name.take());
    extras.labels.extend(order.labels.clone());
    extras.host_labels.extend(order.host_labels.clone());
    extras.spread = order.spread.clone().or(extras.spread.take());
    extras.group_name =
        order.group_name().filter(|name| is_fit_name(name)).map(Name::from).or(extras.group_name.take());
    if extras.spread.is_some() && request.group.is_none() {
        // The request's own instances are the group.
        let (uuid, policy) = (request.instance_uuid, GroupRule::SoftAntiAffinity);
        request.group = Some(ServerGroup { uuid, policy, members: Vec::new(), hosts: Vec::new() });
    }
    Ok(())
}

fn instances(order: &Order) -> Result<Vec<Uuid>, Fault> {
    let count = order.count.unwrap_or(order.instances.len().max(1));
    if !(1..=MAX_INSTANCES).contains(&count) {
        return Err(Fault::invalid(format!("`count` must be from 1 to {MAX_INSTANCES}, not {count}")));
    }
    let mut instances = order.instances.clone();
    if instances.is_empty() {
        // These sort by time, so a ledger writes them side by side, and lists them in the order in which they came.
        instances.resize_with(count, Uuid::now_v7);
    }
    if instances.len() != count || instances.iter().collect::<foldhash::HashSet<_>>().len() != count {
        return Err(Fault::invalid(format!("`instances` must list {count} different UUIDs")));
    }
    Ok(instances)
}
