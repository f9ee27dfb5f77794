//! Tells the other workers of the claims that this one answers with, and hears of theirs. A lost message
//! changes only the ranking, since verification finds the claims on a chosen host by itself.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::TOPIC;
use crate::model::Claim;
use crate::rpc::{Broker, Peers};
use crate::scheduler::Scheduler;

/// Keeps a message small however many instances a request has.
const CLAIMS_PER_MESSAGE: usize = 32;
const MESSAGES_AT_ONCE: usize = 128;

/// Workers of different versions may be peers, and ignore a message that they cannot read.
#[derive(Serialize, Deserialize)]
struct PeerClaims<Claims> {
    claims: Claims,
}

pub struct Link {
    peers: Peers,
}

impl Link {
    pub fn start(
        tasks: &mut JoinSet<()>,
        broker: &Broker,
        scheduler: &Arc<Scheduler>,
        stop: &CancellationToken,
    ) -> Self {
        let (peers, mut messages) = Peers::start(broker, TOPIC, stop.clone());
        let scheduler = scheduler.clone();
        tasks.spawn(async move {
            // All that have come share one turn in the fleet's queue, so that they keep up with a busy worker.
            let mut waiting = Vec::new();
            while messages.recv_many(&mut waiting, MESSAGES_AT_ONCE).await > 0 {
                let mut adopted = Vec::new();
                for bytes in waiting.drain(..) {
                    match serde_json::from_slice::<PeerClaims<Vec<Claim>>>(&bytes) {
                        Ok(PeerClaims { claims }) if claims.len() <= CLAIMS_PER_MESSAGE => adopted.extend(claims),
                        _ => tracing::debug!("ignoring a peer's message that cannot be read"),
                    }
                }
                scheduler.adopt(adopted).await;
            }
        });
        Self { peers }
    }

    pub fn announce(&self, claims: &[Claim]) {
        for bytes in
            claims.chunks(CLAIMS_PER_MESSAGE).filter_map(|claims| serde_json::to_vec(&PeerClaims { claims }).ok())
        {
            self.peers.send(bytes);
        }
    }
}
