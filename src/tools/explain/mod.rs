//! Why a request gets the hosts that it gets, or none.

mod hosts;
mod remedy;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::Serialize;

pub use self::hosts::HostAccount;
use self::hosts::HostReview;
use self::remedy::{Change, Remedy};
use super::probe_providers;
use crate::blocking;
use crate::engine::{CandidateIndex, Detail, query};
use crate::fleet::Fleet;
use crate::model::{Caller, Fault, Name, Report, Request, Size};
use crate::scheduler::sandbox::{self, Sandbox};
use crate::scheduler::{Scheduler, Source};

const MOST_REMEDIES: usize = 3;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    /// The request, in a line.
    pub request: String,
    pub outlook: Outlook,
    /// The answer, in a sentence.
    pub summary: String,
    /// What the caller would be told, if it would be refused.
    pub refusal: Option<String>,
    /// For each instance, its host.
    pub chosen: Vec<Name>,
    pub report: Report,
    /// If not even one instance fits, the hosts that came closest, closest first.
    pub nearest_misses: Vec<HostAccount>,
    /// Single changes that were tried and let the request succeed, smallest first.
    pub remedies: Vec<Remedy>,
    /// The nodes of the host that was asked about.
    pub host: Vec<HostAccount>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    Fits,
    /// Some host would do if it were emptier or in service.
    NotNow,
    /// No host would do as the cloud is set up.
    #[default]
    Never,
}

/// A dry run on fresh data. A refusal is an explanation; only a senseless request or an outage is an error.
pub async fn explain(scheduler: &Arc<Scheduler>, request: Request, host: Option<&str>) -> Result<Explanation, Fault> {
    scheduler.refresh_after(scheduler.clock().now()).await?;
    let mut sandbox = Sandbox::of(scheduler, &request, &Caller::default()).await?;
    let source = &**scheduler.source();
    let answer = sandbox.ask_placement(source, &request, sandbox::without_limit).await?;
    if let Some((queries, _)) = &answer {
        probe_providers::estimate(source, &mut sandbox, queries).await?;
    }
    let host = host.map(str::to_owned);
    let work = move || {
        let candidate_index =
            answer.map(|(queries, candidates)| probe_providers::with_reasons(&sandbox, &queries, candidates));
        let (explanation, changes) = account(&mut sandbox, &request, candidate_index.as_ref(), host.as_deref())?;
        Ok::<_, Fault>((explanation, changes, sandbox))
    };
    let (mut explanation, changes, sandbox) = blocking::spawn(work).await??;
    for change in changes {
        if explanation.remedies.len() < MOST_REMEDIES {
            explanation.remedies.extend(confirm(source, &sandbox, change).await?);
        }
    }
    let subset = scheduler.policy().host_subset_size;
    if subset > 1 && explanation.outlook == Outlook::Fits {
        explanation.notes.push(format!("host_subset_size is {subset}, so any of the best {subset} may be chosen."));
    }
    Ok(explanation)
}

/// Tries a change once more. Without a mirror the sandbox's providers are only estimates, so Placement is asked.
async fn confirm(source: &dyn Source, sandbox: &Sandbox, change: Change) -> Result<Option<Remedy>, Fault> {
    let mut sandbox = sandbox.clone();
    let answer = sandbox.ask_placement(source, &change.request, change.query_edit()).await?;
    let candidate_index = answer.map(|(_, candidates)| sandbox::indexed(candidates));
    blocking::spawn(move || change.try_on(&mut sandbox, candidate_index.as_ref())).await
}

