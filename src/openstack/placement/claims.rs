//! Writes allocations, and takes them back.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::write::Outcome;
use super::{Holding, PARALLEL_READS, Placement, ProviderAllocations};
use crate::model::{Caller, Claim, Fault, Request};
use crate::openstack::http::{HttpError, HttpErrorKind};
use crate::retry::Backoff;
use crate::scheduler::{ClaimError, Receipt, Written};

const ATTEMPTS: usize = 10;
/// How often a write is sent, at most, to a Placement that does not answer it.
const UNANSWERED_ATTEMPTS: usize = 3;
/// When the answer to a write is lost, we look whether it happened after each of these pauses.
const LOOKS: [Duration; 3] = [Duration::ZERO, Duration::from_millis(250), Duration::from_millis(750)];
/// A claim on a deleted provider fails, but leaves its consumer behind with this generation. No GET shows that.
const EMPTY_CONSUMER: i64 = 0;

/// A write that is being attempted.
struct Attempt<'a> {
    claims: &'a [Claim],
    receipt: Receipt,
    generations: Vec<Option<i64>>,
    /// Set once an answer has been lost; from then on a failure no longer proves that nothing was written.
    doubt: Option<HttpError>,
}

impl Attempt<'_> {
    fn is_written(&self, holdings: &[Holding]) -> bool {
        self.receipt.entries.iter().zip(holdings).all(|(entry, held)| entry.after == held.by_provider)
    }

    /// Prepares the next try after a generation conflict, from what the consumers really hold. That is kept, as the
    /// source of an evacuation, unless `earlier` shows it to be a write of our own whose answer was lost.
    fn rebase(&mut self, holdings: Vec<Holding>, earlier: impl Fn(Uuid) -> Option<Written>) {
        let explained = self.generations.iter().zip(&holdings).any(|(sent, held)| *sent != held.generation);
        // If no generation explains the conflict, an empty consumer caused it, and we take that over. But not while a
        // write of ours may be under way, since that write may have just created it.
        let empty = (!explained && self.doubt.is_none()).then_some(EMPTY_CONSUMER);
        for (index, held) in holdings.into_iter().enumerate() {
            let entry = &mut self.receipt.entries[index];
            let own = earlier(entry.consumer).filter(|written| is_still_ours(written, &held));
            entry.before = own.map_or(held.by_provider, |written| written.before);
            entry.after = merge(&entry.before, &self.claims[index].allocation.by_provider);
            entry.generation = Some(held.generation.unwrap_or(EMPTY_CONSUMER).saturating_add(1));
            self.generations[index] = held.generation.or(empty);
        }
    }

    fn refusal(&self, detail: &str) -> ClaimError {
        let mut providers: Vec<_> =
            self.claims.iter().flat_map(|claim| claim.allocation.by_provider.keys().copied()).collect();
        providers.sort_unstable();
        providers.dedup();
        providers.retain(|provider| detail.contains(&provider.to_string()));
        if providers.is_empty() {
            tracing::warn!(?detail, "Placement refused a claim without naming one of its providers");
        }
        ClaimError::Refused { providers }
    }
}

/// What an evacuating instance holds: all of its source, and the providers of its destination that it lacked.
fn merge(source: &ProviderAllocations, destination: &ProviderAllocations) -> ProviderAllocations {
    destination.iter().chain(source).map(|(provider, allocation)| (*provider, allocation.clone())).collect()
}

/// Another scheduler that chooses the same host writes the same allocations. Only the generation tells them apart.
fn is_still_ours(written: &Written, held: &Holding) -> bool {
    held.by_provider == written.after && held.generation <= written.generation
}

impl Placement {
    pub async fn claim(&self, claims: &[Claim], request: &Request, caller: &Caller) -> Result<Receipt, ClaimError> {
        let entry = |claim: &Claim| Written {
            consumer: claim.instance,
            before: ProviderAllocations::new(),
            after: claim.allocation.by_provider.clone(),
            generation: Some(EMPTY_CONSUMER + 1),
        };
        let entries = claims.iter().map(entry).collect();
        let receipt = Receipt { project_id: request.project_id.clone(), user_id: request.user_id.clone(), entries };
        let generation = |claim: &Claim| self.left_empty.get(&claim.instance).map(|()| EMPTY_CONSUMER);
        let mut attempt =
            Attempt { claims, receipt, generations: claims.iter().map(generation).collect(), doubt: None };
        match (self.write_claims(&mut attempt, caller).await, attempt.doubt.take()) {
            (Ok(()), _) => {
                claims.iter().for_each(|claim| self.left_empty.forget(&claim.instance));
                Ok(attempt.receipt)
            }
            (Err(error), None) => Err(error),
            (Err(_), Some(cause)) => {
                for entry in &attempt.receipt.entries {
                    self.doubtful.put(entry.consumer, entry.clone());
                }
                Err(ClaimError::Unknown { attempt: attempt.receipt, cause: cause.into() })
            }
        }
    }

