//! Which pools a request may draw on, by their tags.

use smallvec::SmallVec;
use uuid::Uuid;

use crate::model::Mappings;
use crate::model::pci::{PciPool, PciRequest, PciSpec};
use crate::model::python::is_yes;

/// Keys of a spec that are for Placement, and are not tags of a pool.
pub(super) const PLACEMENT_KEYS: [&str; 4] = ["resource_class", "traits", "rp_uuids", "rp_uuid"];

/// Whether the pool has the tags of one of the request's specs.
pub fn matches(request: &PciRequest, pool: &PciPool) -> bool {
    request.specs.iter().any(|spec| {
        let mut tags = spec.iter().filter(|(key, _)| !PLACEMENT_KEYS.contains(&key.as_str()));
        tags.all(|(key, wanted)| match (wanted, pool.tags.get(key)) {
            (Some(wanted), Some(found)) => same_but_for_case(wanted, found),
            (wanted, found) => wanted.is_none() && found.is_none(),
        })
    })
}

fn same_but_for_case(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        left.eq_ignore_ascii_case(right)
    } else {
        left.to_lowercase() == right.to_lowercase()
    }
}

/// Physical functions, vDPA and remote-managed devices go only to requests that name them, and a request whose specs
/// all agree on `live_migratable` gets only devices with that value.
pub(super) fn may_use(request: &PciRequest, pool: &PciPool) -> bool {
    let tag = |key| pool.tags.get(key).map(String::as_str);
    let asked = |key| request.specs.iter().map(move |spec| value(spec, key));

    let kind = tag("dev_type");
    if matches!(kind, Some("type-PF" | "vdpa")) && !asked("dev_type").any(|wanted| wanted == kind) {
        return false;
    }
    if tag("remote_managed").is_some_and(is_yes) && !asked("remote_managed").flatten().any(is_yes) {
        return false;
    }
    let firm = [Some("true"), Some("false")].into_iter().find(|&mark| asked("live_migratable").all(|one| one == mark));
    firm.is_none_or(|mark| tag("live_migratable") == mark)
}

fn value<'a>(spec: &'a PciSpec, key: &str) -> Option<&'a str> {
    spec.get(key)?.as_deref()
}

/// The provider of each device that Placement has allotted to the request; none if it has no say.
/// `None` stands for a provider whose name is no UUID, which no pool has.
pub(super) fn providers(request: &PciRequest, mappings: Option<&Mappings>) -> SmallVec<[Option<Uuid>; 4]> {
    // Placement does not track the devices of Neutron's ports.
    if request.alias_name.is_none() {
        return SmallVec::new();
    }
    match mappings.filter(|mappings| !mappings.is_empty()) {
        Some(mappings) => {
            let is_ours = |suffix: &str| request.request_id.as_deref().is_some_and(|id| suffix.starts_with(id));
            let groups = mappings.iter().filter(|(suffix, _)| is_ours(suffix));
            groups.map(|(_, providers)| providers.first().copied()).collect()
        }
        // An instance that is already placed carries its providers in its first spec.
        None => {
            let listed = request.specs.first().and_then(|spec| value(spec, "rp_uuids")).filter(|list| !list.is_empty());
            listed.into_iter().flat_map(|list| list.split(',')).map(|uuid| uuid.parse().ok()).collect()
        }
    }
}

pub(super) fn provider_of(pool: &PciPool) -> Option<Uuid> {
    pool.tags.get("rp_uuid")?.parse().ok()
}
