//! Notes in the ledger that this worker runs, and on which cloud file. The write also shows that the ledger takes any.

use std::time::{Duration, Instant};

use chrono::TimeDelta;
use uuid::Uuid;

use super::Standalone;
use super::ledger::WorkerRecord;
use super::state::{State, now};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const WRITE_EVERY: Duration = Duration::from_secs(5);
/// A worker that was killed counts for this long.
const LASTS: TimeDelta = TimeDelta::seconds(15);
const MOST_NAMED: usize = 5;

/// What is amiss, though the worker can serve.
#[derive(Clone, Debug, Default)]
pub struct Warnings {
    pub failed_reload: Option<String>,
    /// The workers whose cloud files say something else.
    pub other_files: Vec<String>,
}

impl Warnings {
    pub fn sentences(&self) -> Vec<String> {
        let reload = self.failed_reload.as_ref().map(|why| format!("the last reload failed: {why}"));
        reload.into_iter().chain(self.of_other_files()).collect()
    }

    fn of_other_files(&self) -> Option<String> {
        let names = self.other_files[..self.other_files.len().min(MOST_NAMED)].join(", ");
        (!names.is_empty())
            .then(|| format!("workers have different cloud files: this one's differs from that of {names}"))
    }
}

impl Standalone {
    pub fn warnings(&self) -> Warnings {
        self.warnings.lock().clone()
    }

    /// This one included, as of the last read of the ledger.
    pub fn workers_on_own_cores(&self) -> usize {
        let (workers, now) = (self.keeper.status.lock().workers.clone(), now());
        let Some(own) = workers.get(&self.worker).and_then(|it| it.cores) else { return 1 };
        workers.values().filter(|it| it.cores == Some(own) && it.expires > now).count()
    }

    /// Goes on until the future is dropped. The keeper reports a ledger that fails.
    pub async fn stay_present(&self, name: String, cores: Option<Uuid>) {
        let mut written = None;
        loop {
            if let Ok((cloud_file, other_files)) = self.keeper.look(compare_files(self.worker)).await {
                self.note_other_files(other_files);
                let is_current = |(at, file): (Instant, _)| at.elapsed() < WRITE_EVERY && file == cloud_file;
                if !written.is_some_and(is_current) || self.trouble().is_some() {
                    written = Some((Instant::now(), cloud_file));
                    self.announce(Some(WorkerRecord { name: name.clone(), cloud_file, cores, expires: now() + LASTS }))
                        .await;
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    pub async fn leave(&self) {
        self.announce(None).await;
    }

    async fn announce(&self, record: Option<WorkerRecord>) {
        let worker = self.worker;
        let _ = self.keeper.edit(None, 1, move |draft| draft.announce_worker(worker, record.clone())).await;
    }

    fn note_other_files(&self, other_files: Vec<String>) {
        let mut warnings = self.warnings.lock();
        if std::mem::replace(&mut warnings.other_files, other_files) != warnings.other_files {
            match warnings.of_other_files() {
                Some(warning) => tracing::warn!("{warning}"),
                None => tracing::info!("all workers have the same cloud file again"),
            }
        }
    }
}

/// Gives this worker's digest, and the names of those with another.
fn compare_files(own: Uuid) -> impl FnOnce(&mut State) -> (Uuid, Vec<String>) {
    move |state| {
        let (digest, now) = (state.cloud.digest, now());
        let others = state
            .index
            .workers()
            .iter()
            .filter(|(uuid, it)| **uuid != own && it.expires > now && it.cloud_file != digest);
        let mut names: Vec<String> = others.map(|(_, record)| record.name.clone()).collect();
        names.sort();
        (digest, names)
    }
}
