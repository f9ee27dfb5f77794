//! The stage that keeps an instance on its own host at a new size, which then counts in place of the old.

use super::{Cycle, Proposal, Stage};
use crate::blocking;
use crate::engine::{self, Decision, DecisionInput};
use crate::model::{Fault, MigrationKind};
use crate::scheduler::claims::ClaimGuard;
use crate::scheduler::empty_fleet;

impl Cycle<'_> {
    /// A resize stays if it can. An instance that is simply asked for again does so only if no host has room beside it.
    pub(super) async fn decide_here_or_elsewhere(&mut self) -> Stage<Proposal> {
        let migration = self.request.extras.migration.map(|migration| migration.kind);
        if migration == Some(MigrationKind::Resize)
            && let Some(proposal) = self.decide_in_place().await?
        {
            return Ok(proposal);
        }
        match self.decide().await {
            Err(refusal) if migration.is_none() && refusal.is_refusal() => self.decide_in_place().await?.ok_or(refusal),
            other => other,
        }
    }

    /// The claim is not assumed in the fleet, which would count the instance twice. The ledger has the last word.
    async fn decide_in_place(&mut self) -> Result<Option<Proposal>, Fault> {
        let Self { scheduler, request, known, .. } = self;
        let Some(&[instance]) = request.claimants() else { return Ok(None) };
        let Some(update) = scheduler.source.vacated(instance).await? else { return Ok(None) };
        let mut fleet = empty_fleet(&scheduler.policy);
        fleet.apply(update, scheduler.clock.now());
        let Ok(queries) = known.queries(request, &fleet, &scheduler.policy) else { return Ok(None) };
        let others: Vec<_> = known.members().iter().filter(|member| member.instance != instance).cloned().collect();
        let policy = scheduler.whole_policy();
        let input = DecisionInput::new(request, &policy, queries.as_ref(), None, scheduler.clock.date());
        let input = DecisionInput { members: &others, avoid: &known.avoid, ..input };
        let (decided, report) = blocking::if_slow(policy.plugins.is_some(), || engine::decide(&mut fleet, &input));
        let Decision { selections, claims, members, .. } = match decided {
            Err(Fault::NoValidHost(_)) => return Ok(None),
            other => other?,
        };
        self.report = report;
        let claims = ClaimGuard::new(self.scheduler, self.caller.clone(), claims, Vec::new());
        let (shared_providers, trees) = Default::default();
        Ok(Some(Proposal { selections, claims, shared_providers, trees, members, revision: 0 }))
    }
}
