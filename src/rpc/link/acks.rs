//! Acknowledges a channel's messages, many in one frame where that covers no message that is still being served.

use std::sync::Arc;

use futures_util::future::try_join_all;
use lapin::Channel;
use lapin::options::BasicAckOptions;
use lapin::types::DeliveryTag;

use super::bundles::Bundles;
use super::within;

pub(super) struct Acks {
    pub channel: Channel,
    bundles: Bundles<(), DeliveryTag, bool>,
    /// Locked while frames are sent, since the broker closes a channel on which a message is acknowledged twice.
    acked: tokio::sync::Mutex<Acked>,
}

impl Acks {
    pub fn new(channel: Channel) -> Arc<Self> {
        Arc::new(Self { channel, bundles: Bundles::default(), acked: Default::default() })
    }

    /// Returns whether the acknowledgement was sent.
    pub async fn ack(self: &Arc<Self>, tag: DeliveryTag) -> bool {
        let acks = self.clone();
        let send = async move |tags: Vec<DeliveryTag>| {
            let (count, mut acked) = (tags.len(), acks.acked.lock().await);
            let send = |(tag, multiple)| acks.channel.basic_ack(tag, BasicAckOptions { multiple });
            vec![within(try_join_all(acked.frames(tags).into_iter().map(send))).await.is_ok(); count]
        };
        self.bundles.join((), tag, send).await == Some(true)
    }
}

/// A channel numbers its deliveries from 1, so these two figures tell when none is missing.
#[derive(Default)]
struct Acked {
    count: u64,
    highest: DeliveryTag,
}

impl Acked {
    /// Each frame's tag, and whether it stands for all lower ones too.
    fn frames(&mut self, mut tags: Vec<DeliveryTag>) -> Vec<(DeliveryTag, bool)> {
        tags.sort_unstable();
        let mut frames = Vec::new();
        for tag in tags {
            (self.count, self.highest) = (self.count + 1, self.highest.max(tag));
            let none_is_missing = self.count == self.highest;
            if none_is_missing {
                frames.clear();
            }
            frames.push((tag, none_is_missing));
        }
        frames
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_run_takes_one_frame_unless_an_earlier_message_is_still_being_served() {
        let mut acked = Acked::default();
        assert_eq!(acked.frames(vec![2, 1, 3, 5]), [(3, true), (5, false)]);
        assert_eq!(acked.frames(vec![6, 7]), [(6, false), (7, false)]);
        assert_eq!(acked.frames(vec![8, 4, 9]), [(9, true)]);
    }

    #[test]
    fn the_broker_forgets_exactly_the_messages_that_are_done() {
        for seed in 0..500 {
            let (mut rng, mut acked) = (fastrand::Rng::with_seed(seed), Acked::default());
            let mut serving: Vec<DeliveryTag> = (1..=40).collect();
            let mut at_the_broker = BTreeSet::from_iter(serving.clone());
            while !serving.is_empty() {
                let count = rng.usize(1..=serving.len().min(6));
                let done = (0..count).map(|_| serving.remove(rng.usize(..serving.len().min(3)))).collect();
                for (tag, multiple) in acked.frames(done) {
                    assert!(at_the_broker.remove(&tag), "seed {seed}: {tag} is acknowledged twice");
                    at_the_broker.retain(|other| !multiple || *other > tag);
                }
                assert!(at_the_broker.iter().eq(&serving), "seed {seed}");
            }
        }
    }
}
