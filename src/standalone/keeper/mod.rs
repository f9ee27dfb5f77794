//! The thread that owns the store and the worker's copy of the ledger. All changes that are waiting share one commit,
//! and all looks share one read, so the busier a worker is, the less each call costs.

mod job;
mod rounds;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use uuid::Uuid;

use self::job::{Edit, Job, Look, Planned};
use self::rounds::Rounds;
use super::cloud::Cloud;
use super::ledger::{Draft, Workers};
use super::state::State;
use super::store::{LedgerError, Store};
use crate::catalog::Catalog;
use crate::handover;
use crate::model::Fault;

/// Closing a file takes a moment, but a database that hangs must not keep the process from ending.
const TIME_TO_CLOSE: Duration = Duration::from_secs(2);

/// What can be read without waiting for the thread.
#[derive(Default)]
pub struct Status {
    pub catalog: Arc<Catalog>,
    pub workers: Workers,
    cannot_read: Option<String>,
    cannot_write: Option<String>,
}

impl Status {
    /// Why no claim could be written now.
    pub fn trouble(&self) -> Option<String> {
        let why = |verb, why: &Option<String>| why.as_ref().map(|why| format!("the ledger cannot be {verb}: {why}"));
        why("read", &self.cannot_read).or_else(|| why("written", &self.cannot_write))
    }
}

pub struct Keeper {
    /// Needs no bound of its own: every job belongs to a message or a refresh, and those are bounded.
    jobs: handover::Sender<Job>,
    /// Is dropped after `jobs`, which is what ends the thread.
    _ending: Ending,
    pub identity: Uuid,
    pub status: Arc<Mutex<Status>>,
}

struct Ending(Mutex<mpsc::Receiver<Result<Uuid, LedgerError>>>);

impl Drop for Ending {
    fn drop(&mut self) {
        let _ = self.0.get_mut().recv_timeout(TIME_TO_CLOSE);
    }
}

impl Keeper {
    /// Blocks until the whole ledger has been read.
    pub fn start(
        file: Arc<Cloud>,
        open: impl FnOnce() -> Result<Box<dyn Store>, LedgerError> + Send + 'static,
    ) -> Result<Self, LedgerError> {
        let ((jobs, queue), (opened, opening)) = (handover::channel(), mpsc::channel());
        let status = Arc::<Mutex<Status>>::default();
        let shared = status.clone();
        let work = move || match open().and_then(|store| Rounds::new(store, State::new(file), shared)) {
            Ok(rounds) => {
                let _ = opened.send(Ok(rounds.identity()));
                rounds.run(&queue);
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        std::thread::Builder::new().name("ledger".into()).spawn(work).expect("a thread can be started");
        let identity = opening.recv().expect("the thread reports how its start went")?;
        Ok(Self { jobs, _ending: Ending(opening.into()), identity, status })
    }

    /// Runs `look` on all that any worker has committed so far. It runs even if the future is dropped.
    pub async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T, Fault> {
        let (reply, result) = oneshot::channel();
        let run = Box::new(move |state: Result<&mut State, Fault>| drop(reply.send(state.map(look))));
        self.wait_for(Job::Look(Look { queued: Instant::now(), run }), result).await
    }

    /// Commits what `plan` drafts, and returns its outcome. After a fault nothing has been written. A commit whose
    /// answer is lost is waited for until the database can tell, however long that takes.
    pub async fn edit<T: Send + 'static>(
        &self,
        call: Option<Uuid>,
        size: usize,
        plan: impl Fn(&mut Draft<'_>) -> T + Send + 'static,
    ) -> Result<T, Fault> {
        let (reply, result) = oneshot::channel();
        let plan = Box::new(Planned { plan, outcome: None, reply });
        self.wait_for(Job::Edit(Edit { queued: Instant::now(), call, size, goes_alone: false, plan }), result).await
    }

    async fn wait_for<T>(&self, job: Job, result: oneshot::Receiver<Result<T, Fault>>) -> Result<T, Fault> {
        self.jobs.send(job).after_other_tasks().await;
        result.await.unwrap_or_else(|_| Err(Fault::Internal("the ledger's thread failed".into())))
    }
}
