//! ComputeFilter: the host's service is enabled and sends heartbeats.

use super::{Filter, Preparation, ready};
use crate::engine::{Policy, RuleContext};
use crate::fleet::{Fleet, NodeIndex, NodeSummary};
use crate::model::{Fault, Mappings, Reason};

struct Compute<'a> {
    fleet: &'a Fleet,
    summaries: &'a [NodeSummary],
    now_ms: i64,
    down_time_ms: u64,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, policy: &'a Policy) -> Preparation<'a> {
    ready(Compute {
        fleet: context.fleet,
        summaries: context.fleet.summaries(),
        now_ms: context.now.timestamp_millis(),
        down_time_ms: policy.service_down_time.as_millis().try_into().unwrap_or(u64::MAX),
    })
}

impl Filter for Compute<'_> {
    #[inline]
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        let summary = &self.summaries[id as usize];
        Ok(summary.enabled & summary.is_up(self.now_ms, self.down_time_ms))
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        Reason::for_now(match &self.fleet.host(id).service {
            None => "has no compute service",
            Some(service) if service.disabled => "compute service is disabled",
            Some(service) if service.forced_down => "compute service is forced down",
            Some(_) if self.summaries[id as usize].last_seen_ms > self.now_ms => {
                "compute service's heartbeat is in the future, so a clock is wrong"
            }
            Some(_) => "compute service is down",
        })
    }
}
