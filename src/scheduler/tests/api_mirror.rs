//! What a mirror from Placement's API costs, and how it follows the cloud.

use std::time::Duration;

use tokio::time::sleep;

use super::*;

async fn used(worker: &Scheduler) -> Vec<i64> {
    worker
        .with_fleet(|fleet| fleet.providers().reported().map(|it| it.providers[0].inventories[0].used).collect())
        .await
}

#[tokio::test(start_paused = true)]
async fn a_worker_asks_until_its_mirror_is_filled_or_for_ever_if_told_to() {
    for (always_ask_placement, asks_when_filled) in [(false, 0), (true, 1)] {
        let world = World::new(Mode::Filled, 0, &[8, 4]);
        let settings = Settings { always_ask_placement, ..Settings::default() };
        let worker = Scheduler::new(Policy::default(), settings, world.clone(), world.clone(), world.environment());
        worker.refresh(Refresh::Full).await.unwrap();
        place(&worker, boot(1, 1)).await.unwrap();
        assert_eq!(std::mem::take(&mut world.state().asks), 1);
        // The page's explanations fill it even so.
        worker.fill_mirror(1, |_, _| {}).await.unwrap();
        place(&worker, boot(1, 1)).await.unwrap();
        assert_eq!(world.state().asks, asks_when_filled);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_refusals_shares_its_questions_and_each_says_why() {
    let world = World::new(Mode::Filled, 0, &[4, 8]);
    let worker = worker(&world).await;
    let outcomes = join_all((0..200).map(|n| worker.select(Arc::new(boot(1, 9 + n % 2)), Arc::default(), &()))).await;
    assert!((2..=4).contains(&world.state().asks));
    assert_eq!(world.state().full_refreshes, 0);
    for outcome in outcomes {
        assert_eq!(outcome.result.err(), Some(Fault::no_candidates()));
        let tally = &outcome.report.steps[0].reasons[0];
        assert!(tally.reason.cause.to_string().contains(world::VCPU) && tally.reason.permanent, "{tally:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_mirror_follows_others_claims_and_deletions_and_hosts_that_come_and_go() {
    let world = World::new(Mode::Filled, 0, &[8]);
    let [worker, other] = &workers(&world, 2).await[..] else { unreachable!() };
    tokio::spawn(worker.clone().keep_fresh());
    let (guest, a_while) = (boot(1, 3), Duration::from_secs(10));

    place(other, guest.clone()).await.unwrap();
    world.state().landed.extend(instances(&guest));
    sleep(a_while).await;
    assert_eq!(used(worker).await, [3]);

    world.state().delete(instances(&guest)[0]);
    world.state().add_host(4);
    sleep(a_while).await;
    assert_eq!(used(worker).await, [0, 0]);

    world.state().remove_host("h1");
    sleep(a_while).await;
    assert_eq!(used(worker).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_placement_is_read_less_often_and_an_old_leak_costs_no_reads() {
    let world = World::new(Mode::Filled, 0, &[8]);
    place(&worker(&world).await, boot(1, 3)).await.unwrap();
    let worker = worker(&world).await;
    (world.state().delay, world.state().asks, world.state().tree_reads) = (Duration::from_secs(1), 0, 0);
    tokio::spawn(worker.keep_fresh());
    sleep(Duration::from_secs(240)).await;
    // A read is paced once it has been made twice. These reads of the tree are the sweep's.
    assert_eq!(world.state().tree_reads, 3);
    assert_eq!(world.state().asks, 3);
}
