//! Seeded interleavings of requests, landings, deletions, casts, refreshes and faults on three workers.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use super::world::Mishap;
use super::*;

const POLICIES: [GroupRule; 4] = [
    GroupRule::AntiAffinity { max_per_host: 1 },
    GroupRule::AntiAffinity { max_per_host: 2 },
    GroupRule::Affinity,
    GroupRule::SoftAntiAffinity,
];

/// The instances that were answered for and have not been deleted since, with their hosts.
type Answered = Mutex<BTreeMap<Uuid, Name>>;

async fn act(world: &Arc<World>, worker: &Arc<Scheduler>, answered: &Answered, mut rng: Rng) {
    tokio::time::sleep(Duration::from_millis(rng.u64(..400))).await;
    let some_instance = rng.choice(answered.lock().clone());
    match (rng.u8(..12), some_instance) {
        (0 | 1, Some((instance, host))) => {
            world.state().landed.insert(instance);
            worker.invalidate_host(host.to_string(), move |known| !known.contains(&instance)).await;
        }
        (2, Some((instance, host))) => {
            world.state().delete(instance);
            answered.lock().remove(&instance);
            worker.invalidate_host(host.to_string(), move |known| known.contains(&instance)).await;
        }
        (3, _) => worker.refresh(Refresh::Incremental).await.unwrap(),
        (4, _) => {
            let mut state = world.state();
            state.mishaps.extend(rng.choice([Mishap::Down, Mishap::AnswerLost, Mishap::Late]));
            state.failing_undos += rng.u32(..2);
        }
        _ => {
            let mut request = boot(rng.usize(1..3), rng.i64(1..4));
            let group = rng.usize(..POLICIES.len() + 2);
            if let Some(&policy) = POLICIES.get(group) {
                request = in_group(world, group as u128, policy, request);
            }
            if let Ok(hosts) = place(worker, request.clone()).await {
                answered.lock().extend(instances(&request).into_iter().zip(hosts));
                assert_groups_hold(world, answered);
            }
        }
    }
}

fn assert_groups_hold(world: &World, answered: &Answered) {
    let answered = answered.lock();
    for (uuid, members) in &world.state().groups {
        let hosts: Vec<&Name> = members.iter().filter_map(|member| answered.get(member)).collect();
        let most = hosts.iter().map(|host| hosts.iter().filter(|other| *other == host).count()).max().unwrap_or(0);
        match POLICIES[uuid.as_u128() as usize] {
            GroupRule::AntiAffinity { max_per_host } => assert!(most <= max_per_host as usize, "{hosts:?}"),
            GroupRule::Affinity => assert!(hosts.iter().collect::<BTreeSet<_>>().len() <= 1, "{hosts:?}"),
            _ => {}
        }
    }
}

/// Runs one interleaving and checks its end. Returns where the instances are, and when the world was called.
async fn run(mode: Mode, seed: u64) -> (Vec<Name>, Vec<Duration>) {
    println!("{mode:?}, seed {seed}");
    let began = tokio::time::Instant::now();
    let mut rng = Rng::with_seed(seed);
    let world = World::new(mode, seed, &[6, 8, 8, 12, 16]);
    let workers = workers(&world, 3).await;
    let answered = Answered::default();
    let followers: Vec<_> = workers.iter().map(|worker| tokio::spawn(worker.clone().keep_fresh())).collect();
    join_all(workers.iter().cycle().take(48).map(|worker| act(&world, worker, &answered, rng.fork()))).await;
    followers.iter().for_each(tokio::task::JoinHandle::abort);
    join_all(workers.iter().map(|worker| worker.finish_writes())).await;

    let answered = answered.into_inner();
    let allocated: BTreeMap<Uuid, Name> = {
        let state = world.state();
        state.claims.keys().filter_map(|&instance| Some((instance, state.host_of(instance)?))).collect()
    };
    assert_eq!(allocated, answered);

    world.state().landed.extend(answered.keys());
    for worker in &workers {
        worker.refresh(Refresh::Incremental).await.unwrap();
        worker.reconcile_mirror().await.unwrap();
        let fleet = worker.snapshot().await;
        let state = world.state();
        assert_eq!(fleet.claims_in_flight(), 0);
        for (host, summary) in fleet.hosts().iter().zip(fleet.summaries()) {
            let empty = &state.nodes[&host.node.host];
            assert_eq!(*host.node, state.reported(empty));
            let used = summary
                .tree
                .and_then(|id| fleet.providers().tree(id))
                .map(|tree| tree.providers[0].inventories[0].used);
            assert_eq!(used, (mode != Mode::Ask).then(|| empty.vcpus - state.free(empty)));
        }
    }
    let history = world.state().history.iter().map(|at| *at - began).collect();
    (answered.into_values().collect(), history)
}

/// On a runtime of its own, so that a seed gives the same run alone as after others.
fn replay(mode: Mode, seed: u64) -> (Vec<Name>, Vec<Duration>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(run(mode, seed))
}

/// `NOVASCHED_SEED` picks one seed, to see a failure again.
#[test]
fn answers_and_allocations_agree_and_every_fleet_ends_up_true() {
    let seeds = std::env::var("NOVASCHED_SEED").map(|seed| seed.parse().unwrap()).map_or(0..60, |seed| seed..seed + 1);
    let runs: Vec<_> = seeds.flat_map(|seed| MODES.map(|mode| replay(mode, seed))).collect();
    let placed: usize = runs.iter().map(|(hosts, _)| hosts.len()).sum();
    assert!(runs.len() == MODES.len() || placed > 1200, "only {placed} instances were placed");
}

#[test]
fn a_seed_replays_exactly() {
    for (mode, seed) in MODES.into_iter().flat_map(|mode| (0..10).map(move |seed| (mode, seed))) {
        assert_eq!(replay(mode, seed), replay(mode, seed));
    }
    assert_ne!(replay(Mode::Ask, 0), replay(Mode::Ask, 1));
}
