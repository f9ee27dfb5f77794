//! Turns terms into closures for one instance. Conditions and numbers have closures of their own types, since most
//! rules are made of little else.

use std::collections::BTreeSet;
use std::rc::Rc;

use smallvec::SmallVec;

use super::code::{Code, Outcome};
use super::scope::Scope;
use super::term::{Arithmetic, Comparison, Loop, Operation, Reads, Term, Type};
use super::value::{Problem, Text, Value};
use super::variables::Source;
use crate::fleet::NodeIndex;

pub struct Binder<'a> {
    pub scope: Rc<Scope<'a>>,
}

impl<'a> Binder<'a> {
    pub fn truth(&self, term: &'a Term) -> Code<'a, bool> {
        let code = match (&term.operation, &term.operands[..]) {
            (Operation::Bool(value), _) => Code::Fixed(Ok(*value)),
            (Operation::Not, [operand]) => self.truth(operand).then(|value| Ok(!value)),
            (Operation::SettledBy(settling), [left, right]) => logic(*settling, self.truth(left), self.truth(right)),
            (Operation::Choose, [condition, yes, no]) => choose(self.truth(condition), self.truth(yes), self.truth(no)),
            (Operation::Compare(which), [left, right]) => self.compare(*which, left, right),
            (Operation::In, [item, within]) => self.membership(item, within),
            (Operation::Matches(regex), [subject]) => self.costly(subject).then(|it| Ok(regex.is_match(it.str()))),
            _ => return self.value(term).then(|value| Ok(value.is_true())),
        };
        code.shared(term.reads, &self.scope)
    }

    pub fn number(&self, term: &'a Term) -> Code<'a, f64> {
        let (fleet, is_real) = (self.scope.context.fleet, !self.scope.is_emptied);
        let code = match (&term.operation, &term.operands[..], source(term)) {
            (Operation::Number(value), ..) => Code::Fixed(Ok(*value)),
            (Operation::Negate, [operand], _) => self.number(operand).then(|value| Ok(-value)),
            (Operation::Arithmetic(which), [left, right], _) => {
                arithmetic(*which, self.number(left), self.number(right), term.at)
            }
            (Operation::Choose, [condition, yes, no], _) => {
                choose(self.truth(condition), self.number(yes), self.number(no))
            }
            (.., Some(Source::Column(column, _))) if is_real => {
                let column = fleet.weigher_input(column);
                Code::by_host(move |id| Ok(column[id as usize]))
            }
            (.., Some(Source::Node(read))) if is_real || !term.reads.any(Reads::USAGE) => {
                Code::by_host(move |id| Ok(read(&fleet.host(id).node)))
            }
            _ => return self.value(term).then(|value| Ok(value.number())),
        };
        code.shared(term.reads, &self.scope)
    }

    fn value(&self, term: &'a Term) -> Code<'a, Value<'a>> {
        use Operation::*;
        let (scope, at, operands) = (self.scope.clone(), term.at, &term.operands);
        let code = match &term.operation {
            Bool(_) | Not | SettledBy(_) | Compare(_) | In | Matches(_) => {
                return self.truth(term).then(|value| Ok(Value::Bool(value)));
            }
            Number(_) | Negate | Arithmetic(_) => return self.number(term).then(|value| Ok(Value::Number(value))),
            Text(text) => Code::Fixed(Ok(Value::text(text))),
            List => self.apply(term, |items| Ok(Value::list(items.iter().cloned()))),
            Map => self.apply(term, |entries| Ok(map_of(entries))),
            Call(function) => self.apply(term, function.apply),
            Variable(variable) => Code::by_host(move |id| variable.source.read(&scope, id).map_err(|it| it.at(at))),
            Local(depth) => Code::by_host(move |_| Ok(scope.locals.borrow()[*depth].clone())),
            Choose => choose(self.truth(&operands[0]), self.value(&operands[1]), self.value(&operands[2])),
            Index => {
                let found = self.find(&operands[0], &operands[1]);
                let fallback = operands.get(2).map_or(Code::Fixed(Err(Problem::Missing.at(at))), |it| self.value(it));
                Code::by_host(move |id| found.run(id)?.map_or_else(|| fallback.run(id), Ok))
            }
            Loop(which, depth) => self.repeat(*which, *depth, term),
            Peers(domain) => match self.value(&operands[0]).run(0) {
                Err(failure) => Code::Fixed(Err(failure)),
                Ok(key) => {
                    let counts = scope.members_by(*domain, key.str());
                    Code::by_host(move |id| {
                        let count = scope.value_of(id, *domain, key.str()).and_then(|value| counts.get(value));
                        Ok(Value::Number(count.copied().unwrap_or(0).into()))
                    })
                }
            },
        };
        code.shared(term.reads, &self.scope)
    }

    /// A value that is about to be gone through, which is paid for on each host.
    fn costly(&self, term: &'a Term) -> Code<'a, Value<'a>> {
        let (code, scope) = (self.value(term), self.scope.clone());
        // A tenant's list may be so long that even measuring it on each host would hold up the fleet.
        let known = if let Code::Fixed(Ok(value)) = &code { Some(value.bulk()) } else { None };
        Code::by_host(move |id| {
            let value = code.run(id)?;
            scope.spend(known.unwrap_or_else(|| value.bulk())).map_err(|problem| problem.at(term.at))?;
            Ok(value)
        })
    }

    fn apply(
        &self,
        term: &'a Term,
        apply: impl Fn(&[Value<'a>]) -> Result<Value<'a>, Problem> + 'a,
    ) -> Code<'a, Value<'a>> {
        let operands: Vec<_> = term.operands.iter().map(|operand| self.costly(operand)).collect();
        Code::by_host(move |id| {
            let mut values = SmallVec::<[Value; 2]>::new();
            for operand in &operands {
                values.push(operand.run(id)?);
            }
            apply(&values).map_err(|problem| problem.at(term.at))
        })
    }

    fn compare(&self, which: Comparison, left: &'a Term, right: &'a Term) -> Code<'a, bool> {
        match (&left.kind, which) {
            (Type::Number, _) => self.number(left).with(self.number(right), move |a, b| Ok(holds(which, a, b))),
            (_, Comparison::Equal) => self.costly(left).with(self.value(right), |a, b| Ok(a == b)),
            (_, Comparison::Unequal) => self.costly(left).with(self.value(right), |a, b| Ok(a != b)),
            _ => self.costly(left).with(self.value(right), move |a, b| Ok(holds(which, a.str(), b.str()))),
        }
    }

    fn membership(&self, item: &'a Term, within: &'a Term) -> Code<'a, bool> {
        if matches!(within.kind, Type::Map(_)) {
            return self.find(within, item).then(|found| Ok(found.is_some()));
        } else if matches!(source(within), Some(Source::Traits)) {
            return self.has_trait(self.value(item), within.at);
        } else if within.reads.is_fixed() && !item.reads.is_fixed() && within.kind == Type::list(Type::Text) {
            let keys = |list: Value<'a>| list.members().map(key_of).collect::<BTreeSet<_>>();
            let (item, set) = (self.value(item), self.value(within).run(0).map(keys));
            return item.then(move |item| Ok(set.as_ref().map_err(|failure| *failure)?.contains(item.str())));
        }
        self.value(item).with(self.costly(within), |item, list| Ok(list.items().contains(&item)))
    }

    /// Asks the index of traits, without a look at the providers.
    fn has_trait(&self, name: Code<'a, Value<'a>>, at: usize) -> Code<'a, bool> {
        let fleet = self.scope.context.fleet;
        let (index, summaries) = (fleet.providers().index(), fleet.summaries());
        let trees = name.then(move |name| Ok(index.with_trait(name.str())));
        Code::by_host(move |id| {
            let tree = summaries[id as usize].tree.ok_or(Problem::NoProvider.at(at))?;
            Ok(trees.run(id)?.is_some_and(|trees| trees.anywhere.contains(tree as usize)))
        })
    }

    fn find(&self, within: &'a Term, key: &'a Term) -> Code<'a, Option<Value<'a>>> {
        let (scope, key) = (self.scope.clone(), self.value(key));
        match source(within).filter(|source| source.is_searchable()) {
            Some(source) => {
                Code::by_host(move |id| source.find(&scope, id, key.run(id)?.str()).map_err(|it| it.at(within.at)))
            }
            None => self.value(within).with(key, |within, key| Ok(within.get(&key))),
        }
    }

    fn repeat(&self, which: Loop, depth: usize, term: &'a Term) -> Code<'a, Value<'a>> {
        let (range, body, scope) = (self.value(&term.operands[0]), self.value(&term.operands[1]), self.scope.clone());
        // Loops within the body pay for their own turns, so a turn pays for no more than a plain body could cost.
        let steps = plain_steps(&term.operands[1]);
        let turn = move |id: NodeIndex, member: &Value<'a>| {
            scope.spend(steps).map_err(|problem| problem.at(term.at))?;
            {
                let mut locals = scope.locals.borrow_mut();
                if locals.len() <= depth {
                    locals.resize(depth + 1, Value::Bool(false));
                }
                locals[depth] = member.clone();
            }
            body.run(id)
        };
        Code::by_host(move |id| run_loop(which, &range.run(id)?, |member| turn(id, member)))
    }
}

