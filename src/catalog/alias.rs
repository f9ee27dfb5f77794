//! PCI aliases, and what they ask of a host and of Placement.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Catalog, lookup};
use crate::engine::query::STANDARD_CLASSES;
use crate::model::pci::{PciNumaPolicy, PciRequest, PciSpec};
use crate::model::{Fault, Flavor, MAX_REQUEST_GROUPS, Name, Request, RequestGroup, RequestedGroup, python};

/// The extra spec by which a flavor asks for devices.
pub const ALIAS_SPEC: &str = "pci_passthrough:alias";
/// The prefixes of the standard traits that a device can have.
const STANDARD_TRAITS: [&str; 5] = ["COMPUTE_", "HW_", "MISC_", "OWNER_", "STORAGE_"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alias {
    pub vendor_id: String,
    pub product_id: String,
    /// Alternative sets of tags. If there are any, they take the place of the two ids.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub specs: Vec<BTreeMap<String, String>>,
    pub numa_policy: PciNumaPolicy,
}

impl Alias {
    fn ids(&self) -> [(String, String); 2] {
        [("vendor_id".into(), self.vendor_id.clone()), ("product_id".into(), self.product_id.clone())]
    }

    fn wanted(&self) -> Vec<PciSpec> {
        let ids = self.specs.is_empty().then(|| BTreeMap::from(self.ids()));
        let spec = |tags: BTreeMap<_, _>| tags.into_iter().map(|(tag, value)| (tag, Some(value))).collect();
        ids.into_iter().chain(self.specs.iter().cloned()).map(spec).collect()
    }

    /// What a pool of such devices reports.
    pub fn tags(&self) -> BTreeMap<String, String> {
        self.ids().into_iter().chain([("dev_type".into(), "type-PCI".into())]).collect()
    }
}

impl Catalog {
    pub(super) fn pci_requests(
        &self,
        flavor: &Flavor,
        policy: Option<PciNumaPolicy>,
    ) -> Result<Vec<PciRequest>, String> {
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

#[derive(Deserialize)]
struct Written {
    name: String,
    numa_policy: Option<PciNumaPolicy>,
    #[serde(flatten)]
    tags: IndexMap<String, String>,
}

/// Reads the values of `[pci] alias`. Several values with one name are alternatives.
pub fn parse_aliases(written: &[String]) -> Result<IndexMap<String, Alias>, Fault> {
    let mut aliases = IndexMap::new();
    for text in written {
        let Written { name, numa_policy, tags } = serde_json::from_str(text)
            .map_err(|error| Fault::invalid(format!("[pci] alias {text:?} cannot be read: {error}")))?;
        let tag = |(key, value): (String, String)| match key.as_str() {
            "device_type" => ("dev_type".to_owned(), value),
            "live_migratable" => (key, python::is_yes(&value).to_string()),
            _ => (key, value),
        };
        let (vendor_id, product_id, specs) = Default::default();
        let alias = Alias { vendor_id, product_id, specs, numa_policy: numa_policy.unwrap_or_default() };
        aliases.entry(name.trim().to_owned()).or_insert(alias).specs.push(tags.into_iter().map(tag).collect());
    }
    Ok(aliases)
}

/// Adds a request group for each device that the flavor asks for, as Nova does with `pci_in_placement`.
pub fn add_device_groups(request: &mut Request) -> Result<(), Fault> {
    for wanted in request.pci_requests.iter_mut().filter(|wanted| wanted.alias_name.is_some()) {
        if request.requested_resources.len().saturating_add(wanted.count as usize) > MAX_REQUEST_GROUPS {
            return Err(Fault::too_many_request_groups());
        }
        let group = device_group(wanted)?;
        let id = wanted.request_id.get_or_insert_with(|| Uuid::new_v4().to_string());
        request.requested_resources.extend((0..wanted.count).map(|number| RequestedGroup {
            requester_id: Some(format!("{id}-{number}")),
            use_same_provider: true,
            group: group.clone(),
        }));
    }
    Ok(())
}

fn device_group(wanted: &PciRequest) -> Result<RequestGroup, Fault> {
    let [spec] = &wanted.specs[..] else {
        let alias = wanted.alias_name.as_deref().unwrap_or_default();
        return Err(Fault::invalid(format!("with pci_in_placement, PCI alias {alias:?} may be defined only once")));
    };
    let tag = |name: &str| spec.get(name).and_then(Option::as_deref).unwrap_or_default();
    let class = match tag("resource_class").to_uppercase() {
        class if class.is_empty() => symbol(&format!("PCI_{}_{}", tag("vendor_id"), tag("product_id")), false),
        class => symbol(&class, STANDARD_CLASSES.contains(&class.as_str())),
    };
    let is_standard = |name: &str| STANDARD_TRAITS.iter().any(|prefix| name.starts_with(prefix));
    let traits = tag("traits").split(',').filter(|name| !name.is_empty());
    let required_traits = traits.map(|name| symbol(name, is_standard(name))).collect();
    Ok(RequestGroup { resources: [(class, 1)].into(), required_traits, ..RequestGroup::default() })
}

/// The name that Placement knows a class or a trait by.
fn symbol(written: &str, is_standard: bool) -> Name {
    let name = written.to_uppercase();
    if is_standard || name.starts_with("CUSTOM_") {
        return name.into();
    }
    let mut custom = String::new();
    for letter in name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }) {
        if letter != '_' || !custom.ends_with('_') {
            custom.push(letter);
        }
    }
    format!("CUSTOM_{custom}").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group_for(alias: &str) -> RequestGroup {
        let tags = parse_aliases(&[alias.to_owned()]).unwrap()[0].specs[0].clone();
        let spec = tags.into_iter().map(|(tag, value)| (tag, Some(value))).collect();
        device_group(&PciRequest { specs: vec![spec], ..PciRequest::default() }).unwrap()
    }

    #[test]
    fn a_repeated_name_gives_alternatives_in_the_terms_of_pools() {
        let written = [
            r#"{"name": "nic ", "vendor_id": "8086", "device_type": "type-PF", "numa_policy": "required"}"#,
            r#"{"name": "nic", "vendor_id": "15b3", "live_migratable": "yes", "numa_policy": "required"}"#,
        ];
        let alias = &parse_aliases(&written.map(String::from)).unwrap()["nic"];
        assert_eq!(alias.numa_policy, PciNumaPolicy::Required);
        assert_eq!((&*alias.specs[0]["dev_type"], &*alias.specs[1]["live_migratable"]), ("type-PF", "true"));
        assert!(parse_aliases(&["{'name': 1}".into()]).unwrap_err().to_string().starts_with("[pci] alias"));
    }

    #[test]
    fn classes_and_traits_get_placements_names() {
        let by_ids = group_for(r#"{"name": "a", "vendor_id": "10de", "product_id": "1eb8"}"#);
        assert_eq!(by_ids.resources, [("CUSTOM_PCI_10DE_1EB8".into(), 1)].into());
        let named = group_for(r#"{"name": "a", "resource_class": "pgpu", "traits": "big - one,HW_GPU_API_VULKAN"}"#);
        assert_eq!(named.resources, [("PGPU".into(), 1)].into());
        assert_eq!(named.required_traits, ["CUSTOM_BIG_ONE".into(), "HW_GPU_API_VULKAN".into()].into());
    }
}
