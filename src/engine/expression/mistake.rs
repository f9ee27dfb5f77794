//! What is wrong with an expression, and where.

use std::fmt;

/// How many characters are quoted from the place of a mistake.
const QUOTED: usize = 30;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{position}: {problem}")]
pub struct Mistake {
    position: Position,
    problem: String,
}

impl Mistake {
    pub(super) fn at(source: &str, offset: usize, problem: impl Into<String>) -> Self {
        Self { position: Position::of(source, offset), problem: problem.into() }
    }
}

/// A place in an expression. Lines and columns count from 1, and within the expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Position {
    /// `None` if the expression has only one.
    line: Option<usize>,
    column: usize,
    text: String,
}

impl Position {
    pub fn of(source: &str, offset: usize) -> Self {
        let (before, after) = source.split_at(source.floor_char_boundary(offset));
        Self {
            line: source.contains('\n').then(|| before.matches('\n').count() + 1),
            column: before.chars().rev().take_while(|&letter| letter != '\n').count() + 1,
            text: after.chars().take_while(|&letter| letter != '\n').take(QUOTED).collect(),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.iter().try_for_each(|line| write!(formatter, "line {line}, "))?;
        match self.text.trim_end() {
            "" => write!(formatter, "column {}, at the end", self.column),
            text => write!(formatter, "column {}, at `{text}`", self.column),
        }
    }
}
