//! Text for a terminal. Names come from users, so control characters and right-to-left marks are escaped.

use std::fmt::Display;

use comfy_table::{Table, presets};
use serde::Serialize;

use crate::model::Labels;

fn is_unsafe(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with control characters spelt out.
pub fn clean(text: impl Display) -> String {
    let mut line = String::new();
    for letter in text.to_string().chars() {
        match is_unsafe(letter) {
            true => line.extend(letter.escape_default()),
            false => line.push(letter),
        }
    }
    line
}

pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string_pretty(value).map(clean_json)
}

pub fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(value).map(clean_json)
}

/// JSON itself escapes only the first 32 control characters.
fn clean_json(json: String) -> String {
    let mut clean = String::with_capacity(json.len());
    for letter in json.chars() {
        match letter != '\n' && is_unsafe(letter) {
            true => clean += &format!("\\u{:04x}", u32::from(letter)),
            false => clean.push(letter),
        }
    }
    clean
}

pub fn table<Row: IntoIterator<Item = String>>(
    header: impl IntoIterator<Item = impl Display>,
    rows: impl IntoIterator<Item = Row>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.into_iter().map(clean).collect::<Vec<_>>());
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(clean).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A variant of an enum, as JSON spells it.
pub fn word(variant: &impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|word| word.as_str().map(String::from)).unwrap_or_default()
}

pub fn pairs(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}

/// A heading with its lines indented under it. `None` if there are no lines.
pub fn section(heading: &str, lines: impl IntoIterator<Item = String>) -> Option<String> {
    let body: String = lines.into_iter().map(|line| format!("\n  {}", clean(line))).collect();
    (!body.is_empty()).then(|| clean(heading) + &body)
}

pub fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\u{1b}[2J\n\u{9b}\u{202e}";

    #[test]
    fn control_characters_are_spelt_out_in_text_and_in_json() {
        assert_eq!(clean(HOSTILE), r"é\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(table(["NAME"], [[HOSTILE.to_owned()]]), format!("NAME\n{}", clean(HOSTILE)));
        let json = json(&HOSTILE).unwrap();
        assert!(!json.contains(is_unsafe), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
