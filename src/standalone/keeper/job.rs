//! What the keeper is asked to do.

use std::time::Instant;

use tokio::sync::oneshot;
use uuid::Uuid;

use crate::model::Fault;
use crate::standalone::ledger::Draft;
use crate::standalone::state::State;

pub type Reply<T> = oneshot::Sender<Result<T, Fault>>;
type LookAt = dyn FnOnce(Result<&mut State, Fault>) + Send;

pub enum Job {
    Look(Look),
    Edit(Edit),
}

/// Runs once the state has all that was committed before it was queued.
pub struct Look {
    pub queued: Instant,
    pub run: Box<LookAt>,
}

pub struct Edit {
    pub queued: Instant,
    /// The call whose stored answer it reads or writes.
    pub call: Option<Uuid>,
    /// About how many records it writes.
    pub size: usize,
    /// Whether it must be written apart from others, since it may be what has held them up.
    pub goes_alone: bool,
    pub plan: Box<dyn Plan>,
}

pub trait Plan: Send {
    /// Is called again after each conflict.
    fn draft(&mut self, draft: &mut Draft<'_>);

    /// Without a fault, the last draft has been committed.
    fn end(self: Box<Self>, fault: Option<Fault>);
}

pub struct Planned<F, T> {
    pub plan: F,
    pub outcome: Option<T>,
    pub reply: Reply<T>,
}

impl<F: Fn(&mut Draft<'_>) -> T + Send, T: Send> Plan for Planned<F, T> {
    fn draft(&mut self, draft: &mut Draft<'_>) {
        self.outcome = Some((self.plan)(draft));
    }

    fn end(self: Box<Self>, fault: Option<Fault>) {
        if let Some(result) = fault.map(Err).or(self.outcome.map(Ok)) {
            let _ = self.reply.send(result);
        }
    }
}
