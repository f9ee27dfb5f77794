//! The answer in a sentence: whether a request fits, does not fit now, or never could.

use super::hosts::HostReview;
use super::{Outlook, emptied, some_of};
use crate::engine::query;
use crate::fleet::Fleet;
use crate::model::{Cell, Fault, Report, Request, counted};
use crate::scheduler::sandbox::Sandbox;

pub(super) struct Conclusion {
    pub outlook: Outlook,
    pub summary: String,
    pub notes: Vec<String>,
}

impl Conclusion {
    fn new(outlook: Outlook, summary: impl Into<String>) -> Self {
        Self { outlook, summary: summary.into(), notes: Vec::new() }
    }

    pub fn of_success(report: &Report, breaks_a_constraint: bool) -> Self {
        let (left, all) = (report.steps.last().map_or(0, |step| step.after), counted(report.hosts, "host"));
        match breaks_a_constraint {
            true => {
                Self::new(Outlook::Fits, "The scheduler would place it, but on a host that is not what it asks for.")
            }
            false => Self::new(Outlook::Fits, format!("It fits: {left} of {all} can take it.")),
        }
    }

    pub fn of_refusal(
        sandbox: &Sandbox,
        request: &Request,
        refusal: &Fault,
        report: &Report,
        review: &HostReview,
    ) -> Self {
        let (fleet, all) = (&sandbox.fleet, report.hosts);
        let never = |why: String| Self::new(Outlook::Never, format!("No valid host{why}."));
        let not_now = |why: String| Self::new(Outlook::NotNow, format!("No valid host{why}."));
        if let Some(invalid) = query::why_invalid(request, fleet, &sandbox.policy, &sandbox.network) {
            return never(format!(", and none was even looked at: Placement would reject its query, which {invalid}"));
        }
        let is_usual =
            [Fault::no_candidates(), Fault::not_enough_hosts()].iter().any(|it| it.to_string() == refusal.to_string());
        if let (Fault::NoValidHost(why), false, Some(_)) = (refusal, is_usual, report.plugins.last()) {
            return not_now(format!(": a Python class refuses the request, and says {why:?}"));
        }
        let in_python = report
            .main_cause
            .iter()
            .map(|main| main.step.name())
            .find(|step| report.plugins.iter().any(|it| *it.name == **step));
        let unread = unread_cells(fleet, request);
        let mut conclusion = match (report.instance_index, review.could_fit.len()) {
            (0, 1..) if in_python.is_some() => {
                not_now(format!(" now: {} rejects the hosts that are left", in_python.unwrap_or_default()))
            }
            (placed @ 1.., _) => {
                not_now(format!(": there is room for only {placed} of the {} instances", request.count()))
            }
            (_, 1) if all == 1 => {
                not_now(" now: the only host could take it but is full, taken or out of service".into())
            }
            (_, some @ 1..) => {
                not_now(format!(" now: {some} of {all} hosts could take it but are full, taken or out of service"))
            }
            _ if !unread.is_empty() => {
                not_now(" now: none of the hosts that could be read could take it even empty".into())
            }
            _ if all == 0 => never(": the cloud has no compute nodes".into()),
            _ => match refusal {
                Fault::NoValidHost(why) if report.steps.is_empty() => {
                    never(format!(", and none was even looked at: {}", why.trim_end()))
                }
                _ if all == 1 => never(", ever: the only host could not take it even empty".into()),
                _ => never(format!(", ever: none of the {all} hosts could take it even empty")),
            },
        };
        if !unread.is_empty() {
            let cells = some_of(&unread);
            conclusion.notes.push(format!("The database of cell {cells} does not answer, so its hosts are not known."));
        } else if conclusion.outlook == Outlook::NotNow
            && request.count() > 1
            && let Some(room) = emptied::room(sandbox, request)
        {
            conclusion.outlook = Outlook::Never;
            if report.instance_index == 0 {
                conclusion.summary = format!("No valid host, ever, for all {} instances.", request.count());
            }
            conclusion.notes.push(format!("Even empty and in service, the hosts would take no more than {room}."));
        }
        conclusion
    }
}

/// The cells that the request may use, and of whose hosts nothing is known.
pub fn unread_cells(fleet: &Fleet, request: &Request) -> Vec<String> {
    let is_unread = |cell: &&Cell| {
        !cell.reachable
            && request.destination.only_cell().is_none_or(|only| only == cell.uuid)
            && fleet.hosts().iter().all(|host| host.node.cell != cell.uuid)
    };
    let name = |cell: &Cell| if cell.name.is_empty() { cell.uuid.to_string() } else { cell.name.clone() };
    fleet.cells().iter().filter(is_unread).map(name).collect()
}
