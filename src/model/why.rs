//! A report in brief. Plain callers are sent it and the standalone ledger stores it, so its field names are a format.

use serde::{Deserialize, Serialize};

use super::{Name, Report};

/// A refusal as it was first given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GivenRefusal {
    /// Nova's wording.
    pub reason: String,
    pub request_id: String,
    pub why: Why,
}

/// Why no host was left.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Why {
    pub hosts: usize,
    /// How many of the request's instances had found a host.
    pub instances_that_fit: usize,
    /// What stops the request on the hosts that it is meant for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    pub reasons: Vec<Reason>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub step: String,
    pub hosts: usize,
    pub cause: String,
    /// Whether these hosts would refuse even if they were empty and in service.
    pub permanent: bool,
    pub nearest: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub available: Option<i64>,
}

impl From<&Report> for Why {
    fn from(report: &Report) -> Self {
        let tallies = report.steps.iter().flat_map(|step| step.reasons.iter().map(move |tally| (step, tally)));
        let reasons = tallies.map(|(step, tally)| Reason {
            step: step.kind.to_string(),
            hosts: tally.hosts,
            cause: tally.reason.cause.to_string(),
            permanent: tally.reason.permanent,
            nearest: tally.nearest.clone(),
            asked: tally.reason.shortfall.map(|shortfall| shortfall.asked),
            available: tally.reason.shortfall.map(|shortfall| shortfall.available),
        });
        let cause = report.main_cause.as_ref().map(ToString::to_string);
        Self { hosts: report.hosts, instances_that_fit: report.instance_index, cause, reasons: reasons.collect() }
    }
}
