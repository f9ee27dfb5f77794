//! Reads JSON that may hold secrets: an error says what is wrong and where, and never quotes a value.

use std::fmt;

use serde::Deserialize;
use serde_json::error::Category;
use uuid::Uuid;

use crate::model::Fault;

/// Parses `text`, which the error calls `what`.
pub fn parse<'a, T: Deserialize<'a>>(what: &str, text: &'a str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(|error| malformed(what, describe(&error, text)))
}

/// [`parse`] for text that is known to be a JSON object, so that only its keys and values can be wrong.
pub fn fields<'a, T: Deserialize<'a>>(what: &str, text: &'a str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(|error| invalid(what, describe(&error, text)))
}

pub fn invalid(what: &str, cause: impl fmt::Display) -> Fault {
    let sentence = format!("Invalid {what}: {cause}");
    Fault::invalid(if sentence.ends_with('?') { sentence } else { sentence + "." })
}

pub fn malformed(what: &str, cause: impl fmt::Display) -> Fault {
    Fault::invalid(format!("Malformed {what}: {cause}."))
}

fn describe(error: &serde_json::Error, text: &str) -> String {
    let full = error.to_string();
    let message = full.rsplit_once(" at line ").map_or(full.as_str(), |(message, _)| message);
    if error.classify() != Category::Data || message.starts_with("missing field") {
        return message.to_owned();
    }
    let quotes_value = ["invalid type", "invalid value", "unknown variant"].iter().any(|s| message.starts_with(s));
    let cause = match message.rsplit_once(", expected ") {
        Some((_, expected)) if quotes_value => format!("expected {expected}"),
        _ if quotes_value => "unexpected value".to_owned(),
        _ => without_quotations(message),
    };
    match key_before(text, error.line(), error.column()) {
        Some(key) => format!("{cause} (at or after `{key}`)"),
        None => cause,
    }
}

/// Blanks all from the first double quote to the last, unless that is a mere class name or version.
fn without_quotations(message: &str) -> String {
    let Some((before, rest)) = message.split_once('"') else { return message.to_owned() };
    let (quoted, after) = rest.rsplit_once('"').unwrap_or((rest, ""));
    let is_version = quoted.len() < 8 && quoted.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if is_version { message.to_owned() } else { format!("{before}something else{after}") }
}

/// The last key before a position, if it looks like the name of a field.
fn key_before(text: &str, line: usize, column: usize) -> Option<&str> {
    let line_start: usize = text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
    let (before_colon, _) = text[..text.floor_char_boundary(line_start + column)].rsplit_once("\":")?;
    let (_, key) = before_colon.rsplit_once('"')?;
    let is_name = (1..=40).contains(&key.len()) && key.bytes().all(|b| b.is_ascii_lowercase() || b"_.".contains(&b));
    is_name.then_some(key)
}

/// For a field that must be a UUID. Nova checks few of its own, so most other fields tolerate any text.
pub fn uuid(what: &str, text: &str) -> Result<Uuid, Fault> {
    Uuid::try_parse(text).map_err(|_| Fault::invalid(format!("{what} is not a UUID.")))
}
