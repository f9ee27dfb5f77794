//! What a request's AMQP properties tell of its age and of its earlier deliveries.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};

use super::envelope::COMPRESSION_HEADER;

/// A classic queue says only whether it has delivered a message before, so we count in a header of our own.
const LOST_DELIVERIES: &str = "x-novasched-lost-deliveries";
/// RabbitMQ can be configured to stamp each message with the time at which it came.
const BROKERS_TIMESTAMP: &str = "timestamp_in_ms";

/// How many deliveries of a message ended without an acknowledgement, before it was last published.
pub fn lost_deliveries(properties: &BasicProperties) -> u32 {
    header(properties, LOST_DELIVERIES).and_then(AMQPValue::as_long_uint).unwrap_or(0)
}

/// The properties for publishing a request again. Any that the broker acts on, such as `user_id`, are left out.
pub fn for_retry(old: &BasicProperties, lost_deliveries: u32) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert(LOST_DELIVERIES.into(), AMQPValue::LongUInt(lost_deliveries));
    for name in [COMPRESSION_HEADER, BROKERS_TIMESTAMP] {
        if let Some(value) = header(old, name) {
            headers.insert(name.into(), value.clone());
        }
    }
    let mut new = BasicProperties::default().with_headers(headers);
    new = old.reply_to().iter().cloned().fold(new, BasicProperties::with_reply_to);
    new = old.correlation_id().iter().cloned().fold(new, BasicProperties::with_correlation_id);
    new = old.message_id().iter().cloned().fold(new, BasicProperties::with_message_id);
    new = old.expiration().iter().cloned().fold(new, BasicProperties::with_expiration);
    new = old.timestamp().iter().copied().fold(new, BasicProperties::with_timestamp);
    old.delivery_mode().iter().copied().fold(new, BasicProperties::with_delivery_mode)
}

/// For how long the sender may still be waiting, at most. `None` if it does not say.
pub fn time_left(properties: &BasicProperties, now: DateTime<Utc>) -> Option<Duration> {
    // To the broker, 0 means "now or never", which says nothing of how long the sender waits.
    let milliseconds =
        properties.expiration().as_ref()?.as_str().parse().ok().filter(|&milliseconds| milliseconds > 0)?;
    let stamped = header(properties, BROKERS_TIMESTAMP).and_then(AMQPValue::as_long_long_int);
    // The property has whole seconds, so the message may be up to a second younger.
    let seconds = properties.timestamp().filter(|&seconds| seconds > 0).and_then(|seconds| i64::try_from(seconds).ok());
    let sent = (stamped.and_then(DateTime::from_timestamp_millis))
        .or_else(|| DateTime::from_timestamp(seconds?.checked_add(1)?, 0));
    let age = sent.map_or(TimeDelta::zero(), |sent| now - sent).to_std().unwrap_or_default();
    Some(Duration::from_millis(milliseconds).saturating_sub(age))
}

fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_800_000_000;

    fn seconds_left(properties: &BasicProperties) -> Option<u64> {
        time_left(properties, DateTime::from_timestamp(NOW as i64, 0).unwrap()).map(|left| left.as_secs())
    }

    #[test]
    fn a_message_is_never_taken_for_older_than_it_is() {
        let minute = || BasicProperties::default().with_expiration("60000".into());
        assert_eq!(seconds_left(&minute()), Some(60));
        for (timestamp, left) in [(NOW - 21, 40), (NOW - 99, 0), (NOW + 9, 60), (NOW * 1000, 60), (0, 60), (!0, 60)] {
            assert_eq!(seconds_left(&minute().with_timestamp(timestamp)), Some(left), "{timestamp}");
        }
        assert_eq!(seconds_left(&BasicProperties::default().with_timestamp(1)), None);
        assert_eq!(seconds_left(&minute().with_expiration("0".into())), None);
    }

    #[test]
    fn a_retry_keeps_the_address_and_the_age_and_nothing_that_the_broker_acts_on() {
        let mut headers = FieldTable::default();
        headers.insert("CC".into(), AMQPValue::Void);
        headers.insert(BROKERS_TIMESTAMP.into(), AMQPValue::LongLongInt((NOW as i64 - 10) * 1000));
        let old = BasicProperties::default().with_headers(headers).with_expiration("60000".into());
        let old = old.with_user_id("caller".into()).with_reply_to("q".into()).with_correlation_id("7".into());
        let new = for_retry(&old, 2);
        assert_eq!((lost_deliveries(&old), lost_deliveries(&new), seconds_left(&new)), (0, 2, Some(50)));
        assert_eq!((new.reply_to(), new.correlation_id()), (old.reply_to(), old.correlation_id()));
        assert!(new.user_id().is_none() && header(&new, "CC").is_none());
    }
}
