//! Why a request goes round again, what it then forgets, and how long it waits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::{BYTES_A_CANDIDATE, Cycle, Freshness, timed};
use crate::model::{Claim, Fault};
use crate::scheduler::Scheduler;
use crate::scheduler::grounds::Grounds;

/// After this many refused claims a node is given up, whatever the source says of it.
const MOST_REFUSALS_OF_A_NODE: u32 = 3;
/// A back-off is random up to a bound that starts near the time of one claim, and doubles.
const FIRST_BACK_OFF: Duration = Duration::from_millis(60);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(3);

pub(super) type Stage<T> = Result<T, Stop>;

/// Why a stage is not done.
pub(super) enum Stop {
    Retry(Retry),
    Fail(Fault),
}

pub(super) enum Retry {
    /// The ledger has something that may come from another delivery of this call.
    Preceded,
    /// The ledger cannot say now whether it has.
    UnreadableEarlier,
    /// It has something for only some of the call's instances.
    PartialEarlier,
    /// What it has may yet be undone, or just has been.
    UnsettledEarlier,
    /// The only members of an affinity group are claims on different hosts, and some of those will be undone.
    SplitGroup,
    /// No host was found in a mirror from Placement's API, which cannot be shown to be whole.
    Unasked,
    /// No host was found, but `max_placement_results` cut Placement's answer short.
    Truncated,
    /// No host was found, but the fleet may lack what happened before `moment`.
    StaleRefusal { moment: Instant, grounds: Option<Arc<Grounds>> },
    /// No host was found, but claims of the server group's members may yet be undone.
    UnsettledMembers,
    /// A host of the proposal has changed since the decision. `silent` are the nodes of cells that did not answer.
    Overturned { silent: Vec<Uuid> },
    /// The ledger has no room for these claims.
    Refused(Vec<Claim>),
    /// The ledger has members of the server group that the decision did not know of.
    Outdated,
    /// Simultaneous claims took the same room on some of these nodes, and ours are undone.
    Overfilled(Vec<Uuid>),
    /// Another member of the server group claimed at the same time, and our claims are undone.
    GroupRace,
}

impl Stop {
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Fail(Fault::NoValidHost(_)))
    }
}

impl From<Retry> for Stop {
    fn from(retry: Retry) -> Self {
        Self::Retry(retry)
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fail(fault)
    }
}

/// How often the request has gone round again for each reason. The stages read these to know when to stop trying.
#[derive(Default)]
pub(super) struct Retries {
    pub preceded: u32,
    pub unreadable_earlier: u32,
    pub partial_earlier: u32,
    pub unsettled_earlier: u32,
    pub split_group: u32,
    pub truncated: u32,
    pub unsettled_members: u32,
    pub overturned: u32,
    pub group_races: u32,
    refused: u32,
    overfilled: u32,
    refused_by_node: HashMap<Uuid, u32>,
    back_offs: u32,
}

impl Retries {
    pub fn refusals_of(&self, node: Uuid) -> u32 {
        self.refused_by_node.get(&node).copied().unwrap_or(0)
    }

    /// Claims that lost a race.
    pub fn conflicts(&self) -> u32 {
        self.refused + self.overfilled + self.group_races
    }
}

enum Wait {
    No,
    ForRead {
        moment: Instant,
        grounds: Option<Arc<Grounds>>,
    },
    /// A random time, so that of the workers that raced, one comes back first.
    BackOff,
}

