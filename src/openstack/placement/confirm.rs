//! Writes claims again unchanged, to raise their consumers' generations.

use std::time::Duration;

use super::Placement;
use super::claims::{ATTEMPTS, UNANSWERED_ATTEMPTS};
use super::write::Outcome;
use crate::model::{Caller, Fault};
use crate::openstack::http::HttpErrorKind;
use crate::retry::Backoff;
use crate::scheduler::{Receipt, is_confirmed};

impl Placement {
    /// See [`Ledger::confirm`](crate::scheduler::Ledger::confirm). The receipt gets only the generations that we may
    /// have written ourselves, so that its undo spares what another worker has confirmed.
    pub async fn confirm(&self, receipt: &mut Receipt, caller: &Caller) -> Result<bool, Fault> {
        let found: Vec<_> = receipt.entries.iter().map(|entry| entry.generation).collect();
        let mut current = found.clone();
        let mut pauses = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
        let (mut unanswered, mut is_refused) = (0, false);
        for _ in 0..ATTEMPTS {
            let is_due = |&index: &usize| current[index] == found[index] || !is_confirmed(current[index]);
            let due: Vec<usize> = (0..found.len()).filter(is_due).collect();
            if due.is_empty() {
                return Ok(true);
            }
            let entries = due.iter().map(|&index| (&receipt.entries[index], current[index]));
            let writes: Vec<_> = entries.map(|(entry, sent)| (entry.consumer, &entry.after, sent)).collect();
            let outcome = self.write(receipt, &writes, caller).await;
            if matches!(outcome, Outcome::Written | Outcome::Unknown(_)) {
                for index in due {
                    current[index] = current[index].map(|sent| sent.saturating_add(1));
                    receipt.entries[index].generation = current[index];
                }
            }
            is_refused |= matches!(outcome, Outcome::Refused { .. });
            match outcome {
                Outcome::Written => continue,
                Outcome::NotSent(error) | Outcome::Unknown(error) => {
                    unanswered += 1;
                    if unanswered == UNANSWERED_ATTEMPTS || error.kind == HttpErrorKind::TimedOut {
                        return Err(error.into());
                    }
                }
                Outcome::ConsumerChanged | Outcome::Contended | Outcome::Overtaken | Outcome::Refused { .. } => {}
            }
            pauses.wait().await;
            let holdings = self.holdings(receipt, caller).await?;
            if receipt.entries.iter().zip(&holdings).any(|(entry, held)| entry.after != held.by_provider) {
                return Ok(false);
            }
            current = holdings.iter().map(|held| held.generation).collect();
        }
        if !is_refused {
            return Err(Fault::Internal("cannot confirm a claim: others keep writing to its providers".into()));
        }
        // An older Placement refuses every write to a provider that is over capacity. The claims stand all the same.
        tracing::warn!("Placement does not let a claim be written again, so it is used as it is");
        Ok(true)
    }
}
