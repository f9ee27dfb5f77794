//! Decides a cloud's live requests beside its scheduler, and compares. Claims nothing and answers nobody.

mod compare;
mod tally;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use uuid::Uuid;

use self::compare::{Moment, Theirs};
pub use self::tally::{Spread, Tally};
use super::explain;
use crate::blocking;
use crate::engine::Detail;
use crate::fleet::Fleet;
use crate::model::{Caller, Fault, Name, Request, same_in_any_case};
use crate::openstack::Cloud;
use crate::scheduler::Scheduler;
use crate::scheduler::sandbox::{self, Sandbox};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Agreement {
    Same,
    Different,
    /// The cloud moved on, or the other scheduler's answer left no trace.
    Unclear,
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub request_id: String,
    /// The request, in a line.
    pub request: String,
    pub instances: Vec<Uuid>,
    pub agreement: Agreement,
    pub reason: String,
    /// Each side's host for each instance; none for a refusal.
    pub ours: Vec<Name>,
    pub theirs: Vec<Name>,
    /// Our decision, with Placement's answer in ask mode.
    pub our_ms: Option<f64>,
    /// Until the other scheduler's claim was seen, which is up to a quarter more than it took.
    pub their_ms: Option<f64>,
}

pub struct Shadow {
    scheduler: Arc<Scheduler>,
    cloud: Arc<Cloud>,
    /// How long the other scheduler gets to claim.
    patience: Duration,
}

enum Answer {
    Claimed(Vec<Theirs>, Duration),
    Refused,
    NoTrace,
}

impl Shadow {
    pub fn new(scheduler: Arc<Scheduler>, cloud: Arc<Cloud>, patience: Duration) -> Self {
        Self { scheduler, cloud, patience }
    }

    /// To be called as the request arrives. One that claims nothing leaves nothing to compare with.
    pub async fn compare(&self, request: Request, caller: Caller) -> Comparison {
        let mut comparison = Comparison {
            request_id: caller.request_id.clone(),
            request: explain::describe(&request),
            instances: request.claimants().unwrap_or_default().to_vec(),
            agreement: Agreement::Unclear,
            reason: String::new(),
            ours: Vec::new(),
            theirs: Vec::new(),
            our_ms: None,
            their_ms: None,
        };
        let concluded = self.conclude(Arc::new(request), &caller, &mut comparison).await;
        (comparison.agreement, comparison.reason) =
            concluded.unwrap_or_else(|fault| (Agreement::Unclear, format!("could not compare: {fault}")));
        comparison
    }

    /// The other scheduler read the cloud at some time between the request and its claim. So the cloud is taken
    /// before, at and after the request, and an answer that is right at any of these moments is right.
    async fn conclude(
        &self,
        request: Arc<Request>,
        caller: &Caller,
        comparison: &mut Comparison,
    ) -> Result<(Agreement, String), Fault> {
        let (arrived, earlier) = (self.scheduler.clock().now(), self.scheduler.snapshot().await);
        let deciding = async {
            self.scheduler.catch_up(arrived).await?;
            self.decide(&request, caller).await
        };
        let (decided, answer) = tokio::join!(deciding, self.await_answer(&request, &earlier, arrived));
        let ((at, ours, took), answer) = (decided?, answer?);
        (comparison.ours, comparison.our_ms) = (ours, Some(milliseconds(took)));
        let theirs = match answer {
            Answer::Claimed(theirs, took) => {
                let host =
                    |it: &Theirs| Some(at.sandbox.fleet.host(at.sandbox.fleet.id_of(it.node)?).node.host.clone());
                (comparison.theirs, comparison.their_ms) =
                    (theirs.iter().filter_map(host).collect(), Some(milliseconds(took)));
                theirs
            }
            Answer::NoTrace if !comparison.ours.is_empty() => {
                let seconds = self.patience.as_secs();
                return Ok((Agreement::Unclear, format!("neither a claim nor a refusal showed within {seconds} s")));
            }
            Answer::Refused | Answer::NoTrace => Vec::new(),
        };
        let before =
            Moment { sandbox: Sandbox { fleet: earlier, ..at.sandbox.clone() }, candidates: at.candidates.clone() };
        let (subset, theirs) = (self.scheduler.policy().host_subset_size, Arc::new(theirs));
        let judge = |moment: Moment, earlier: &Moment| {
            let (request, theirs, earlier) = (request.clone(), theirs.clone(), earlier.sandbox.fleet.clone());
            blocking::spawn(move || compare::judge(moment.without(&theirs, &earlier), &request, &theirs, subset))
        };
        let difference = match judge(at.clone(), &before).await?? {
            Ok(agreement) => return Ok((Agreement::Same, agreement)),
            Err(difference) => difference,
        };
        self.scheduler.refresh_after(self.scheduler.clock().now()).await?;
        let after = self.moment(&request, caller).await?;
        for moment in [&before, &after] {
            if judge(moment.clone(), &before).await??.is_ok() {
                return Ok((Agreement::Same, "right for the cloud as it was a moment earlier or later".into()));
            }
        }
        if let Some(limited) = self.within_the_limit(&request, &at).await? {
            let limit = at.sandbox.policy.max_placement_results;
            return Ok(match judge(limited, &before).await?? {
                Ok(_) => {
                    (Agreement::Same, format!("right for the first {limit} candidates, which are all that it saw"))
                }
                Err(_) => (Agreement::Unclear, format!("it saw only {limit} of the candidates; {}", difference.reason)),
            });
        }
        Ok(match compare::disturbance(&before.sandbox.fleet, &after.sandbox.fleet, &theirs, &difference) {
            Some(host) => (Agreement::Unclear, format!("{host} was changing meanwhile; {}", difference.reason)),
            None => (Agreement::Different, difference.reason),
        })
    }

