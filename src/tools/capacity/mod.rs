//! How many more instances of a request fit, one after another.

mod filling;
mod reserve;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Serialize;

use self::filling::Filling;
use super::explain::{describe, or_note, unread_cells};
use super::mappings::Unmapped;
use super::plan::Planner;
use super::some_of;
use crate::blocking;
use crate::fleet::NodeIndex;
use crate::model::{Caller, Cause, Fault, Request, StepKind};
use crate::scheduler::sandbox::Sandbox;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Capacity {
    /// The request, in a line.
    pub request: String,
    #[serde(flatten)]
    pub whole: Portion,
    /// What a request would be told that is refused before any host is looked at.
    pub refusal: Option<String>,
    /// Whether counting stopped before some host was full.
    pub is_lower_bound: bool,
    pub zones: BTreeMap<String, Portion>,
    pub aggregates: BTreeMap<String, Portion>,
    pub notes: Vec<String>,
}

/// The room in some set of hosts.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Portion {
    pub instances: u64,
    pub hosts: usize,
    pub hosts_with_room: usize,
    /// What ends the filling of the hosts with room, commonest first.
    pub runs_out: Vec<Limit>,
    /// Why the others take none, commonest first.
    pub excluded: Vec<Limit>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Limit {
    pub step: StepKind,
    pub cause: Cause,
    pub hosts: usize,
}

/// Counts on the scheduler's fleet as it is, which must have the providers. It keeps back the room to lose
/// any one host, zone or the like, if `survives` names such a unit.
pub async fn capacity(planner: Planner<'_>, request: Request, survives: Option<&str>) -> Result<Capacity, Fault> {
    let Planner { backend, scheduler, progress, .. } = planner;
    let instance_uuids = Some(vec![uuid::Uuid::new_v4()]);
    let request = Request { instance_uuids, instance_uuid: None, num_instances: 1, ..request };
    let sandbox = Sandbox::of(scheduler, &request, &Caller::default()).await?;
    let (mut notes, mut unmapped) = (Vec::new(), Unmapped::default());
    if let Some(cloud) = backend.cloud() {
        unmapped = or_note(Unmapped::read(cloud, &sandbox.fleet).await, "The host mappings", &mut notes);
        notes.extend(unmapped.notes());
        let unread = unread_cells(&sandbox.fleet, &request);
        if !unread.is_empty() {
            notes.push(format!(
                "The database of cell {} does not answer, so its hosts are not counted.",
                some_of(&unread)
            ));
        }
    }
    let mut capacity = match survives {
        Some(unit) => {
            let work =
                |layout: &mut _| reserve::after_a_failure(layout, unit, (&sandbox, &request, &unmapped), progress);
            planner.with_layout(sandbox.fleet.clone(), None, work).await?
        }
        None => {
            let report = |count| progress(&|| format!("counting: {count} so far"));
            blocking::if_slow(true, || count(sandbox, &request, &unmapped, report))?
        }
    };
    capacity.notes.extend(notes);
    Ok(capacity)
}

fn count(sandbox: Sandbox, request: &Request, unmapped: &Unmapped, progress: impl Fn(u64)) -> Result<Capacity, Fault> {
    let mut capacity = Capacity { request: describe(request), ..Capacity::default() };
    match sandbox.queries(request) {
        Ok(Some(_)) => {}
        Ok(None) => return Err(Fault::invalid("a rebuild takes no room")),
        Err(refusal @ Fault::NoValidHost(_)) => {
            capacity.whole.hosts = sandbox.fleet.hosts().len();
            return Ok(Capacity { refusal: Some(refusal.to_string().trim_end().into()), ..capacity });
        }
        Err(fault) => return Err(fault),
    }
    let mut buildable = request.clone();
    let hosts = sandbox.fleet.hosts().iter().map(|host| &host.node.host);
    buildable.ignore_hosts.extend(hosts.filter(|host| unmapped.fails(request, host)).map(ToString::to_string));
    let mut filling = Filling::new(sandbox, &buildable);
    capacity.is_lower_bound = !filling.run(progress)?;
    let Filling { sandbox, counts, .. } = filling;
    sandbox.inspect(request, None, |inspection| {
        for (id, instances) in (0 as NodeIndex..).zip(counts) {
            // A filter may fail on a host that an earlier step spares it.
            let verdicts = inspection.verdicts(id).unwrap_or_default();
            let mut end = verdicts.into_iter().find_map(|verdict| Some((verdict.step, verdict.objection?.cause)));
            if unmapped.fails(request, &sandbox.fleet.host(id).node.host) {
                end = Some((StepKind::Cells, Cause::NotMapped));
            }
            end.iter_mut().for_each(|(_, cause)| cause.name_aggregates(sandbox.fleet.aggregates().all()));
            let end = end.as_ref();
            let membership = sandbox.fleet.membership(id);
            let zone = membership.zone().unwrap_or(&sandbox.policy.default_availability_zone);
            capacity.whole.add(instances, end);
            capacity.zones.entry(zone.to_owned()).or_default().add(instances, end);
            for aggregate in &membership.aggregates {
                capacity.aggregates.entry(aggregate.name.clone()).or_default().add(instances, end);
            }
        }
        Ok(())
    })?;
    Ok(capacity)
}

impl Portion {
    fn add(&mut self, instances: u64, end: Option<&(StepKind, Cause)>) {
        self.instances += instances;
        self.hosts += 1;
        self.hosts_with_room += usize::from(instances > 0);
        let Some((step, cause)) = end else { return };
        let limits = if instances > 0 { &mut self.runs_out } else { &mut self.excluded };
        match limits.iter_mut().find(|limit| limit.step == *step && limit.cause == *cause) {
            Some(limit) => limit.hosts += 1,
            None => limits.push(Limit { step: step.clone(), cause: cause.clone(), hosts: 1 }),
        }
        limits.sort_by_key(|limit| std::cmp::Reverse(limit.hosts));
    }
}
