//! How long a request waits, and what it holds meanwhile.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::*;
use crate::scheduler::Slot;

/// Notes when the request gives its slot up and takes it back.
#[derive(Default)]
struct Watched(Mutex<Vec<(&'static str, Instant)>>);

#[async_trait::async_trait]
impl Slot for Watched {
    /// It has no room for an answer from Placement.
    fn release(&self, bytes: usize) -> bool {
        self.0.lock().extend((bytes == 0).then(|| ("release", Instant::now())));
        bytes == 0
    }

    async fn acquire(&self) {
        self.0.lock().push(("acquire", Instant::now()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_holds_no_slot_while_it_waits_for_a_refresh_and_a_boot_keeps_its_own() {
    for mode in MODES {
        let world = World::new(mode, 0, &[4]);
        let (worker, slot) = (worker(&world).await, Watched::default());
        world.state().delay = Duration::from_secs(1);
        assert!(worker.select(Arc::new(boot(1, 1)), Arc::default(), &slot).await.result.is_ok());
        assert_eq!(slot.0.lock().len(), 0);
        // A filter refuses, so in ask mode the request has candidates in hand.
        world.state().disabled.insert("h0".into());
        assert!(worker.select(Arc::new(boot(1, 1)), Arc::default(), &slot).await.result.is_err());
        let events = slot.0.lock();
        // With a filled mirror it also waits for Placement's answer, and for that again since it could not keep it.
        assert_eq!(events.len(), if mode == Mode::Filled { 6 } else { 2 });
        for wait in events.chunks(2) {
            let [("release", released), ("acquire", acquired)] = *wait else { panic!("{events:?}") };
            assert!(acquired - released >= Duration::from_secs(1), "{mode:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn other_refusals_let_the_databases_rest_as_long_as_each_read_took() {
    let world = World::new(Mode::Mirror, 0, &[4]);
    let worker = worker(&world).await;
    // A read is two calls.
    world.state().delay = Duration::from_millis(200);
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(80) {
        place(&worker, boot(1, 9)).await.unwrap_err();
    }
    let reads = world.state().node_reads;
    assert!((85..=101).contains(&reads), "{reads}");
}

#[tokio::test(start_paused = true)]
async fn refusals_that_need_full_refreshes_keep_the_databases_busy_for_a_tenth_of_the_time() {
    let world = World::new(Mode::Mirror, 0, &[4]);
    let worker = worker(&world).await;
    world.state().delay = Duration::from_secs(1);
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(100) {
        place(&worker, Request { force_hosts: vec!["unknown".into()], ..boot(1, 1) }).await.unwrap_err();
    }
    let refreshes = world.state().full_refreshes;
    assert!((10..=12).contains(&refreshes), "{refreshes}");
}

#[tokio::test(start_paused = true)]
async fn a_request_ends_at_its_deadline_in_any_stage_and_leaves_nothing() {
    for mode in MODES {
        let mut timed_out = 0;
        for seconds in (5..70).step_by(10) {
            let world = World::new(mode, 0, &[8]);
            let request_timeout = Duration::from_secs(seconds);
            let worker =
                worker_with(&world, Policy::default(), Settings { request_timeout, ..Default::default() }).await;
            world.state().delay = Duration::from_secs(10);
            let began = Instant::now();
            let answer = place(&worker, in_group(&world, 1, GroupRule::Affinity, boot(1, 1))).await;
            assert!(began.elapsed() <= request_timeout + Duration::from_millis(1));
            worker.finish_writes().await;
            if let Err(fault) = &answer {
                assert_eq!(*fault, Fault::GaveUp(format!("the request did not end within {seconds} s")));
                timed_out += 1;
            }
            assert_eq!(spread(&world).len(), usize::from(answer.is_ok()), "{mode:?} {seconds}");
        }
        assert!((4..7).contains(&timed_out), "{mode:?}: {timed_out}");
    }
}
