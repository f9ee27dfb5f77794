//! Turns the parser's tree into terms. Every branch is checked, whether or not it could ever run.

mod calls;
mod cost;
mod operators;

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, LiteralValue, SelectExpr};

use super::Mistake;
use super::syntax::Parsed;
use super::term::{MOST_STEPS, Operation, Reads, Term, Type};
use super::variables::VARIABLES;
use crate::model::suggest;

/// Running a term recurses this deep, on the thread that owns the fleet.
pub(super) const DEEPEST: usize = 64;

const ROOTS: [&str; 3] = ["host", "request", "group"];

type Checked = Result<Term, Mistake>;

pub(super) fn check(source: &str, parsed: &Parsed) -> Checked {
    Checker { source, parsed, locals: Vec::new(), depth: 0 }.term(&parsed.tree)
}

struct Checker<'a> {
    source: &'a str,
    parsed: &'a Parsed,
    /// The variables of the enclosing loops, outermost first.
    locals: Vec<(&'a str, Type)>,
    depth: usize,
}

impl<'a> Checker<'a> {
    fn term(&mut self, tree: &'a IdedExpr) -> Checked {
        let at = self.offset(tree);
        if self.depth == DEEPEST {
            return self.fail(at, format!("operations are nested more than {DEEPEST} deep"));
        }
        self.depth += 1;
        let term = match &tree.expr {
            Expr::Literal(literal) => self.literal(literal, at),
            Expr::Ident(name) => self.name(name, at),
            Expr::Select(select) => self.select(select, at),
            Expr::Call(call) => self.call(call, at),
            Expr::List(list) if list.optional_indices.is_empty() => self.list(&list.elements, at),
            Expr::Map(map) => self.map(map.entries.iter().map(|entry| &entry.expr), at),
            _ => self.fail(at, "this part of CEL is not supported"),
        }?;
        self.depth -= 1;
        if term.cost > MOST_STEPS {
            let cost = term.cost;
            return self.fail(at, format!("too costly: about {cost} steps, of {MOST_STEPS} allowed; nest fewer loops"));
        }
        Ok(term)
    }

    fn terms(&mut self, trees: impl IntoIterator<Item = &'a IdedExpr>) -> Result<Vec<Term>, Mistake> {
        trees.into_iter().map(|tree| self.term(tree)).collect()
    }

    fn offset(&self, tree: &IdedExpr) -> usize {
        self.parsed.places.offset_for(tree.id).map_or(0, |(start, _)| start as usize)
    }

    fn fail<T>(&self, at: usize, problem: impl Into<String>) -> Result<T, Mistake> {
        Err(Mistake::at(self.source, at, problem))
    }

    /// The type that a term and `wanted` both fit.
    fn expect(&self, term: &Term, wanted: &Type) -> Result<Type, Mistake> {
        if let Some(kind) = term.kind.join(wanted) {
            return Ok(kind);
        }
        let advice = match (&term.kind, wanted) {
            (Type::Text, Type::Number) | (Type::Number, Type::Text) => "; convert with double(...) or string(...)",
            (Type::List(item), other) | (other, Type::List(item)) if **item == *other => "; write `ITEM in LIST`",
            (Type::Bool, Type::Number) => "; write `(CONDITION ? 1 : 0)`",
            _ => "",
        };
        self.fail(term.at, format!("expected a {wanted}, but this is a {}{advice}", term.kind))
    }

