//! Writes a proposal's claims, and settles races with the ledger and with other members of a server group.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use tracing::Instrument;
use uuid::Uuid;

use super::{Attempt, Proposal, timed};
use crate::engine::{self, GroupView, group};
use crate::model::{Claim, Fault, GroupRule, Member, ServerGroup};
use crate::scheduler::claims::ClaimGuard;
use crate::scheduler::{ClaimError, Placed, task_failed};

/// After this many refused claims a node is given up, whatever the updates say of it.
const MOST_REFUSALS_OF_A_NODE: u32 = 3;
/// After this many races a soft policy settles for the host it has.
const PATIENCE: u32 = 10;
/// Pauses are random up to a bound that starts near the time of one claim and doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

impl Attempt<'_> {
    /// `None` if the request must be decided again.
    pub(super) async fn claim(&mut self, proposal: Proposal) -> Result<Option<Placed>, Fault> {
        let Proposal { selections, held, members: reckoned_with, .. } = proposal;
        if held.claims().is_empty() {
            return Ok(Some(Placed { selections, held: None }));
        }
        let write = self.scheduler.writes.spawn(held.write(self.request.clone()).in_current_span());
        let (held, written) = timed(&mut self.timings.claim, write).await.map_err(task_failed)?;
        match written {
            Ok(()) => {}
            Err(ClaimError::Refused { providers }) => {
                self.learn_from_refusal(held.claims(), &providers);
                return Ok(None);
            }
            Err(ClaimError::Failed(fault) | ClaimError::Unknown { cause: fault, .. }) => {
                held.undo("the claim failed").await;
                return Err(self.in_outage(fault));
            }
        }

        // Racing workers all claim before they look, so the last to keep its claim has seen all that are kept.
        let overfilled = self.scheduler.ledger.is_overfilled_by(held.claims(), &self.caller);
        match timed(&mut self.timings.claim, overfilled).await {
            Ok(false) => {}
            Ok(true) => {
                for claim in held.claims() {
                    self.verified.remove(&claim.node);
                }
                self.asked = None;
                return self.withdraw_from_race(held, "another claim took the same room at the same time").await;
            }
            Err(fault) => {
                held.undo("the providers' usage could not be read").await;
                return Err(self.in_outage(fault));
            }
        }

        let chosen: Vec<Member> = (held.claims().iter().zip(&selections))
            .map(|(claim, hosts)| Member { instance: claim.instance, host: hosts[0].host.clone(), settled: false })
            .collect();
        match self.clashes_with_group(&chosen, reckoned_with).await {
            Ok(false) => Ok(Some(Placed { selections, held: Some(held) })),
            Ok(true) => {
                self.withdraw_from_race(held, "another member of the server group claimed at the same time").await
            }
            Err(fault) => {
                held.undo("the server group's members could not be read").await;
                Err(fault)
            }
        }
    }

    async fn withdraw_from_race(&mut self, held: ClaimGuard, why: &'static str) -> Result<Option<Placed>, Fault> {
        self.conflicts += 1;
        // A claim on top of one that is still there would be taken for an evacuation's.
        if !held.undo(why).await {
            return Err(self.in_outage(Fault::Internal("could not undo a claim that clashed".into())));
        }
        self.give_way().await;
        Ok(None)
    }

    pub(super) async fn locate_members(&mut self) -> Result<(), Fault> {
        if self.members.is_none()
            && let Some(group) = self.request.group.as_ref().filter(|_| !self.request.is_rebuild())
        {
            self.members = Some(timed(&mut self.timings.verify, self.scheduler.source.locate_members(group)).await?);
        }
        Ok(())
    }

    /// The policy of a group that wants one host while its claims are on several. Either side may have been answered
    /// already, so joining the other would be wrong.
    pub(super) fn torn_group(&self) -> Option<GroupRule> {
        let policy = self.enforced_group()?.policy;
        let view = || GroupView::of(&self.scheduler.fleet(), &self.request, self.located(), self.request.instance_uuid);
        (matches!(policy, GroupRule::Affinity | GroupRule::SoftAffinity) && view().is_split()).then_some(policy)
    }

    /// Whether claims that may yet be undone could be all that stands in the request's way.
    pub(super) fn members_are_racing(&self) -> bool {
        let is_hard =
            |group: &ServerGroup| matches!(group.policy, GroupRule::Affinity | GroupRule::AntiAffinity { .. });
        self.enforced_group().is_some_and(is_hard) && self.located().iter().any(|member| !member.settled)
    }

    /// Pauses for a random time, so that of those who raced one comes back first.
    pub(super) async fn give_way(&mut self) {
        let longest = FIRST_PAUSE.saturating_mul(1 << self.clashes.min(16)).min(LONGEST_PAUSE);
        self.clashes += 1;
        tokio::time::sleep(longest.mul_f64(fastrand::f64())).await;
        self.members = None;
        self.doubts_since = Some(Instant::now());
    }

    fn located(&self) -> &[Member] {
        self.members.as_deref().unwrap_or_default()
    }

    fn enforced_group(&self) -> Option<&ServerGroup> {
        let group = self.request.group.as_ref().filter(|_| !engine::skips_filters(&self.request))?;
        group::is_enforced(group.policy, &self.scheduler.policy).then_some(group)
    }

    async fn clashes_with_group(&mut self, chosen: &[Member], mut then: Vec<Member>) -> Result<bool, Fault> {
        if self.enforced_group().is_none() {
            return Ok(false);
        }
        self.members = None;
        self.locate_members().await?;
        let Some(group) = self.enforced_group() else { return Ok(false) };
        let now = group::members(&self.scheduler.fleet(), &self.request, self.located());
        if matches!(group.policy, GroupRule::SoftAffinity | GroupRule::SoftAntiAffinity) {
            if self.clashes >= PATIENCE {
                return Ok(false);
            }
            // This worker's later decisions have reckoned with ours, so they are no race.
            let own: HashSet<Uuid> = self.scheduler.fleet().own_claimants().collect();
            then.extend(now.iter().filter(|member| own.contains(&member.instance)).cloned());
        }
        Ok(group::clashes(&self.scheduler.fleet(), group, chosen, &then, &now))
    }

    fn learn_from_refusal(&mut self, claims: &[Claim], providers: &[Uuid]) {
        self.conflicts += 1;
        self.doubts_since = Some(Instant::now());
        self.members = None;
        let is_named =
            |claim: &Claim| providers.iter().any(|provider| claim.allocation.by_provider.contains_key(provider));
        let any_named = claims.iter().any(is_named);
        let mut struck = HashSet::default();
        for claim in claims.iter().filter(|claim| !any_named || is_named(claim)) {
            self.verified.remove(&claim.node);
            match &mut self.asked {
                Some(asked) => asked.strike(claim),
                None if struck.insert(claim.node) => {
                    let refusals = self.refusals.entry(claim.node).or_default();
                    *refusals += 1;
                    if *refusals >= MOST_REFUSALS_OF_A_NODE {
                        self.avoid.insert(claim.node);
                    }
                }
                None => {}
            }
        }
    }
}
