//! Lets the deliveries of one call run one after another within a worker. Side by side, one could be refused over the
//! room that the other has only assumed.

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

use super::Slot;
use crate::model::CallId;

#[derive(Default)]
pub(super) struct Turns {
    running: Mutex<HashSet<Uuid>>,
    ended: Notify,
}

pub(super) struct Turn<'a>(&'a Turns, Uuid);

impl Turns {
    pub async fn take(&self, call: Option<CallId>, slot: &dyn Slot) -> Option<Turn<'_>> {
        let id = call?.id;
        let mut has_waited = false;
        loop {
            let ended = self.ended.notified();
            if self.running.lock().insert(id) {
                break;
            }
            // Without this, waiters could take every slot while the one they wait for needs its own back.
            if !std::mem::replace(&mut has_waited, true) && !slot.release(0) {
                return None;
            }
            ended.await;
        }
        let turn = Turn(self, id);
        if has_waited {
            slot.acquire().await;
        }
        Some(turn)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.running.lock().remove(&self.1);
        self.0.ended.notify_waiters();
    }
}
