//! How many steps a term may be expected to take.

use crate::engine::expression::term::{Operation, Term, Type};
use crate::engine::expression::variables::Source;

/// The length of a list or map that is not written out.
const USUAL_LENGTH: u64 = 50;
const STEPS_OF_A_MATCH: u64 = 10;

pub fn estimate(operation: &Operation, operands: &[Term]) -> u64 {
    // What is the same for all hosts is worked out once, and is held to the limit by itself.
    let cost = |term: &Term| if term.reads.is_fixed() { 1 } else { term.cost };
    let own = match (operation, operands) {
        (Operation::Loop(..), [range, body]) => length(range) * cost(body),
        (Operation::In, [_, list]) if matches!(list.kind, Type::List(_)) && !is_indexed(list) => length(list),
        (Operation::Matches(_), _) => STEPS_OF_A_MATCH,
        _ => 1,
    };
    own + operands.iter().map(cost).sum::<u64>()
}

fn is_indexed(list: &Term) -> bool {
    let is_traits = matches!(list.operation, Operation::Variable(it) if matches!(it.source, Source::Traits));
    is_traits || list.reads.is_fixed() && list.kind == Type::list(Type::Text)
}

fn length(term: &Term) -> u64 {
    match term.operation {
        Operation::List => term.operands.len() as u64,
        Operation::Map => term.operands.len() as u64 / 2,
        Operation::Loop(..) => length(&term.operands[0]),
        _ => USUAL_LENGTH,
    }
}
