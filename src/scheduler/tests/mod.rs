//! The scheduler's promises, on a virtual clock, in every mode.

mod api_mirror;
mod contract;
mod faults;
mod freshness;
mod interleavings;
mod kills;
mod races;
mod waiting;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::join_all;
use uuid::Uuid;

use self::world::{Mode, World};
use super::{Refresh, Scheduler, Settings};
use crate::engine::Policy;
use crate::model::{Fault, Flavor, GroupRule, Name, Request, ServerGroup};

const MODES: [Mode; 3] = [Mode::Mirror, Mode::Filled, Mode::Ask];

async fn worker_with(world: &Arc<World>, policy: Policy, settings: Settings) -> Arc<Scheduler> {
    let settings = Settings { always_ask_placement: world.mode == Mode::Ask, ..settings };
    let scheduler = Scheduler::new(policy, settings, world.clone(), world.clone(), world.environment());
    scheduler.refresh(Refresh::Incremental).await.unwrap();
    if world.mode == Mode::Filled {
        scheduler.fill_mirror(1, |_, _| {}).await.unwrap();
    }
    scheduler
}

async fn worker(world: &Arc<World>) -> Arc<Scheduler> {
    worker_with(world, Policy::default(), Settings::default()).await
}

async fn workers(world: &Arc<World>, count: usize) -> Vec<Arc<Scheduler>> {
    join_all((0..count).map(|_| worker(world))).await
}

fn boot(instances: usize, vcpus: i64) -> Request {
    // Only the order of UUIDs can bear on a run, and this keeps it the same in every run.
    static LAST: AtomicU64 = AtomicU64::new(1 << 32);
    let next_uuid = |_| Uuid::from_u128(LAST.fetch_add(1, Ordering::Relaxed).into());
    Request {
        instance_uuids: Some((0..instances).map(next_uuid).collect()),
        num_instances: instances,
        flavor: Flavor { vcpus, ..Flavor::default() },
        wants_alternates: true,
        ..Request::default()
    }
}

fn instances(request: &Request) -> Vec<Uuid> {
    request.instance_uuids.clone().unwrap_or_default()
}

/// As Nova's API does, records the membership; the request itself need not know the other members.
fn in_group(world: &World, group: u128, policy: GroupRule, request: Request) -> Request {
    let uuid = Uuid::from_u128(group);
    world.state().groups.entry(uuid).or_default().extend(instances(&request));
    Request {
        group: Some(ServerGroup { uuid: Some(uuid), policy, members: instances(&request), hosts: Vec::new() }),
        ..request
    }
}

/// The chosen hosts, with the claims kept.
async fn place(scheduler: &Arc<Scheduler>, request: Request) -> Result<Vec<Name>, Fault> {
    let mut placed = scheduler.select(Arc::new(request), Arc::default(), &()).await.result?;
    placed.keep();
    Ok(placed.selections.iter().map(|hosts| hosts[0].host.clone()).collect())
}

/// Deals the requests out to the workers, all at once.
async fn place_together(workers: &[Arc<Scheduler>], requests: Vec<Request>) -> Vec<Result<Vec<Name>, Fault>> {
    join_all(requests.into_iter().zip(workers.iter().cycle()).map(|(request, worker)| place(worker, request))).await
}

/// How many instances each host that has any holds, most first.
fn spread(world: &World) -> Vec<usize> {
    let mut counts = BTreeMap::<Uuid, usize>::new();
    world.state().claims.values().for_each(|claim| *counts.entry(claim.node).or_default() += 1);
    let mut counts: Vec<usize> = counts.into_values().collect();
    counts.sort_unstable_by(|a, b| b.cmp(a));
    counts
}
