//! Makes another delivery's claims this one's, unless they have lost a race that their worker did not live to see.

use std::sync::Arc;

use uuid::Uuid;

use super::{Cycle, Retry, Stage, timed};
use crate::engine::Inherited;
use crate::fleet::Fleet;
use crate::model::{CallId, Claim, Fault, Footprint, Holding, Member, Timestamp};
use crate::scheduler::claims::{Event, audit, audit_undo};
use crate::scheduler::undo::on_their_hosts;
use crate::scheduler::{Fate, Placed, Receipt, Written, is_confirmed};

/// How often a request waits for another worker to undo claims that have lost a race: about 8 s in all.
const MOST_WAITS_FOR_AN_UNDO: u32 = 10;

impl Cycle<'_> {
    pub(super) async fn take_over(
        &mut self,
        call: CallId,
        inherited: Vec<Inherited>,
        holdings: Vec<Holding>,
    ) -> Stage<Placed> {
        let (scheduler, instances, written) = (self.scheduler, self.instances(), holdings[0].written);
        let footprint = Arc::new(Footprint::from(&*self.request));
        let (mut receipt, mut claims, mut selections) = (self.receipt(Vec::new()), Vec::new(), Vec::new());
        for ((&instance, Inherited { selection, source }), held) in instances.iter().zip(inherited).zip(holdings) {
            let Holding { by_provider: after, generation, .. } = held;
            receipt.entries.push(Written { consumer: instance, before: source, after, generation });
            let allocation = Arc::new(selection.allocation.clone().unwrap_or_default());
            claims.push(Claim { instance, node: selection.node_uuid, allocation, footprint: footprint.clone() });
            selections.push(vec![selection]);
        }
        self.fail_if_abandoned(call, Some(&receipt)).await?;

        let chosen = instances.iter().zip(&selections).map(|(id, hosts)| Member::claimed(*id, hosts[0].host.clone()));
        let may_be_unanswered = !receipt.entries.iter().all(|entry| is_confirmed(entry.generation));
        if may_be_unanswered && self.has_lost_a_race(&claims, chosen.collect(), written).await? {
            let is_gone = scheduler.ledger.undo(&receipt, &self.caller).await?;
            audit_undo(is_gone, &receipt, "its worker went away before it saw that it had lost a race");
            return Err(Retry::UnsettledEarlier.into());
        }
        let confirmed = scheduler.ledger.confirm(&mut receipt, &self.caller);
        if !timed(&scheduler.clock, &mut self.timings.claim, confirmed).await? {
            return Err(Retry::Preceded.into());
        }
        audit(Event::Inherited, &receipt, "");
        scheduler.adopt(claims).await;
        self.is_inherited = true;
        Ok(Placed { selections, instances, guard: None })
    }

    /// A claim that is added to an evacuation's source must not look confirmed, so the source is confirmed first.
    pub(super) async fn confirm_sources(&mut self) -> Stage<()> {
        if !std::mem::take(&mut self.known.has_new_sources) {
            return Ok(());
        }
        let unconfirmed =
            self.instances().into_iter().zip(&self.known.sources).filter(|(_, held)| !is_confirmed(held.generation));
        let entry = |(consumer, held): (Uuid, &Holding)| Written {
            consumer,
            after: held.by_provider.clone(),
            generation: held.generation,
            ..Written::default()
        };
        let mut receipt = self.receipt(unconfirmed.map(entry).collect());
        if !self.scheduler.ledger.confirm(&mut receipt, &self.caller).await? {
            return Err(Retry::Preceded.into());
        }
        let unconfirmed = self.known.sources.iter_mut().filter(|held| !is_confirmed(held.generation));
        unconfirmed.zip(receipt.entries).for_each(|(held, entry)| held.generation = entry.generation);
        Ok(())
    }

    /// Goes round again while another worker may yet settle that.
    async fn has_lost_a_race(
        &mut self,
        claims: &[Claim],
        chosen: Vec<Member>,
        written: Option<Timestamp>,
    ) -> Stage<bool> {
        // The worker of a message that was published twice is still alive, and undoes its own claims.
        let is_orphaned = self.slot.may_be_repeat();
        let breaks_group = self.has_hard_policy() && self.breaks_group(chosen).await?;
        if breaks_group && is_orphaned {
            return Ok(true);
        }
        let ledger = &self.scheduler.ledger;
        if !breaks_group && !ledger.was_raced(claims, written.unwrap_or_default(), &self.caller).await? {
            return Ok(false);
        }
        if self.retries.unsettled_earlier < MOST_WAITS_FOR_AN_UNDO {
            return Err(Retry::UnsettledEarlier.into());
        }
        // Of the claims that overfill a host, the last is never answered with. A living worker has undone its own by now.
        Ok(is_orphaned && !self.has_nova_acted(claims).await?)
    }

    async fn breaks_group(&mut self, chosen: Vec<Member>) -> Result<bool, Fault> {
        self.locate_members().await?;
        let is_ours = |member: &&Member| member.settled && chosen.iter().any(|it| it.instance == member.instance);
        let origins: Vec<Member> = self.known.members().iter().filter(is_ours).cloned().collect();
        // An instance that has reached its host was answered for.
        let has_landed = |origin: &Member| chosen.contains(&Member::claimed(origin.instance, origin.host.clone()));
        Ok(!origins.iter().any(has_landed) && self.find_group_race(chosen, origins).await?.is_some())
    }

    /// Whether Nova's records show that an answer with these claims has reached the conductor.
    async fn has_nova_acted(&self, claims: &[Claim]) -> Result<bool, Fault> {
        let destination = &self.request.destination;
        let is_move =
            destination.cell.is_some() || destination.allow_cross_cell_move || !self.request.ignore_hosts.is_empty();
        if !is_move && self.scheduler.source.fate(&self.instances()).await? != Fate::Open {
            return Ok(true);
        }
        let claimed: Vec<_> = claims.iter().map(|claim| (claim.instance, claim.node)).collect();
        Ok(self.scheduler.with_fleet(move |fleet: &Fleet| !on_their_hosts(fleet, &claimed).is_empty()).await)
    }

    fn receipt(&self, entries: Vec<Written>) -> Receipt {
        Receipt { project_id: self.request.project_id.clone(), user_id: self.request.user_id.clone(), entries }
    }
}
