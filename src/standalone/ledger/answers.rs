//! The answers to recent calls. Each is written in the transaction that does what it tells of, so a call that comes
//! again finds both or neither.

use chrono::{TimeDelta, Utc};
use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::database::{Database, LedgerError};
use crate::model::why::GivenRefusal;
use crate::model::{CallId, CallKind, Selection};

/// Workers that do not know this table leave it alone, so it is no reason for a new format.
pub(super) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS answers (
        position INTEGER PRIMARY KEY,
        call BLOB NOT NULL UNIQUE,
        content BLOB NOT NULL,
        answer TEXT NOT NULL,
        givers INTEGER NOT NULL DEFAULT 1,
        is_id_reused INTEGER NOT NULL,
        redelivered_at INTEGER,
        kept_until INTEGER NOT NULL
    );
    CREATE INDEX IF NOT EXISTS answers_by_age ON answers (kept_until);
";

const KEYS_LAST: TimeDelta = TimeDelta::hours(24);
/// The broker takes up to two minutes to notice that a machine has died, and to deliver its messages again.
const OTHERS_LAST: TimeDelta = TimeDelta::minutes(5);
/// So many of the latest answers are kept however old they are, since no worker may have run for a long time.
const ALWAYS_KEPT: i64 = 10_000;
const TRIM_EVERY: i64 = 100;

/// A part of the ledger's format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Placed {
        instances: Vec<Uuid>,
        selections: Vec<Vec<Selection>>,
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

impl Database {
    /// A first delivery does not heed earlier calls with its id. It finds only what a redelivery has stored since it
    /// arrived, which happens when a worker loses the broker just before it claims.
    pub fn answer_to(&self, call: &CallId, heeds_earlier: bool) -> Result<Found, LedgerError> {
        let text = "SELECT content, answer FROM answers \
                    WHERE call = ? AND NOT is_id_reused AND (? OR redelivered_at >= ?)";
        let values = params![call.id.as_bytes(), heeds_earlier, call.arrived.timestamp_millis()];
        let row = self.statement(text)?.query_row(values, |row| <([u8; 16], String)>::try_from(row)).optional()?;
        Ok(match row {
            None => Found::Nothing,
            Some((content, _)) if content != *call.content.as_bytes() => Found::OtherContent,
            Some((_, json)) => Found::Answer(serde_json::from_str(&json).map_err(LedgerError::Answer)?),
        })
    }

    /// Replaces any earlier one. Where that shows that a sender gives many messages one id, none of them is taken for
    /// a repeat any more. Needs `write`, as do the next two.
    pub fn store_answer(&self, call: &CallId, heeds_earlier: bool, answer: &Answer) -> Result<(), LedgerError> {
        let (now, json) = (Utc::now(), serde_json::to_string(answer).map_err(LedgerError::Answer)?);
        let kept_until = now + if call.kind == CallKind::Keyed { KEYS_LAST } else { OTHERS_LAST };
        let text = "REPLACE INTO answers (call, content, answer, kept_until, redelivered_at, is_id_reused) \
                    VALUES (?1, ?2, ?3, ?4, ?5, ?6 AND EXISTS (SELECT 1 FROM answers WHERE call = ?1))";
        let position = self.statement(text)?.insert(params![
            call.id.as_bytes(),
            call.content.as_bytes(),
            json,
            kept_until.timestamp(),
            heeds_earlier.then(|| now.timestamp_millis()),
            call.kind == CallKind::Plain,
        ])?;
        if position % TRIM_EVERY == 0 {
            // A bounded number, so that the first call after a long pause does not hold the ledger for seconds.
            let trim = "DELETE FROM answers WHERE position IN (SELECT position FROM answers INDEXED BY answers_by_age \
                        WHERE kept_until < ? AND position <= ? LIMIT ?)";
            self.statement(trim)?.execute([now.timestamp(), position - ALWAYS_KEPT, 10 * TRIM_EVERY])?;
        }
        Ok(())
    }

    /// Notes that the answer is being given once more.
    pub fn add_giver(&self, call: &CallId) -> Result<(), LedgerError> {
        self.statement("UPDATE answers SET givers = givers + 1 WHERE call = ?")?.execute([call.id.as_bytes()])?;
        Ok(())
    }

    /// Notes that the answer was not delivered. Forgets it, and returns true, if none of its givers has delivered it.
    pub fn withdraw_answer(&self, call: &CallId) -> Result<bool, LedgerError> {
        let id = [call.id.as_bytes()];
        self.statement("UPDATE answers SET givers = givers - 1 WHERE call = ?")?.execute(id)?;
        self.statement("DELETE FROM answers WHERE call = ? AND givers = 0")?.execute(id)?;
        Ok(!self.statement("SELECT 1 FROM answers WHERE call = ?")?.exists(id)?)
    }
}
