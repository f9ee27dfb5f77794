//! JsonFilter: the host meets the `query` hint, such as `["and", [">=", "$free_ram_mb", 1024], ["=", "$host", "a"]]`.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::Value;

use super::support::attributes::{self, Attribute, Subject};
use super::support::faulty::Faulty;
use super::support::hints;
use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Fault, Mappings, Node, Reason, python};

// Any user can send a query, and it runs on every host. These leave room for a list of several hundred host names.
const MAX_BYTES: usize = 32 * 1024;
const MAX_DEPTH: usize = 32;
const MAX_TERMS: usize = 1024;

struct JsonQuery<'a> {
    fleet: &'a Fleet,
    root: Term,
    /// What the query reads of a host, each once.
    attributes: Vec<(String, Attribute)>,
}

enum Term {
    /// A null is dropped from its list, as is a variable without a value.
    Constant(Value),
    /// A position in [`JsonQuery::attributes`], and the keys to follow from there.
    Variable(usize, Vec<String>),
    Stat(String),
    Call(Operator, Vec<Term>),
}

#[derive(Clone, Copy)]
enum Operator {
    Equal,
    Order(fn(Ordering) -> bool),
    In,
    Not,
    Or,
    And,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let text = match hints::single(context.request, "query") {
        Ok(None | Some("")) => return Ok(None),
        Ok(Some(text)) => text,
        Err(faulty) => return ready(faulty),
    };
    if text.len() > MAX_BYTES {
        return Err(Fault::invalid(complaint(&format!("is longer than {MAX_BYTES} bytes"))));
    }
    let parsed = match serde_json::from_str(text) {
        Ok(parsed) => parsed,
        Err(error) => return ready(Faulty(complaint(&format!("cannot be read as JSON: {error}")))),
    };
    check_size(&parsed, 0, &mut 0).map_err(|why| Fault::invalid(complaint(&why)))?;
    let mut attributes = Vec::new();
    match parsed {
        _ if !python::is_truthy(&parsed) => Ok(None),
        Value::Array(_) => match Term::compile(parsed, &mut attributes) {
            Ok(root) => ready(JsonQuery { fleet: context.fleet, root, attributes }),
            Err(faulty) => ready(faulty),
        },
        _ => ready(Faulty(complaint("must be a list"))),
    }
}

fn complaint(why: &str) -> String {
    format!("The scheduler hint query {why}.")
}

fn check_size(value: &Value, depth: usize, terms: &mut usize) -> Result<(), String> {
    *terms += 1;
    if depth > MAX_DEPTH {
        return Err(format!("is nested more than {MAX_DEPTH} deep"));
    }
    if *terms > MAX_TERMS {
        return Err(format!("has more than {MAX_TERMS} terms"));
    }
    let items = value.as_array().into_iter().flatten();
    let entries = value.as_object().into_iter().flat_map(|entries| entries.values());
    items.chain(entries).try_for_each(|inner| check_size(inner, depth + 1, terms))
}

impl Term {
    fn compile(value: Value, attributes: &mut Vec<(String, Attribute)>) -> Result<Self, Faulty> {
        Ok(match value {
            Value::Array(items) => {
                let mut items = items.into_iter();
                let Some(name) = items.next() else { return Ok(Self::Constant(true.into())) };
                let operator = name.as_str().and_then(Operator::named).ok_or_else(|| {
                    Faulty(complaint("has a list that does not start with =, <, >, <=, >=, in, not, or or and"))
                })?;
                Self::Call(operator, items.map(|item| Self::compile(item, attributes)).collect::<Result<_, _>>()?)
            }
            Value::String(text) if text.is_empty() => Self::Constant(Value::Null),
            Value::String(text) if text.starts_with('$') => Self::variable(&text[1..], attributes),
            constant => Self::Constant(constant),
        })
    }