/// All of an explanation that takes no I/O, and the changes that seem to help, smallest first.
fn account(
    sandbox: &mut Sandbox,
    request: &Request,
    candidate_index: Option<&CandidateIndex>,
    host: Option<&str>,
) -> Result<(Explanation, Vec<Change>), Fault> {
    let wanted = host.map(|name| hosts::named(&sandbox.fleet, name)).transpose()?.unwrap_or_default();
    let (result, report) = sandbox.decide(request, candidate_index, Detail::Reasons);
    let is_refused = match &result {
        Ok(_) => false,
        Err(Fault::NoValidHost(_)) => true,
        Err(fault) => return Err(fault.clone()),
    };
    let none_fits = is_refused && report.instance_index == 0;
    let review = match HostReview::of(sandbox, request, candidate_index, &wanted, none_fits) {
        Err(Fault::NoValidHost(_)) => HostReview::default(),
        review => review?,
    };
    let (outlook, summary) = conclusion(sandbox, request, result.as_ref().err(), &report, &review);
    let changes =
        if is_refused { remedy::search(sandbox, request, &report, &review.out_of_service) } else { Vec::new() };
    let mut explanation = Explanation {
        request: describe(request),
        outlook,
        summary,
        refusal: result.as_ref().err().map(|fault| fault.to_string().trim_end().to_owned()),
        chosen: result.iter().flatten().map(|selections| selections[0].host.clone()).collect(),
        report,
        notes: notes(&sandbox.fleet, request, &review),
        nearest_misses: review.nearest_misses,
        remedies: Vec::new(),
        host: review.wanted,
    };
    let tallies = explanation.report.steps.iter_mut().flat_map(|step| &mut step.reasons);
    let accounts = explanation.nearest_misses.iter_mut().chain(&mut explanation.host);
    let objections = accounts.flat_map(|account| &mut account.verdicts).filter_map(|it| it.objection.as_mut());
    for reason in tallies.map(|tally| &mut tally.reason).chain(objections) {
        reason.cause.name_aggregates(sandbox.fleet.aggregates().all());
    }
    Ok((explanation, changes))
}

fn conclusion(
    sandbox: &Sandbox,
    request: &Request,
    refusal: Option<&Fault>,
    report: &Report,
    review: &HostReview,
) -> (Outlook, String) {
    let (all, left) = (report.hosts, report.steps.last().map_or(0, |step| step.after));
    match refusal {
        None => (Outlook::Fits, format!("It fits: {left} of {all} hosts can take it.")),
        Some(_) if report.instance_index > 0 => {
            let (placed, count) = (report.instance_index, request.count());
            (Outlook::NotNow, format!("No valid host: there is room for only {placed} of the {count} instances."))
        }
        Some(_) if all == 0 => (Outlook::Never, "No valid host: the cloud has no compute nodes.".into()),
        Some(Fault::NoValidHost(why)) if report.steps.is_empty() => {
            let why = match query::why_invalid(request, &sandbox.fleet, &sandbox.policy, &sandbox.network) {
                Some(invalid) => format!("Placement would reject its query, which {invalid}"),
                None => why.trim_end().to_owned(),
            };
            (Outlook::Never, format!("No valid host, and none was even looked at: {why}."))
        }
        Some(_) if review.could_fit > 0 => {
            let could_fit = review.could_fit;
            let why = "could take it but are full, taken or out of service";
            (Outlook::NotNow, format!("No valid host now: {could_fit} of {all} hosts {why}."))
        }
        Some(_) => (Outlook::Never, format!("No valid host, ever: none of the {all} hosts could take it even empty.")),
    }
}

fn notes(fleet: &Fleet, request: &Request, review: &HostReview) -> Vec<String> {
    let mut notes = Vec::new();
    if review.unsynced > 0 {
        notes.push(format!(
            "{} hosts are in a requested aggregate in Nova but not in Placement. \
             Run `nova-manage placement sync_aggregates`.",
            review.unsynced
        ));
    }
    if !request.pci_requests.is_empty() && review.could_fit > 0 {
        let why = "Hosts report only their free PCI devices";
        notes.push(format!("{why}, so a host with guests counts as full even if it never had the device."));
    }
    let home = request.instance_uuid.and_then(|it| fleet.hosts().iter().find(|host| host.instances.contains(it)));
    notes.extend(home.map(|home| format!("The instance is on {} already, and counts as used there.", home.node.host)));
    notes
}

pub(super) fn describe(request: &Request) -> String {
    let flavor = &request.flavor;
    let disk_gb = flavor.ephemeral_gb.saturating_add(if request.boots_from_volume { 0 } else { flavor.root_gb });
    let count = if request.count() > 1 { format!("{} x ", request.count()) } else { String::new() };
    let (name, vcpus, memory) = (&flavor.name, flavor.vcpus, Size::from_mib(flavor.memory_mb));
    let zone = request.availability_zone.as_ref().map(|zone| format!(" in zone {zone}")).unwrap_or_default();
    format!("{count}{name} ({vcpus} vCPU, {memory} memory, {disk_gb}GiB disk){zone}")
}
