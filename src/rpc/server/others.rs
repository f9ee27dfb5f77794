//! Finds out whether the shared queue has a consumer that would serve a repeated call as a new one: a Python scheduler,
//! or an older novasched. Each consumer that knows a repeat has a twin on the workers' queue, so the two counts differ.

use std::time::Duration;

use lapin::types::ShortString;
use tokio::sync::watch;

use crate::rpc::Broker;
use crate::rpc::link::{LinkError, Queue};

const COUNT_EVERY: Duration = Duration::from_millis(250);
/// The counts can differ for a moment whenever a worker comes or goes, so news must be seen several times in a row.
const CONFIRMATIONS: u32 = 8;
const FIRST_CONFIRMATIONS: u32 = 2;
const CONFIRM_EVERY: Duration = Duration::from_millis(50);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

/// Keeps `has_others` up to date. It is `None` until that is first known.
pub async fn watch(
    broker: &Broker,
    shared: &str,
    workers: &Queue,
    mut is_consuming: watch::Receiver<bool>,
    has_others: &watch::Sender<Option<bool>>,
) {
    let (mut latest, mut times, mut has_warned) = (false, 0, false);
    while is_consuming.wait_for(|&is_consuming| is_consuming).await.is_ok() {
        let known = *has_others.borrow();
        let session = broker.consuming().await;
        let count = async |name| session.consumers(ShortString::try_new(name)?).await;
        let counts: Result<_, LinkError> = async { Ok((count(shared).await?, count(&workers.name).await?)) }.await;
        let seen = match counts {
            Ok((all, Some(ours))) => all.unwrap_or(0) > ours,
            _ if !session.is_alive() => continue,
            _ => {
                times = 0;
                has_others.send_if_modified(|known| known.replace(true) != Some(true));
                if let Err(error) = workers.declare(&session).await {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(%error, "cannot count the workers, so calls are acknowledged before they run");
                    }
                    tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
                }
                tokio::time::sleep(COUNT_EVERY).await;
                continue;
            }
        };
        (latest, times) = (seen, if seen == latest { times.min(CONFIRMATIONS) + 1 } else { 1 });
        if known == Some(seen) {
            tokio::time::sleep(COUNT_EVERY).await;
        } else if times < known.map_or(FIRST_CONFIRMATIONS, |_| CONFIRMATIONS) {
            tokio::time::sleep(CONFIRM_EVERY).await;
        } else {
            has_others.send_replace(Some(seen));
            if seen {
                tracing::info!("another kind of scheduler shares the queue, so calls are acknowledged before they run");
            } else {
                tracing::info!("calls are acknowledged after their answers");
            }
        }
    }
}
