//! A request that fails leaves the allocations as they were.

use std::time::Duration;

use super::world::Mishap;
use super::*;

#[tokio::test(start_paused = true)]
async fn a_failed_claim_leaves_nothing_even_if_it_lands_late_and_its_undo_fails_at_first() {
    let mishaps = [Mishap::Down, Mishap::AnswerLost, Mishap::Late];
    for (mode, mishap) in MODES.into_iter().flat_map(|mode| mishaps.map(|mishap| (mode, mishap))) {
        let world = World::new(mode, 0, &[8, 8]);
        let worker = worker(&world).await;
        world.state().mishaps.push(mishap);
        world.state().failing_undos = 3;
        let outcome = worker.select(Arc::new(boot(2, 1)), Arc::default(), &()).await;
        assert_eq!(outcome.result.err(), Some(Fault::Unavailable("the ledger did not answer".into())));
        tokio::time::sleep(Duration::from_secs(100)).await;
        assert_eq!((spread(&world), worker.snapshot().await.claims_in_flight()), (vec![], 0), "{mishap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_dropped_at_any_moment_leaves_nothing() {
    let mut dropped_with_a_claim_written = 0;
    for (mode, milliseconds) in MODES.into_iter().flat_map(|mode| (0..150).map(move |at| (mode, at))) {
        let world = World::new(mode, 7, &[8, 8]);
        let worker = worker(&world).await;
        let request = in_group(&world, 1, GroupRule::Affinity, boot(2, 1));
        let select = worker.select(Arc::new(request), Arc::default(), &());
        let was_cut_short = tokio::time::timeout(Duration::from_millis(milliseconds), select).await.is_err();
        dropped_with_a_claim_written += u32::from(was_cut_short && !spread(&world).is_empty());
        worker.finish_writes().await;
        assert_eq!(
            (spread(&world), worker.snapshot().await.claims_in_flight()),
            (vec![], 0),
            "after {milliseconds} ms"
        );
    }
    assert!(dropped_with_a_claim_written > 0);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_never_arrived_is_revoked_unless_its_instance_is_running() {
    for is_running in [false, true] {
        let world = World::new(Mode::Mirror, 0, &[8]);
        let worker = worker(&world).await;
        let request = boot(1, 1);
        let mut placed = worker.select(Arc::new(request.clone()), Arc::default(), &()).await.result.unwrap();
        placed.keep();
        if is_running {
            world.state().landed.extend(instances(&request));
            worker.refresh(Refresh::Incremental).await.unwrap();
        }
        placed.revoke("the reply was returned");
        worker.finish_writes().await;
        assert_eq!(spread(&world).len(), usize::from(is_running));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pending_undo_spares_the_same_instance_placed_again() {
    let world = World::new(Mode::Mirror, 0, &[8]);
    let worker = worker(&world).await;
    let request = boot(1, 1);
    world.state().mishaps.push(Mishap::AnswerLost);
    place(&worker, request.clone()).await.unwrap_err();
    place(&worker, request).await.unwrap();
    worker.finish_writes().await;
    assert_eq!(spread(&world), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_pending_undo_outlasts_a_new_claim_that_writes_nothing() {
    for (mode, mishap) in MODES.into_iter().flat_map(|mode| [(mode, Mishap::Refused), (mode, Mishap::Down)]) {
        let world = World::new(mode, 0, &[8]);
        let worker = worker(&world).await;
        let request = boot(1, 1);
        world.state().mishaps.push(Mishap::Late);
        place(&worker, request.clone()).await.unwrap_err();
        world.state().mishaps = vec![mishap; 1000];
        place(&worker, request).await.unwrap_err();
        tokio::time::sleep(Duration::from_secs(100)).await;
        assert!(spread(&world).is_empty(), "{mode:?} {mishap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pending_undo_spares_a_new_claim_that_overlaps_it() {
    for seed in 0..200 {
        let world = World::new(Mode::Mirror, seed, &[8]);
        let worker = worker(&world).await;
        let request = boot(1, 1);
        world.state().mishaps.push(Mishap::AnswerLost);
        place(&worker, request.clone()).await.unwrap_err();
        // The undo is repeated after two seconds, which falls anywhere within the new claim.
        tokio::time::sleep(Duration::from_millis(1900 + seed / 2)).await;
        place(&worker, request).await.unwrap();
        worker.finish_writes().await;
        assert_eq!(spread(&world), [1], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_ledger_that_refuses_every_claim_is_tried_three_times_a_host() {
    for mode in MODES {
        let world = World::new(mode, 0, &[8, 8]);
        let worker = worker(&world).await;
        world.state().mishaps = vec![Mishap::Refused; 7];
        assert!(matches!(place(&worker, boot(1, 1)).await, Err(Fault::NoValidHost(_))), "{mode:?}");
        assert_eq!(world.state().mishaps.len(), 1, "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn failures_in_a_row_are_an_outage_until_a_success_or_for_a_minute() {
    let world = World::new(Mode::Mirror, 0, &[8]);
    let worker = worker(&world).await;
    tokio::spawn(worker.clone().keep_fresh());
    let fail = async |times| {
        for _ in 0..times {
            world.state().mishaps.push(Mishap::Down);
            place(&worker, boot(1, 1)).await.unwrap_err();
        }
        worker.outage()
    };
    assert_eq!((fail(2).await, fail(1).await), (None, Some("the latest requests have all failed")));
    place(&worker, boot(1, 1)).await.unwrap();
    assert_eq!((fail(0).await, fail(3).await.is_some()), (None, true));
    tokio::time::sleep(Duration::from_secs(61)).await;
    assert_eq!(worker.outage(), None);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_fits_only_in_part_claims_nothing_and_names_the_instance() {
    for mode in MODES {
        let world = World::new(mode, 0, &[4, 4]);
        let outcome = worker(&world).await.select(Arc::new(boot(3, 4)), Arc::default(), &()).await;
        assert_eq!(outcome.result.err(), Some(Fault::not_enough_hosts()));
        assert_eq!((outcome.report.instance_index, spread(&world)), (2, vec![]), "{mode:?}");
        assert_eq!(outcome.report.steps.last().map(|step| step.after), Some(0));
    }
}
