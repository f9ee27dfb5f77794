//! A queue of jobs from the runtime's tasks to a thread.
//!
//! A thread that is woken often takes the core from the task that woke it. It would then do one job and sleep again,
//! though more tasks were about to bring theirs. So queueing a job and waking the thread are two steps.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

struct Shared<T> {
    /// The jobs, and whether the sender is gone.
    state: Mutex<(Vec<T>, bool)>,
    woken: Condvar,
}

pub struct Sender<T>(Arc<Shared<T>>);

pub struct Receiver<T>(Arc<Shared<T>>);

/// Wakes the thread when it is dropped.
pub struct Wake<T>(Arc<Shared<T>>);

/// The queue has no bound.
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Shared { state: Mutex::default(), woken: Condvar::new() });
    (Sender(shared.clone()), Receiver(shared))
}

impl<T> Sender<T> {
    pub fn send(&self, job: T) -> Wake<T> {
        self.send_without_waking(job);
        Wake(self.0.clone())
    }

    /// The job keeps its place in the queue, but may wait for as long as no other comes.
    pub fn send_without_waking(&self, job: T) {
        self.0.state.lock().0.push(job);
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.state.lock().1 = true;
        self.0.woken.notify_one();
    }
}

impl<T> Wake<T> {
    /// Lets the tasks that are ready run first.
    pub async fn after_other_tasks(self) {
        tokio::task::yield_now().await;
    }
}

impl<T> Drop for Wake<T> {
    fn drop(&mut self) {
        if !self.0.state.lock().0.is_empty() {
            self.0.woken.notify_one();
        }
    }
}

impl<T> Receiver<T> {
    /// All the jobs that are queued. `None` once the sender is gone and there are no more.
    pub fn take(&self, waits_for_one: bool) -> Option<Vec<T>> {
        let mut state = self.0.state.lock();
        self.0.woken.wait_while(&mut state, |(jobs, is_closed)| waits_for_one && jobs.is_empty() && !*is_closed);
        let (jobs, is_closed) = &mut *state;
        (!*is_closed || !jobs.is_empty()).then(|| std::mem::take(jobs))
    }
}
