//! How Python reads and prints values. Operators' metadata and users' extra specs were written against these rules.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::num::IntErrorKind;

use serde_json::Value;

/// `str.isspace`, which also takes the four ASCII separators.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

/// The stripped items of a comma-separated value.
pub fn comma_items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(|item| item.trim_matches(is_space))
}

/// `float(text)`, which may be infinite or NaN.
pub fn float(text: &str) -> Option<f64> {
    bare_number(text)?.parse().ok()
}

/// `int(text)`, held to the range of the type.
pub fn int(text: &str) -> Option<i64> {
    let text = bare_number(text)?;
    let is_digits = || text.bytes().skip(1).all(|byte| byte.is_ascii_digit());
    text.parse().map_or_else(
        |error: std::num::ParseIntError| match error.kind() {
            IntErrorKind::PosOverflow if is_digits() => Some(i64::MAX),
            IntErrorKind::NegOverflow if is_digits() => Some(i64::MIN),
            _ => None,
        },
        Some,
    )
}

/// Drops the spaces around a number and the underscores between its digits.
fn bare_number(text: &str) -> Option<Cow<'_, str>> {
    let text = text.trim();
    if !text.contains('_') {
        return Some(text.into());
    }
    let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    let all_separate = text.match_indices('_').all(|(at, _)| at > 0 && is_digit(at - 1) && is_digit(at + 1));
    all_separate.then(|| text.replace('_', "").into())
}

/// oslo's `bool_from_string`: anything that is not a yes is a no.
pub fn is_yes(text: &str) -> bool {
    let text = text.trim_matches(is_space);
    ["1", "t", "true", "on", "y", "yes"].iter().any(|yes| text.eq_ignore_ascii_case(yes))
}

/// `bool(value)`.
pub fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
    }
}

/// `left == right`, where `True` is 1 and so is 1.0.
pub fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Null, Value::Null) => true,
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| equal(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            let is_in_right = |(key, item)| right.get::<String>(key).is_some_and(|other| equal(item, other));
            left.len() == right.len() && left.iter().all(is_in_right)
        }
        _ => order(left, right) == Some(Ordering::Equal),
    }
}

/// How `<` sees two values. `None` where it raises a `TypeError`.
pub fn order(left: &Value, right: &Value) -> Option<Ordering> {
    let whole = |value: &Value| value.as_i64().or(value.as_bool().map(i64::from));
    let real = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Array(left), Value::Array(right)) => {
            match left.iter().zip(right).find(|(left, right)| !equal(left, right)) {
                Some((left, right)) => order(left, right),
                None => Some(left.len().cmp(&right.len())),
            }
        }
        _ => match (whole(left), whole(right)) {
            (Some(left), Some(right)) => Some(left.cmp(&right)),
            _ => real(left)?.partial_cmp(&real(right)?),
        },
    }
}

/// `str(value)`.
pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => print(other, scalar_repr).into(),
    }
}

/// `json.dumps(value)`, with Python's spacing.
pub fn json_text(value: &Value) -> String {
    print(value, Value::to_string)
}

fn print(value: &Value, scalar: fn(&Value) -> String) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| print(item, scalar)).collect::<Vec<_>>().join(", "))
        }
        Value::Object(entries) => {
            let entry =
                |(key, item): (&String, _)| format!("{}: {}", scalar(&key.as_str().into()), print(item, scalar));
            format!("{{{}}}", entries.iter().map(entry).collect::<Vec<_>>().join(", "))
        }
        _ => scalar(value),
    }
}

fn scalar_repr(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(number) => {
            number.as_f64().filter(|_| number.is_f64()).map_or_else(|| number.to_string(), float_repr)
        }
        Value::String(text) => string_repr(text),
        other => other.to_string(),
    }
}

/// Rust turns to an exponent at the same sizes as Python, but does not sign or pad it.
fn float_repr(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

/// `repr(text)`.
pub fn string_repr(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut repr = String::from(quote);
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' | '\\' => repr.extend(c.escape_default()),
            _ if c == quote => repr.extend(['\\', c]),
            _ if c.is_control() => repr.push_str(&format!("\\x{:02x}", u32::from(c))),
            _ => repr.push(c),
        }
    }
    repr.push(quote);
    repr
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_are_read_as_python_reads_them() {
        for (text, as_float, as_int) in [
            (" 12\n", Some(12.0), Some(12)),
            ("+1_000", Some(1000.0), Some(1000)),
            ("-.5e1", Some(-5.0), None),
            ("2.0", Some(2.0), None),
            ("Infinity", Some(f64::INFINITY), None),
            ("99999999999999999999", Some(1e20), Some(i64::MAX)),
            ("99999999999999999999x", None, None),
            ("1__0", None, None),
            ("_1", None, None),
            ("0x10", None, None),
            ("1,2", None, None),
            ("", None, None),
        ] {
            assert_eq!((float(text), int(text)), (as_float, as_int), "{text:?}");
        }
    }

    #[test]
    fn values_are_printed_as_python_prints_them() {
        for (value, printed) in [
            (json!("it's"), "it's"),
            (json!(true), "True"),
            (json!(1), "1"),
            (json!([1.0, 0.0001, 0.00001, 1e15, 1.5e16]), "[1.0, 0.0001, 1e-05, 1000000000000000.0, 1.5e+16]"),
            (json!(["aes", "it's", "'\"\n", null]), r#"['aes', "it's", '\'"\n', None]"#),
            (json!({"b": {"c": false}, "a": []}), "{'b': {'c': False}, 'a': []}"),
        ] {
            assert_eq!(text(&value), printed);
        }
        assert_eq!(json_text(&json!({"b": [1, true], "a": "x"})), r#"{"b": [1, true], "a": "x"}"#);
    }
}
