//! Tells the other workers of the claims that this one answers with, and hears of theirs. These are only hints:
//! verification finds a claim on the chosen host whether or not its hint has arrived.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::TOPIC;
use crate::model::Claim;
use crate::rpc::{Broker, Peers};
use crate::scheduler::Scheduler;

/// Keeps a hint small however many instances a request has.
const CLAIMS_PER_HINT: usize = 32;

/// Workers of different versions may be peers, and ignore a hint that they cannot read.
#[derive(Serialize, Deserialize)]
struct Hint<Claims> {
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
        let (peers, mut hints) = Peers::start(broker, TOPIC, stop.clone());
        let scheduler = scheduler.clone();
        tasks.spawn(async move {
            while let Some(bytes) = hints.recv().await {
                match serde_json::from_slice::<Hint<Vec<Claim>>>(&bytes) {
                    Ok(Hint { claims }) if claims.len() <= CLAIMS_PER_HINT => scheduler.adopt(claims),
                    _ => tracing::debug!("ignoring a peer's hint that cannot be read"),
                }
            }
        });
        Self { peers }
    }

    pub fn announce(&self, claims: &[Claim]) {
        for bytes in claims.chunks(CLAIMS_PER_HINT).filter_map(|claims| serde_json::to_vec(&Hint { claims }).ok()) {
            self.peers.send(bytes);
        }
    }
}
