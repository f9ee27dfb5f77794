//! Writes allocations, and takes them back.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::write::Outcome;
use super::{PARALLEL_READS, Placement, ProviderAllocations};
use crate::model::{CallKind, Caller, Claim, Fault, Holding, ProviderAllocation, Request};
use crate::openstack::http::{HttpError, HttpErrorKind};
use crate::retry::Backoff;
use crate::scheduler::{ClaimError, Earlier, Receipt, Written};

pub(super) const ATTEMPTS: usize = 10;
/// How often a write is sent, at most, to a Placement that does not answer it.
pub(super) const UNANSWERED_ATTEMPTS: usize = 3;
/// When the answer to a write is lost, we look whether it happened after each of these pauses.
const LOOKS: [Duration; 3] = [Duration::ZERO, Duration::from_millis(250), Duration::from_millis(750)];
/// A claim on a deleted provider fails, but leaves its consumer behind with this generation. No GET shows that.
const EMPTY_CONSUMER: i64 = 0;
/// Another worker's undo can delete a consumer that was made ahead of a claim. If it is missing this often, this
/// Placement does not keep empty consumers, and the claim is written without them.
const MOST_MAKES: usize = 3;

/// A write that is being attempted.
struct Attempt<'a> {
    claims: &'a [Claim],
    /// What the consumers may hold already, if anything else has to be looked into first.
    sources: Option<&'a [Holding]>,
    receipt: Receipt,
    generations: Vec<Option<i64>>,
    /// Set once an answer has been lost; from then on a failure no longer proves that nothing was written.
    doubt: Option<HttpError>,
    /// Whether the consumers that the latest try took for new have been made since.
    has_made_consumers: bool,
}

