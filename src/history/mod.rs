//! What was decided and why. Each worker keeps a bounded record on its own disk, and answers questions about it.

mod journal;
mod workers;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

pub use self::journal::{Journal, read};
pub use self::workers::{Answers, Workers};
use crate::catalog::StoredRequest;
use crate::model::{Name, Timestamp};

const PLACED: &str = "placed";

#[derive(Clone, Debug)]
pub struct HistoryOptions {
    /// `None` if the record is turned off, or there is no place for it.
    pub dir: Option<PathBuf>,
    pub most_bytes: u64,
}

/// Files, messages and JSON output have it, so the field names are a format. The report is read as plain JSON, so that
/// workers of different versions understand each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Decision<Report: Default = Value> {
    pub at: Timestamp,
    pub worker: Name,
    pub request_id: String,
    pub global_request_id: Option<String>,
    pub outcome: Name,
    pub project: String,
    pub flavor: String,
    pub count: usize,
    /// The first of `instances`.
    pub instance: Option<Uuid>,
    pub instances: Vec<Uuid>,
    /// For each instance, its host.
    pub hosts: Vec<Name>,
    pub why: Option<String>,
    pub milliseconds: f64,
    pub report: Report,
    /// Only if nothing was placed, since nobody else may have kept it then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<StoredRequest>>,
}

impl<Report: Default> Decision<Report> {
    pub fn is_placed(&self) -> bool {
        &*self.outcome == PLACED
    }
}

/// Workers send it to each other, so the field names are a format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    /// An instance's UUID or a request's id.
    pub id: Option<String>,
    pub only_failed: bool,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The newest so many are given.
    pub limit: usize,
}

impl Search {
    pub const MOST: usize = 1000;

    /// As the record spells it. People copy a UUID in capitals, or a request's id without its `req-`.
    fn text(&self) -> Option<String> {
        let id = self.id.as_deref()?.trim();
        Some(id.parse::<Uuid>().map_or_else(|_| id.to_owned(), |uuid| uuid.to_string()))
    }

    fn matches<Report: Default>(&self, decision: &Decision<Report>) -> bool {
        let has_id = |id: String| {
            let mut ids = decision.global_request_id.iter().chain([&decision.request_id]);
            ids.any(|known| *known == id || known.strip_prefix("req-") == Some(&id))
                || id.parse().is_ok_and(|uuid| decision.instances.contains(&uuid))
        };
        !(self.only_failed && decision.is_placed())
            && self.since.is_none_or(|since| decision.at >= since)
            && self.until.is_none_or(|until| decision.at <= until)
            && self.text().is_none_or(has_id)
    }

    /// Newest first. Workers that share a directory give the same decisions.
    pub fn trim(&self, decisions: &mut Vec<Decision>) {
        let mut seen = BTreeSet::new();
        decisions.retain(|it| seen.insert((it.at, it.request_id.clone(), it.instance)));
        decisions.sort_by_key(|it| std::cmp::Reverse(it.at));
        decisions.truncate(self.limit.min(Self::MOST));
    }
}
