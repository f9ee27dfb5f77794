//! Checks the flavors, server groups and PCI aliases of a cloud file, and makes a catalog of them.

use super::expand::check_names;
use super::file::{At, CloudFile, FlavorEntry, Problem};
use crate::catalog::{Alias, Catalog, Group, Sizes, zones_of};
use crate::model::Aggregate;

pub fn catalog_of(file: &CloudFile, aggregates: &[Aggregate]) -> Result<Catalog, Problem> {
    check_names("PCI alias", file.pci_aliases.iter().map(|alias| &alias.name))?;
    check_names("server group", file.server_groups.iter().map(|group| &group.name))?;
    check_names("flavor", file.flavors.iter().map(|flavor| &flavor.name))?;
    let has_devices_without_providers = file.hosts.iter().any(|host| !host.devices.is_empty());
    let mut catalog = Catalog { zones: zones_of(aggregates), has_devices_without_providers, ..Catalog::default() };
    for entry in &file.pci_aliases {
        let id = |written: &At<String>| match written.is_empty() {
            true if entry.specs.is_empty() => Err(entry.name.problem("a PCI alias needs `vendor_id` and `product_id`")),
            true => Ok(String::new()),
            false => pci_id(written),
        };
        let (vendor_id, product_id) = (id(&entry.vendor_id)?, id(&entry.product_id)?);
        let alias = Alias { vendor_id, product_id, specs: entry.specs.clone(), numa_policy: entry.numa_policy };
        catalog.pci_aliases.insert(entry.name.to_string(), alias);
    }
    for entry in &file.server_groups {
        let named = Group::named(&entry.name, entry.policy, entry.max_server_per_host);
        let group = Group { uuid: entry.uuid.unwrap_or(named.uuid), members: entry.members.clone(), ..named };
        group.rule().map_err(|why| entry.name.problem(why))?;
        catalog.server_groups.insert(entry.name.to_string(), group);
    }
    for entry in &file.flavors {
        let FlavorEntry { name, vcpus, memory, disk, ephemeral, swap, extra_specs } = entry.clone();
        let sizes = Sizes { vcpus, memory, disk, ephemeral, swap, extra_specs };
        let checked =
            sizes.flavor(&name).and_then(|flavor| catalog.flavor_request(flavor).map_err(|fault| fault.to_string()));
        checked.map_err(|why| name.problem(format!("flavor {:?}: {why}", *name)))?;
        catalog.flavors.insert(name.to_string(), sizes);
    }
    Ok(catalog)
}

fn pci_id(written: &At<String>) -> Result<String, Problem> {
    let id = written.to_ascii_lowercase();
    match id.strip_prefix("0x").unwrap_or(&id) {
        id if id.len() == 4 && id.bytes().all(|digit| digit.is_ascii_hexdigit()) => Ok(id.to_owned()),
        _ => {
            Err(written.problem(format!("{:?} is not a PCI id; write four hex digits, as `lspci -nn` does", **written)))
        }
    }
}
