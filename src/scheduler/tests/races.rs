//! Requests that run into one another.

use super::*;
use crate::engine::{filters, weighers};
use crate::model::pci::{PciPool, PciRequest};

#[tokio::test(start_paused = true)]
async fn simultaneous_boots_on_three_workers_keep_every_group_policy() {
    // One host is so large that only the group's policy keeps instances off it.
    const HOSTS: [i64; 8] = [101, 100, 100, 100, 100, 100, 100, 100];
    for (policy, expected) in [
        (GroupRule::AntiAffinity { max_per_host: 1 }, vec![1; 8]),
        (GroupRule::SoftAntiAffinity, vec![1; 8]),
        (GroupRule::Affinity, vec![8]),
        (GroupRule::SoftAffinity, vec![8]),
    ] {
        for (mode, seed) in MODES.into_iter().flat_map(|mode| (0..25).map(move |seed| (mode, seed))) {
            let world = World::new(mode, seed, &HOSTS);
            // Without this, claims in flight would spread the instances by themselves.
            let weighers = weighers::all_with(&[("io_ops_weight_multiplier", 0.0), ("cpu_weight_multiplier", 0.5)]);
            let shuffled = Policy { weighers, shuffle_best_same_weighed_hosts: true, ..Policy::default() };
            let workers = join_all((0..3).map(|_| worker_with(&world, shuffled.clone(), Settings::default()))).await;
            let requests = (0..8).map(|_| in_group(&world, 1, policy, boot(1, 2))).collect();
            let answers = place_together(&workers, requests).await;
            assert!(answers.iter().all(Result::is_ok), "{policy:?} {mode:?} seed {seed}: {answers:?}");
            assert_eq!(spread(&world), expected, "{policy:?} {mode:?} seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_member_is_refused_over_a_claim_that_is_then_undone() {
    let mut joined = 0;
    for (mode, seed) in MODES.into_iter().flat_map(|mode| (0..24).map(move |seed| (mode, seed))) {
        let world = World::new(mode, seed, &[200, 100]);
        let workers = workers(&world, 3).await;
        world.state().delay = std::time::Duration::from_millis(seed % 4 * 100);
        let request = |number: usize| Request {
            ignore_hosts: (number % 2 == 1).then(|| "h0".into()).into_iter().collect(),
            ..in_group(&world, 1, GroupRule::Affinity, boot(1, 1))
        };
        let answers = place_together(&workers, (0..8).map(request).collect()).await;
        // Those that ignore h0 are rightly refused only if the group stays there.
        let is_on_h0 = answers[0] == Ok(vec!["h0".into()]);
        assert_eq!(spread(&world), [if is_on_h0 { 4 } else { 8 }], "{mode:?} seed {seed}: {answers:?}");
        joined += usize::from(!is_on_h0);
    }
    assert!(joined > 5, "the group went to h1 only {joined} times");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_waits_for_no_claim_that_has_been_answered_with() {
    for mode in MODES {
        let world = World::new(mode, 0, &[100]);
        let workers = workers(&world, 3).await;
        let member = || in_group(&world, 1, GroupRule::AntiAffinity { max_per_host: 1 }, boot(1, 1));
        place(&workers[0], member()).await.unwrap();
        let claims: Vec<_> = world.state().claims.values().cloned().collect();
        workers[1].adopt(claims).await;
        for (worker, has_heard) in workers.iter().zip([true, true, false]) {
            let began = tokio::time::Instant::now();
            assert_eq!(place(worker, member()).await, Err(Fault::not_enough_hosts()));
            assert_eq!(began.elapsed().as_secs() < 1, has_heard, "{mode:?}: {:?}", began.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_too_large_fills_every_host_and_no_more() {
    for (mode, seed) in MODES.into_iter().flat_map(|mode| (0..25).map(move |seed| (mode, seed))) {
        let world = World::new(mode, seed, &[100; 4]);
        let policy = GroupRule::AntiAffinity { max_per_host: 2 };
        let requests = (0..10).map(|_| in_group(&world, 1, policy, boot(1, 1))).collect();
        let answers = place_together(&workers(&world, 3).await, requests).await;
        assert_eq!(answers.iter().filter(|answer| **answer == Err(Fault::not_enough_hosts())).count(), 2);
        assert_eq!(spread(&world), [2; 4], "{mode:?} seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn anti_affine_instances_of_one_request_get_a_host_each_even_without_claims() {
    let world = World::new(Mode::Mirror, 0, &[1000, 10]);
    let request = in_group(&world, 1, GroupRule::AntiAffinity { max_per_host: 1 }, boot(2, 1));
    let unnamed = Request { instance_uuids: None, ..request.clone() };
    let policy = Policy { weighers: weighers::all_with(&[("io_ops_weight_multiplier", 0.0)]), ..Policy::default() };
    let worker = worker_with(&world, policy, Settings::default()).await;
    assert_eq!(place(&worker, unnamed).await.unwrap(), ["h0".into(), "h1".into()]);
    assert_eq!((worker.snapshot().await.claims_in_flight(), spread(&world)), (0, vec![]));
    assert_eq!(place(&worker, request).await.unwrap(), ["h0".into(), "h1".into()]);
}

#[tokio::test(start_paused = true)]
async fn boots_in_a_row_are_weighed_as_if_the_earlier_ones_had_landed() {
    for mode in MODES {
        for (count_claims_in_flight, expected) in [(true, vec![2, 2, 2, 2, 1, 1, 1, 1]), (false, vec![12])] {
            let world = World::new(mode, 0, &[100; 8]);
            let settings = Settings { count_claims_in_flight, ..Settings::default() };
            let workers = join_all((0..3).map(|_| worker_with(&world, Policy::default(), settings.clone()))).await;
            for worker in workers.iter().cycle().take(12) {
                place(worker, boot(1, 4)).await.unwrap();
            }
            assert_eq!(spread(&world), expected, "{mode:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_device_that_another_worker_has_given_away_is_not_given_again() {
    for mode in MODES {
        let world = World::new(mode, 0, &[1000, 10]);
        world
            .state()
            .nodes
            .values_mut()
            .for_each(|node| node.pci_pools = vec![PciPool { count: 1, ..PciPool::default() }]);
        let policy = Policy {
            filters: filters::named("PciPassthroughFilter").into_iter().collect(),
            weighers: Vec::new(),
            ..Policy::default()
        };
        let workers = join_all((0..3).map(|_| worker_with(&world, policy.clone(), Settings::default()))).await;
        let device = PciRequest { count: 1, specs: vec![BTreeMap::new()], ..PciRequest::default() };
        let mut answers = Vec::new();
        for worker in &workers {
            answers.push(place(worker, Request { pci_requests: vec![device.clone()], ..boot(1, 1) }).await);
        }
        assert_eq!(answers, [Ok(vec!["h0".into()]), Ok(vec!["h1".into()]), Err(Fault::not_enough_hosts())], "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_scramble_for_the_last_room_wastes_none_of_it() {
    for (mode, seed) in MODES.into_iter().flat_map(|mode| (0..25).map(move |seed| (mode, seed))) {
        let world = World::new(mode, seed, &[4; 6]);
        let answers = place_together(&workers(&world, 3).await, (0..30).map(|_| boot(1, 1)).collect()).await;
        assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 24, "{mode:?} seed {seed}");
        assert_eq!(spread(&world), [4; 6]);
    }
}

#[tokio::test(start_paused = true)]
async fn news_of_anothers_claim_overturns_a_proposal_that_is_being_verified() {
    let world = World::new(Mode::Mirror, 0, &[8, 8]);
    let (first, second) = (worker(&world).await, worker(&world).await);
    let taken = place(&first, boot(1, 1)).await.unwrap();
    let claims = world.state().claims.values().cloned().collect();
    world.state().delay = std::time::Duration::from_secs(1);
    let tell = async {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        second.adopt(claims).await;
    };
    assert_ne!(tokio::join!(place(&second, boot(1, 1)), tell).0.unwrap(), taken);
}
