//! Carries out a plan, through Nova's API or in the ledger.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::{Move, Planner};
use crate::catalog::Order;
use crate::model::{Caller, Claim, Fault, GroupRule, Method, MigrationKind, Request, Selection};
use crate::openstack::Compute;
use crate::scheduler::sandbox::dry_run;
use crate::scheduler::{Refresh, Source};
use crate::standalone::Standalone;

/// How many of the waiting moves are looked at for one that can begin.
const LOOK_AHEAD: usize = 256;
/// A compute reports the room that a move has freed a moment after the move has ended.
const CHECKS: usize = 4;
const CHECK_PAUSE: Duration = Duration::from_secs(3);
/// Nova stores times in whole seconds, and a periodic task can be late.
const SYNC_SLACK: Duration = Duration::from_secs(8);

pub struct Application<'a> {
    pub planner: Planner<'a>,
    /// Set in a cloud.
    pub compute: Option<Compute>,
    pub at_once: usize,
    /// How long one move may take.
    pub patience: Duration,
    /// How often computes list their instances for Python's scheduler. Zero if they do not.
    pub sync_interval: Duration,
    /// Once it is cancelled no further move begins.
    pub stop: CancellationToken,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "status", content = "why")]
pub enum Ending {
    Done,
    Failed(String),
    NotBegun,
}