fn plain_steps(term: &Term) -> u64 {
    if term.reads.is_fixed() { 1 } else { 1 + term.operands.iter().map(plain_steps).sum::<u64>() }
}

fn source(term: &Term) -> Option<Source> {
    if let Operation::Variable(variable) = term.operation { Some(variable.source) } else { None }
}

fn key_of(value: Value<'_>) -> Text<'_> {
    if let Value::Text(text) = value { text } else { Text::Lent("") }
}

fn map_of<'a>(entries: &[Value<'a>]) -> Value<'a> {
    let (pairs, _) = entries.as_chunks();
    Value::Map(Rc::new(pairs.iter().map(|[key, value]| (key_of(key.clone()), value.clone())).collect()))
}

fn run_loop<'a>(which: Loop, range: &Value<'a>, body: impl Fn(&Value<'a>) -> Outcome<Value<'a>>) -> Outcome<Value<'a>> {
    let mut kept = Vec::new();
    let settling = which == Loop::Exists;
    let mut unsettled = Ok(Value::Bool(!settling));
    for member in range.members() {
        match (which, body(&member)) {
            (Loop::All | Loop::Exists, Ok(value)) if value.is_true() == settling => return Ok(value),
            // As with `&&` and `||`, a later item may still settle it.
            (Loop::All | Loop::Exists, Err(failure)) if failure.problem != Problem::TooCostly => {
                unsettled = unsettled.and(Err(failure));
            }
            (_, Err(failure)) => return Err(failure),
            (Loop::Map, Ok(value)) => kept.push(value),
            (Loop::Filter | Loop::ExistsOne, Ok(value)) if value.is_true() => kept.push(member),
            _ => {}
        }
    }
    match which {
        Loop::All | Loop::Exists => unsettled,
        Loop::ExistsOne => Ok(Value::Bool(kept.len() == 1)),
        Loop::Filter | Loop::Map => Ok(Value::List(Rc::new(kept))),
    }
}

