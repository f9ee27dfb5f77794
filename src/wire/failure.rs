//! Faults as exceptions that Nova's RPC client can rebuild.

use crate::model::Fault;
use crate::rpc::Failure;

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
        Fault::Nova { class, message } => (*class, message.clone()),
        Fault::Internal(_) => {
            ("NovaException", format!("The scheduler failed unexpectedly. Its log has the cause under {request_id}."))
        }
    };
    Failure::new("nova.exception", class, message).with(kwargs)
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
    fn an_internal_fault_shows_only_the_request_id() {
        let failure = from_fault(&Fault::Internal("SELECT on db7 failed".into()), "req-1").to_oslo();
        assert!(failure.contains("req-1") && !failure.contains("db7"), "{failure}");
    }
}
