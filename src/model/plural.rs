//! Counts and lists in words.

use std::borrow::Borrow;
use std::fmt::Display;

/// Such as "1 host" and "2 hosts".
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Such as "a, b" and, where there are more than `most`, "a, b, ...".
pub fn first_few(names: &[impl Borrow<str>], most: usize) -> String {
    let more = if names.len() > most { ", ..." } else { "" };
    names[..names.len().min(most)].join(", ") + more
}
