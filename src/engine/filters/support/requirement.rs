//! The operators of a flavor's extra specs, such as `>= 4`, `<in> aes` and `<or> a <or> b`.

use std::cmp::Ordering;

use crate::model::Fault;
use crate::model::python;

/// The value of one extra spec, parsed.
pub struct Requirement<'a> {
    key: &'a str,
    test: Test<'a>,
}

enum Test<'a> {
    Exactly(&'a str),
    AnyOf(Vec<&'a str>),
    ContainsAll(Vec<&'a str>),
    Number(fn(f64, f64) -> bool, f64),
    Text(fn(Ordering) -> bool, &'a str),
    /// An operator with no operand.
    Never,
    /// A fault, but as in Nova only once there is a value to compare with.
    Malformed(&'static str),
}

impl<'a> Requirement<'a> {
    /// `key` is for messages.
    pub fn parse(key: &'a str, text: &'a str) -> Self {
        let mut words = text.split(python::is_space).filter(|word| !word.is_empty());
        let operator = words.next().unwrap_or_default();
        let operand = words.clone().next();
        let number = |compare| operand.map_or(Test::Never, |operand| Test::number(compare, operand));
        let string = |accepts| operand.map_or(Test::Never, |operand| Test::Text(accepts, operand));
        let test = match operator {
            // As in Nova, a lone `=` means "at least".
            "=" | ">=" => number(|have, want| have >= want),
            "<=" => number(|have, want| have <= want),
            "==" => number(|have, want| have == want),
            "!=" => number(|have, want| have != want),
            "s==" => string(Ordering::is_eq),
            "s!=" => string(Ordering::is_ne),
            "s<" => string(Ordering::is_lt),
            "s<=" => string(Ordering::is_le),
            "s>" => string(Ordering::is_gt),
            "s>=" => string(Ordering::is_ge),
            "<in>" | "<all-in>" if operand.is_none() => Test::Never,
            "<in>" => Test::ContainsAll(words.take(1).collect()),
            "<all-in>" => Test::ContainsAll(words.collect()),
            "<or>" if operand.is_none() => Test::Malformed("has nothing after <or>"),
            // Every other word is taken for an `<or>`, whatever it is.
            "<or>" => Test::AnyOf(words.step_by(2).collect()),
            _ => Test::Exactly(text),
        };
        Self { key, test }
    }

    /// `>= least`.
    pub fn at_least(key: &'a str, least: &str) -> Self {
        let operand = least.split(python::is_space).find(|word| !word.is_empty());
        Self { key, test: operand.map_or(Test::Never, |operand| Test::number(|have, want| have >= want, operand)) }
    }

    pub fn key(&self) -> &'a str {
        self.key
    }

    pub fn is_met_by(&self, value: &str) -> Result<bool, Fault> {
        Ok(match &self.test {
            Test::Exactly(text) => value == *text,
            Test::AnyOf(choices) => choices.contains(&value),
            Test::ContainsAll(parts) => parts.iter().all(|part| value.contains(part)),
            Test::Number(compare, want) => match python::float(value) {
                Some(have) => compare(have, *want),
                None => return Err(self.fault("compares a number with a host's value that is not one")),
            },
            Test::Text(accepts, text) => accepts(value.cmp(text)),
            Test::Never => false,
            Test::Malformed(why) => return Err(self.fault(why)),
        })
    }

    fn fault(&self, why: &str) -> Fault {
        Fault::invalid(format!("The flavor's extra spec {:?} {why}.", self.key))
    }
}

impl Test<'_> {
    fn number(compare: fn(f64, f64) -> bool, operand: &str) -> Self {
        python::float(operand)
            .map_or(Self::Malformed("needs a number after its operator"), |want| Self::Number(compare, want))
    }
}
