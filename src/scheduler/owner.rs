//! The one owner of the fleet. All that reads or changes the fleet is a job in its queue, done in order of arrival, so
//! each decision sees the claims of the one before it, and a long one blocks no thread of the runtime.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::fleet::Fleet;
use crate::handover;

/// How long a request lets others pass. In a queue that is never empty it would otherwise wait for minutes.
const LONGEST_YIELD: Duration = Duration::from_secs(1);
/// How long one of a crowd waits for those with the right of way. About as long as it takes to verify and claim.
const LONGEST_WAIT_FOR_CLAIMS: Duration = Duration::from_millis(100);

type Job = Box<dyn FnOnce(&mut Fleet) + Send>;

/// The fleet as of the last job, for those who must not wait for the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FleetCounts {
    pub nodes: usize,
    pub cells_down: usize,
    /// Whether there are cells, and none of them answers.
    pub are_all_cells_down: bool,
    pub claims_in_flight: usize,
}

enum Jobs {
    ToThread(handover::Sender<Job>),
    ToTask(mpsc::UnboundedSender<Job>),
}

pub(super) struct FleetOwner {
    /// Needs no bound of its own: every job belongs to a request, a cast or a refresh, and those are bounded.
    jobs: Jobs,
    counts: Arc<Mutex<FleetCounts>>,
    passing: tokio::sync::Mutex<()>,
    /// Each receiver is a request that has the right of way.
    right_of_way: watch::Sender<()>,
}

impl FleetOwner {
    /// The owner ends when this handle is dropped.
    pub fn start(mut fleet: Fleet, has_thread: bool) -> Self {
        let jobs = if has_thread {
            let (jobs, queue) = handover::channel::<Job>();
            let work = move || std::iter::from_fn(|| queue.take(true)).flatten().for_each(|job| job(&mut fleet));
            std::thread::Builder::new().name("fleet".into()).spawn(work).expect("a thread can be started");
            Jobs::ToThread(jobs)
        } else {
            let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
            tokio::spawn(async move {
                while let Some(job) = queue.recv().await {
                    job(&mut fleet);
                }
            });
            Jobs::ToTask(jobs)
        };
        Self { jobs, counts: Arc::default(), passing: Default::default(), right_of_way: watch::Sender::new(()) }
    }

    /// Queues the job at once, though it may wait for the future to be polled. It runs even if the future is dropped,
    /// and its panic is the future's alone.
    pub fn run<T, F>(&self, job: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Fleet) -> T + Send + 'static,
    {
        let (reply, result) = oneshot::channel();
        let (counts, span) = (self.counts.clone(), tracing::Span::current());
        let job: Job = Box::new(move |fleet| {
            let output = catch_unwind(AssertUnwindSafe(|| span.in_scope(|| job(fleet))));
            let cells_down = fleet.cells().iter().filter(|cell| !cell.reachable).count();
            *counts.lock() = FleetCounts {
                nodes: fleet.hosts().len(),
                cells_down,
                are_all_cells_down: cells_down > 0 && cells_down == fleet.cells().len(),
                claims_in_flight: fleet.claims_in_flight(),
            };
            let _ = reply.send(output);
        });
        let wake = match &self.jobs {
            Jobs::ToThread(jobs) => Some(jobs.send(job)),
            Jobs::ToTask(jobs) => jobs.send(job).ok().and(None),
        };
        async {
            if let Some(wake) = wake {
                wake.after_other_tasks().await;
            }
            result.await.expect("the owner outlives its handle").unwrap_or_else(|panic| resume_unwind(panic))
        }
    }

    /// For bookkeeping that only later jobs can see, and that is not worth waking the owner for.
    pub fn note(&self, job: impl FnOnce(&mut Fleet) + Send + 'static) {
        match &self.jobs {
            Jobs::ToThread(jobs) => {
                jobs.send_without_waking(Box::new(|fleet| drop(catch_unwind(AssertUnwindSafe(|| job(fleet))))))
            }
            Jobs::ToTask(_) => self.send(job),
        }
    }

    /// Queues a job that nobody waits for.
    pub fn send(&self, job: impl FnOnce(&mut Fleet) + Send + 'static) {
        drop(self.run(job));
    }

