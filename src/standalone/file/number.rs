//! Numbers, which templates and form tools often put in quotes.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};

/// For a number inside a map or an `At`, where `deserialize_with` cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Whole(#[serde(deserialize_with = "whole")] pub u32);

/// Reads a `u32`, or an optional one.
pub fn whole<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    read(deserializer, "a whole number, from 0 to 4294967295")
}

pub fn ratio<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    read(deserializer, "a number, such as 1.5")
}

fn read<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D, wanted: &str) -> Result<T, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    let number = text.as_deref().unwrap_or("null").replace('_', "");
    // As in JSON Schema, 4.0 is a whole number.
    serde_json::from_str(number.strip_suffix(".0").unwrap_or(&number))
        .map_err(|_| D::Error::custom(format!("{:?} will not do; write {wanted}", text.unwrap_or_default())))
}
