//! What becomes of a request.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::claims::ClaimGuard;
use crate::engine::query::Queries;
use crate::model::why::GivenRefusal;
use crate::model::{Claim, Fault, Report, Selection};

pub struct Outcome {
    pub result: Result<Placed, Fault>,
    pub report: Arc<Report>,
    /// What the request came to in Placement's terms, if it got so far.
    pub queries: Option<Queries>,
    pub timings: Timings,
    /// Claims that the ledger refused or that a server group's other members made wrong.
    pub conflicts: u32,
    /// Whether the result is that of an earlier delivery of the call.
    pub is_inherited: bool,
    /// Set if an earlier delivery was refused.
    pub earlier_refusal: Option<GivenRefusal>,
}

impl From<Fault> for Outcome {
    /// For a request that was never decided.
    fn from(fault: Fault) -> Self {
        let (report, timings) = Default::default();
        Self {
            result: Err(fault),
            report,
            queries: None,
            timings,
            conflicts: 0,
            is_inherited: false,
            earlier_refusal: None,
        }
    }
}

/// Where a request's time went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    pub decide: Duration,
    /// Asking Placement for candidates, and Neutron about ports.
    pub ask: Duration,
    /// Reading the chosen hosts and a server group's members.
    pub verify: Duration,
    pub claim: Duration,
    /// Waiting for fresh data before a refusal.
    pub refresh: Duration,
}

/// Hosts, and the claims on them. Dropping it undoes the claims, unless they were kept.
pub struct Placed {
    /// For each instance its host, then its alternates.
    pub selections: Vec<Vec<Selection>>,
    /// The instances that were claimed for. Where they are made up, they need not be those of the request.
    pub instances: Vec<Uuid>,
    /// `None` if nothing was claimed, or if the claims are inherited and must stay.
    pub(super) guard: Option<ClaimGuard>,
}

impl Placed {
    pub fn claims(&self) -> &[Claim] {
        self.guard.as_ref().map_or(&[], ClaimGuard::claims)
    }

    /// To be called before the answer is sent: from then on an instance may be running on these claims.
    pub fn keep(&mut self) {
        if let Some(guard) = &mut self.guard {
            guard.keep();
        }
    }

    /// Takes the claims back even if they were kept, since the caller certainly has not heard of them.
    pub fn revoke(self, why: &'static str) {
        if let Some(mut guard) = self.guard {
            guard.take_back(why);
        }
    }

    /// The same, and waits for the first attempt.
    pub async fn revoke_now(self, why: &'static str) {
        if let Some(guard) = self.guard {
            let _ = guard.undo(why).await;
        }
    }
}
