//! The stage that writes a proposal's claims, and then looks for requests that claimed at the same moment.

use foldhash::HashSet;
use tracing::Instrument;
use uuid::Uuid;

use super::{Cycle, Proposal, Retry, Stage, timed};
use crate::model::{Claim, Fault, Member};
use crate::scheduler::claims::{ClaimGuard, Write};
use crate::scheduler::{Intent, Placed, task_failed};

impl Cycle<'_> {
    pub(super) async fn claim(&mut self, proposal: Proposal) -> Stage<Placed> {
        let Proposal { selections, claims: guard, members, .. } = proposal;
        let instances = guard.claims().iter().map(|claim| claim.instance).collect();
        if guard.claims().is_empty() {
            return Ok(Placed { selections, instances, guard: None });
        }
        self.slot.before_claim().await?;
        self.confirm_sources().await?;
        let (scheduler, request) = (self.scheduler, self.request.clone());
        let intent = Intent {
            selections,
            heeds_earlier: self.heeds_earlier(),
            sources: self.known.sources.clone(),
            members,
            separates_domains: self.separates_domains(),
        };
        let write = async move { (guard.write(request, &intent).await, intent) };
        let write = scheduler.writes.spawn(write.in_current_span());
        let ((guard, write), Intent { selections, members: members_then, .. }) =
            timed(&scheduler.clock, &mut self.timings.claim, write).await.map_err(task_failed)?;
        match write {
            Write::Done => {}
            Write::Preceded => return Err(Retry::Preceded.into()),
            Write::Outdated => return Err(Retry::Outdated.into()),
            Write::Refused { providers } => return Err(Retry::Refused(at_fault(guard.claims(), providers)).into()),
            Write::Failed(fault) => {
                let _ = guard.undo("the claim failed").await;
                return Err(fault.into());
            }
        }

        // Racing workers all claim before they look, so the last to keep its claim has seen all that are kept.
        let overfilled = scheduler.ledger.is_overfilled_by(guard.claims(), &self.caller);
        let overfilled = timed(&scheduler.clock, &mut self.timings.claim, overfilled).await;
        let race =
            overfilled.map(|is| is.then(|| Retry::Overfilled(guard.claims().iter().map(|it| it.node).collect())));
        let lost = "another claim took the same room at the same time";
        let guard = undo_if_raced(guard, race, lost, "the providers' usage could not be read").await?;

        let chosen = (guard.claims().iter().zip(&selections))
            .map(|(claim, hosts)| Member::claimed(claim.instance, hosts[0].host.clone()));
        let race = self.find_group_race(chosen.collect(), members_then).await;
        let lost = "another member of the server group claimed at the same time";
        let mut guard = undo_if_raced(guard, race, lost, "the server group's members could not be read").await?;

        if self.has_hard_policy() {
            let is_confirmed = timed(&scheduler.clock, &mut self.timings.claim, guard.confirm()).await;
            let race = is_confirmed.map(|is| (!is).then_some(Retry::Preceded));
            guard = undo_if_raced(guard, race, "another has changed it", "it could not be confirmed").await?;
        }
        Ok(Placed { selections, instances, guard: Some(guard) })
    }
}

/// Undoes the claims if there was a race, or if it is not known whether there was. The texts are for the audit log.
async fn undo_if_raced(
    guard: ClaimGuard,
    race: Result<Option<Retry>, Fault>,
    if_raced: &'static str,
    if_unknown: &'static str,
) -> Stage<ClaimGuard> {
    match race {
        Ok(None) => Ok(guard),
        Ok(Some(retry)) => {
            // Without the undo there is no next round: the ledger would take a second claim for an evacuation's.
            guard.undo(if_raced).await?;
            Err(retry.into())
        }
        Err(fault) => {
            let _ = guard.undo(if_unknown).await;
            Err(fault.into())
        }
    }
}

/// The claims on the providers that the ledger named, or all of them if it named none of theirs.
fn at_fault(claims: &[Claim], providers: Vec<Uuid>) -> Vec<Claim> {
    let providers: HashSet<Uuid> = providers.into_iter().collect();
    let is_named = |claim: &&Claim| claim.allocation.by_provider.keys().any(|provider| providers.contains(provider));
    let named: Vec<Claim> = claims.iter().filter(is_named).cloned().collect();
    if named.is_empty() { claims.to_vec() } else { named }
}
