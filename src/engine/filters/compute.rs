//! ComputeFilter: the host's service is enabled and sends heartbeats.

use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::{Fleet, NodeIndex, NodeSummary};
use crate::model::{Cause, Fault, Mappings, Reason, ServiceProblem};

struct Compute<'a> {
    fleet: &'a Fleet,
    summaries: &'a [NodeSummary],
    now_ms: i64,
    down_time_ms: u64,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    ready(Compute {
        fleet: context.fleet,
        summaries: context.fleet.summaries(),
        now_ms: context.now.timestamp_millis(),
        down_time_ms: context.shared.service_down_time.as_millis().try_into().unwrap_or(u64::MAX),
    })
}

impl Filter for Compute<'_> {
    #[inline]
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        let summary = &self.summaries[id as usize];
        Ok(summary.enabled & summary.is_up(self.now_ms, self.down_time_ms))
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        Reason::for_now(Cause::Service(match &self.fleet.host(id).service {
            None => ServiceProblem::Missing,
            Some(service) if service.disabled => ServiceProblem::Disabled,
            Some(service) if service.forced_down => ServiceProblem::ForcedDown,
            Some(_) if self.summaries[id as usize].last_seen_ms > self.now_ms => ServiceProblem::HeartbeatInFuture,
            Some(_) => ServiceProblem::Down,
        }))
    }
}
