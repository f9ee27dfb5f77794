//! An event's fields, and the one line that they become.

use std::fmt::{self, Write};

use chrono::{SecondsFormat, Utc};
use indexmap::IndexMap;
use serde_json::{Map, Value};
use tracing::Metadata;
use tracing::field::{Field, Visit};

/// Text from a request may run to megabytes, and could fill the log's disk.
const LONGEST_TEXT: usize = 4096;
const USUAL_LINE: usize = 512;

/// A later value replaces an earlier one of the same name.
#[derive(Default)]
pub struct Fields(IndexMap<&'static str, Value>);

impl Fields {
    pub fn inherit(&mut self, outer: &Self) {
        self.0.extend(outer.0.iter().map(|(&name, value)| (name, value.clone())));
    }

    pub fn request_id(&self) -> Option<String> {
        self.0.get("request_id")?.as_str().map(String::from)
    }

    /// `<time> <pid> <LEVEL> <module> [<request id>] <message> <name>=<value>…`
    pub fn text(mut self, metadata: &Metadata<'_>) -> String {
        let mut line = String::with_capacity(USUAL_LINE);
        let _ = write!(line, "{} {} {} {} ", now(), std::process::id(), metadata.level(), metadata.target());
        if let Some(id) = self.0.shift_remove("request_id") {
            let _ = write!(line, "[{}] ", Word(&id));
        }
        if let Some(Value::String(message)) = self.0.shift_remove("message") {
            line.push_str(&message);
        }
        for (name, value) in &self.0 {
            let _ = write!(line, " {name}={}", Word(value));
        }
        finish(line)
    }

    pub fn json(self, metadata: &Metadata<'_>) -> String {
        let mut object = Map::new();
        object.insert("timestamp".to_owned(), now().into());
        object.insert("pid".to_owned(), std::process::id().into());
        object.insert("level".to_owned(), metadata.level().as_str().into());
        object.insert("target".to_owned(), metadata.target().into());
        for (name, value) in self.0 {
            let name = if object.contains_key(name) { format!("field.{name}") } else { name.to_owned() };
            object.insert(name, value);
        }
        finish(Value::Object(object).to_string())
    }
}

fn now() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// Escapes whatever could end the line, drive a terminal or reorder text, in a way that also suits JSON strings.
fn finish(text: String) -> String {
    // Nearly every line is printable ASCII, and this loop is vectorised.
    if text.bytes().fold(true, |so_far, byte| so_far & matches!(byte, b' '..=b'~')) {
        return text + "\n";
    }
    let mut line = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        match c {
            '\n' => line.push_str("\\n"),
            c if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
                let _ = write!(line, "\\u{:04x}", u32::from(c));
            }
            c => line.push(c),
        }
    }
    line.push('\n');
    line
}

/// A value, quoted if it could otherwise pass for several fields.
struct Word<'a>(&'a Value);

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needs_quotes = |c: char| c.is_whitespace() || matches!(c, '"' | '=' | '\\' | ']');
        match self.0 {
            Value::String(text) if !text.is_empty() && !text.contains(needs_quotes) => f.write_str(text),
            other => write!(f, "{other}"),
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.insert(field.name(), format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        let kept = &value[..value.floor_char_boundary(LONGEST_TEXT)];
        let mark = if kept.len() < value.len() { "..." } else { "" };
        self.0.insert(field.name(), [kept, mark].concat().into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.insert(field.name(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name(), value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.insert(field.name(), value.into());
    }
}