impl Application<'_> {
    /// Gives how each move has ended. After a failure, those under way are waited for and no other begins.
    pub async fn run(&self, moves: &[Move], ended: impl Fn(&Move, &Ending)) -> Vec<Ending> {
        let (mut endings, mut waiting) = (vec![Ending::NotBegun; moves.len()], VecDeque::from_iter(0..moves.len()));
        let (mut running, mut under_way) = (FuturesUnordered::new(), Vec::new());
        loop {
            while running.len() < self.at_once
                && !self.stop.is_cancelled()
                && let Some(next) = can_begin(moves, &waiting, &under_way).and_then(|position| waiting.remove(position))
            {
                under_way.push(next);
                running.push(async move { (next, self.carry_out(&moves[next]).await) });
            }
            let Some((number, result)) = running.next().await else { return endings };
            under_way.retain(|other| *other != number);
            endings[number] = result.map_or_else(|fault| Ending::Failed(fault.to_string()), |()| Ending::Done);
            if endings[number] != Ending::Done {
                self.stop.cancel();
            }
            ended(&moves[number], &endings[number]);
        }
    }

    async fn carry_out(&self, planned: &Move) -> Result<(), Fault> {
        match (&self.compute, self.planner.backend.standalone()) {
            (Some(compute), _) => {
                let mut checked = self.check_in_cloud(planned).await;
                for _ in 1..CHECKS {
                    if matches!(checked, Err(Fault::NoValidHost(_))) {
                        tokio::time::sleep(CHECK_PAUSE).await;
                        checked = self.check_in_cloud(planned).await;
                    }
                }
                let request = checked?;
                if self.outwait_novas_memory(compute, planned, &request).await? {
                    self.check_in_cloud(planned).await?;
                }
                compute.carry_out(planned.instance, planned.method, &planned.to, self.patience).await
            }
            (None, Some(standalone)) => self.in_ledger(standalone, planned).await,
            (None, None) => Err(Fault::Internal("there is no way to reach Nova's API".into())),
        }
    }

    /// After a live migration, Python's scheduler still counts the instance on its old host, until that host next lists
    /// its instances. Till then it would refuse there one that must be apart from it. Returns whether this has waited.
    async fn outwait_novas_memory(&self, compute: &Compute, planned: &Move, request: &Request) -> Result<bool, Fault> {
        let apart = request.group.iter().filter(|group| matches!(group.policy, GroupRule::AntiAffinity { .. }));
        let hinted = request.hint("different_host").iter().filter_map(|uuid| uuid.parse().ok());
        let others = BTreeSet::from_iter(apart.flat_map(|group| group.members.iter().copied()).chain(hinted));
        let (mut wait, memory) = (Duration::ZERO, self.sync_interval + SYNC_SLACK);
        for other in others.into_iter().filter(|other| *other != planned.instance && !self.sync_interval.is_zero()) {
            if let Some(left) = compute.departure(other, &planned.to).await? {
                wait = wait.max(memory.saturating_sub((chrono::Utc::now() - left).to_std().unwrap_or_default()));
            }
        }
        if !wait.is_zero() {
            tracing::warn!(
                "waiting {} s for Nova's scheduler to learn what has left {}",
                wait.as_secs() + 1,
                planned.to
            );
            let stopped = || Fault::Internal("the plan was stopped before it began".into());
            self.stop.run_until_cancelled(tokio::time::sleep(wait)).await.ok_or_else(stopped)?;
        }
        Ok(!wait.is_zero())
    }

    /// Gives the request that the scheduler would be sent.
    async fn check_in_cloud(&self, planned: &Move) -> Result<Arc<Request>, Fault> {
        let (planner, hosts) = (Planner { progress: &|_| {}, ..self.planner }, [planned.from.clone()]);
        planner.scheduler.refresh(Refresh::Incremental).await?;
        let request = planner.with_layout(planner.scheduler.snapshot().await, Some(&hosts), |layout| {
            let id = layout.instances.iter().position(|instance| instance.uuid == planned.instance);
            let id = id.ok_or_else(|| changed(format!("it is no longer on {}", planned.from)))?;
            let mover = layout.mover(id, layout.is_down(layout.at[id])).map_err(changed)?;
            if mover.method != planned.method {
                return Err(changed("its state has changed, or that of its host".into()));
            }
            let (mut request, members) = layout.request(id);
            request.group.iter_mut().for_each(|group| group.members = members.iter().map(|it| it.instance).collect());
            (request.destination.host, request.ignore_hosts) =
                (Some(planned.to.to_string()), vec![planned.from.to_string()]);
            Ok(request)
        });
        let request = Arc::new(request.await?);
        self.decide(request.clone()).await.map(|_| request)
    }

    async fn in_ledger(&self, standalone: &Standalone, planned: &Move) -> Result<(), Fault> {
        let (order, policy) =
            (Order { host: Some(planned.to.to_string()), ..Order::default() }, self.planner.scheduler.policy());
        let request = standalone.request_of(planned.instance, Some(MigrationKind::Move), &order, policy).await?;
        if request.ignore_hosts != [&*planned.from] {
            return Err(changed(format!("it is no longer on {}", planned.from)));
        }
        let request = standalone.admit(Arc::new(request), policy).await?;
        let members = match &request.group {
            Some(group) => standalone.locate_members(group).await?,
            None => Vec::new(),
        };
        let Selection { node_uuid: node, allocation, .. } = self.decide(request.clone()).await?;
        let (allocation, footprint) = (Arc::new(allocation.unwrap_or_default()), Arc::new((&*request).into()));
        let claim = Claim { instance: planned.instance, node, allocation, footprint };
        standalone.move_at_once(claim, Arc::unwrap_or_clone(request), members).await
    }

    /// What the scheduler would answer now.
    async fn decide(&self, request: Arc<Request>) -> Result<Selection, Fault> {
        let outcome = dry_run(self.planner.scheduler, request, &Caller::default()).await;
        match (outcome.result, outcome.report.main_cause.clone()) {
            (Ok(placed), _) => Ok(placed.selections[0][0].clone()),
            (Err(Fault::NoValidHost(_)), Some(cause)) => {
                Err(Fault::NoValidHost(format!("The host would refuse it now: {cause}.")))
            }
            (Err(fault), _) => Err(fault),
        }
    }
}

fn changed(why: String) -> Fault {
    Fault::nova("InstanceInvalidState", why)
}

/// The position among the waiting of the first move that rests on no earlier one that has yet to end.
fn can_begin(moves: &[Move], waiting: &VecDeque<usize>, under_way: &[usize]) -> Option<usize> {
    let is_free = |&position: &usize| {
        let mut unfinished = under_way.iter().chain(waiting.range(..position));
        !unfinished.any(|&other| interfere(&moves[other], &moves[waiting[position]]))
    };
    (0..waiting.len().min(LOOK_AHEAD)).find(is_free)
}

/// A compute sends one instance at a time. A dead one sends none.
fn interfere(one: &Move, other: &Move) -> bool {
    one.to == other.to
        || one.to == other.from
        || one.from == other.to
        || one.from == other.from && one.method != Method::Evacuate
        || one.group.is_some() && one.group == other.group
}