    async fn moment(&self, request: &Request, caller: &Caller) -> Result<Moment, Fault> {
        let mut sandbox = Sandbox::of(&self.scheduler, request, caller).await?;
        // Python's scheduler knows nothing of members that are still being placed.
        sandbox.members.retain(|member| member.settled);
        let answer = sandbox.ask_placement(&**self.scheduler.source(), request, sandbox::without_limit).await?;
        Ok(Moment { sandbox, candidates: answer.map(|(_, candidates)| candidates) })
    }

    /// Our own answer, and how long it took.
    async fn decide(&self, request: &Arc<Request>, caller: &Caller) -> Result<(Moment, Vec<Name>, Duration), Fault> {
        let began = Instant::now();
        let (mut moment, request) = (self.moment(request, caller).await?, request.clone());
        blocking::spawn(move || {
            let candidate_index = moment.candidates.clone().map(sandbox::indexed);
            let (selections, _) = moment.sandbox.decide(&request, candidate_index.as_ref(), Detail::Counts);
            (moment, selections.iter().flatten().map(|it| it[0].host.clone()).collect(), began.elapsed())
        })
        .await
    }

    /// The cloud as a scheduler sees it that takes only `max_placement_results` candidates, if that cuts any off.
    async fn within_the_limit(&self, request: &Request, at: &Moment) -> Result<Option<Moment>, Fault> {
        let Ok(Some(queries)) = at.sandbox.queries(request) else { return Ok(None) };
        let candidates = sandbox::ask(&**self.scheduler.source(), &queries, |_| {}).await?;
        Ok(candidates.truncated.then(|| Moment { sandbox: at.sandbox.clone(), candidates: Some(candidates) }))
    }

    async fn await_answer(&self, request: &Request, fleet: &Fleet, arrived: Instant) -> Result<Answer, Fault> {
        let instances = request.claimants().unwrap_or_default();
        let Some(&last) = instances.last() else { return Ok(Answer::NoTrace) };
        loop {
            // Claims are written in order, and taken back if a later one fails.
            if self.claim_of(last, request, fleet).await?.is_some() {
                let (took, mut theirs) = (arrived.elapsed(), Vec::new());
                for &instance in instances {
                    theirs.extend(self.claim_of(instance, request, fleet).await?);
                }
                return Ok(if theirs.len() == instances.len() {
                    Answer::Claimed(theirs, took)
                } else {
                    Answer::NoTrace
                });
            }
            if self.cloud.is_buried(last).await? {
                return Ok(Answer::Refused);
            }
            if arrived.elapsed() >= self.patience {
                return Ok(Answer::NoTrace);
            }
            tokio::time::sleep((arrived.elapsed() / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// An instance that is being evacuated holds its source as well, which its request ignores.
    async fn claim_of(&self, instance: Uuid, request: &Request, fleet: &Fleet) -> Result<Option<Theirs>, Fault> {
        let mut by_provider = self.cloud.shares_of(instance).await?;
        let host = |provider: &Uuid| fleet.id_of(*provider).map(|id| &fleet.host(id).node.host);
        let is_ignored = |host: &Name| request.ignore_hosts.iter().any(|ignored| same_in_any_case(ignored, host));
        by_provider.retain(|provider, _| !host(provider).is_some_and(is_ignored));
        let node = by_provider.keys().copied().find(|provider| host(provider).is_some());
        Ok(node.map(|node| Theirs { instance, node, by_provider }))
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
