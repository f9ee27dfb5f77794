//! What Nova's API knows and a scheduler does not: flavors, server groups, PCI aliases and zones, by name.
//!
//! [`Catalog::build_request`] is the one way from an [`Order`] to a request. Plain messages, `novasched request`, `explain`,
//! `capacity` and the web page all take it.

mod alias;
mod flavor;
mod group;
mod order;
mod request;
mod stored_request;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::alias::{ALIAS_SPEC, Alias, add_device_groups, parse_aliases};
pub use self::flavor::Sizes;
pub use self::group::{Group, ServerGroupPolicy};
pub use self::order::Order;
pub use self::request::ANONYMOUS;
pub use self::stored_request::StoredRequest;
use crate::model::suggest::unknown;
use crate::model::{Aggregate, Fault, same_in_any_case};

/// Ledgers hold derived UUIDs, so neither this namespace nor `derive_uuid` may ever change.
const NAMESPACE: Uuid = uuid::uuid!("0d9a6c1e-7b52-4f38-9c44-5e21a8b3f670");

/// Workers send this to clients, so its field names are a format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub flavors: IndexMap<String, Sizes>,
    pub server_groups: IndexMap<String, Group>,
    pub pci_aliases: IndexMap<String, Alias>,
    /// Not sent, because the worker checks a request's zone itself.
    #[serde(skip)]
    pub zones: BTreeSet<String>,
    /// Whether a cloud file gives hosts `devices`. Those have no providers, so `pci_in_placement` would rule them out.
    #[serde(skip)]
    pub has_devices_without_providers: bool,
}

impl Catalog {
    /// Nova's API refuses an unknown zone. A scheduler would treat it as no zone at all.
    pub fn check_zone(&self, zone: Option<&str>, default_zone: &str) -> Result<(), Fault> {
        let known = || self.zones.iter().map(String::as_str).chain([default_zone]);
        match zone.filter(|zone| !zone.is_empty() && !known().any(|known| same_in_any_case(known, zone))) {
            Some(zone) => Err(Fault::invalid(unknown("zone", zone, known().collect::<BTreeSet<_>>()))),
            None => Ok(()),
        }
    }
}

pub fn zones_of(aggregates: &[Aggregate]) -> BTreeSet<String> {
    aggregates.iter().filter_map(Aggregate::zone).map(String::from).collect()
}

/// The UUID of something that has only a name. Every worker derives the same one.
pub fn derive_uuid(kind: &str, name: &str) -> Uuid {
    Uuid::new_v5(&NAMESPACE, format!("{kind}:{name}").as_bytes())
}

pub fn lookup<'a, T>(what: &str, name: &str, known: &'a IndexMap<String, T>) -> Result<&'a T, String> {
    known.get(name).ok_or_else(|| unknown(what, name, known.keys().map(String::as_str)))
}
