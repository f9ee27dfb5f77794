//! The answers to recent calls. Each is written in the transaction that does what it tells of, so a call that comes
//! again finds both or neither.

use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use super::Draft;
use crate::model::why::GivenRefusal;
use crate::model::{CallId, CallKind, Fault, Selection};
use crate::standalone::store::StoredAnswer;

const KEYS_LAST: TimeDelta = TimeDelta::hours(24);
/// The broker takes up to two minutes to notice that a machine has died, and to deliver its messages again.
const OTHERS_LAST: TimeDelta = TimeDelta::minutes(5);

/// A part of the ledger's format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer<Selections = Vec<Vec<Selection>>> {
    Placed {
        instances: Vec<Uuid>,
        selections: Selections,
    },
    Refused(GivenRefusal),
    /// To anything but an order.
    Done(Value),
}

pub enum Found {
    Nothing,
    Answer(Answer),
    /// The call's key has been used for something else.
    OtherContent,
}

impl<Selections: Serialize> Answer<Selections> {
    pub fn stored(&self) -> Arc<RawValue> {
        to_raw_value(self).expect("an answer's keys are strings").into()
    }
}

impl Draft<'_> {
    /// A first delivery does not heed earlier calls with its id. It finds only what a redelivery has stored since it
    /// arrived, which happens when a worker loses the broker just before it claims.
    pub(super) fn find(&self, call: &CallId, heeds_earlier: bool) -> Result<Found, Fault> {
        let has_overtaken = |stored: &StoredAnswer| stored.redelivered_at >= Some(call.arrived.timestamp_millis());
        let counts = |stored: &&StoredAnswer| !stored.is_id_reused && (heeds_earlier || has_overtaken(stored));
        let Some(stored) = self.answers.get(&call.id).filter(counts) else { return Ok(Found::Nothing) };
        if stored.content != call.content {
            return Ok(Found::OtherContent);
        }
        let answer = serde_json::from_str(stored.answer.get());
        let answer =
            answer.map_err(|error| Fault::Internal(format!("the stored answer to a call cannot be read: {error}")))?;
        // The same message is sent anew after a refusal or a release.
        let still_holds = || {
            let Answer::Placed { instances, selections } = &answer else { return false };
            let is_on = |(&instance, hosts): (&Uuid, &Vec<Selection>)| {
                self.index.allocation_on(instance, hosts[0].node_uuid).is_some()
            };
            instances.iter().zip(selections).all(is_on)
        };
        Ok(if call.kind == CallKind::Anonymous && !still_holds() { Found::Nothing } else { Found::Answer(answer) })
    }

    pub(super) fn is_answered(&self, call: &CallId, heeds_earlier: bool) -> Result<bool, Fault> {
        Ok(!matches!(self.find(call, heeds_earlier)?, Found::Nothing))
    }

    /// Replaces any earlier one. Where that shows that a sender gives many messages one id, none of them is taken for
    /// a repeat any more.
    pub(super) fn store_answer(&mut self, call: &CallId, heeds_earlier: bool, answer: &Arc<RawValue>) {
        let earlier = self.answers.get(&call.id).filter(|_| call.kind == CallKind::Plain);
        // Otherwise all of that sender's messages would have to take turns at one row.
        if earlier.is_some_and(|earlier| earlier.is_id_reused && earlier.kept_until > self.now.timestamp()) {
            return;
        }
        let stored = StoredAnswer {
            content: call.content,
            answer: answer.clone(),
            givers: 1,
            is_id_reused: earlier.is_some(),
            redelivered_at: heeds_earlier.then(|| self.now.timestamp_millis()),
            kept_until: (self.now + if call.kind == CallKind::Keyed { KEYS_LAST } else { OTHERS_LAST }).timestamp(),
        };
        self.put_answer(call, Some(stored));
    }

    /// Returns false, and stores nothing, if the call has an answer already.
    pub fn refuse(&mut self, call: &CallId, heeds_earlier: bool, answer: &Arc<RawValue>) -> Result<bool, Fault> {
        let is_first = !self.is_answered(call, heeds_earlier)?;
        if is_first {
            self.store_answer(call, heeds_earlier, answer);
        }
        Ok(is_first)
    }

    /// The claims of an answer that is found stay until the finder has undone them too.
    pub fn recall(&mut self, call: &CallId) -> Result<Found, Fault> {
        let found = self.find(call, true)?;
        if matches!(found, Found::Answer(_)) {
            self.add_givers(call, 1);
        }
        Ok(found)
    }

    /// Forgets an answer that none of its givers has delivered. Returns whether the call still has one.
    pub(super) fn add_givers(&mut self, call: &CallId, more: i64) -> bool {
        let Some(stored) = self.answers.get(&call.id) else { return false };
        let stored = Some(StoredAnswer { givers: stored.givers + more, ..stored.clone() }).filter(|it| it.givers > 0);
        self.put_answer(call, stored);
        self.answers.contains_key(&call.id)
    }

    fn put_answer(&mut self, call: &CallId, stored: Option<StoredAnswer>) {
        match &stored {
            Some(stored) => self.answers.insert(call.id, stored.clone()),
            None => self.answers.remove(&call.id),
        };
        self.writes.answers.insert(call.id, stored);
    }
}
