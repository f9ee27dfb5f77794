//! What can be said of a host that lacks the devices for a request.

use super::matching::{self, PLACEMENT_KEYS};
use crate::fleet::HostState;
use crate::model::DeviceMismatch;
use crate::model::pci::{PciPool, PciRequest, PciSpec};

const IDS: [&str; 2] = ["vendor_id", "product_id"];

/// The pools that a host would report without instances, if that can be known.
pub fn all_devices(host: &HostState) -> Option<&[PciPool]> {
    let when_empty = (host.node.num_instances == 0).then_some(&host.node.pci_pools);
    host.instances.all_devices.as_deref().or(when_empty).map(Vec::as_slice)
}

/// How devices with an alias's vendor and product differ from it, if the pools hold no others that it may use.
pub fn mismatch(request: &PciRequest, pools: &[PciPool]) -> Option<DeviceMismatch> {
    let alias = request.alias_name.as_deref()?;
    if pools.iter().any(|pool| matching::matches(request, pool) && matching::may_use(request, pool)) {
        return None;
    }
    let (tag, found, wanted) =
        request.specs.iter().find_map(|spec| pools.iter().find_map(|pool| difference(spec, pool)))?;
    Some(DeviceMismatch {
        alias: alias.into(),
        // An alias and a pool have different words for it.
        tag: if tag == "dev_type" { "device_type" } else { tag }.into(),
        found: found.unwrap_or("unset").into(),
        wanted: wanted.unwrap_or("none").into(),
    })
}

/// A tag, the pool's value and the spec's.
fn difference<'a>(spec: &'a PciSpec, pool: &'a PciPool) -> Option<(&'a str, Option<&'a str>, Option<&'a str>)> {
    let both = |key: &'a str| (key, pool.tags.get(key).map(String::as_str), spec.get(key).and_then(Option::as_deref));
    let differs = |key: &&'a str| {
        let (_, found, wanted) = both(key);
        found.map(str::to_lowercase) != wanted.map(str::to_lowercase)
    };
    let keys = || spec.keys().map(String::as_str).filter(|key| !PLACEMENT_KEYS.contains(key));
    let mut ids = keys().filter(|key| IDS.contains(key)).peekable();
    if ids.peek().is_none() || ids.any(|key| differs(&key)) {
        return None;
    }
    // Some kinds of device go only to an alias that names them.
    let unnamed = [("dev_type", "type-PF"), ("dev_type", "vdpa"), ("remote_managed", "true")].into_iter();
    let unnamed = unnamed.filter(|(key, kind)| both(key).1.is_some_and(|found| found.eq_ignore_ascii_case(kind)));
    keys().chain(unnamed.map(|(key, _)| key)).find(differs).map(both)
}
