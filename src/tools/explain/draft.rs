//! An explanation as far as it takes no I/O.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::conclusion::Conclusion;
use super::hosts::{self, HostReview};
use super::remedy::{self, Change, Remedy};
use super::{Explanation, describe, spelling, unenforced};
use crate::engine::Detail;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Fault, Report, Request};
use crate::scheduler::sandbox::Sandbox;

pub(super) struct Draft {
    pub explanation: Explanation,
    /// Those that help, smallest first.
    pub changes: Vec<(Change, Remedy)>,
    /// The nodes on which more room in Placement might help.
    pub could_fit: Vec<NodeIndex>,
}

pub(super) fn draft(sandbox: &mut Sandbox, request: &Request, host: Option<&str>) -> Result<Draft, Fault> {
    let wanted = host.map(|name| hosts::named(&sandbox.fleet, name)).transpose()?.unwrap_or_default();
    let (result, mut report) = sandbox.decide(request, None, Detail::Reasons);
    let is_refused = match &result {
        Ok(_) => false,
        Err(Fault::NoValidHost(_)) => true,
        Err(fault) => return Err(fault.clone()),
    };
    let mut review = match HostReview::of(sandbox, request, &wanted, is_refused) {
        Err(Fault::NoValidHost(_)) => HostReview::default(),
        review => review?,
    };
    // A Python class can refuse a request without objecting to any host.
    review.nearest_misses.retain(|miss| report.plugins.is_empty() || miss.objections().next().is_some());
    let changes = match (is_refused, report.instance_index) {
        (false, _) => Vec::new(),
        (true, 0) => remedy::search(sandbox, request, &report, &review.out_of_service),
        // The review is of the first instance, which does fit.
        (true, _) => {
            review.nearest_misses.clear();
            remedy::search(sandbox, request, &report, &[])
        }
    };
    let selections = || result.iter().flatten().map(|selections| &selections[0]);
    let chosen: BTreeSet<NodeIndex> = selections().filter_map(|it| sandbox.fleet.id_of(it.node_uuid)).collect();
    let unenforced = unenforced::find(sandbox, request, &Vec::from_iter(chosen));
    let conclusion = match &result {
        Ok(_) => Conclusion::of_success(&report, unenforced.is_broken),
        Err(refusal) => Conclusion::of_refusal(sandbox, request, refusal, &report, &review),
    };
    let notes = [
        conclusion.notes,
        notes(&sandbox.fleet, request, &report, &review),
        unenforced.notes,
        spelling::notes(sandbox, request),
    ];
    // The table shows every cause, so it goes by their numbers alone.
    for step in &mut report.steps {
        step.reasons.sort_by_cached_key(|it| (Reverse(it.hosts), it.reason.cause.to_string(), it.reason.permanent));
    }
    if let Some(packing) = sandbox.policy.packing.as_ref().filter(|_| !report.leaders.is_empty()) {
        sandbox.inspect(request, None, |inspection| {
            for leader in &mut report.leaders {
                let id =
                    sandbox.fleet.nodes_of(&leader.host).find(|&id| sandbox.fleet.host(id).node.name == leader.node);
                leader.costs = id.map(|id| packing.costs(inspection.context(), id)).unwrap_or_default();
            }
            Ok(())
        })?;
    }
    let accounts = review.nearest_misses.iter_mut().chain(&mut review.wanted);
    for reason in accounts.flat_map(|account| &mut account.verdicts).filter_map(|it| it.objection.as_mut()) {
        reason.cause.name_aggregates(sandbox.fleet.aggregates().all());
    }
    let explanation = Explanation {
        request: describe(request),
        outlook: conclusion.outlook,
        summary: conclusion.summary,
        refusal: result.as_ref().err().map(|fault| fault.to_string().trim_end().to_owned()),
        chosen: selections().map(|selection| selection.host.clone()).collect(),
        report,
        notes: notes.concat(),
        nearest_misses: review.nearest_misses,
        remedies: Vec::new(),
        host: review.wanted,
    };
    Ok(Draft { explanation, changes, could_fit: review.could_fit })
}

fn notes(fleet: &Fleet, request: &Request, report: &Report, review: &HostReview) -> Vec<String> {
    let mut notes = Vec::new();
    if review.unsynced > 0 {
        let hosts = if review.unsynced == 1 { "1 host is".into() } else { format!("{} hosts are", review.unsynced) };
        let fix = "Run `nova-manage placement sync_aggregates`";
        notes.push(format!("{hosts} in a requested aggregate in Nova but not in Placement. {fix}."));
    }
    if review.doubts_devices {
        let why = "Hosts report only their free PCI devices";
        notes.push(format!("{why}, so a host with guests counts as full even if it never had the device."));
    }
    if report.main_cause.as_ref().is_some_and(|main| matches!(main.cause, Cause::AllReserved(_))) {
        let nodes = "a bare-metal node while it is in use, being cleaned or in maintenance";
        notes.push(format!("Nova reserves all of {nodes}, and all of a one-time-use device once it has been used."));
    }
    if request.flavor.extra_specs.contains_key("accel:device_profile") {
        notes.push("The accelerators of accel:device_profile are left out, since only Cyborg knows them.".into());
    }
    let home = request.instance_uuid.and_then(|it| fleet.hosts().iter().find(|host| host.instances.contains(it)));
    let home = home.filter(|_| request.ignore_hosts.is_empty());
    notes.extend(home.map(|home| format!("The instance is on {} already, and counts as used there.", home.node.host)));
    notes
}
