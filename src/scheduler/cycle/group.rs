//! What the cycle does for a server group, whose members other workers may be placing at the same time.

use foldhash::HashSet;
use uuid::Uuid;

use super::{Cycle, Knowledge, Retry, Stage, timed};
use crate::engine::{self, GroupView, domains, group};
use crate::fleet::Fleet;
use crate::model::{Fault, GroupRule, Member, Request};

/// How often a request waits for an affinity group's claims to agree on a host: about 15 s in all.
const MOST_WAITS_WHILE_SPLIT: u32 = 15;
/// A soft group may have spread for good reason, so it gets about 2 s.
const MOST_SOFT_WAITS_WHILE_SPLIT: u32 = 6;
/// After this many races a soft policy settles for the host that it has.
const MOST_SOFT_RACES: u32 = 10;

impl Cycle<'_> {
    /// Locates the members. If a group that wants one host has claims on several, either side may have been answered
    /// already, so the request must not join one of them before the other is gone.
    pub(super) async fn look_at_group(&mut self) -> Stage<()> {
        if self.known.members.is_none() {
            self.locate_members().await?;
        }
        let (policy, waits) = (self.enforced_policy(), self.retries.split_group);
        let may_wait = policy == Some(GroupRule::Affinity)
            || (policy == Some(GroupRule::SoftAffinity) && waits < MOST_SOFT_WAITS_WHILE_SPLIT);
        let is_split = |fleet: &mut Fleet, known: &Knowledge, request: &Request| {
            GroupView::of(fleet, request, known.members(), request.instance_uuid).is_split()
        };
        if !may_wait || !self.with_fleet(is_split).await {
            Ok(())
        } else if waits < MOST_WAITS_WHILE_SPLIT {
            Err(Retry::SplitGroup.into())
        } else {
            Err(Fault::GaveUp("members of the affinity group hold claims on different hosts".into()).into())
        }
    }

    /// Locates the members again, now that `chosen` are claimed, and compares with where they were `then`.
    pub(super) async fn find_group_race(
        &mut self,
        chosen: Vec<Member>,
        mut then: Vec<Member>,
    ) -> Result<Option<Retry>, Fault> {
        let is_soft = matches!(self.enforced_policy(), Some(GroupRule::SoftAffinity | GroupRule::SoftAntiAffinity));
        let is_checked = self.scheduler.ledger.keeps_group_policies();
        let by_host = match is_soft {
            true => self.retries.group_races < MOST_SOFT_RACES && self.request.extras.spread.is_none(),
            false => self.enforced_policy().is_some() && !is_checked,
        };
        let by_domain = self.separates_domains() && !is_checked;
        if !by_host && !by_domain {
            return Ok(None);
        }
        self.locate_members().await?;
        let clashes = move |fleet: &mut Fleet, known: &Knowledge, request: &Request| {
            let now = group::members(fleet, request, known.members());
            if by_domain && domains::has_newcomer(fleet, &chosen, &then, &now) {
                return true;
            }
            if is_soft {
                // This worker's later decisions knew of our claims, so they did not race with us.
                let own: HashSet<Uuid> = fleet.own_claimants().collect();
                then.extend(now.iter().filter(|member| own.contains(&member.instance)).cloned());
            }
            by_host && request.group.as_ref().is_some_and(|group| group::clashes(fleet, group, &chosen, &then, &now))
        };
        Ok(self.with_fleet(clashes).await.then_some(Retry::GroupRace))
    }

    pub(super) async fn locate_members(&mut self) -> Result<(), Fault> {
        if self.request.group.is_some() {
            let members = self.scheduler.locate_members(&self.request);
            self.known.members = Some(timed(&self.scheduler.clock, &mut self.timings.verify, members).await?);
        }
        Ok(())
    }

    pub(super) fn has_hard_policy(&self) -> bool {
        matches!(self.enforced_policy(), Some(GroupRule::Affinity | GroupRule::AntiAffinity { .. }))
            || self.separates_domains()
    }

    pub(super) fn separates_domains(&self) -> bool {
        domains::wants_own_domain(&self.request)
            && !engine::skips_filters(&self.request)
            && self.scheduler.policy.has_filter("FailureDomainFilter")
    }

    pub(super) fn enforced_policy(&self) -> Option<GroupRule> {
        let group = self.request.group.as_ref().filter(|_| !engine::skips_filters(&self.request))?;
        self.scheduler.policy.enforces(group.policy).then_some(group.policy)
    }
}
