//! Mistakes in a cloud file, and where they are.

use std::fmt::Display;
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_saphyr::{Error, Spanned};

use crate::model::suggest::unknown;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Counts from 1; 0 stands for the file as a whole.
    pub line: u64,
    pub message: String,
}

impl Problem {
    pub fn new(line: u64, message: impl Display) -> Self {
        Self { line, message: message.to_string() }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        use serde_saphyr::MessageFormatter;
        let message = match error.original_error() {
            Error::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected.iter().copied()),
            Error::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected.iter().copied()),
            Error::SerdeMissingField { field, .. } => format!("`{field}` is missing here; add it"),
            Error::InvalidScalar { ty, .. } if ty.starts_with('u') => "write a whole number here, 0 or more".into(),
            Error::InvalidScalar { ty, .. } if ty.starts_with('i') => "write a whole number here".into(),
            Error::InvalidScalar { ty, .. } if ty.starts_with('f') => "write a number here, such as 1.5".into(),
            Error::InvalidScalar { ty, .. } if ty.starts_with('b') => "write true or false here".into(),
            Error::Unexpected { expected: "sequence start", .. } => "write a list here, as [a, b] or with `- `".into(),
            Error::Unexpected { expected: "mapping start", .. } => "write `key: value` pairs here".into(),
            Error::Unexpected { expected: "string scalar", .. } => {
                "write one value here; quote it if it has brackets".into()
            }
            other => serde_saphyr::UserMessageFormatter.format_message(other).into_owned(),
        };
        Self::new(error.location().map_or(0, |location| location.line()), message)
    }
}

/// A value with its line in the file, for error messages. The line is neither compared nor written.
#[derive(Clone, Debug, Default)]
pub struct At<T> {
    value: T,
    pub line: u64,
}

impl<T> At<T> {
    pub fn problem(&self, message: impl Display) -> Problem {
        Problem::new(self.line, message)
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> At<U> {
        At { value: change(self.value), line: self.line }
    }

    pub fn value_mut(&mut self) -> &mut T {
        &mut self.value
    }

    pub fn into_value(self) -> T {
        self.value
    }
}

impl<T> From<T> for At<T> {
    fn from(value: T) -> Self {
        Self { value, line: 0 }
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: PartialEq> PartialEq for At<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Serialize> Serialize for At<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Spanned::deserialize(deserializer).map(|spanned| Self { line: spanned.referenced.line(), value: spanned.value })
    }
}
