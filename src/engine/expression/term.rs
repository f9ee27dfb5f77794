//! An expression after checking: a tree in which each part knows its type, what it reads and what it costs.

use std::fmt;
use std::ops::BitOr;

use regex::Regex;

use super::functions::Function;
use super::variables::Variable;

/// The most steps that a rule may take for one host: by estimate when it is read, and by count when it runs.
pub const MOST_STEPS: u64 = 10_000;

#[derive(Debug)]
pub struct Term {
    pub operation: Operation,
    pub operands: Vec<Term>,
    pub kind: Type,
    pub reads: Reads,
    /// The estimated steps.
    pub cost: u64,
    /// Its offset in the source.
    pub at: usize,
}

#[derive(Debug)]
pub enum Operation {
    Bool(bool),
    Number(f64),
    Text(String),
    List,
    /// Keys and values in turn.
    Map,
    Variable(&'static Variable),
    /// The variable of the loop at this depth.
    Local(usize),
    Not,
    Negate,
    /// `&&` or `||`, by the value of an operand that settles it.
    SettledBy(bool),
    Choose,
    Arithmetic(Arithmetic),
    Compare(Comparison),
    /// An item or key, and a list or map.
    In,
    /// A list or map, an index or key, and perhaps what stands in if it has none.
    Index,
    /// A list or map and the body. The loop's variable is the local of that depth.
    Loop(Loop, usize),
    Matches(Box<Regex>),
    /// The group's members on hosts that have the same value as this one under a key.
    Peers(Domain),
    Call(&'static Function),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loop {
    All,
    Exists,
    ExistsOne,
    Filter,
    Map,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Metadata,
    Label,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    /// CEL's int, uint and double are one type here, so that quantities mix and divide.
    Number,
    Text,
    List(Box<Type>),
    /// Its keys are strings.
    Map(Box<Type>),
    /// That of the items of `[]`, which suits any other.
    Nothing,
}

impl Type {
    pub fn list(item: Self) -> Self {
        Self::List(Box::new(item))
    }

    pub fn map(value: Self) -> Self {
        Self::Map(Box::new(value))
    }

    /// The type that both fit.
    pub fn join(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Nothing, known) | (known, Self::Nothing) => Some(known.clone()),
            (Self::List(one), Self::List(other)) => one.join(other).map(Self::list),
            (Self::Map(one), Self::Map(other)) => one.join(other).map(Self::map),
            _ => (self == other).then(|| self.clone()),
        }
    }

    /// What `in` looks for and a loop goes through: a list's items, or a map's keys.
    pub fn member(&self) -> Option<Self> {
        match self {
            Self::List(item) => Some((**item).clone()),
            Self::Map(_) => Some(Self::Text),
            _ => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => formatter.write_str("bool"),
            Self::Number => formatter.write_str("number"),
            Self::Text => formatter.write_str("string"),
            Self::List(item) => write!(formatter, "list({item})"),
            Self::Map(value) => write!(formatter, "map({value})"),
            Self::Nothing => formatter.write_str("nothing"),
        }
    }
}

/// What a term's value rests on, beside the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reads(u64);

impl Reads {
    pub const REQUEST: Self = Self(0);
    pub const AGGREGATES: Self = Self(1);
    /// What can differ between hosts that are in the same aggregates.
    pub const HOST: Self = Self(2);
    /// What would differ if the host were empty.
    pub const USAGE: Self = Self(4);
    pub const MEMBERS: Self = Self(8);
    pub const PLACEMENT: Self = Self(16);
    const FIRST_LOCAL: usize = 8;
    pub const LOCALS: Self = Self(u64::MAX << Self::FIRST_LOCAL);

    /// Loops nest no deeper than brackets, so there is a bit for each.
    pub fn local(depth: usize) -> Self {
        Self(1 << (Self::FIRST_LOCAL + depth))
    }

    pub fn any(self, of: Self) -> bool {
        self.0 & of.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether the value is the same for all hosts.
    pub fn is_fixed(self) -> bool {
        !self.any(Self::AGGREGATES | Self::HOST | Self::LOCALS)
    }

    /// Whether it is the same for hosts that are in the same aggregates, but not for all.
    pub fn is_by_class(self) -> bool {
        self.any(Self::AGGREGATES) && !self.any(Self::HOST | Self::LOCALS)
    }
}

impl BitOr for Reads {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
