//! The types of functions, and of the calls that only look like functions.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, operators as op};
use regex::RegexBuilder;

use super::{Checked, Checker, build, text};
use crate::engine::expression::functions::{FUNCTIONS, Function};
use crate::engine::expression::term::{Domain, Loop, Operation, Reads, Term, Type};
use crate::model::suggest;

/// The most memory that a compiled pattern may take, which also bounds the time of a match.
const LARGEST_PATTERN: usize = 1 << 20;

/// Each with the way to write it.
const FORMS: [(&str, &str); 11] = [
    ("has", "has(MAP.key)"),
    ("orValue", r#"MAP[?"key"].orValue(DEFAULT)"#),
    ("hasValue", r#"MAP[?"key"].hasValue()"#),
    ("matches", r#"STRING.matches("pattern")"#),
    ("all", "LIST.all(x, CONDITION)"),
    ("exists", "LIST.exists(x, CONDITION)"),
    ("exists_one", "LIST.exists_one(x, CONDITION)"),
    ("filter", "LIST.filter(x, CONDITION)"),
    ("map", "LIST.map(x, VALUE)"),
    ("sharing_metadata", r#"group.sharing_metadata("key")"#),
    ("sharing_label", r#"group.sharing_label("key")"#),
];

impl<'a> Checker<'a> {
    pub(super) fn call(&mut self, call: &'a CallExpr, at: usize) -> Checked {
        let name = &*call.func_name;
        let trees: Vec<&IdedExpr> = call.target.as_deref().into_iter().chain(&call.args).collect();
        if name.starts_with(['_', '@', '!', '-']) && name.ends_with(['_', ']']) || name == op::IN {
            let operands = self.terms(trees)?;
            return self.operator(name, operands, at);
        }
        // The parser places a call at its bracket.
        let before = self.source.get(..at).unwrap_or("").trim_end();
        let at = before.strip_suffix(name).map_or(at, str::len);
        let is_group = |tree: &'a IdedExpr| self.root(tree) == Some("group");
        match (name, &trees[..]) {
            ("has", [IdedExpr { expr: Expr::Select(select), .. }]) if self.root(&select.operand).is_none() => {
                let map = self.term(&select.operand)?;
                self.presence(map, text(&select.field, at), at)
            }
            ("orValue" | "hasValue", [IdedExpr { expr: Expr::Call(optional), .. }, rest @ ..])
                if [op::OPT_INDEX, op::OPT_SELECT].contains(&&*optional.func_name)
                    && optional.args.len() == 2
                    && rest.len() == usize::from(name == "orValue") =>
            {
                let (within, key) = (self.term(&optional.args[0])?, self.term(&optional.args[1])?);
                match rest.first().map(|fallback| self.term(fallback)).transpose()? {
                    None => self.presence(within, key, at),
                    fallback => self.index(within, key, fallback),
                }
            }
            ("matches", [subject, pattern]) => self.matches(subject, pattern, at),
            ("all", [range, variable, body]) => self.repeat(Loop::All, [range, variable, body], at),
            ("exists", [range, variable, body]) => self.repeat(Loop::Exists, [range, variable, body], at),
            ("exists_one", [range, variable, body]) => self.repeat(Loop::ExistsOne, [range, variable, body], at),
            ("filter", [range, variable, body]) => self.repeat(Loop::Filter, [range, variable, body], at),
            ("map", [range, variable, body]) => self.repeat(Loop::Map, [range, variable, body], at),
            ("sharing_metadata", [group, key]) if is_group(group) => self.peers(Domain::Metadata, key, at),
            ("sharing_label", [group, key]) if is_group(group) => self.peers(Domain::Label, key, at),
            _ if FUNCTIONS.iter().any(|function| function.name == name) => {
                let operands = self.terms(trees)?;
                self.function(name, operands, at)
            }
            _ => self.fail(at, misuse(name)),
        }
    }

    pub(super) fn function(&self, name: &str, operands: Vec<Term>, at: usize) -> Checked {
        let overloads = || FUNCTIONS.iter().filter(|function| function.name == name);
        let fits = |function: &&Function| {
            function.takes.len() == operands.len()
                && function.takes.iter().zip(&operands).all(|(wanted, operand)| wanted.join(&operand.kind).is_some())
        };
        let Some(function) = overloads().find(fits) else {
            let known: Vec<_> = overloads().map(|function| signature(function.takes.iter())).collect();
            let given = signature(operands.iter().map(|operand| &operand.kind));
            return self.fail(at, format!("{name} takes {}, not {given}", known.join(" or ")));
        };
        let kind = function.gives.clone().map_or_else(|| self.shared_type(&operands), Ok)?;
        Ok(build(Operation::Call(function), operands, kind, at))
    }

    fn presence(&self, map: Term, key: Term, at: usize) -> Checked {
        match map.kind {
            Type::Map(_) => self.membership(key, map, at),
            other => self.fail(map.at, format!("expected a map, but this is a {other}")),
        }
    }

    fn matches(&mut self, subject: &'a IdedExpr, pattern: &'a IdedExpr, at: usize) -> Checked {
        let (subject, pattern) = (self.term(subject)?, self.term(pattern)?);
        self.expect(&subject, &Type::Text)?;
        let Operation::Text(written) = &pattern.operation else {
            return self.fail(pattern.at, "a pattern must be written out, so that it is compiled once");
        };
        match RegexBuilder::new(written).size_limit(LARGEST_PATTERN).build() {
            Ok(regex) => Ok(build(Operation::Matches(Box::new(regex)), vec![subject], Type::Bool, at)),
            Err(error) => {
                let message = error.to_string();
                let why = message.lines().last().unwrap_or("").trim_start_matches("error: ");
                self.fail(pattern.at, format!("this is no usable pattern: {why}"))
            }
        }
    }

    fn repeat(&mut self, which: Loop, [range, variable, body]: [&'a IdedExpr; 3], at: usize) -> Checked {
        let range = self.term(range)?;
        let Some(member) = range.kind.member() else {
            return self.fail(range.at, format!("expected a list or a map, but this is a {}", range.kind));
        };
        let Expr::Ident(name) = &variable.expr else {
            return self.fail(self.offset(variable), "expected a name for the loop's variable");
        };
        self.locals.push((name, member.clone()));
        let body = self.term(body)?;
        self.locals.pop();
        if which != Loop::Map {
            self.expect(&body, &Type::Bool)?;
        }
        let kind = match which {
            Loop::Map => Type::list(body.kind.clone()),
            Loop::Filter => Type::list(member),
            Loop::All | Loop::Exists | Loop::ExistsOne => Type::Bool,
        };
        Ok(build(Operation::Loop(which, self.locals.len()), vec![range, body], kind, at))
    }

    fn peers(&mut self, domain: Domain, key: &'a IdedExpr, at: usize) -> Checked {
        let key = self.term(key)?;
        self.expect(&key, &Type::Text)?;
        if !key.reads.is_fixed() {
            return self
                .fail(key.at, "the key must be the same for all hosts: write it out, or take it from the request");
        }
        let reads = Reads::MEMBERS | if domain == Domain::Label { Reads::HOST } else { Reads::AGGREGATES };
        Ok(Term { reads, ..build(Operation::Peers(domain), vec![key], Type::Number, at) })
    }
}

fn signature<'t>(types: impl Iterator<Item = &'t Type>) -> String {
    format!("({})", types.map(|kind| kind.to_string().replace("(nothing)", "")).collect::<Vec<_>>().join(", "))
}

fn misuse(name: &str) -> String {
    let meant = if name == "get" { "orValue" } else { name };
    if let Some((_, form)) = FORMS.iter().find(|(known, _)| *known == meant) {
        return format!("write this as `{form}`");
    }
    let mut known: Vec<&str> = FUNCTIONS.iter().map(|function| function.name).filter(|name| *name != "+").collect();
    known.dedup();
    suggest::unknown("function", name, known.into_iter().chain(FORMS.map(|(name, _)| name)))
}
