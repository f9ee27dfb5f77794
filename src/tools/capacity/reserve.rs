//! Counts what fits once any one host, rack or zone is lost and its instances are evacuated.

use std::time::Instant;

use super::{Capacity, count};
use crate::fleet::NodeIndex;
use crate::model::{Fault, FleetUpdate, Request, Resources, counted};
use crate::scheduler::sandbox::Sandbox;
use crate::tools::mappings::Unmapped;
use crate::tools::plan::{Failures, Layout, Progress, named_domains};

/// Each failure takes a count of its own, so in a large cloud only the costliest are played.
const ALL_UP_TO: usize = 64;
const COSTLIEST: usize = 12;

pub(super) fn after_a_failure(
    layout: &mut Layout,
    unit: &str,
    (sandbox, request, unmapped): (&Sandbox, &Request, &Unmapped),
    progress: Progress<'_>,
) -> Result<Capacity, Fault> {
    let whole = count(sandbox.clone(), request, unmapped, |_| {})?;
    let mut domains = named_domains(layout, unit)?;
    let Ok(Some(queries)) = sandbox.queries(request) else { return Ok(whole) };
    let (all, amounts) = (domains.len(), queries.primary.amounts());
    if all > ALL_UP_TO {
        let zone = request.availability_zone.as_deref();
        let counts = |id| {
            zone.is_none_or(|zone| {
                layout.fleet.membership(id).zone().unwrap_or(&layout.policy.default_availability_zone) == zone
            })
        };
        let cost = |hosts: &[NodeIndex]| {
            hosts.iter().filter(|&&id| counts(id)).map(|&id| worth(layout, id, &amounts)).sum::<i64>()
        };
        domains.sort_by_cached_key(|domain| std::cmp::Reverse(cost(&domain.hosts)));
        domains.truncate(COSTLIEST);
    }
    let (mut failures, mut worst, mut stranding) = (Failures::new(layout), None::<(Capacity, _)>, 0);
    let (mut zones, mut aggregates) = (whole.zones.clone(), whole.aggregates.clone());
    for (number, domain) in domains.iter().enumerate() {
        progress(&|| format!("losing each {unit}: {number} of {}", domains.len()));
        stranding += usize::from(!failures.play(layout, domain).0.is_empty());
        let mut fleet = layout.fleet.clone();
        layout.take_back(0);
        let nodes = domain.hosts.iter().map(|&id| (fleet.host(id).node.uuid, None)).collect();
        fleet.apply(FleetUpdate { nodes, ..FleetUpdate::default() }, Instant::now());
        let after = count(Sandbox { fleet, ..sandbox.clone() }, request, unmapped, |_| {})?;
        for (least, portions) in [(&mut zones, &after.zones), (&mut aggregates, &after.aggregates)] {
            for (name, least) in least {
                let portion = portions.get(name).cloned().unwrap_or_default();
                if portion.instances < least.instances {
                    *least = portion;
                }
            }
        }
        if worst.as_ref().is_none_or(|(worst, _)| after.whole.instances < worst.whole.instances) {
            worst = Some((after, &domain.name));
        }
    }
    let Some((worst, name)) = worst else { return Ok(whole) };
    let mut notes = vec![format!(
        "This keeps back the room to lose any one {unit}. The costliest is {name}. With nothing kept back, {} fit.",
        whole.whole.instances
    )];
    if all > domains.len() {
        notes.push(format!("Of {all} such failures, the {COSTLIEST} that take the most capacity were tried."));
    }
    if stranding > 0 {
        notes.push(format!(
            "{} would strand instances even now; see `novasched plan failover`.",
            counted(stranding, "failure")
        ));
    }
    Ok(Capacity { zones, aggregates, notes, ..worst })
}

/// About how many instances the loss of a host costs: those that fit there, and the room that its own need elsewhere.
fn worth(layout: &Layout, host: NodeIndex, amounts: &Resources) -> i64 {
    let by_class = || amounts.iter().map(|(class, amount)| (layout.usage(host, class), (*amount).max(1)));
    let free = by_class().map(|((used, capacity), amount)| (capacity - used).max(0) / amount).min();
    free.unwrap_or(0) + by_class().map(|((used, _), amount)| used / amount).max().unwrap_or(0)
}