    async fn write_claims(&self, attempt: &mut Attempt<'_>, caller: &Caller) -> Result<(), ClaimError> {
        let failed = |error: HttpError| ClaimError::Failed(error.into());
        let mut pauses = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
        let (mut unanswered, mut conflicts) = (0, 0);
        for number in 0..ATTEMPTS {
            let entries = attempt.receipt.entries.iter().zip(&attempt.generations);
            let writes: Vec<_> =
                entries.map(|(entry, generation)| (entry.consumer, &entry.after, *generation)).collect();
            let outcome = match number {
                0 => self.write_with_others(&attempt.receipt, &writes, caller).await,
                _ => self.write(&attempt.receipt, &writes, caller).await,
            };
            match outcome {
                Outcome::Written => return Ok(()),
                Outcome::Refused { detail } => {
                    // Note the consumers that are left empty now, since a later conflict will not name them.
                    for (consumer, _, generation) in writes {
                        if generation.is_none() && detail.contains("that does not exist") {
                            self.left_empty.put(consumer, ());
                        }
                    }
                    return Err(attempt.refusal(&detail));
                }
                Outcome::Contended => pauses.wait().await,
                Outcome::ConsumerChanged => {
                    let holdings = self.holdings(&attempt.receipt, caller).await.map_err(failed)?;
                    if attempt.doubt.is_some() && attempt.is_written(&holdings) {
                        return Ok(());
                    }
                    conflicts += 1;
                    // One conflict only shows that the consumer is not new; another, that someone else is at work.
                    if conflicts > 1 {
                        return Err(ClaimError::Failed(update_failed(&attempt.receipt)));
                    }
                    attempt.rebase(holdings, |consumer| self.doubtful.get(&consumer));
                }
                Outcome::NotSent(error) => {
                    unanswered += 1;
                    if unanswered == UNANSWERED_ATTEMPTS || error.kind == HttpErrorKind::Misconfigured {
                        return Err(failed(error));
                    }
                    pauses.wait().await;
                }
                Outcome::Unknown(error) => {
                    attempt.doubt = Some(error.clone());
                    for pause in LOOKS {
                        tokio::time::sleep(pause).await;
                        match self.holdings(&attempt.receipt, caller).await {
                            Ok(holdings) if attempt.is_written(&holdings) => return Ok(()),
                            Err(error) if error.kind == HttpErrorKind::TimedOut => return Err(failed(error)),
                            _ => {}
                        }
                    }
                    unanswered += 1;
                    // A write that timed out may still be running, and a second one would only race it.
                    if unanswered == UNANSWERED_ATTEMPTS || error.kind == HttpErrorKind::TimedOut {
                        return Err(failed(error));
                    }
                }
            }
        }
        Err(ClaimError::Refused { providers: Vec::new() })
    }

    pub async fn undo(&self, receipt: &Receipt, caller: &Caller) -> Result<(), Fault> {
        let mut pauses = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
        for _ in 0..ATTEMPTS {
            let holdings = self.holdings(receipt, caller).await?;
            let writes: Vec<_> = (receipt.entries.iter().zip(holdings))
                .filter(|(entry, held)| is_still_ours(entry, held) && entry.before != entry.after)
                .map(|(entry, held)| (entry.consumer, &entry.before, held.generation))
                .collect();
            match self.write(receipt, &writes, caller).await {
                Outcome::Written => return Ok(()),
                Outcome::ConsumerChanged | Outcome::Contended => pauses.wait().await,
                Outcome::NotSent(error) | Outcome::Unknown(error) => return Err(error.into()),
                Outcome::Refused { detail } => {
                    return Err(Fault::Internal(format!("Placement refused to undo a claim: {detail:?}")));
                }
            }
        }
        Err(Fault::Internal("cannot undo a claim: others keep writing to its consumer or providers".into()))
    }

    async fn holdings(&self, receipt: &Receipt, caller: &Caller) -> Result<Vec<Holding>, HttpError> {
        let reads: Vec<_> = receipt.entries.iter().map(|entry| self.holding(entry.consumer, Some(caller))).collect();
        stream::iter(reads).buffered(PARALLEL_READS).try_collect().await
    }
}

fn update_failed(receipt: &Receipt) -> Fault {
    let consumer = receipt.entries.first().map(|entry| entry.consumer).unwrap_or_default();
    let message = format!(
        "Failed to update allocations for consumer {consumer}. Error: another process changed the consumer {consumer} \
         after the report client read the consumer state during the claim "
    );
    Fault::nova("AllocationUpdateFailed", message)
}

#[cfg(test)]
#[path = "claims_tests.rs"]
mod tests;
