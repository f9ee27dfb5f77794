//! Parsing, within limits that keep the parser's recursion on its stack.

use cel::common::ast::SourceInfo;
use cel::{Env, IdedExpr, ParseError};

use super::Mistake;

/// As in Kubernetes.
pub(super) const MOST_BYTES: usize = 10 * 1024;
/// The parser recurses once for each operator in a chain, and has no limit of its own for that.
pub(super) const MOST_OPERATORS: usize = 1000;
pub(super) const DEEPEST_BRACKETS: usize = 16;

/// Enough for the limits above in a build without optimisation. Only the part that is used takes memory.
pub const PARSER_STACK: usize = 128 << 20;

/// What people bring from Python, SQL and INI files, and what CEL has for it.
const HABITS: [(&str, &str); 8] = [
    ("and", "write `&&` for `and`"),
    ("or", "write `||` for `or`"),
    ("not", "write `!(...)` for `not`"),
    ("if", "write `CONDITION ? A : B` for `if`"),
    ("=", "write `==` to compare"),
    ("#", "a `#` comment needs a line of its own; within an expression, write `//`"),
    ("$", "`$name` is not substituted in an expression"),
    ("“", "write straight quotes"),
];

pub(super) struct Parsed {
    pub tree: IdedExpr,
    pub places: SourceInfo,
}

pub(super) fn parse(source: &str) -> Result<Parsed, Mistake> {
    if source.len() > MOST_BYTES {
        return Err(Mistake::at(source, MOST_BYTES, format!("the expression is longer than {MOST_BYTES} bytes")));
    }
    let tokens = tokens(source);
    if tokens.is_empty() {
        return Err(Mistake::at(source, 0, "the expression is empty"));
    }
    check_size(source, &tokens)?;
    // The default environment has no macros, so `has` and `exists` stay calls, as they were written.
    match Env::default().parser().parse_with_source_info(source) {
        Ok((tree, places)) => Ok(Parsed { tree, places }),
        Err(failed) => Err(habit(source, &tokens).unwrap_or_else(|| reword(source, failed.errors.first()))),
    }
}

/// Words and marks with their offsets. A string counts as its opening quote, and comments are left out.
fn tokens(source: &str) -> Vec<(usize, &str)> {
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let (mut tokens, mut at) = (Vec::<(usize, &str)>::new(), 0);
    while let Some(first) = source[at..].chars().next() {
        let rest = &source[at..];
        let length = if rest.starts_with("//") {
            at += rest.find('\n').unwrap_or(rest.len());
            continue;
        } else if matches!(first, '"' | '\'') {
            let is_raw = source[..at].ends_with(['r', 'R']);
            tokens.push((at, &rest[..1]));
            at += string_length(rest, is_raw);
            continue;
        } else if is_word(first) {
            rest.find(|letter| !is_word(letter)).unwrap_or(rest.len())
        } else if ["==", "!=", "<=", ">=", "&&", "||"].iter().any(|pair| rest.starts_with(pair)) {
            2
        } else {
            first.len_utf8()
        };
        tokens.extend((!first.is_whitespace()).then(|| (at, &rest[..length])));
        at += length;
    }
    tokens
}

fn string_length(text: &str, is_raw: bool) -> usize {
    let is_triple = text.starts_with("'''") || text.starts_with("\"\"\"");
    let quote = &text[..if is_triple { 3 } else { 1 }];
    let mut letters = text.char_indices().skip(quote.len());
    while let Some((at, letter)) = letters.next() {
        if text[at..].starts_with(quote) {
            return at + quote.len();
        } else if letter == '\n' && !is_triple {
            return at;
        } else if letter == '\\' && !is_raw {
            letters.next();
        }
    }
    text.len()
}

fn check_size(source: &str, tokens: &[(usize, &str)]) -> Result<(), Mistake> {
    let (mut depth, mut operators) = (0_usize, 0);
    for &(at, token) in tokens {
        match token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        operators += usize::from(token == "in" || token.starts_with(|mark| "+-*/%<>=!&|?.([".contains(mark)));
        if depth > DEEPEST_BRACKETS {
            return Err(Mistake::at(source, at, format!("brackets are nested more than {DEEPEST_BRACKETS} deep")));
        } else if operators > MOST_OPERATORS {
            let problem = format!("the expression has more than {MOST_OPERATORS} operators; try `in` with a list");
            return Err(Mistake::at(source, at, problem));
        }
    }
    Ok(())
}

fn habit(source: &str, tokens: &[(usize, &str)]) -> Option<Mistake> {
    tokens.iter().find_map(|&(at, token)| {
        HABITS.iter().find(|(habit, _)| token.eq_ignore_ascii_case(habit)).map(|it| Mistake::at(source, at, it.1))
    })
}

/// The parser's own messages list every token that could have come.
fn reword(source: &str, error: Option<&ParseError>) -> Mistake {
    let Some(ParseError { pos: (line, column), msg, .. }) = error else {
        return Mistake::at(source, 0, "this is not CEL");
    };
    let before = |number: isize| usize::try_from(number - 1).unwrap_or(0);
    let start: usize = source.split_inclusive('\n').take(before(*line)).map(str::len).sum();
    let at = source[start..].char_indices().nth(before(*column)).map_or(source.len(), |(at, _)| start + at);
    let problem = if msg.contains("token recognition error") && source[at..].starts_with(['"', '\'']) {
        r#"this string is not closed, or has an unknown escape; write a pattern as r"\d+""#
    } else if at == source.len() {
        "the expression is not finished; an operand or a closing bracket is missing"
    } else if msg.starts_with("Syntax error") {
        "this cannot stand here"
    } else {
        msg
    };
    Mistake::at(source, at, problem)
}
