//! Operators' own filters and weighers, written in CEL.
//!
//! The `cel` crate only parses, since its interpreter checks no types and is too slow for a whole fleet. `check` turns
//! its tree into typed terms when the configuration is read, and `bind` turns those into closures for each instance.

mod bind;
mod check;
mod code;
mod functions;
mod mistake;
mod rules;
mod scope;
mod syntax;
mod term;
#[cfg(test)]
mod tests;
mod value;
mod variables;

pub use self::mistake::Mistake;
pub use self::rules::{FilterSettings, filter, weigher};
pub use self::syntax::PARSER_STACK;
use self::term::{Reads, Term, Type};

/// An expression whose names, types and cost have been checked.
#[derive(Debug)]
pub struct Expression {
    source: String,
    root: Term,
}

impl Expression {
    /// For a filter. The calling thread needs a stack of [`PARSER_STACK`].
    pub fn condition(source: &str) -> Result<Self, Mistake> {
        Self::compile(source, Type::Bool, "a filter must give true or false")
    }

    /// For a weigher. The calling thread needs a stack of [`PARSER_STACK`].
    pub fn figure(source: &str) -> Result<Self, Mistake> {
        Self::compile(source, Type::Number, "a weigher must give a number")
    }

    /// Whether it needs the hosts' providers in the fleet.
    pub fn reads_placement(&self) -> bool {
        self.root.reads.any(Reads::PLACEMENT)
    }

    /// Goes by the words, so that a misspelt hint is still remarked on.
    fn mentions_hint(&self, hint: &str) -> bool {
        self.source.contains("hints") && self.source.split(|it| "\"'. ()[]".contains(it)).any(|word| word == hint)
    }

    fn compile(source: &str, wanted: Type, demand: &str) -> Result<Self, Mistake> {
        let root = check::check(source, &syntax::parse(source)?)?;
        if root.kind != wanted {
            let advice = if root.kind == Type::Bool { "; write `CONDITION ? 1 : 0`" } else { "" };
            return Err(Mistake::at(source, 0, format!("{demand}, not a {}{advice}", root.kind)));
        }
        Ok(Self { source: source.to_owned(), root })
    }
}
