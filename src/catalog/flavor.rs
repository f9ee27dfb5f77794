//! Flavors, with their sizes in any unit.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Catalog, Order, lookup};
use crate::model::{Flavor, MAX_AMOUNT, Size};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    pub vcpus: u32,
    pub memory: Size,
    pub disk: Size,
    pub ephemeral: Size,
    pub swap: Size,
    pub extra_specs: IndexMap<String, String>,
}

impl Sizes {
    pub fn flavor(&self, name: &str) -> Result<Flavor, String> {
        match self.of_any_size(name)? {
            flavor if flavor.vcpus == 0 || flavor.memory_mb == 0 => {
                Err("an instance needs `vcpus` and `memory`, both above 0".into())
            }
            flavor => Ok(flavor),
        }
    }

    /// For an instance that exists, whose size may not be known.
    pub fn of_any_size(&self, name: &str) -> Result<Flavor, String> {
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
        match [flavor.vcpus, flavor.memory_mb, flavor.swap_mb].iter().any(|&amount| amount > MAX_AMOUNT) {
            true => Err(format!("Nova counts vCPUs and MiB up to {MAX_AMOUNT}")),
            false => Ok(flavor),
        }
    }
}

impl From<&Flavor> for Sizes {
    fn from(flavor: &Flavor) -> Self {
        let gib = |gib: i64| Size::from_mib(gib.saturating_mul(1024));
        Self {
            vcpus: flavor.vcpus.try_into().unwrap_or(0),
            memory: Size::from_mib(flavor.memory_mb),
            disk: gib(flavor.root_gb),
            ephemeral: gib(flavor.ephemeral_gb),
            swap: Size::from_mib(flavor.swap_mb),
            extra_specs: flavor.extra_specs.clone(),
        }
    }
}

impl Catalog {
    /// An order that names no flavor starts from `stored`.
    pub(super) fn flavor(&self, order: &Order, stored: Option<&Flavor>) -> Result<Flavor, String> {
        let (name, mut sizes) = match (&order.flavor, stored) {
            (Some(name), _) => (name.as_str(), lookup("flavor", name, &self.flavors)?.clone()),
            (None, Some(stored)) => (stored.name.as_str(), stored.into()),
            (None, None) if order.vcpus.is_some() && order.memory.is_some() => ("custom", Sizes::default()),
            (None, None) => return Err("name a `flavor`, or give `vcpus` and `memory`".into()),
        };
        sizes.vcpus = order.vcpus.unwrap_or(sizes.vcpus);
        sizes.memory = order.memory.unwrap_or(sizes.memory);
        sizes.disk = order.disk.unwrap_or(sizes.disk);
        sizes.extra_specs.extend(order.extra_specs.clone());
        sizes.flavor(name)
    }
}
