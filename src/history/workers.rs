//! Asks all running workers what their records hold, through the broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use foldhash::HashMap;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Decision, Journal, Search};
use crate::model::Name;
use crate::rpc::{Broker, Peers};

const TOPIC: &str = "history";
/// Nobody knows how many workers there are, so each says at once that it has heard, and only those are waited for.
const TIME_TO_BE_HEARD: Duration = Duration::from_millis(500);
const TIME_TO_ANSWER: Duration = Duration::from_secs(30);
const TIME_TO_JOIN: Duration = Duration::from_secs(10);
/// Leaves room for the rest of a message between workers.
const BYTES_A_MESSAGE: usize = 240 << 10;
/// One is answered at a time, so that questions cannot take the cores from scheduling.
const MOST_WAITING: usize = 8;

/// Workers of different versions exchange these, and ignore one that they cannot read.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    /// Any client of the broker can listen, so `proof` is a signature with the token and not the token itself.
    Question {
        id: Uuid,
        search: String,
        proof: Option<Vec<u8>>,
    },
    Answer {
        id: Uuid,
        process: Uuid,
        part: Part,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    Heard(Name),
    Decisions(Vec<Decision>),
    /// With the reason, if the worker cannot answer.
    End(Option<String>),
}

#[derive(Debug, Default)]
pub struct Answers {
    pub decisions: Vec<Decision>,
    /// How many workers answered.
    pub workers: usize,
    /// A sentence for each that did not.
    pub troubles: Vec<String>,
}

/// This process's place among the workers.
pub struct Workers {
    peers: Peers,
    /// What a question must be signed with, if anything.
    token: Option<SecretString>,
    open_questions: Mutex<HashMap<Uuid, mpsc::UnboundedSender<(Uuid, Part)>>>,
}

impl Workers {
    /// A worker gives its name and its record, and answers the others until `stop`.
    pub fn join(
        broker: &Broker,
        token: Option<SecretString>,
        own: Option<(Name, Option<Arc<Journal>>)>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let (peers, mut messages) = Peers::start(broker, TOPIC, stop);
        let workers = Arc::new(Self { peers, token, open_questions: Mutex::default() });
        let (us, process) = (workers.clone(), Uuid::new_v4());
        let (places, turn) = (Arc::new(Semaphore::new(MOST_WAITING)), Arc::new(Semaphore::new(1)));
        tokio::spawn(async move {
            while let Some(bytes) = messages.recv().await {
                match (serde_json::from_slice(&bytes), own.clone()) {
                    (Ok(Message::Answer { id, process, part }), _) => {
                        us.open_questions.lock().get(&id).map(|asker| asker.send((process, part)));
                    }
                    (Ok(Message::Question { id, search, proof }), Some((name, journal))) => {
                        let (us, place, turn) = (us.clone(), places.clone().try_acquire_owned(), turn.clone());
                        tokio::spawn(async move {
                            let reply = |part| us.send(&Message::Answer { id, process, part });
                            reply(Part::Heard(name));
                            let found = async {
                                let _held = (place.map_err(|_| "it has too many questions")?, turn.acquire().await);
                                us.look_up(id, &search, proof, journal.as_deref()).await
                            };
                            let sent = found.await.map(|found| in_parts(found).into_iter().for_each(reply));
                            reply(Part::End(sent.err()));
                        });
                    }
                    _ => {}
                }
            }
        });
        workers
    }

    /// The others' decisions, newest first.
    pub async fn ask(&self, search: &Search) -> Answers {
        if tokio::time::timeout(TIME_TO_JOIN, self.peers.joined()).await.is_err() {
            return Answers {
                troubles: vec!["The workers cannot be asked through the broker.".into()],
                ..Answers::default()
            };
        }
        let (id, text) = (Uuid::new_v4(), serde_json::to_string(search).unwrap_or_default());
        let (sender, mut parts) = mpsc::unbounded_channel();
        {
            let mut open = self.open_questions.lock();
            open.retain(|_, asker| !asker.is_closed());
            open.insert(id, sender);
        }
        self.send(&Message::Question { id, proof: self.sign(id, &text), search: text });
        let (asked, mut answers, mut awaited) = (Instant::now(), Answers::default(), BTreeMap::new());
        let patience = |none_awaited| asked + if none_awaited { TIME_TO_BE_HEARD } else { TIME_TO_ANSWER };
        while let Ok(Some((process, part))) = timeout_at(patience(awaited.is_empty()), parts.recv()).await {
            match part {
                Part::Heard(name) => _ = awaited.insert(process, name),
                Part::Decisions(decisions) => {
                    answers.decisions.extend(decisions);
                    search.trim(&mut answers.decisions);
                }
                Part::End(trouble) => match (awaited.remove(&process).unwrap_or_default(), trouble) {
                    (_, None) => answers.workers += 1,
                    (name, Some(why)) => answers.troubles.push(format!("The worker on {name} cannot answer: {why}.")),
                },
            }
        }
        answers.troubles.extend(awaited.values().map(|name| format!("The worker on {name} did not answer in time.")));
        answers
    }

    async fn look_up(
        &self,
        id: Uuid,
        search: &str,
        proof: Option<Vec<u8>>,
        journal: Option<&Journal>,
    ) -> Result<Vec<Decision>, String> {
        if self.sign(id, search).is_some_and(|right| !bool::from(right.ct_eq(&proof.unwrap_or_default()))) {
            return Err("it needs its admin_token, which the commands take from NOVASCHED_TOKEN".into());
        }
        let search = serde_json::from_str(search).map_err(|_| "it cannot read the question")?;
        journal.ok_or("it keeps no history")?.search(&search).await.map_err(|error| error.to_string())
    }

    fn sign(&self, id: Uuid, search: &str) -> Option<Vec<u8>> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.token.as_ref()?.expose_secret().as_bytes());
        Some(hmac::sign(&key, format!("{id}{search}").as_bytes()).as_ref().to_vec())
    }

    fn send(&self, message: &Message) {
        serde_json::to_vec(message).into_iter().for_each(|bytes| self.peers.send(bytes));
    }
}

fn in_parts(decisions: Vec<Decision>) -> Vec<Part> {
    let size = |decision: &Decision| serde_json::to_vec(decision).map_or(0, |bytes| bytes.len() + 1);
    let (mut parts, mut bytes) = (Vec::new(), 0);
    for mut decision in decisions {
        if size(&decision) > BYTES_A_MESSAGE {
            decision.request = None;
            decision.hosts.truncate(1);
        }
        bytes += size(&decision);
        match parts.last_mut() {
            Some(Part::Decisions(part)) if bytes <= BYTES_A_MESSAGE => part.push(decision),
            _ => {
                bytes = size(&decision);
                parts.push(Part::Decisions(vec![decision]));
            }
        }
    }
    parts
}
