//! What tells a repeated call from a new one.

use uuid::Uuid;

use super::{Fault, Timestamp};

/// Ledgers store digests, and instances are named after them, so this must never change.
const DIGESTS: Uuid = Uuid::from_u128(0x6e6f_7661_7363_4865_a463_616c_6c73_0001);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId {
    pub id: Uuid,
    /// A digest of what the call asks for.
    pub content: Uuid,
    pub kind: CallKind,
    /// Whether the instances' UUIDs come from [`Self::instance`], and not from the caller.
    pub makes_up_instances: bool,
    /// When this delivery reached the worker.
    pub arrived: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// It has an `idempotency_key`, and every message with that key is the same call.
    Keyed,
    /// oslo.messaging gives each call an id of its own. `began` is when Nova's API took the request.
    Oslo { began: Option<Timestamp> },
    /// A plain message with an id. One that looks the same is a new call, unless the broker delivers it again.
    Plain,
    /// The same, but known only by its content, which a later call may well share.
    Anonymous,
}

impl CallId {
    /// Without a key, the content is part of the id, so that a sender that uses an id twice is not given the answer
    /// to something else.
    pub fn new(kind: CallKind, id: &str, content: &str, arrived: Timestamp) -> Self {
        let content = digest(&DIGESTS, content);
        let id = digest(if kind == CallKind::Keyed { &DIGESTS } else { &content }, id);
        Self { id, content, kind, makes_up_instances: false, arrived }
    }

    /// Whether a message with this id repeats an earlier one that has it, even if the broker does not say so.
    pub fn is_unique(&self) -> bool {
        matches!(self.kind, CallKind::Keyed | CallKind::Oslo { .. })
    }

    /// The same for every worker that gets the call.
    pub fn instance(&self, index: usize) -> Uuid {
        digest(&self.id, &index.to_string())
    }
}

fn digest(namespace: &Uuid, text: &str) -> Uuid {
    Uuid::new_v5(namespace, text.as_bytes())
}

impl Fault {
    pub fn key_reused() -> Self {
        Self::nova("IdempotencyKeyReused", "This idempotency_key has been used for a different request.")
    }

    pub fn expired() -> Self {
        Self::nova(
            "Expired",
            "The request was not served before its expiration. If it was sent only just now, the sender's clock and \
             the worker's differ.",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Workers of different releases must agree on these. They are what Python's `uuid.uuid5` gives.
    #[test]
    fn a_key_always_names_the_same_instances() {
        assert_eq!(
            CallId::new(CallKind::Keyed, "order-1", "", Timestamp::default()).instance(0).to_string(),
            "07332027-76b7-5d95-802c-44e9cbb9011e"
        );
    }
}