impl Cycle<'_> {
    pub(super) async fn prepare_for(&mut self, retry: Retry) -> Result<(), Fault> {
        let Self { known, retries, .. } = self;
        let wait = match retry {
            Retry::Preceded => {
                retries.preceded += 1;
                known.must_look_back = true;
                Wait::No
            }
            Retry::UnreadableEarlier => {
                retries.unreadable_earlier += 1;
                known.must_look_back = true;
                Wait::BackOff
            }
            Retry::PartialEarlier => {
                retries.partial_earlier += 1;
                known.must_look_back = true;
                Wait::BackOff
            }
            Retry::UnsettledEarlier => {
                retries.unsettled_earlier += 1;
                known.must_look_back = true;
                Wait::BackOff
            }
            Retry::SplitGroup => {
                retries.split_group += 1;
                Wait::BackOff
            }
            Retry::Unasked => {
                known.must_ask = true;
                Wait::No
            }
            Retry::Truncated => {
                retries.truncated += 1;
                known.answer = None;
                Wait::No
            }
            Retry::StaleRefusal { moment, grounds } => {
                known.answer.take_if(|answer| !answer.refused.is_empty());
                Wait::ForRead { moment, grounds }
            }
            Retry::UnsettledMembers => {
                retries.unsettled_members += 1;
                Wait::BackOff
            }
            Retry::Overturned { silent } => {
                retries.overturned += 1;
                known.avoid.extend(silent);
                Wait::No
            }
            Retry::Refused(claims) => {
                retries.refused += 1;
                known.members = None;
                known.freshness = Freshness::Stale(self.scheduler.clock.now());
                self.scheduler.contention.note_conflict(self.scheduler.clock.now(), &self.rng);
                let mut nodes: HashSet<Uuid> = claims.iter().map(|claim| claim.node).collect();
                known.verified.retain(|node, _| !nodes.contains(node));
                if let Some(answer) = &mut known.answer {
                    claims.iter().for_each(|claim| answer.candidates.strike(claim.node, &claim.allocation));
                    // A node may have many candidates, so all its refusals within one answer count as one.
                    nodes.retain(|node| answer.refused.insert(*node));
                }
                for node in nodes {
                    let refusals = retries.refused_by_node.entry(node).or_default();
                    *refusals += 1;
                    known.avoid.extend((*refusals >= MOST_REFUSALS_OF_A_NODE).then_some(node));
                }
                Wait::No
            }
            Retry::Outdated => {
                retries.refused += 1;
                known.members = None;
                known.freshness = Freshness::Stale(self.scheduler.clock.now());
                Wait::No
            }
            Retry::Overfilled(nodes) => {
                retries.overfilled += 1;
                known.answer = None;
                for node in nodes {
                    known.verified.remove(&node);
                }
                Wait::BackOff
            }
            Retry::GroupRace => {
                retries.group_races += 1;
                Wait::BackOff
            }
        };
        self.wait(wait).await
    }

    /// Other calls may use the request's slot meanwhile. Members can move during any wait.
    async fn wait(&mut self, wait: Wait) -> Result<(), Fault> {
        let Self { scheduler, known, slot, .. } = self;
        if matches!(wait, Wait::No) {
            return Ok(());
        }
        // Asking Placement again later is better than holding up other calls now.
        let bytes = known.answer.as_ref().map_or(0, |answer| answer.candidates.count() * BYTES_A_CANDIDATE);
        if !slot.release(bytes) && known.answer.take().is_some() {
            slot.release(0);
        }
        if let Wait::ForRead { moment, grounds } = wait {
            known.freshness =
                timed(&scheduler.clock, &mut self.timings.refresh, read(scheduler, moment, grounds)).await?;
            scheduler.fleet.let_others_pass().await;
        } else {
            let longest = FIRST_BACK_OFF.saturating_mul(1 << self.retries.back_offs.min(16)).min(LONGEST_BACK_OFF);
            self.retries.back_offs += 1;
            tokio::time::sleep(longest.mul_f64(self.rng.f64())).await;
            // The others in the race may have undone their claims, which frees room.
            known.freshness = Freshness::Stale(scheduler.clock.now());
        }
        known.members = None;
        slot.acquire().await;
        Ok(())
    }
}

/// Reads a refusal's grounds if that will do, and else everything.
async fn read(scheduler: &Arc<Scheduler>, moment: Instant, grounds: Option<Arc<Grounds>>) -> Result<Freshness, Fault> {
    if let Some(grounds) = grounds
        && scheduler.read_grounds(&grounds, moment).await?
    {
        return Ok(Freshness::Partly(moment, grounds));
    }
    scheduler.refresh_after(moment).await.map(|()| Freshness::Whole)
}