    /// For requests that wake together and then queue a costly job each. They go on one at a time, as the queue moves,
    /// so that other requests' jobs get in between.
    pub async fn let_others_pass(&self) {
        let is_in_a_crowd = self.passing.try_lock().is_err();
        if let Ok(_turn) = timeout(LONGEST_YIELD, self.passing.lock()).await {
            self.run(|_| ()).await;
            if is_in_a_crowd {
                self.give_way().await;
            }
        }
    }

    /// Waits a little for the requests that have the right of way.
    pub async fn give_way(&self) {
        let _ = timeout(LONGEST_WAIT_FOR_CLAIMS, self.right_of_way.closed()).await;
    }

    /// While this is held a crowd waits, so that not every one of the holder's short jobs queues behind a costly one.
    pub fn right_of_way(&self) -> watch::Receiver<()> {
        self.right_of_way.subscribe()
    }

    pub fn counts(&self) -> FleetCounts {
        *self.counts.lock()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::engine::fixtures::Cloud;

    fn owner() -> Arc<FleetOwner> {
        Arc::new(FleetOwner::start(Cloud::named(&["a", "b"]).fleet(), true))
    }

    /// The test's runtime has one thread, so this would hang if the job ran on it.
    #[tokio::test]
    async fn the_runtime_and_the_counts_do_not_wait_for_a_long_job() {
        let (owner, (finish, finished)) = (owner(), std::sync::mpsc::channel());
        owner.run(|_| ()).await;
        let (start, started) = oneshot::channel();
        let long = tokio::spawn(owner.run(move |_| start.send(()).map(|()| finished.recv())));
        started.await.unwrap();
        assert_eq!(owner.counts().nodes, 2);
        finish.send("done").unwrap();
        assert_eq!(long.await.unwrap(), Ok(Ok("done")));
    }

    #[tokio::test]
    async fn a_crowd_that_lets_others_pass_does_not_fill_the_queue() {
        let owner = FleetOwner::start(Cloud::named(&["a"]).fleet(), false);
        let done = Arc::new(Mutex::new(0));
        let count = |more| {
            let done = done.clone();
            owner.run(move |_| {
                *done.lock() += more;
                *done.lock()
            })
        };
        let crowd = join_all((0..20).map(async |_| {
            owner.let_others_pass().await;
            count(1).await
        }));
        let other = async {
            while count(0).await == 0 {}
            count(0).await
        };
        let (_, done_before_the_other) = tokio::join!(crowd, other);
        assert!(done_before_the_other <= 4, "{done_before_the_other}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_waits_a_little_for_the_right_of_way_and_a_lone_request_does_not() {
        let (owner, start) = (FleetOwner::start(Cloud::named(&["a"]).fleet(), false), tokio::time::Instant::now());
        let right_of_way = owner.right_of_way();
        let crowd = join_all((0..4).map(async |_| {
            owner.let_others_pass().await;
            start.elapsed().as_millis()
        }));
        let claim = async {
            tokio::time::sleep(Duration::from_millis(150)).await;
            drop(right_of_way);
        };
        assert_eq!(tokio::join!(crowd, claim).0, [0, 100, 150, 150]);
    }

    #[tokio::test]
    async fn a_job_runs_though_its_future_is_dropped_and_a_note_comes_before_later_jobs() {
        let (owner, (done, mut order)) = (owner(), mpsc::unbounded_channel());
        let say = |word| {
            let done = done.clone();
            move |_: &mut Fleet| done.send(word).unwrap()
        };
        owner.note(|_| panic!("this must not end the owner"));
        owner.note(say("note"));
        drop(owner.run(say("job")));
        assert_eq!([order.recv().await, order.recv().await], [Some("note"), Some("job")]);
    }

    #[tokio::test]
    async fn a_job_that_panics_fails_alone() {
        let owner = owner();
        assert!(tokio::spawn(owner.run(|_| panic!("a rule is faulty"))).await.is_err_and(|error| error.is_panic()));
        assert_eq!(owner.run(|fleet| fleet.hosts().len()).await, 2);
    }
}
