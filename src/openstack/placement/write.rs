//! One write of allocations, and what came of it.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use uuid::Uuid;

use super::batch::{Bodies, Sent};
use super::{LONG_TIME, ORDINARY_TIME, Placement, Problem, ProviderAllocations};
use crate::model::Caller;
use crate::openstack::http::{HttpError, HttpErrorKind, Reply};
use crate::scheduler::Receipt;

/// A consumer, what it is to hold, and the generation that it must have.
type Write<'a> = (Uuid, &'a ProviderAllocations, Option<i64>);

#[derive(Clone)]
pub(super) enum Outcome {
    Written,
    /// A consumer's generation is not the one that was sent.
    ConsumerChanged,
    /// Others wrote to the same providers at the same time.
    Contended,
    /// Another wrote to one of the consumers at the same time, and won.
    Overtaken,
    Refused {
        detail: String,
    },
    NotSent(HttpError),
    Unknown(HttpError),
}

impl Outcome {
    fn of(sent: Result<Reply, HttpError>) -> Self {
        let reply = match sent {
            Ok(reply) => reply,
            Err(error) if matches!(error.kind, HttpErrorKind::Lost | HttpErrorKind::TimedOut) => {
                return Self::Unknown(error);
            }
            Err(error) => return Self::NotSent(error),
        };
        match (reply.status.as_u16(), Problem::of(&reply)) {
            (204, _) => Self::Written,
            (409, Some(problem)) if problem.detail.contains("consumer generation conflict") => Self::ConsumerChanged,
            (409, Some(problem)) if problem.detail.contains("concurrently updated the data") => Self::Overtaken,
            (409, Some(problem)) if problem.code == "placement.concurrent_update" => Self::Contended,
            (400 | 409, Some(problem)) => Self::Refused { detail: problem.detail },
            (300..=499, _) => Self::NotSent(HttpErrorKind::Misconfigured.because(reply.unexpected().message)),
            (504, _) => Self::Unknown(HttpErrorKind::TimedOut.because(reply.unexpected().message)),
            _ => Self::Unknown(reply.unexpected()),
        }
    }
}

impl Placement {
    /// Replaces what each consumer holds, all at once or not at all.
    pub(super) async fn write(&self, owner: &Receipt, writes: &[Write<'_>], caller: &Caller) -> Outcome {
        self.send_bodies(bodies(owner, writes), Some(caller)).await
    }

    /// The same, but under load in one call with other requests' claims. If that is refused, any of them
    /// may be at fault, so each request tries again alone.
    pub(super) async fn write_with_others(&self, owner: &Receipt, writes: &[Write<'_>], caller: &Caller) -> Outcome {
        let own = bodies(owner, writes);
        let send = |bodies, is_shared: bool| self.send_bodies(bodies, (!is_shared).then_some(caller));
        match self.batcher.send(&own, send).await {
            Some(Sent { outcome: outcome @ (Outcome::Written | Outcome::Overtaken | Outcome::Unknown(_)), .. })
            | Some(Sent { outcome, was_shared: false }) => outcome,
            Some(_) => self.send_bodies(own, Some(caller)).await,
            None => Outcome::Unknown(HttpErrorKind::Lost.because("the request that was to send this claim failed")),
        }
    }

    async fn send_bodies(&self, bodies: Bodies, caller: Option<&Caller>) -> Outcome {
        let shares = shares(&bodies);
        let sending = self.generations.before_write(shares.iter().map(|(_, provider)| *provider).collect());
        shares.iter().for_each(|share| self.unraced.forget(share));
        let outcome = Outcome::of(match bodies.first_key_value() {
            None => return Outcome::Written,
            Some((consumer, body)) if bodies.len() == 1 => {
                let path = ["allocations", &consumer.to_string()];
                self.send(Method::PUT, &path, &[], Some(body), ORDINARY_TIME, caller).await
            }
            Some(_) => {
                let time = LONG_TIME.min(ORDINARY_TIME + Duration::from_millis(100) * bodies.len() as u32);
                let body = bodies.into_iter().map(|(consumer, body)| (consumer.to_string(), body)).collect();
                self.send(Method::POST, &["allocations"], &[], Some(&body), time, caller).await
            }
        });
        if matches!(outcome, Outcome::Written) {
            for (consumer, provider) in shares {
                sending.next(provider).into_iter().for_each(|next| self.unraced.put((consumer, provider), next));
            }
            self.generations.note_written(sending);
        }
        outcome
    }
}

/// Each consumer with each provider that it is to use.
fn shares(bodies: &Bodies) -> Vec<(Uuid, Uuid)> {
    let of = |(&consumer, body): (&Uuid, &serde_json::Value)| {
        let providers = body["allocations"].as_object().into_iter().flat_map(|by_provider| by_provider.keys());
        providers.filter_map(|provider| Some((consumer, provider.parse().ok()?))).collect::<Vec<_>>()
    };
    bodies.iter().flat_map(of).collect()
}

fn bodies(owner: &Receipt, writes: &[Write<'_>]) -> Bodies {
    let body = |(consumer, by_provider, generation): &Write<'_>| {
        let body = json!({
            "allocations": by_provider,
            "project_id": owner.project_id,
            "user_id": owner.user_id,
            "consumer_generation": generation,
        });
        (*consumer, body)
    };
    writes.iter().map(body).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placements_own_refusal_proves_that_nothing_was_written() {
        let outcome = |status: u16, body: &str| {
            let status = status.try_into().unwrap();
            Outcome::of(Ok(Reply { service: "Placement", status, headers: Default::default(), body: body.into() }))
        };
        let problem = |code: &str, detail: &str| json!({"errors": [{"code": code, "detail": detail}]}).to_string();
        let race = "placement.concurrent_update";
        assert!(matches!(outcome(204, ""), Outcome::Written));
        assert!(matches!(outcome(409, &problem(race, "consumer generation conflict - ...")), Outcome::ConsumerChanged));
        let lost = |what| outcome(409, &problem(race, &format!("Another thread concurrently updated {what}. Please")));
        assert!(matches!(lost("the resource provider data"), Outcome::Contended));
        assert!(matches!(lost("the data"), Outcome::Overtaken));
        assert!(matches!(outcome(409, &problem("placement.undefined_code", "full")), Outcome::Refused { .. }));
        assert!(matches!(outcome(403, "<html>"), Outcome::NotSent(_)));
        for status in [200, 500, 502, 503, 504] {
            assert!(matches!(outcome(status, "<html>"), Outcome::Unknown(_)), "{status}");
        }
    }
}
