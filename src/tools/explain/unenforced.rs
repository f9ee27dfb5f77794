//! What a request or an aggregate asks for, and nothing that is enabled carries out.

use super::some_of;
use crate::engine::filters::demands::{self, HINTS, METADATA};
use crate::engine::{self, filters};
use crate::fleet::NodeIndex;
use crate::model::{GroupRule, Reason, Request, StepKind, same_in_any_case};
use crate::scheduler::sandbox::Sandbox;

#[derive(Default)]
pub(super) struct Unenforced {
    pub notes: Vec<String>,
    /// Whether a chosen host is not what the request asks for.
    pub is_broken: bool,
}

/// `chosen` are the nodes that the request would get, if any. Leaves the sandbox as it was.
pub(super) fn find(sandbox: &mut Sandbox, request: &Request, chosen: &[NodeIndex]) -> Unenforced {
    let mut found = Unenforced::default();
    let is_forced = engine::skips_filters(request);
    if is_forced {
        found.notes.push("The request forces a host, so no filter runs.".into());
    }
    let unforced = &Request { force_hosts: Vec::new(), force_nodes: Vec::new(), ..request.clone() };
    for (filter, what) in asked(sandbox, request) {
        let is_off = !sandbox.policy.has_filter(filter);
        let breach = (is_off || is_forced).then(|| breach(sandbox, unforced, filter, chosen)).flatten();
        let off = is_off.then(|| demands::is_off(filter, &what));
        found.is_broken |= breach.is_some();
        found.notes.extend(off.into_iter().chain(breach).reduce(|off, breach| format!("{off} {breach}")));
    }
    for (filter, what) in set_by_the_cloud(sandbox, chosen) {
        if let Some(breach) =
            (!sandbox.policy.has_filter(filter)).then(|| breach(sandbox, unforced, filter, chosen)).flatten()
        {
            found.notes.push(format!("{} {breach}", demands::is_off(filter, &what)));
        }
    }
    if let Some(zone) = request.availability_zone.as_deref() {
        let zone_of = |id| sandbox.fleet.membership(id).zone().unwrap_or(&sandbox.policy.default_availability_zone);
        if let Some(&id) = chosen.iter().find(|&&id| !same_in_any_case(zone_of(id), zone)) {
            let (host, other) = (&sandbox.fleet.host(id).node.host, zone_of(id));
            found.notes.push(format!("Nothing keeps the request in zone {zone}: {host} is in zone {other}."));
            found.is_broken = true;
        }
    }
    found.notes.extend(of_weighers(sandbox, request));
    found.notes.extend(of_aggregates(sandbox, request, chosen));
    found
}

/// Each filter that the request counts on, and for what.
fn asked(sandbox: &Sandbox, request: &Request) -> Vec<(&'static str, String)> {
    let mut asked = Vec::new();
    // With `pci_in_placement`, Placement counts the devices of aliases.
    if request.pci_requests.iter().any(|wanted| wanted.alias_name.is_none() || request.requested_resources.is_empty()) {
        asked.push(("PciPassthroughFilter", "the request for PCI devices".into()));
    }
    if request.numa.is_some() {
        asked.push(("NUMATopologyFilter", "the guest's NUMA cells, pinned CPUs and huge pages".into()));
    }
    match request.group.as_ref().map(|group| group.policy).filter(|&rule| !sandbox.policy.enforces(rule)) {
        Some(GroupRule::Affinity) => asked.push(("ServerGroupAffinityFilter", "the group's affinity".into())),
        Some(GroupRule::AntiAffinity { .. }) => {
            asked.push(("ServerGroupAntiAffinityFilter", "the group's anti-affinity".into()));
        }
        _ => {}
    }
    let hints = HINTS.into_iter().filter(|(hint, _)| request.hints.contains_key(*hint));
    asked.extend(hints.map(|(hint, filter)| (filter, format!("the hint {hint}"))));
    let specs = |is_its: &dyn Fn(&str) -> bool| {
        let keys: Vec<_> = request.flavor.extra_specs.keys().filter(|key| is_its(key)).collect();
        (!keys.is_empty()).then(|| format!("the extra spec {}", some_of(&keys)))
    };
    let of_aggregates = specs(&|key| demands::is_for_aggregates(key, &sandbox.fleet));
    asked.extend(of_aggregates.map(|what| ("AggregateInstanceExtraSpecsFilter", what)));
    asked.extend(specs(&|key| key.starts_with("capabilities:")).map(|what| ("ComputeCapabilitiesFilter", what)));
    let mut properties = ["hw_architecture", "img_hv_type", "hw_vm_mode"].into_iter();
    let property = properties.find(|name| request.image.properties.contains_key(*name));
    asked.extend(property.map(|name| ("ImagePropertiesFilter", format!("the image's {name}"))));
    asked
}

