//! Faults as exceptions that Nova's RPC client can rebuild.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::model::Fault;
use crate::rpc::Failure;

/// The keyword argument that marks a `NoValidHost` as a failure. Nova keeps it and pays it no heed.
const FAILED: &str = "scheduler_failed";

/// Every class that is named here takes its finished message as the first argument, and fills in its own HTTP code.
pub fn from_fault(fault: &Fault, request_id: &str) -> Failure {
    let mut kwargs = Vec::new();
    let (class, message) = match fault {
        // Nova's scheduler answers so when Placement fails, and when it has lost every race for a claim.
        Fault::Unavailable(_) => return from_fault(&Fault::no_candidates(), request_id),
        Fault::GaveUp(_) => return from_fault(&Fault::not_enough_hosts(), request_id),
        Fault::NoValidHost(reason) => {
            kwargs.push(("reason".into(), reason.as_str().into()));
            ("NoValidHost", fault.to_string())
        }
        Fault::Nova { class, message } => (class.trim_start_matches("nova.exception."), message.clone()),
        Fault::Internal(_) => {
            ("NovaException", format!("The scheduler failed unexpectedly. Its log has the cause under {request_id}."))
        }
    };
    Failure::new("nova.exception", class, message).with(kwargs)
}

/// The same for a caller that may be Nova's conductor, which cleans up after every kind of move only on `NoValidHost`.
/// On a `NovaException` it puts a running instance into ERROR in a live migration, and on any other error it leaves
/// an evacuation's task set for ever. So a failure travels as a `NoValidHost` whose reason tells the truth. In a move, so
/// do the two errors that we raise where Nova raises a milder one or none. `args` are the call's.
pub fn for_conductor(fault: &Fault, args: &RawValue, request_id: &str) -> Failure {
    let failure = from_fault(fault, request_id);
    match fault {
        Fault::Internal(_) => as_no_valid_host(failure),
        Fault::Nova { class: "Invalid" | "Forbidden", message } if is_move(args) => {
            from_fault(&Fault::NoValidHost(message.clone()), request_id)
        }
        _ => failure,
    }
}

pub fn as_no_valid_host(failure: Failure) -> Failure {
    from_fault(&Fault::NoValidHost(failure.message), "").with([(FAILED.into(), true.into())])
}

/// In every call about an instance that exists, the conductor names its cell or allows a move to another. Only that is
/// read, since the rest of the call may be what is wrong.
fn is_move(args: &RawValue) -> bool {
    #[derive(Deserialize)]
    struct Object<T> {
        #[serde(rename = "nova_object.data")]
        data: T,
    }
    #[derive(Deserialize)]
    struct Args {
        spec_obj: Object<Spec>,
    }
    #[derive(Deserialize)]
    struct Spec {
        requested_destination: Object<Destination>,
    }
    #[derive(Deserialize)]
    struct Destination {
        cell: Option<IgnoredAny>,
        allow_cross_cell_move: Option<bool>,
    }
    let destination = serde_json::from_str::<Args>(args.get()).map(|it| it.spec_obj.data.requested_destination.data);
    destination.is_ok_and(|it| it.cell.is_some() || it.allow_cross_cell_move == Some(true))
}

/// Takes [`for_conductor`] back, for a caller that has to tell a failure from a refusal.
pub fn as_it_happened(failure: Failure, request_id: &str) -> Failure {
    match failure.kwargs.contains_key(FAILED) {
        true => from_fault(&Fault::Internal(String::new()), request_id),
        false => failure,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn no_valid_host_has_novas_wording_and_reason() {
        let message = "No valid host was found. There are not enough hosts available.";
        assert_eq!(
            serde_json::from_str::<Value>(&from_fault(&Fault::not_enough_hosts(), "req-1").to_oslo()).unwrap(),
            json!({"class": "NoValidHost", "module": "nova.exception", "message": message, "tb": [], "args": [message],
                   "kwargs": {"reason": "There are not enough hosts available."}})
        );
    }

    #[test]
    fn an_outage_and_a_request_given_up_are_refusals_that_hide_their_cause() {
        let told = |fault| from_fault(&fault, "req-1");
        assert_eq!(told(Fault::Unavailable("placement-3 is down".into())), told(Fault::no_candidates()));
        assert_eq!(told(Fault::GaveUp("200 rounds".into())), told(Fault::not_enough_hosts()));
    }

    #[test]
    fn only_an_internal_fault_is_told_to_the_conductor_differently_and_that_can_be_taken_back() {
        let internal = Fault::Internal("SELECT on db7 failed".into());
        let told = for_conductor(&internal, RawValue::NULL, "req-1");
        assert_eq!(told.class, "NoValidHost");
        assert!(told.message.contains("req-1") && !told.to_oslo().contains("db7"), "{told:?}");
        assert_eq!(as_it_happened(told, "req-1"), from_fault(&internal, "req-1"));

        for fault in [Fault::not_enough_hosts(), Fault::invalid("no instances")] {
            assert_eq!(for_conductor(&fault, RawValue::NULL, "req-1"), from_fault(&fault, "req-1"));
            assert_eq!(as_it_happened(from_fault(&fault, "req-1"), "req-1"), from_fault(&fault, "req-1"));
        }
    }

    #[test]
    fn a_bad_request_is_told_as_no_valid_host_only_in_a_move() {
        for (destination, class) in [
            (json!({"cell": {"uuid": "any"}}), "NoValidHost"),
            (json!({"cell": null, "allow_cross_cell_move": true}), "NoValidHost"),
            (json!({"host": "a", "allow_cross_cell_move": false}), "Invalid"),
        ] {
            let spec = json!({"flavor": 7, "requested_destination": {"nova_object.data": destination}});
            let args = serde_json::value::to_raw_value(&json!({"spec_obj": {"nova_object.data": spec}})).unwrap();
            let told = for_conductor(&Fault::invalid("no flavor"), &args, "req-1");
            assert_eq!(told.class, class);
            assert!(told.message.ends_with("no flavor"), "{told:?}");
            assert_eq!(for_conductor(&Fault::invalid_as_in_nova("bad TPM"), &args, "req-1").class, "Invalid");
        }
    }

    #[test]
    fn an_internal_fault_shows_only_the_request_id() {
        let failure = from_fault(&Fault::Internal("SELECT on db7 failed".into()), "req-1").to_oslo();
        assert!(failure.contains("req-1") && !failure.contains("db7"), "{failure}");
    }
}
