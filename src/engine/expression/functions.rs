//! The functions that take values and give one.

use std::sync::LazyLock;

use super::term::Type;
use super::value::{Problem, Value};

type Apply = for<'a> fn(&[Value<'a>]) -> Result<Value<'a>, Problem>;

/// One overload. It may be called as `f(a, b)` or as `a.f(b)`.
#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub takes: Vec<Type>,
    /// `None` for the type that all of its arguments share.
    pub gives: Option<Type>,
    pub apply: Apply,
}

pub static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    use Type::{Bool, Nothing, Number, Text};
    let row = |name, takes: &[Type], gives, apply: Apply| Function { name, takes: takes.to_vec(), gives, apply };
    let test = |name, apply| row(name, &[Text, Text], Some(Bool), apply);
    let figure = |name, takes: &[Type], apply| row(name, takes, Some(Number), apply);
    let lists = [Type::list(Nothing), Type::list(Nothing)];
    vec![
        row("+", &[Text, Text], None, |it| Ok(Value::made([it[0].str(), it[1].str()].concat()))),
        row("+", &lists, None, |it| Ok(Value::list(it[0].members().chain(it[1].members())))),
        figure("size", &[Text], |it| Ok(Value::Number(it[0].str().chars().count() as f64))),
        figure("size", &[Type::list(Nothing)], |it| Ok(Value::Number(it[0].items().len() as f64))),
        figure("size", &[Type::map(Nothing)], |it| Ok(Value::Number(it[0].members().count() as f64))),
        test("contains", |it| Ok(Value::Bool(it[0].str().contains(it[1].str())))),
        test("startsWith", |it| Ok(Value::Bool(it[0].str().starts_with(it[1].str())))),
        test("endsWith", |it| Ok(Value::Bool(it[0].str().ends_with(it[1].str())))),
        row("lowerAscii", &[Text], None, |it| Ok(Value::made(it[0].str().to_ascii_lowercase()))),
        row("upperAscii", &[Text], None, |it| Ok(Value::made(it[0].str().to_ascii_uppercase()))),
        row("trim", &[Text], None, |it| Ok(Value::made(it[0].str().trim().to_owned()))),
        row("split", &[Text, Text], Some(Type::list(Text)), |it| Ok(split(it[0].str(), it[1].str()))),
        figure("int", &[Number], |it| Ok(Value::Number(it[0].number().trunc()))),
        figure("int", &[Text], |it| finite(it[0].str().trim().parse::<i64>().ok().map(|whole| whole as f64))),
        figure("double", &[Number], |it| Ok(it[0].clone())),
        figure("double", &[Text], |it| finite(it[0].str().trim().parse().ok())),
        // Adding zero turns -0 into 0.
        row("string", &[Number], Some(Text), |it| Ok(Value::made((it[0].number() + 0.0).to_string()))),
        row("string", &[Bool], Some(Text), |it| Ok(Value::text(if it[0].is_true() { "true" } else { "false" }))),
        row("string", &[Text], None, |it| Ok(it[0].clone())),
        figure("abs", &[Number], |it| Ok(Value::Number(it[0].number().abs()))),
        figure("min", &[Number, Number], |it| Ok(Value::Number(it[0].number().min(it[1].number())))),
        figure("max", &[Number, Number], |it| Ok(Value::Number(it[0].number().max(it[1].number())))),
    ]
});

fn finite<'a>(number: Option<f64>) -> Result<Value<'a>, Problem> {
    number.filter(|number| number.is_finite()).map(Value::Number).ok_or(Problem::NotANumber)
}

fn split<'a>(text: &str, separator: &str) -> Value<'a> {
    match separator {
        "" => Value::list(text.chars().map(|letter| Value::made(letter.into()))),
        _ => Value::list(text.split(separator).map(|part| Value::made(part.into()))),
    }
}