/// Each filter that the chosen hosts' state or aggregates call for, and for what.
fn set_by_the_cloud(sandbox: &Sandbox, chosen: &[NodeIndex]) -> Vec<(&'static str, String)> {
    let aggregates = || chosen.iter().flat_map(|&id| &sandbox.fleet.membership(id).aggregates);
    let set = METADATA.into_iter().filter(|(_, filter)| !sandbox.policy.has_filter_or_its_like(filter)).filter_map(
        |(key, filter)| {
            let aggregate = aggregates().find(|aggregate| demands::has_metadata(aggregate, key))?;
            Some((filter, format!("{key} of aggregate {}", aggregate.name)))
        },
    );
    set.chain([("ComputeFilter", "that a host is up".into())]).collect()
}

/// What a filter, run alone, would say against the first chosen host that fails it.
fn breach(sandbox: &mut Sandbox, request: &Request, filter: &str, chosen: &[NodeIndex]) -> Option<String> {
    let enabled = std::mem::replace(&mut sandbox.policy.filters, filters::named(filter).into_iter().collect());
    let objection = sandbox.inspect(request, None, |inspection| {
        let objection = |&id: &NodeIndex| -> Option<(NodeIndex, Reason)> {
            let last = inspection.verdicts(id).ok()?.pop().filter(|it| matches!(it.step, StepKind::Filter(_)));
            Some((id, last?.objection?))
        };
        Ok(chosen.iter().find_map(objection))
    });
    sandbox.policy.filters = enabled;
    let (id, reason) = objection.ok()??;
    Some(format!("{} would fail {filter}: {}.", sandbox.fleet.host(id).node.host, reason.cause))
}

fn of_weighers(sandbox: &Sandbox, request: &Request) -> Option<String> {
    let weigher =
        match request.group.as_ref().map(|group| group.policy).filter(|&rule| !sandbox.policy.enforces(rule))? {
            GroupRule::SoftAffinity => "ServerGroupSoftAffinityWeigher",
            GroupRule::SoftAntiAffinity => "ServerGroupSoftAntiAffinityWeigher",
            GroupRule::Affinity | GroupRule::AntiAffinity { .. } => return None,
        };
    Some(format!("{weigher} is not in weight_classes, so nothing enforces the group's policy."))
}

/// Metadata that no filter reads.
fn of_aggregates(sandbox: &Sandbox, request: &Request, chosen: &[NodeIndex]) -> Vec<String> {
    let mut notes = Vec::new();
    for key in crate::tools::IGNORED_RATIOS {
        let aggregates = sandbox.fleet.aggregates().all().iter().filter(|it| it.metadata.contains_key(key));
        let names: Vec<_> = aggregates.map(|aggregate| &aggregate.name).collect();
        if !names.is_empty() {
            let fix = "Set it in each compute's nova.conf, or in its inventory in Placement";
            notes.push(format!("{key} in the metadata of aggregate {} is ignored. {fix}.", some_of(&names)));
        }
    }
    let mut aggregates = chosen.iter().flat_map(|&id| &sandbox.fleet.membership(id).aggregates);
    let isolated = aggregates.find_map(|aggregate| {
        let is_unmet = |key: &str| key.starts_with("trait:") && !request.flavor.extra_specs.contains_key(key);
        let (key, _) = aggregate.metadata.iter().find(|(key, value)| *value == "required" && is_unmet(key))?;
        Some(format!(
            "enable_isolated_aggregate_filtering is off, so nothing enforces {key} of aggregate {}.",
            aggregate.name
        ))
    });
    notes.extend(isolated.filter(|_| !sandbox.policy.enable_isolated_aggregate_filtering));
    notes
}