    fn shared_type<'t>(&self, terms: impl IntoIterator<Item = &'t Term>) -> Result<Type, Mistake> {
        terms.into_iter().try_fold(Type::Nothing, |so_far, term| self.expect(term, &so_far))
    }

    fn literal(&self, literal: &LiteralValue, at: usize) -> Checked {
        let (operation, kind) = match literal {
            LiteralValue::Boolean(value) => (Operation::Bool(*value.inner()), Type::Bool),
            LiteralValue::Int(value) => (Operation::Number(*value.inner() as f64), Type::Number),
            LiteralValue::UInt(value) => (Operation::Number(*value.inner() as f64), Type::Number),
            LiteralValue::Double(value) if value.is_finite() => (Operation::Number(*value.inner()), Type::Number),
            LiteralValue::Double(_) => return self.fail(at, "this number is too large"),
            LiteralValue::String(value) => return Ok(text(value.inner(), at)),
            LiteralValue::Null => return self.fail(at, r#"nothing is null; test with `"KEY" in MAP`, or `== ""`"#),
            LiteralValue::Bytes(_) => return self.fail(at, "bytes are not supported; write a string"),
        };
        Ok(build(operation, Vec::new(), kind, at))
    }

    fn local(&self, name: &str) -> Option<usize> {
        self.locals.iter().rposition(|(local, _)| *local == name)
    }

    /// `host`, `request` or `group`, unless a loop's variable has that name.
    fn root(&self, tree: &'a IdedExpr) -> Option<&'a str> {
        match &tree.expr {
            Expr::Ident(name) if ROOTS.contains(&&**name) && self.local(name).is_none() => Some(name),
            _ => None,
        }
    }

    fn name(&self, name: &str, at: usize) -> Checked {
        if let Some(depth) = self.local(name) {
            return Ok(build(Operation::Local(depth), Vec::new(), self.locals[depth].1.clone(), at));
        } else if ROOTS.contains(&name) {
            return self.fail(at, format!("name one of its fields: {}", fields(name).collect::<Vec<_>>().join(", ")));
        }
        let known = ROOTS.into_iter().chain(["true", "false"]).chain(self.locals.iter().map(|local| local.0));
        let problem = match variable_ending_in(name) {
            Some(meant) => format!("unknown name {name:?}; did you mean {meant:?}?"),
            None => suggest::unknown("name", name, known),
        };
        self.fail(at, problem)
    }

    fn select(&mut self, select: &'a SelectExpr, at: usize) -> Checked {
        let Some(root) = self.root(&select.operand) else {
            let map = self.term(&select.operand)?;
            if !matches!(map.kind, Type::Map(_)) {
                let like = variable_like(&map, &select.field).map(|meant| format!("; did you mean {meant:?}?"));
                return self.fail(at, format!("a {} has no fields{}", map.kind, like.unwrap_or_default()));
            }
            return self.index(map, text(&select.field, at), None);
        };
        let (field, at) = (&*select.field, self.offset(&select.operand));
        let name = format!("{root}.{field}");
        if let Some(variable) = VARIABLES.iter().find(|variable| variable.name == name) {
            return Ok(build(Operation::Variable(variable), Vec::new(), variable.kind.clone(), at));
        }
        let meant = suggest::nearest(field, fields(root)).map(|field| format!("{root}.{field}"));
        let advice = match meant.as_deref().or_else(|| variable_ending_in(field)) {
            Some(meant) => format!("did you mean {meant:?}?"),
            None => format!("{root} has {}", fields(root).collect::<Vec<_>>().join(", ")),
        };
        self.fail(at, format!("unknown field {name:?}; {advice}"))
    }

    fn index(&self, within: Term, key: Term, fallback: Option<Term>) -> Checked {
        let (wanted, item) = match &within.kind {
            Type::List(item) => (Type::Number, item),
            Type::Map(item) => (Type::Text, item),
            other => return self.fail(within.at, format!("expected a list or a map, but this is a {other}")),
        };
        self.expect(&key, &wanted)?;
        let kind = fallback.as_ref().map_or(Ok((**item).clone()), |fallback| self.expect(fallback, item))?;
        let at = within.at;
        Ok(build(Operation::Index, [within, key].into_iter().chain(fallback).collect(), kind, at))
    }

    fn list(&mut self, items: &'a [IdedExpr], at: usize) -> Checked {
        let items = self.terms(items)?;
        let kind = Type::list(self.shared_type(&items)?);
        Ok(build(Operation::List, items, kind, at))
    }

    fn map(&mut self, entries: impl Iterator<Item = &'a EntryExpr>, at: usize) -> Checked {
        let mut operands = Vec::new();
        for entry in entries {
            match entry {
                EntryExpr::MapEntry(entry) if !entry.optional => {
                    let key = self.term(&entry.key)?;
                    self.expect(&key, &Type::Text)?;
                    operands.extend([key, self.term(&entry.value)?]);
                }
                _ => return self.fail(at, "this part of CEL is not supported"),
            }
        }
        let kind = Type::map(self.shared_type(operands.iter().skip(1).step_by(2))?);
        Ok(build(Operation::Map, operands, kind, at))
    }
}

fn build(operation: Operation, operands: Vec<Term>, kind: Type, at: usize) -> Term {
    let reads = operands.iter().fold(Reads::REQUEST, |so_far, operand| so_far | operand.reads);
    let reads = match operation {
        Operation::Variable(variable) => variable.reads,
        Operation::Local(depth) => Reads::local(depth),
        Operation::Loop(_, depth) => reads.without(Reads::local(depth)),
        _ => reads,
    };
    Term { cost: cost::estimate(&operation, &operands), operation, operands, kind, reads, at }
}

fn text(text: &str, at: usize) -> Term {
    build(Operation::Text(text.to_owned()), Vec::new(), Type::Text, at)
}

fn fields(root: &str) -> impl Iterator<Item = &'static str> {
    VARIABLES.iter().filter_map(move |variable| variable.name.strip_prefix(root)?.strip_prefix('.'))
}

fn variable_ending_in(field: &str) -> Option<&'static str> {
    VARIABLES.iter().map(|variable| variable.name).find(|name| name.split_once('.').is_some_and(|it| it.1 == field))
}

/// For `request.flavor.extra_specs`, which is how Nova's objects have it.
fn variable_like(term: &Term, field: &str) -> Option<&'static str> {
    let Operation::Variable(variable) = term.operation else { return None };
    if field == "name" { Some(variable.name) } else { variable_ending_in(field) }
}
