//! A time limit like that of Python's sockets: it bounds each silence of the server, and leaves out the name look-up.

use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::sync::watch;
use tokio::time::timeout;

tokio::task_local! {
    /// Whether the exchange is looking up a name. Each message starts its clock again.
    static LOOKING_UP: watch::Sender<bool>;
}

/// The system's resolver, which has time limits of its own. The exchange's clock stands still meanwhile.
pub struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let clock = LOOKING_UP.try_with(Clone::clone).unwrap_or_default();
        Box::pin(async move {
            clock.send_replace(true);
            let found = tokio::net::lookup_host((name.as_str().to_owned(), 0)).await;
            clock.send_replace(false);
            Ok(Box::new(found?) as Addrs)
        })
    }
}

/// Notes that the server has sent something.
pub fn progress() {
    let _ = LOOKING_UP.try_with(|clock| clock.send_replace(false));
}

pub async fn unless_silent_for<T>(patience: Duration, exchange: impl Future<Output = T>) -> Option<T> {
    let (clock, mut is_looking_up) = watch::channel(false);
    let silence =
        async { while timeout(patience, is_looking_up.changed()).await.is_ok() || *is_looking_up.borrow() {} };
    tokio::select! {
        biased;
        outcome = LOOKING_UP.scope(clock, exchange) => Some(outcome),
        () = silence => None,
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_long_silence_ends_an_exchange() {
        let trickle = async |pause| {
            for _ in 0..5 {
                sleep(Duration::from_secs(pause)).await;
                progress();
            }
        };
        assert_eq!(unless_silent_for(Duration::from_secs(3), trickle(2)).await, Some(()));
        assert_eq!(unless_silent_for(Duration::from_secs(3), trickle(4)).await, None);
    }
}
