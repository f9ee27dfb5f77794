//! The types of CEL's operators.

use cel::common::ast::operators as op;

use super::{Checked, Checker, build};
use crate::engine::expression::Mistake;
use crate::engine::expression::term::{Arithmetic, Comparison, Operation, Term, Type};
use crate::model::suggest;

impl Checker<'_> {
    pub(super) fn operator(&self, name: &str, mut operands: Vec<Term>, at: usize) -> Checked {
        let all = |kind: Type| operands.iter().try_for_each(|it| self.expect(it, &kind).map(drop)).map(|()| kind);
        let arithmetic = |which| Ok::<_, Mistake>((Operation::Arithmetic(which), all(Type::Number)?));
        let (operation, kind) = match (name, &operands[..]) {
            (op::LOGICAL_NOT, [_]) => (Operation::Not, all(Type::Bool)?),
            (op::NEGATE, [_]) => (Operation::Negate, all(Type::Number)?),
            (op::LOGICAL_AND, [_, _]) => (Operation::SettledBy(false), all(Type::Bool)?),
            (op::LOGICAL_OR, [_, _]) => (Operation::SettledBy(true), all(Type::Bool)?),
            (op::CONDITIONAL, [condition, branches @ ..]) => {
                self.expect(condition, &Type::Bool)?;
                (Operation::Choose, self.shared_type(branches)?)
            }
            (op::ADD, [left, _]) if matches!(left.kind, Type::Text | Type::List(_)) => {
                self.shared_type(&operands)?;
                return self.function("+", operands, at);
            }
            (op::ADD, [_, _]) => arithmetic(Arithmetic::Add)?,
            (op::SUBSTRACT, [_, _]) => arithmetic(Arithmetic::Subtract)?,
            (op::MULTIPLY, [_, _]) => arithmetic(Arithmetic::Multiply)?,
            (op::DIVIDE, [_, _]) => arithmetic(Arithmetic::Divide)?,
            (op::MODULO, [_, _]) => arithmetic(Arithmetic::Remainder)?,
            (op::EQUALS, [left, right]) => self.comparison(Comparison::Equal, left, right)?,
            (op::NOT_EQUALS, [left, right]) => self.comparison(Comparison::Unequal, left, right)?,
            (op::LESS, [left, right]) => self.comparison(Comparison::Less, left, right)?,
            (op::LESS_EQUALS, [left, right]) => self.comparison(Comparison::AtMost, left, right)?,
            (op::GREATER, [left, right]) => self.comparison(Comparison::Greater, left, right)?,
            (op::GREATER_EQUALS, [left, right]) => self.comparison(Comparison::AtLeast, left, right)?,
            (op::IN, [_, _]) => return self.membership(operands.remove(0), operands.remove(0), at),
            (op::INDEX, [_, _]) => return self.index(operands.remove(0), operands.remove(0), None),
            _ => return self.fail(at, "an optional value must be followed by `.orValue(...)` or `.hasValue()`"),
        };
        Ok(build(operation, operands, kind, at))
    }

    pub(super) fn membership(&self, item: Term, within: Term, at: usize) -> Checked {
        let Some(member) = within.kind.member() else {
            let advice = if within.kind == Type::Text { "; write `STRING.contains(...)`" } else { "" };
            return self.fail(within.at, format!("expected a list or a map, but this is a {}{advice}", within.kind));
        };
        self.expect(&item, &member)?;
        if matches!(within.operation, Operation::List) {
            within.operands.iter().try_for_each(|word| self.check_word(&item, word))?;
        }
        Ok(build(Operation::In, vec![item, within], Type::Bool, at))
    }

    fn comparison(&self, which: Comparison, left: &Term, right: &Term) -> Result<(Operation, Type), Mistake> {
        let kind = self.expect(right, &left.kind)?;
        if matches!(which, Comparison::Equal | Comparison::Unequal) {
            self.check_word(left, right)?;
            self.check_word(right, left)?;
        } else if !matches!(kind, Type::Number | Type::Text) {
            return self.fail(left.at, format!("only numbers and strings have an order, but this is a {kind}"));
        }
        Ok((Operation::Compare(which), Type::Bool))
    }

    /// A variable with few values is never equal to any other, so that one is a slip.
    fn check_word(&self, variable: &Term, word: &Term) -> Result<(), Mistake> {
        match (&variable.operation, &word.operation) {
            (Operation::Variable(it), Operation::Text(text))
                if !it.words.is_empty() && !it.words.contains(&&**text) =>
            {
                let known = it.words.iter().copied().filter(|word| !word.is_empty());
                self.fail(word.at, suggest::unknown(it.name, text, known))
            }
            _ => Ok(()),
        }
    }
}
