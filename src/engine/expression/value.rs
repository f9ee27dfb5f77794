//! The values of a running expression, and the ways in which it can have none.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

/// Checking has settled each value's type, so the accessors need no way to fail.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    Number(f64),
    Text(Text<'a>),
    List(Rc<Vec<Value<'a>>>),
    Map(Rc<BTreeMap<Text<'a>, Value<'a>>>),
}

impl<'a> Value<'a> {
    pub fn text(text: &'a str) -> Self {
        Self::Text(Text::Lent(text))
    }

    pub fn made(text: String) -> Self {
        Self::Text(Text::Made(text.into()))
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(Rc::new(items.into_iter().collect()))
    }

    pub fn texts(items: impl IntoIterator<Item = &'a str>) -> Self {
        Self::list(items.into_iter().map(Self::text))
    }

    pub fn map(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Map(Rc::new(entries.into_iter().map(|(key, value)| (Text::Lent(key), value)).collect()))
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    pub fn number(&self) -> f64 {
        if let Self::Number(number) = self { *number } else { 0.0 }
    }

    pub fn str(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// A list's items, or a map's keys.
    pub fn members(&self) -> impl Iterator<Item = Self> {
        let map = if let Self::Map(map) = self { Some(map) } else { None };
        self.items().iter().cloned().chain(map.into_iter().flat_map(|map| map.keys().cloned().map(Self::Text)))
    }

    pub fn get(&self, key: &Self) -> Option<Self> {
        match (self, key) {
            (Self::List(items), Self::Number(at)) if *at >= 0.0 && at.fract() == 0.0 => {
                items.get(*at as usize).cloned()
            }
            (Self::Map(map), Self::Text(key)) => map.get(&**key).cloned(),
            _ => None,
        }
    }

    /// The steps that it takes to go through all of it.
    pub fn bulk(&self) -> u64 {
        const BYTES_A_STEP: usize = 64;
        match self {
            Self::Bool(_) | Self::Number(_) => 0,
            Self::Text(text) => (text.len() / BYTES_A_STEP) as u64,
            Self::List(items) => items.iter().map(|item| 1 + item.bulk()).sum(),
            Self::Map(map) => map.values().map(|value| 1 + value.bulk()).sum(),
        }
    }
}

/// A string that is copied without allocating.
#[derive(Clone, Debug)]
pub enum Text<'a> {
    Lent(&'a str),
    Made(Rc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Lent(text) => text,
            Self::Made(text) => text,
        }
    }
}

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq for Text<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Text<'_> {}

impl PartialOrd for Text<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Text<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

/// It names no value, since causes become labels of metrics and a tenant may have chosen the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("no such key or index")]
    Missing,
    #[error("division by zero, or a number too large")]
    NotFinite,
    #[error("the string is not a number")]
    NotANumber,
    #[error("it takes too many steps")]
    TooCostly,
    #[error("the host's provider has not been read from Placement")]
    NoProvider,
    /// Only while a rule is asked what it would say of an empty host.
    #[error("an empty host's metrics are unknown")]
    Unforeseeable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub problem: Problem,
    /// The offset in the source.
    pub at: u32,
}

impl Problem {
    pub fn at(self, offset: usize) -> Failure {
        Failure { problem: self, at: offset as u32 }
    }
}