/// As CEL has it, an operand that settles the result does so even if the other one fails, whichever comes first.
fn logic<'a>(settling: bool, left: Code<'a, bool>, right: Code<'a, bool>) -> Code<'a, bool> {
    match (left, right) {
        (Code::Fixed(Ok(known)), other) | (other, Code::Fixed(Ok(known))) if known != settling => other,
        (Code::Fixed(Ok(_)), _) | (_, Code::Fixed(Ok(_))) => Code::Fixed(Ok(settling)),
        (left, right) => Code::by_host(move |id| match left.run(id) {
            Ok(value) if value == settling => Ok(settling),
            Ok(_) => right.run(id),
            Err(_) if right.run(id) == Ok(settling) => Ok(settling),
            failed => failed,
        }),
    }
}

fn choose<'a, T: Clone + 'a>(condition: Code<'a, bool>, yes: Code<'a, T>, no: Code<'a, T>) -> Code<'a, T> {
    match condition {
        Code::Fixed(Ok(true)) => yes,
        Code::Fixed(Ok(false)) => no,
        condition => Code::by_host(move |id| if condition.run(id)? { yes.run(id) } else { no.run(id) }),
    }
}

fn arithmetic<'a>(which: Arithmetic, left: Code<'a, f64>, right: Code<'a, f64>, at: usize) -> Code<'a, f64> {
    let finite = move |result: f64| if result.is_finite() { Ok(result) } else { Err(Problem::NotFinite.at(at)) };
    match which {
        Arithmetic::Add => left.with(right, move |a, b| finite(a + b)),
        Arithmetic::Subtract => left.with(right, move |a, b| finite(a - b)),
        Arithmetic::Multiply => left.with(right, move |a, b| finite(a * b)),
        Arithmetic::Divide => left.with(right, move |a, b| finite(a / b)),
        Arithmetic::Remainder => left.with(right, move |a, b| finite(a % b)),
    }
}

fn holds<T: PartialOrd>(which: Comparison, left: T, right: T) -> bool {
    match which {
        Comparison::Equal => left == right,
        Comparison::Unequal => left != right,
        Comparison::Less => left < right,
        Comparison::AtMost => left <= right,
        Comparison::Greater => left > right,
        Comparison::AtLeast => left >= right,
    }
}
