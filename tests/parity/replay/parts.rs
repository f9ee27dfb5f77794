//! The oracles that judge one part each. Their recordings hold what the driver was asked, and what it answered.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::recording;
use crate::driver::{candidates, fitting, translation};

#[derive(Deserialize)]
struct Line {
    question: Box<RawValue>,
    answer: Map<String, Value>,
}

/// Compares each part of each recorded answer. `same` is given the recorded part, and then the new one.
fn replay(oracle: &str, fewest: usize, answer: impl Fn(&str) -> Value, same: impl Fn(&Value, &Value) -> bool) {
    let lines: Vec<Line> = recording::read(oracle);
    assert!(lines.len() >= fewest, "only {} cases", lines.len());
    let mut differences = Vec::new();
    for (number, Line { question, answer: recorded }) in lines.iter().enumerate() {
        let ours = answer(question.get());
        let differs = |(part, value): &(&String, &Value)| !ours.get(part).is_some_and(|ours| same(value, ours));
        differences.extend(recorded.iter().find(differs).map(|(part, value)| {
            format!("case {number}, {part}:\n  recorded: {value}\n  now: {}\n  question: {question}", ours[part])
        }));
    }
    recording::assert_none(oracle, &differences);
}

#[test]
fn the_candidates_are_placements() {
    // Placement's order means nothing.
    let sorted = |list: &Value| {
        let mut texts: Vec<String> = list.as_array().unwrap().iter().map(Value::to_string).collect();
        texts.sort();
        texts
    };
    let same = |recorded: &Value, tree: &Value| {
        let recorded = sorted(recorded);
        recorded == sorted(&tree["candidates"]) && tree["retained"] == !recorded.is_empty()
    };
    replay("candidates", 500, |question| candidates::answer(question).unwrap(), same);
}

#[test]
fn instances_are_sized_fitted_and_counted_as_nova_does() {
    let answer = |question: &str| {
        let mut answer = fitting::answer(question).unwrap();
        answer["fits"] = answer["misfit"].is_null().into();
        answer
    };
    replay("fitting", 4500, answer, Value::eq);
}

#[test]
fn queries_replies_exceptions_and_notifications_are_novas() {
    replay("translation", 300, |question| translation::answer(question).unwrap(), Value::eq);
}
