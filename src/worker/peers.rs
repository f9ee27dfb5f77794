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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Workers of commit 0d53505 send this form and need every key of it, so a rolling upgrade depends on it.
    #[test]
    fn the_released_message_is_read_and_written_unchanged() {
        let node = "00000000-0000-0000-0000-000000000001";
        let cell = json!({
            "id": 1, "shared_cpus": [0], "dedicated_cpus": [1, 2], "memory_mb": 2048, "page_size": {"kb": 2048},
            "cpu_policy": "mixed", "thread_policy": "require", "pinning": {"1": 6, "2": 7}, "reserved_cpus": [8],
        });
        let device = json!({
            "count": 2, "specs": [{"vendor_id": "10de", "physical_network": null}], "alias_name": "a100",
            "request_id": "request", "requester_id": "port", "numa_policy": "socket",
        });
        let released = json!({"claims": [{
            "instance": "00000000-0000-0000-0000-0000000000e1",
            "node": node,
            "allocation": {"allocations": {node: {"resources": {"VCPU": 1, "PCPU": 3}}}, "mappings": {"": [node]}},
            "footprint": {
                "vcpus": 3, "memory_mb": 2048, "disk_gb": 10,
                "numa": {"cells": [cell], "emulator_policy": "isolate"},
                "network_metadata": {"physnets": ["public"], "tunneled": true},
                "pci_requests": [device],
                "server_group": "00000000-0000-0000-0000-0000000000b1",
            },
        }]});
        let read: PeerClaims<Vec<Claim>> = serde_json::from_str(&released.to_string()).unwrap();
        let written = serde_json::to_vec(&PeerClaims { claims: &read.claims[..] }).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), released);
    }
}
