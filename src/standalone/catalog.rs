//! The flavors, server groups and PCI aliases that a cloud file names: what Nova's API knows in a cloud.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::cloud::derive_uuid;
use super::expand::check_names;
use super::file::{At, CloudFile, FlavorEntry, Problem};
use crate::model::pci::{PciNumaPolicy, PciSpec};
use crate::model::{Flavor, GroupRule, MAX_AMOUNT, Size};
use crate::wire::plain::Policy;

/// Workers send this to clients that have no copy of the file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub flavors: IndexMap<String, Sizes>,
    pub server_groups: IndexMap<String, Group>,
    pub pci_aliases: IndexMap<String, Alias>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    pub vcpus: u32,
    pub memory: Size,
    pub disk: Size,
    pub ephemeral: Size,
    pub swap: Size,
    pub extra_specs: IndexMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub uuid: Uuid,
    pub policy: Policy,
    pub max_server_per_host: Option<u32>,
    /// Those that the file lists. The ledger knows the others.
    pub members: Vec<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alias {
    pub vendor_id: String,
    pub product_id: String,
    /// If there are any, a request asks for these and not for the ids.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub specs: Vec<BTreeMap<String, String>>,
    pub numa_policy: PciNumaPolicy,
}

impl Catalog {
    pub(super) fn of(file: &CloudFile) -> Result<Self, Problem> {
        check_names("PCI alias", file.pci_aliases.iter().map(|alias| &alias.name))?;
        check_names("server group", file.server_groups.iter().map(|group| &group.name))?;
        check_names("flavor", file.flavors.iter().map(|flavor| &flavor.name))?;
        let mut catalog = Self::default();
        for entry in &file.pci_aliases {
            let id = |written: &At<String>| match written.is_empty() {
                true if entry.specs.is_empty() => {
                    Err(entry.name.problem("a PCI alias needs `vendor_id` and `product_id`"))
                }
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
                sizes.flavor(&name).and_then(|flavor| catalog.hardware(flavor).map_err(|fault| fault.to_string()));
            checked.map_err(|why| name.problem(format!("flavor {:?}: {why}", *name)))?;
            catalog.flavors.insert(name.to_string(), sizes);
        }
        Ok(catalog)
    }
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

impl Sizes {
    pub(super) fn flavor(&self, name: &str) -> Result<Flavor, String> {
        let about = |key: &'static str| move |why| format!("`{key}`: {why}");
        let flavor = Flavor {
            name: name.to_owned(),
            vcpus: self.vcpus.into(),
            memory_mb: self.memory.whole_mib().map_err(about("memory"))?,
            root_gb: self.disk.whole_gib().map_err(about("disk"))?,
            ephemeral_gb: self.ephemeral.whole_gib().map_err(about("ephemeral"))?,
            swap_mb: self.swap.whole_mib().map_err(about("swap"))?,
            extra_specs: self.extra_specs.clone(),
        };
        if flavor.vcpus == 0 || flavor.memory_mb == 0 {
            return Err("an instance needs `vcpus` and `memory`, both above 0".into());
        }
        match [flavor.vcpus, flavor.memory_mb, flavor.swap_mb].iter().any(|&amount| amount > MAX_AMOUNT) {
            true => Err(format!("Nova counts vCPUs and MiB up to {MAX_AMOUNT}")),
            false => Ok(flavor),
        }
    }
}

impl Group {
    pub(super) fn named(name: &str, policy: Policy, max_server_per_host: Option<u32>) -> Self {
        Self { uuid: derive_uuid("server group", name), policy, max_server_per_host, members: Vec::new() }
    }

    pub(super) fn rule(&self) -> Result<GroupRule, &'static str> {
        match (self.policy, self.max_server_per_host) {
            (Policy::AntiAffinity, Some(0)) => Err("`max_server_per_host` must be at least 1"),
            (Policy::AntiAffinity, most) => Ok(GroupRule::AntiAffinity { max_per_host: most.unwrap_or(1) }),
            (_, Some(_)) => Err("`max_server_per_host` goes only with the policy anti-affinity"),
            (Policy::Affinity, None) => Ok(GroupRule::Affinity),
            (Policy::SoftAffinity, None) => Ok(GroupRule::SoftAffinity),
            (Policy::SoftAntiAffinity, None) => Ok(GroupRule::SoftAntiAffinity),
        }
    }
}

impl Alias {
    pub(super) fn ids(&self) -> [(String, String); 2] {
        [("vendor_id".into(), self.vendor_id.clone()), ("product_id".into(), self.product_id.clone())]
    }

    pub(super) fn wanted(&self) -> Vec<PciSpec> {
        let ids = self.specs.is_empty().then(|| BTreeMap::from(self.ids()));
        let spec = |tags: BTreeMap<_, _>| tags.into_iter().map(|(tag, value)| (tag, Some(value))).collect();
        ids.into_iter().chain(self.specs.iter().cloned()).map(spec).collect()
    }

    /// What a pool of such devices reports.
    pub(super) fn tags(&self) -> BTreeMap<String, String> {
        self.ids().into_iter().chain([("dev_type".into(), "type-PCI".into())]).collect()
    }
}
