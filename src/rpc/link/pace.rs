//! How soon to try the broker again, and how often to say so.

use std::time::Duration;

use tokio::time::Instant;

use super::LinkError;
use crate::retry::Backoff;
use crate::rpc::BrokerOptions;

const REPEAT_WARNING_AFTER: Duration = Duration::from_secs(30);

/// An outage can end at any moment, and calls are lost until our queues are back. So the pauses stay short during
/// one, and grow long only while the broker refuses us.
pub struct Pace {
    outage: Backoff,
    refusal: Backoff,
    warned: Option<(String, Instant)>,
}

impl Pace {
    pub fn new(first: Duration, options: &BrokerOptions) -> Self {
        Self {
            outage: Backoff::new(first, options.first_retry.min(options.longest_retry)),
            refusal: Backoff::new(first, options.longest_retry),
            warned: None,
        }
    }

    pub async fn wait(&mut self, error: &LinkError) {
        if error.needs_an_operator() { &mut self.refusal } else { &mut self.outage }.wait().await;
    }

    /// False if the same error was worth a warning a moment ago.
    pub fn is_news(&mut self, error: &LinkError) -> bool {
        let is_known = |(text, at): &(String, Instant)| *text == error.text && at.elapsed() < REPEAT_WARNING_AFTER;
        let is_news = !self.warned.as_ref().is_some_and(is_known);
        if is_news {
            self.warned = Some((error.text.clone(), Instant::now()));
        }
        is_news
    }

    pub fn reset(&mut self) {
        self.outage.reset();
        self.refusal.reset();
        self.warned = None;
    }
}