impl Attempt<'_> {
    fn is_written(&self, holdings: &[Holding]) -> bool {
        self.receipt.entries.iter().zip(holdings).all(|(entry, held)| entry.after == held.by_provider)
    }

    fn is_preceded(&self, holdings: &[Holding]) -> bool {
        let is_new = |sources: &[Holding], index: usize, held: &Holding| {
            !held.by_provider.is_empty() && sources.get(index).is_none_or(|known| known.by_provider != held.by_provider)
        };
        self.sources
            .is_some_and(|sources| holdings.iter().enumerate().any(|(index, held)| is_new(sources, index, held)))
    }

    /// When a write fails, Placement deletes the consumers that it made, even if a simultaneous write has given them
    /// allocations. No GET shows those until the consumers are made again, and our next write would replace them.
    fn may_have_hidden_claims(&self, outcome: &Outcome) -> bool {
        let has_met_another = match outcome {
            Outcome::Overtaken => true,
            // Placement stops at the first consumer that has changed, and has made only those before that one.
            Outcome::ConsumerChanged => self.claims.len() > 1,
            _ => false,
        };
        has_met_another && self.generations.contains(&None) && self.doubt.is_none()
    }

    fn has_generations_of(&self, holdings: &[Holding]) -> bool {
        self.generations.iter().zip(holdings).all(|(sent, held)| *sent == held.generation)
    }

    /// Prepares a try from what the consumers really hold. That is kept, as the source of an evacuation.
    fn rebase(&mut self, holdings: Vec<Holding>) {
        // If no generation explains the conflict, an empty consumer caused it, and we take that over. But not while a
        // write of ours may be under way, since that write may have just created it.
        let are_there = self.has_made_consumers || self.has_generations_of(&holdings);
        let empty = (are_there && self.doubt.is_none()).then_some(EMPTY_CONSUMER);
        for (index, held) in holdings.into_iter().enumerate() {
            let entry = &mut self.receipt.entries[index];
            entry.before = held.by_provider;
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

/// A write of our own whose answer was lost is about to be undone, so it counts as what it replaced.
fn discount(mut held: Holding, doubtful: Option<Written>) -> Holding {
    if let Some(written) = doubtful.filter(|written| is_still_ours(written, &held)) {
        held.by_provider = written.before;
    }
    held
}

impl Placement {
    /// `sources` are what the consumers were found to hold, if anyone has looked.
    pub async fn claim(
        &self,
        claims: &[Claim],
        request: &Request,
        caller: &Caller,
        sources: &[Holding],
    ) -> Result<Receipt, ClaimError> {
        let entry = |claim: &Claim| Written {
            consumer: claim.instance,
            before: ProviderAllocations::new(),
            after: claim.allocation.by_provider.clone(),
            generation: Some(EMPTY_CONSUMER + 1),
        };
        let entries = claims.iter().map(entry).collect();
        let receipt = Receipt { project_id: request.project_id.clone(), user_id: request.user_id.clone(), entries };
        let generation = |claim: &Claim| self.left_empty.get(&claim.instance).map(|()| EMPTY_CONSUMER);
        let generations = claims.iter().map(generation).collect();
        let known = caller.call.map(|_| sources);
        let mut attempt =
            Attempt { claims, sources: known, receipt, generations, doubt: None, has_made_consumers: false };
        if !sources.is_empty() {
            attempt.rebase(sources.to_vec());
        }
        match (self.write_claims(&mut attempt, caller).await, attempt.doubt.take()) {
            (Ok(()), _) => {
                claims.iter().for_each(|claim| self.left_empty.forget(&claim.instance));
                Ok(attempt.receipt)
            }
            // A write in doubt has a generation that is out of date by now, so it can no longer happen.
            (Err(error), None) | (Err(error @ ClaimError::Preceded), _) => Err(error),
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
        let (mut unanswered, mut conflicts, mut makes) = (0, 0, 0);
        // Equal plain messages are given the same instances, and so are the copies of a call with a key.
        let may_have_rivals = caller.call.is_some_and(|call| call.makes_up_instances || call.kind == CallKind::Keyed);
        for number in 0..ATTEMPTS {
            // Two simultaneous writes for a new consumer can both succeed, but not two for one that exists. Nova's
            // calls are spared the further writes, since each has instances of its own.
            if may_have_rivals && makes < MOST_MAKES && attempt.generations.contains(&None) {
                self.make_consumers(attempt, caller).await.map_err(failed)?;
                attempt.generations.iter_mut().for_each(|sent| *sent = sent.or(Some(EMPTY_CONSUMER)));
                makes += 1;
            }
            let entries = attempt.receipt.entries.iter().zip(&attempt.generations);
            let writes: Vec<_> =
                entries.map(|(entry, generation)| (entry.consumer, &entry.after, *generation)).collect();
            let outcome = match number {
                0 => self.write_with_others(&attempt.receipt, &writes, caller).await,
                _ => self.write(&attempt.receipt, &writes, caller).await,
            };
            attempt.has_made_consumers = attempt.may_have_hidden_claims(&outcome);
            if attempt.has_made_consumers {
                self.make_consumers(attempt, caller).await.map_err(failed)?;
            }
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
                Outcome::Contended | Outcome::Overtaken => pauses.wait().await,
                Outcome::ConsumerChanged => {
                    let holdings = self.settled_holdings(attempt, caller).await.map_err(failed)?;
                    if attempt.doubt.is_some() && attempt.is_written(&holdings) {
                        return Ok(());
                    }
                    let holdings = self.discount_all(claimants(attempt.claims), holdings);
                    if attempt.is_preceded(&holdings) {
                        return Err(ClaimError::Preceded);
                    }
                    conflicts += usize::from(holdings.iter().any(|held| held.generation.is_some()));
                    // One conflict only shows that the consumer is not new; another, that someone else is at work.
                    if conflicts > 1 {
                        return Err(ClaimError::Failed(update_failed(&attempt.receipt)));
                    }
                    attempt.rebase(holdings);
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

    /// Placement makes a consumer before it writes the allocations, so an empty one may be another worker's write of
    /// the same call that is still under way. That gets time to end.
    async fn settled_holdings(&self, attempt: &Attempt<'_>, caller: &Caller) -> Result<Vec<Holding>, HttpError> {
        let mut holdings = Vec::new();
        for pause in LOOKS {
            tokio::time::sleep(pause).await;
            holdings = self.holdings(&attempt.receipt, caller).await?;
            if !attempt.has_generations_of(&holdings) {
                break;
            }
        }
        Ok(holdings)
    }

    /// Makes the consumers that the attempt takes for new, and changes no allocation. Each needs its own write, since
    /// a write that meets an existing consumer leaves none.
    async fn make_consumers(&self, attempt: &Attempt<'_>, caller: &Caller) -> Result<(), HttpError> {
        let new = claimants(attempt.claims).zip(&attempt.generations).filter(|(_, generation)| generation.is_none());
        let makes: Vec<_> = new.map(|(consumer, _)| self.make_consumer(consumer, &attempt.receipt, caller)).collect();
        stream::iter(makes).buffer_unordered(PARALLEL_READS).try_collect().await
    }

    /// A claim on a provider that does not exist leaves only its consumer, so it does no harm to send one again.
    async fn make_consumer(&self, consumer: Uuid, receipt: &Receipt, caller: &Caller) -> Result<(), HttpError> {
        let nowhere = [(Uuid::nil(), ProviderAllocation { resources: [("VCPU".into(), 1)].into() })].into();
        let (mut pauses, mut unanswered) = (Backoff::new(Duration::from_millis(20), Duration::from_secs(1)), 0);
        while let Outcome::NotSent(error) | Outcome::Unknown(error) =
            self.write(receipt, &[(consumer, &nowhere, None)], caller).await
        {
            unanswered += 1;
            let is_final = matches!(error.kind, HttpErrorKind::Misconfigured | HttpErrorKind::TimedOut);
            if unanswered == UNANSWERED_ATTEMPTS || is_final {
                return Err(error);
            }
            pauses.wait().await;
        }
        Ok(())
    }

    pub async fn earlier(&self, instances: &[Uuid], caller: &Caller) -> Result<Earlier, HttpError> {
        let holdings =
            self.discount_all(instances.iter().copied(), self.holdings_of(instances.to_vec(), caller).await?);
        let is_empty = holdings.iter().all(|held| held.by_provider.is_empty());
        Ok(if is_empty { Earlier::Nothing } else { Earlier::Holdings(holdings) })
    }

    fn discount_all(&self, consumers: impl Iterator<Item = Uuid>, holdings: Vec<Holding>) -> Vec<Holding> {
        consumers.zip(holdings).map(|(consumer, held)| discount(held, self.doubtful.get(&consumer))).collect()
    }

    pub async fn undo(&self, receipt: &Receipt, caller: &Caller) -> Result<bool, Fault> {
        let mut pauses = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
        for _ in 0..ATTEMPTS {
            let holdings = self.holdings(receipt, caller).await?;
            let is_taken_over = (receipt.entries.iter().zip(&holdings))
                .any(|(entry, held)| held.by_provider == entry.after && !is_still_ours(entry, held));
            let writes: Vec<_> = (receipt.entries.iter().zip(holdings))
                .filter(|(entry, held)| is_still_ours(entry, held) && entry.before != entry.after)
                .map(|(entry, held)| (entry.consumer, &entry.before, held.generation))
                .collect();
            match self.write(receipt, &writes, caller).await {
                Outcome::Written => return Ok(!is_taken_over),
                Outcome::ConsumerChanged | Outcome::Contended | Outcome::Overtaken => pauses.wait().await,
                Outcome::NotSent(error) | Outcome::Unknown(error) => return Err(error.into()),
                Outcome::Refused { detail } => {
                    return Err(Fault::Internal(format!("Placement refused to undo a claim: {detail:?}")));
                }
            }
        }
        Err(Fault::Internal("cannot undo a claim: others keep writing to its consumer or providers".into()))
    }

    pub(super) async fn holdings(&self, receipt: &Receipt, caller: &Caller) -> Result<Vec<Holding>, HttpError> {
        self.holdings_of(receipt.entries.iter().map(|entry| entry.consumer).collect(), caller).await
    }

    pub(super) async fn holdings_of(&self, consumers: Vec<Uuid>, caller: &Caller) -> Result<Vec<Holding>, HttpError> {
        let reads: Vec<_> = consumers.into_iter().map(|consumer| self.holding(consumer, Some(caller))).collect();
        stream::iter(reads).buffered(PARALLEL_READS).try_collect().await
    }
}

fn claimants(claims: &[Claim]) -> impl Iterator<Item = Uuid> {
    claims.iter().map(|claim| claim.instance)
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
