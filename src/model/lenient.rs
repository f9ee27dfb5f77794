//! Deserializers that accept as much as Nova's fields, or JSON Schema's types, do.

use std::collections::BTreeMap;
use std::fmt;

use chrono::{NaiveDate, NaiveDateTime};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::{Labels, Name, Selector, Timestamp};

/// A value of one of Nova's string fields, which take numbers and booleans too and print them as Python does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = String;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_str<E>(self, value: &str) -> Result<String, E> {
                Ok(value.to_owned())
            }

            fn visit_bool<E>(self, value: bool) -> Result<String, E> {
                Ok(if value { "True" } else { "False" }.to_owned())
            }

            fn visit_i64<E>(self, value: i64) -> Result<String, E> {
                Ok(value.to_string())
            }

            fn visit_u64<E>(self, value: u64) -> Result<String, E> {
                Ok(value.to_string())
            }

            fn visit_f64<E>(self, value: f64) -> Result<String, E> {
                Ok(format!("{value:?}"))
            }
        }

        deserializer.deserialize_any(Visitor).map(Self)
    }
}

/// For `#[serde(default, deserialize_with)]` on a field where null, unset and empty mean the same.
pub fn or_default<'de, T: Default + Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// For `#[serde(skip_serializing_if)]`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// To JSON Schema, 4.0 is a whole number too.
pub fn optional_whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    let is_whole = |number: &f64| number.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(number);
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(None),
        Value::String(_) => Err(de::Error::custom("write a whole number without quotes")),
        other => (other.as_f64().filter(is_whole).map(|number| Some(number as u32)))
            .ok_or_else(|| de::Error::custom(format!("write a whole number from 0 to {}", u32::MAX))),
    }
}

pub fn labels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    let labels: BTreeMap<Name, Value> = or_default(deserializer)?;
    labels.into_iter().map(|(key, value)| Ok((key, label(value)?))).collect()
}

/// Each label has one value, or a list.
pub fn selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Selector, D::Error> {
    let values = |value| match value {
        Value::Array(values) if !values.is_empty() => values.into_iter().map(label).collect(),
        Value::Array(_) => Err(de::Error::custom("a label's list of values is empty")),
        one => label(one).map(|value| vec![value]),
    };
    let labels: BTreeMap<Name, Value> = or_default(deserializer)?;
    labels.into_iter().map(|(key, value)| Ok((key, values(value)?))).collect()
}

/// Numbers and booleans are spelt as in a cloud file, so that `true` here selects `true` there.
fn label<E: de::Error>(value: Value) -> Result<Name, E> {
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string().into()),
        _ => Err(E::custom("a label's value is a string")),
    }
}

/// JSON puts every key in quotes, and a reader of YAML then takes a number for text.
pub fn numbered<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<u16, u16>, D::Error> {
    let by_text = BTreeMap::<String, u16>::deserialize(deserializer)?;
    by_text.into_iter().map(|(key, value)| Ok((key.parse().map_err(serde::de::Error::custom)?, value))).collect()
}

/// A date in ISO 8601, with or without a time. It is in UTC unless it says otherwise.
pub fn time(text: &str) -> Option<Timestamp> {
    let clock = |format| NaiveDateTime::parse_from_str(&text.replace('T', " "), format).ok();
    let in_utc =
        clock("%F %T%.f").or_else(|| clock("%F %R")).or_else(|| text.parse::<NaiveDate>().ok().map(Into::into));
    in_utc.map(|time| time.and_utc()).or_else(|| text.parse().ok())
}
