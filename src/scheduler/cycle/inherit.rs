//! The stage that finds what another delivery of the same call has claimed, and answers with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use uuid::{Builder, Uuid};

use super::{Cycle, Knowledge, Retry, Stage, Stop, timed};
use crate::engine::{self, DecisionInput, Inherited};
use crate::fleet::Fleet;
use crate::model::{CallId, CallKind, Fault, Holding, Request, Tree};
use crate::scheduler::claims::{ClaimGuard, audit_undo};
use crate::scheduler::{Earlier, Fate, Placed, Receipt, Refused, TreeQuery};

/// How far the clocks of Nova's API and of Placement may differ.
const CLOCK_SKEW: TimeDelta = TimeDelta::seconds(10);
const TIME_FOR_LATE_WRITES: Duration = Duration::from_secs(5);
/// How often a repeated call waits for a ledger that is out of service: about 30 s in all. Failing would leak its claims.
const MOST_WAITS_FOR_THE_LEDGER: u32 = 25;
/// A batch's instances are read one by one, so a claim or an undo at that moment shows for only some of them. It is read
/// again this often, after a back-off each time, before that is believed.
const MOST_LOOKS_AT_A_PARTIAL_BATCH: u32 = 4;

impl Cycle<'_> {
    pub(super) fn heeds_earlier(&self) -> bool {
        self.caller.call.is_some_and(|call| call.is_unique() || self.slot.may_be_repeat())
    }

    /// The room that a refusal lacks may be what another delivery of the call has taken.
    pub(super) async fn fail_unless_preceded(&mut self, fault: Fault) -> Stage<Placed> {
        let (Some(_), Some(&[first_instance, ..])) = (self.caller.call, self.request.claimants()) else {
            return Err(fault.into());
        };
        let heeds_earlier = self.heeds_earlier();
        let is_final = match &fault {
            Fault::NoValidHost(reason) => {
                self.wait_for_late_writes().await;
                let refusal = Refused { first_instance, reason, report: &self.report, heeds_earlier };
                self.refuse(refusal).await?
            }
            Fault::GaveUp(_) => !heeds_earlier,
            _ => true,
        };
        let placed = if is_final { None } else { self.inherit().await? };
        placed.ok_or(fault.into())
    }

    /// Refusals that end together take turns, so that the claims of other requests do not queue behind them.
    async fn refuse(&self, refusal: Refused<'_>) -> Result<bool, Fault> {
        let (refusing, lanes) = (self.scheduler.ledger.refuse(refusal, &self.caller), &self.scheduler.refusal_lanes);
        if self.scheduler.source.refreshes_cheaply() {
            return refusing.await;
        }
        let has_released = lanes.are_taken() && self.slot.release(0);
        let is_final = lanes.run(refusing).await;
        if has_released {
            self.slot.acquire().await;
        }
        is_final
    }

    /// A killed worker's claim may still be queued in Placement. A claim of ours would make it fail, but after a
    /// refusal it would land and leak.
    async fn wait_for_late_writes(&self) {
        let left = TIME_FOR_LATE_WRITES.saturating_sub(self.scheduler.clock.since(self.began));
        if self.slot.may_be_repeat() && self.scheduler.ledger.writes_may_land_late() && !left.is_zero() {
            self.slot.release(0);
            tokio::time::sleep(left).await;
            self.slot.acquire().await;
        }
    }

    /// `None` if the request is to be decided after all.
    pub(super) async fn inherit(&mut self) -> Stage<Option<Placed>> {
        let Some(call) = self.caller.call.filter(|_| self.request.claimants().is_some()) else { return Ok(None) };
        match self.look_back(call).await {
            Err(Stop::Fail(Fault::Unavailable(_) | Fault::Internal(_)))
                if self.slot.may_be_repeat() && self.retries.unreadable_earlier < MOST_WAITS_FOR_THE_LEDGER =>
            {
                Err(Retry::UnreadableEarlier.into())
            }
            other => other,
        }
    }

    async fn read_earlier(&mut self, call: CallId) -> Result<Earlier, Fault> {
        let (ledger, mut instances) = (&self.scheduler.ledger, self.instances());
        // If one more is held, the key was used for a larger request.
        if call.kind == CallKind::Keyed && call.makes_up_instances {
            instances.push(call.instance(instances.len()));
        }
        // A call's claims are written all together, so one instance tells whether there are any.
        let looks_at_first = instances.len() > 1 && self.retries.preceded == 0;
        let read = async {
            match ledger.earlier(if looks_at_first { &instances[..1] } else { &instances }, &self.caller).await? {
                Earlier::Holdings(_) if looks_at_first => ledger.earlier(&instances, &self.caller).await,
                earlier => Ok(earlier),
            }
        };
        timed(&self.scheduler.clock, &mut self.timings.claim, read).await
    }

    async fn look_back(&mut self, call: CallId) -> Stage<Option<Placed>> {
        match self.read_earlier(call).await? {
            Earlier::Nothing => {
                self.known.sources.clear();
                self.fail_if_abandoned(call, None).await.map(|()| None)
            }
            Earlier::Placed { instances, selections, receipt } => {
                self.is_inherited = true;
                let guard = ClaimGuard::inherited(self.scheduler, self.caller.clone(), receipt);
                Ok(Some(Placed { selections, instances, guard: Some(guard) }))
            }
            Earlier::Refused(refusal) => {
                let fault = Fault::NoValidHost(refusal.reason.clone());
                (self.is_inherited, self.earlier_refusal) = (true, Some(refusal));
                Err(fault.into())
            }
            Earlier::Holdings(mut holdings) => {
                if holdings.drain(self.request.count()..).any(|further| !further.by_provider.is_empty()) {
                    return Err(Fault::key_reused().into());
                }
                let is_partial = holdings.iter().any(|held| held.by_provider.is_empty());
                if is_partial && self.heeds_earlier() && self.retries.partial_earlier < MOST_LOOKS_AT_A_PARTIAL_BATCH {
                    return Err(Retry::PartialEarlier.into());
                }
                match self.recognise(call, &holdings).await? {
                    Some(inherited) => self.take_over(call, inherited, holdings).await.map(Some),
                    None => self.make_way(call, holdings).await.map(|()| None),
                }
            }
        }
    }

    async fn recognise(&mut self, call: CallId, holdings: &[Holding]) -> Stage<Option<Vec<Inherited>>> {
        let began = if let CallKind::Oslo { began } = call.kind { began } else { None };
        let may_be_ours = |held: &Holding| {
            let is_older = began.zip(held.written).is_some_and(|(began, written)| began - written > CLOCK_SKEW);
            let is_anothers = held.project_id.as_ref().is_some_and(|project| *project != self.request.project_id);
            !held.by_provider.is_empty() && !is_older && !is_anothers
        };
        if !self.heeds_earlier() || !holdings.iter().all(may_be_ours) {
            return Ok(None);
        }
        let scheduler = self.scheduler.clone();
        timed(&scheduler.clock, &mut self.timings.verify, scheduler.catch_up(scheduler.clock.now())).await?;
        let (trees, holdings) = (self.trees_under(holdings).await?, holdings.to_vec());
        let job = move |fleet: &mut Fleet, known: &Knowledge, request: &Request| {
            let Some(queries) = known.queries(request, fleet, &scheduler.policy)? else { return Ok(None) };
            let input = DecisionInput::new(request, &scheduler.policy, Some(&queries), None, scheduler.clock.date());
            engine::recognise(fleet, &input, &queries, &holdings, &trees)
        };
        let zone = self.request.availability_zone.clone().filter(|_| call.kind == CallKind::Keyed);
        let is_in_zone = |it: &Inherited| zone.as_ref().is_none_or(|zone| *zone == it.selection.availability_zone);
        Ok(self.with_fleet(job).await?.filter(|all| all.iter().all(is_in_zone)))
    }

    /// By root. Most instances hold nothing but their nodes' own providers, and then no tree is needed.
    async fn trees_under(&mut self, holdings: &[Holding]) -> Result<BTreeMap<Uuid, Tree>, Fault> {
        let providers: BTreeSet<Uuid> = holdings.iter().flat_map(|held| held.by_provider.keys()).copied().collect();
        let look = move |fleet: &Fleet| {
            let mut nodes: Vec<Uuid> = providers.iter().copied().filter(|uuid| fleet.id_of(*uuid).is_some()).collect();
            if nodes.len() == providers.len() {
                nodes.clear();
            }
            let mirrored = |node: &Uuid| fleet.providers().tree(fleet.providers().tree_of(*node)?).cloned();
            (nodes.iter().filter_map(mirrored).collect::<Vec<_>>(), nodes)
        };
        let (mut trees, nodes) = self.scheduler.with_fleet(look).await;
        let source = &self.scheduler.source;
        // A mirror from the API may lack a new child.
        for node in nodes.into_iter().filter(|_| !source.mirrors_providers()) {
            let outlines: Vec<_> = source.list_trees(Some(node)).await?.into_iter().map(TreeQuery::whole).collect();
            trees.extend(source.read_trees(&outlines, 1).await?.into_iter().filter_map(|(_, tree)| tree));
        }
        Ok(trees.into_iter().map(|tree| (tree.root(), tree)).collect())
    }

    /// The instances hold something that is not this call's.
    async fn make_way(&mut self, call: CallId, holdings: Vec<Holding>) -> Stage<()> {
        if call.kind == CallKind::Keyed {
            return Err(Fault::key_reused().into());
        }
        // No batch is ever evacuated, so its caller has had the answer and has since freed some of the claims.
        if holdings.len() > 1 && self.slot.may_be_repeat() {
            return Err(Fault::NoValidHost("The request has been answered already.".into()).into());
        }
        self.fail_if_abandoned(call, None).await?;
        if call.makes_up_instances {
            let fresh = holdings
                .iter()
                .map(|_| Builder::from_random_bytes(self.rng.u128(..).to_le_bytes()).into_uuid())
                .collect();
            self.request = Arc::new(Request::clone(&self.request).for_instances(fresh));
        } else {
            (self.known.sources, self.known.has_new_sources) = (holdings, true);
        }
        Ok(())
    }

    /// A machine that dies silently keeps its messages for longer than Nova's conductor waits.
    pub(super) async fn fail_if_abandoned(&mut self, call: CallId, claimed: Option<&Receipt>) -> Stage<()> {
        if !matches!(call.kind, CallKind::Oslo { .. }) || !self.slot.may_be_repeat() {
            return Ok(());
        }
        match (self.scheduler.source.fate(&self.instances()).await?, claimed) {
            (Fate::Open | Fate::Mapped, _) | (Fate::Ended, Some(_)) => return Ok(()),
            (Fate::Buried, Some(receipt)) => {
                let is_gone = self.scheduler.ledger.undo(receipt, &self.caller).await?;
                audit_undo(is_gone, receipt, "Nova has given its instance up");
            }
            (_, None) => {}
        }
        Err(Fault::NoValidHost("Nova has given the request up.".into()).into())
    }

    pub(super) fn instances(&self) -> Vec<Uuid> {
        self.request.claimants().unwrap_or_default().to_vec()
    }
}
