//! The rules that are written as expressions: `[novasched_filter_NAME]` and `[novasched_weigher_NAME]`.

#[cfg(test)]
mod tests;

use indexmap::IndexSet;

use super::oslo::{Conf, ConfError, Section, Written};
use crate::engine::Expressions;
use crate::engine::expression::{self, Expression, FilterSettings, Mistake, PARSER_STACK};
use crate::engine::weighers::LARGEST_FACTOR;
use crate::model::suggest;

const FILTER: &str = "novasched_filter_";
const WEIGHER: &str = "novasched_weigher_";
const EXPRESSION: &str = "expression";
const FILTER_KEYS: [&str; 4] = [EXPRESSION, "reason", "mode", "run_on_rebuild"];
const WEIGHER_KEYS: [&str; 2] = [EXPRESSION, "multiplier"];

type Compile = fn(&str) -> Result<Expression, Mistake>;

/// The rules, in the order in which their sections first appear.
pub fn read(conf: &Conf) -> Result<Expressions, ConfError> {
    let headings: IndexSet<String> = conf.written().filter(judges).map(|option| option.section).collect();
    let mut rules = Expressions::default();
    for heading in &headings {
        let section = conf.section(heading);
        if let Some(name) = name_after(FILTER, heading) {
            let settings = filter_settings(&section, name)?;
            let Some(condition) = compiled(conf, &section, Expression::condition)? else { continue };
            rules.reads_placement |= condition.reads_placement();
            rules.filters.push(expression::filter(name, condition, settings));
        } else if let Some(name) = name_after(WEIGHER, heading) {
            let multiplier = multiplier(&section)?;
            let Some(figure) = compiled(conf, &section, Expression::figure)? else { continue };
            rules.reads_placement |= figure.reads_placement();
            rules.weighers.push(expression::weigher(name, figure, multiplier));
        } else if let Some(key) = section.keys().first().filter(|_| !section.is_skipped(EXPRESSION)) {
            let key = if section.verbatim(EXPRESSION).is_some() { EXPRESSION } else { key };
            let why = format!(
                "is in no rule's section; write [{FILTER}NAME] or [{WEIGHER}NAME], with a NAME of letters, digits, \
                 `_` and `-`"
            );
            return Err(section.invalid(key, why));
        }
    }
    Ok(rules)
}

/// Whether [`read`] takes an option or refuses it. A slip in a heading must not leave a rule out in silence.
pub(super) fn judges(Written { section, key, .. }: &Written) -> bool {
    let first_word = section.trim().split(|letter: char| !letter.is_ascii_alphabetic()).next().unwrap_or("");
    let is_like_ours = section.starts_with("nova_sched") || suggest::misspelt(first_word, ["novasched"]).is_some();
    section.starts_with(FILTER)
        || section.starts_with(WEIGHER)
        || key == EXPRESSION && is_like_ours && section != "novasched"
}

fn name_after<'a>(prefix: &str, heading: &'a str) -> Option<&'a str> {
    let is_fit =
        |name: &&str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
    heading.strip_prefix(prefix).filter(is_fit)
}

fn filter_settings(section: &Section<'_>, name: &str) -> Result<FilterSettings, ConfError> {
    check_keys(section, &FILTER_KEYS)?;
    let only_audits = match &*section.string_or("mode", "enforce")?.to_lowercase() {
        "enforce" => false,
        "audit" => true,
        _ => return Err(section.invalid("mode", "must be enforce or audit")),
    };
    let reason = match section.verbatim("reason") {
        None | Some((_, "")) => format!("does not meet the rule {name}"),
        Some((_, reason)) => reason.replace('\n', " "),
    };
    let on_rebuild = section.boolean_or("run_on_rebuild", false)?;
    Ok(FilterSettings { reason: reason.into(), only_audits, on_rebuild })
}

fn multiplier(section: &Section<'_>) -> Result<f64, ConfError> {
    check_keys(section, &WEIGHER_KEYS)?;
    let multiplier = section.float_or("multiplier", 1.0)?;
    if multiplier.abs() > LARGEST_FACTOR {
        return Err(section.invalid("multiplier", format!("must be from -{LARGEST_FACTOR:e} to {LARGEST_FACTOR:e}")));
    }
    Ok(multiplier)
}

fn check_keys(section: &Section<'_>, known: &[&str]) -> Result<(), ConfError> {
    let Some(key) = section.keys().into_iter().find(|key| !known.contains(&&**key)) else { return Ok(()) };
    let advice = match suggest::nearest(&key, known.iter().copied()) {
        Some(meant) => format!("did you mean {meant}?"),
        None => format!("this section takes {}, and a line that continues a value is indented", known.join(", ")),
    };
    Err(section.invalid(&key, format!("is unknown; {advice}")))
}

/// `None` if its mistake has been reported already.
fn compiled(conf: &Conf, section: &Section<'_>, compile: Compile) -> Result<Option<Expression>, ConfError> {
    let refuse = |why: String| section.invalid(EXPRESSION, why);
    let Some((written, unquoted)) = section.verbatim(EXPRESSION) else {
        return if section.is_skipped(EXPRESSION) { Ok(None) } else { Err(refuse("must be set".into())) };
    };
    let parsed = std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(PARSER_STACK);
        let parser = parser.spawn_scoped(scope, || either(written, unquoted, compile));
        parser.map_err(|error| error.to_string())?.join().map_err(|_| "the parser has failed on it".to_owned())
    });
    let expression = parsed.map_err(|why| refuse(format!("cannot be read: {why}")))?;
    let expression = expression.map_err(|mistake| refuse(mistake.to_string()))?;
    // A mistake in that option is reported where the worker's options are read.
    if expression.reads_placement() && conf.section("novasched").boolean("always_ask_placement") == Ok(Some(true)) {
        return Err(refuse("reads traits or inventories, which [novasched] always_ask_placement leaves unread".into()));
    }
    Ok(Some(expression))
}

/// Outer quotes may wrap a whole value, as oslo.config takes them, or be those of `"a" in x || y == "b"`.
fn either(written: &str, unquoted: &str, compile: Compile) -> Result<Expression, Mistake> {
    match compile(written) {
        Err(mistake) if written != unquoted => {
            let wraps_all = !unquoted.contains(&written[..1]);
            compile(unquoted).map_err(|inner| if wraps_all { inner } else { mistake })
        }
        as_written => as_written,
    }
}
