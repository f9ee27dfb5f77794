//! Counts in words.

use std::fmt::Display;

/// Such as "1 host" and "2 hosts".
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