    fn variable(path: &str, attributes: &mut Vec<(String, Attribute)>) -> Self {
        let mut steps = path.split('.').map(str::to_owned);
        let name = steps.next().unwrap_or_default();
        let keys: Vec<_> = steps.collect();
        if let ("stats", [key]) = (name.as_str(), &keys[..]) {
            return Self::Stat(key.clone());
        }
        let Some(attribute) = Attribute::named(&name) else { return Self::Constant(Value::Null) };
        let position = attributes.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            attributes.push((name, attribute));
            attributes.len() - 1
        });
        Self::Variable(position, keys)
    }

    /// As in Nova, `and` and `or` work out all their arguments, so a fault in any of them counts.
    fn evaluate<'v>(&'v self, node: &Node, variables: &'v [Value]) -> Result<Cow<'v, Value>, Fault> {
        Ok(match self {
            Self::Constant(value) => Cow::Borrowed(value),
            Self::Stat(key) => Cow::Owned(attributes::stat(node, key).into()),
            Self::Variable(position, keys) => {
                Cow::Borrowed(keys.iter().try_fold(&variables[*position], |value, key| match value {
                    Value::Null | Value::Object(_) => Ok(&value[key]),
                    _ => Err(Fault::invalid(complaint("looks for a key in a variable that is not a dictionary"))),
                })?)
            }
            Self::Call(operator, terms) => {
                let arguments = terms.iter().map(|term| term.evaluate(node, variables));
                let present = arguments.filter(|argument| !argument.as_ref().is_ok_and(|value| value.is_null()));
                Cow::Owned(operator.apply(&present.collect::<Result<Vec<_>, _>>()?)?)
            }
        })
    }
}

impl Operator {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "=" => Self::Equal,
            "<" => Self::Order(Ordering::is_lt),
            "<=" => Self::Order(Ordering::is_le),
            ">" => Self::Order(Ordering::is_gt),
            ">=" => Self::Order(Ordering::is_ge),
            "in" => Self::In,
            "not" => Self::Not,
            "or" => Self::Or,
            "and" => Self::And,
            _ => return None,
        })
    }

    fn apply(self, arguments: &[Cow<'_, Value>]) -> Result<Value, Fault> {
        let mut truths = arguments.iter().map(|argument| python::is_truthy(argument));
        Ok(Value::Bool(match (self, arguments) {
            // A list, which inside another call is true whenever it is not empty.
            (Self::Not, _) => return Ok(truths.map(|truth| !truth).collect()),
            (Self::Or, _) => truths.any(|truth| truth),
            (Self::And, _) => truths.all(|truth| truth),
            (_, [] | [_]) => false,
            (Self::Equal, [first, rest @ ..]) => rest.iter().all(|other| python::equal(first, other)),
            (Self::In, [first, rest @ ..]) => rest.iter().any(|other| python::equal(first, other)),
            (Self::Order(accepts), [first, rest @ ..]) => {
                let verdicts = rest.iter().map(|other| python::order(first, other).map(accepts));
                let verdict = verdicts.reduce(|so_far, next| Some(so_far? & next?)).flatten();
                verdict.ok_or_else(|| {
                    Fault::invalid(complaint("orders values of unlike types, such as text and a number"))
                })?
            }
        }))
    }
}

impl JsonQuery<'_> {
    fn is_met_by(&self, subject: Subject) -> Result<bool, Fault> {
        let variables: Vec<_> = self.attributes.iter().map(|(_, attribute)| attribute.read(subject)).collect();
        Ok(match &*self.root.evaluate(subject.node, &variables)? {
            Value::Array(negations) => negations.iter().any(python::is_truthy),
            other => python::is_truthy(other),
        })
    }
}

impl Filter for JsonQuery<'_> {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        self.is_met_by(Subject::real(self.fleet, id))
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        let permanent = Subject::real(self.fleet, id).if_emptied(|subject| self.is_met_by(subject) != Ok(true));
        Reason { permanent, ..Reason::never(Cause::QueryHint) }
    }
}
