//! Typed values from one section.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use secrecy::SecretString;

use super::ini::is_space;
use super::{Conf, ConfError, Origin, Setting, environment_name, substitute};

/// An option's name and the deprecated names that it once had. A plain `&str` will do where there are none.
#[derive(Debug, Clone)]
pub struct Name<'a> {
    pub(super) key: &'a str,
    pub(super) former: Vec<(Option<&'a str>, &'a str)>,
}

impl<'a> Name<'a> {
    pub fn new(key: &'a str) -> Self {
        Self { key, former: Vec::new() }
    }

    /// Adds a deprecated name in the same section.
    pub fn formerly(mut self, key: &'a str) -> Self {
        self.former.push((None, key));
        self
    }

    /// Adds a deprecated name in another section.
    pub fn formerly_in(mut self, section: &'a str, key: &'a str) -> Self {
        self.former.push((Some(section), key));
        self
    }
}

impl<'a> From<&'a str> for Name<'a> {
    fn from(key: &'a str) -> Self {
        Self::new(key)
    }
}

impl<'a> From<&'a String> for Name<'a> {
    fn from(key: &'a String) -> Self {
        Self::new(key)
    }
}

/// A view of one section, which need not exist. Getters give `None` for an option that is not set.
#[derive(Debug, Clone)]
pub struct Section<'c> {
    pub(super) conf: &'c Conf,
    pub(super) name: String,
    pub(super) query: Vec<(String, String)>,
}

impl Section<'_> {
    /// The same section, in which single-valued options yield to those in a URL's query.
    pub fn overridden_by_query(self, query: Vec<(String, String)>) -> Self {
        Self { query, ..self }
    }

    /// An empty value is `Some("")`.
    pub fn string<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<String>, ConfError> {
        self.convert(name.into(), |text| Ok(Some(text)))
    }

    pub fn string_or<'a>(&self, name: impl Into<Name<'a>>, default: &str) -> Result<String, ConfError> {
        Ok(self.string(name)?.unwrap_or_else(|| default.to_owned()))
    }

    /// Like `string`, for options that Nova takes as unset when they are empty.
    pub fn non_empty<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<String>, ConfError> {
        Ok(self.string(name)?.filter(|text| !text.is_empty()))
    }

    /// An empty value is `None`.
    pub fn secret<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<SecretString>, ConfError> {
        Ok(self.non_empty(name)?.map(SecretString::from))
    }

    /// An empty value is `None`.
    pub fn path<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<PathBuf>, ConfError> {
        Ok(self.non_empty(name)?.map(PathBuf::from))
    }

    pub fn boolean<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<bool>, ConfError> {
        self.convert(name.into(), |text| parse_boolean(&text).map(Some).ok_or("must be true or false"))
    }

    pub fn boolean_or<'a>(&self, name: impl Into<Name<'a>>, default: bool) -> Result<bool, ConfError> {
        Ok(self.boolean(name)?.unwrap_or(default))
    }

    /// An empty value is `None`.
    pub fn integer<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<i64>, ConfError> {
        self.convert(name.into(), |text| parse_number(&text).map_err(|_| "must be a whole number"))
    }

    pub fn integer_or<'a>(&self, name: impl Into<Name<'a>>, default: i64) -> Result<i64, ConfError> {
        Ok(self.integer(name)?.unwrap_or(default))
    }

    /// A whole number that must lie within `range`, in the type that the caller needs.
    pub fn integer_in<'a, T>(
        &self,
        name: impl Into<Name<'a>>,
        range: std::ops::RangeInclusive<T>,
        default: T,
    ) -> Result<T, ConfError>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let name = name.into();
        let Some(number) = self.integer(name.clone())? else { return Ok(default) };
        T::try_from(number)
            .ok()
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.invalid(name, format!("must be from {} to {}", range.start(), range.end())))
    }

    /// Always finite. An empty value is `None`.
    pub fn float<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<f64>, ConfError> {
        self.convert(name.into(), |text| match parse_number::<f64>(&text) {
            Ok(number) if number.is_none_or(f64::is_finite) => Ok(number),
            _ => Err("must be a finite number"),
        })
    }

    pub fn float_or<'a>(&self, name: impl Into<Name<'a>>, default: f64) -> Result<f64, ConfError> {
        Ok(self.float(name)?.unwrap_or(default))
    }

    /// Items between commas. An empty value is an empty list.
    pub fn list<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<Vec<String>>, ConfError> {
        self.convert(name.into(), |text| {
            Ok(Some(match text.trim_matches(is_space).trim_end_matches(',') {
                "" => Vec::new(),
                items => items.split(',').map(|item| item.trim_matches(is_space).to_owned()).collect(),
            }))
        })
    }

    pub fn list_or<'a>(&self, name: impl Into<Name<'a>>, default: &[&str]) -> Result<Vec<String>, ConfError> {
        Ok(self.list(name)?.unwrap_or_else(|| owned(default)))
    }

    /// Every occurrence in every file, not split on commas.
    pub fn multi<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<Vec<String>>, ConfError> {
        let settings = self.conf.all_settings(&self.name, &name.into());
        if settings.is_empty() {
            return Ok(None);
        }
        settings.iter().map(|setting| self.expand(setting)).collect::<Result<_, _>>().map(Some)
    }

    pub fn multi_or<'a>(&self, name: impl Into<Name<'a>>, default: &[&str]) -> Result<Vec<String>, ConfError> {
        Ok(self.multi(name)?.unwrap_or_else(|| owned(default)))
    }

    /// The names that are set in this section, in files or in the environment, sorted.
    pub fn keys(&self) -> Vec<String> {
        let assignments = self.conf.files.iter().flat_map(|file| &file.assignments);
        let in_files = assignments.filter(|found| found.section == self.name).map(|found| found.key.clone());
        let prefix = environment_name(&self.name, "");
        let variables = self.conf.environment.keys().filter_map(|variable| variable.strip_prefix(&prefix));
        in_files.chain(variables.map(str::to_lowercase)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// An error that names the option and the place where it is set. `why` must not quote a secret.
    pub fn invalid<'a>(&self, name: impl Into<Name<'a>>, why: impl Display) -> ConfError {
        let name = name.into();
        match self.setting(&name) {
            Some(setting) => setting.origin.error(why),
            None => ConfError::new(format!("[{}] {}: {why}", self.name, name.key)),
        }
    }

    fn convert<T>(
        &self,
        name: Name<'_>,
        convert: impl FnOnce(String) -> Result<Option<T>, &'static str>,
    ) -> Result<Option<T>, ConfError> {
        let Some(setting) = self.setting(&name) else { return Ok(None) };
        convert(self.expand(&setting)?).map_err(|why| match setting.origin {
            Origin::File(..) if setting.value.contains('\n') => {
                setting.origin.error(format!("{why} (the indented line below it is part of the value)"))
            }
            Origin::File(..) if setting.value.contains(['#', ';']) => {
                setting.origin.error(format!("{why} (a comment needs a line of its own)"))
            }
            _ => setting.origin.error(why),
        })
    }

    fn setting(&self, name: &Name<'_>) -> Option<Setting<'_>> {
        match self.query.iter().rfind(|(key, _)| key == name.key) {
            Some((key, value)) => Some(Setting { value, origin: Origin::Query(key) }),
            None => self.conf.setting(&self.name, name),
        }
    }

    fn expand(&self, setting: &Setting<'_>) -> Result<String, ConfError> {
        // The whole URL has been through substitution already.
        if matches!(setting.origin, Origin::Query(_)) {
            return Ok(setting.value.to_owned());
        }
        substitute::expand(self.conf, &self.name, setting.value).map_err(|why| setting.origin.error(why))
    }
}

fn owned(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" | "on" | "yes" => Some(true),
        "false" | "0" | "off" | "no" => Some(false),
        _ => None,
    }
}

/// As in Python, single underscores may stand between digits.
fn parse_number<T: std::str::FromStr>(text: &str) -> Result<Option<T>, T::Err> {
    let text = text.trim_matches(is_space);
    if text.is_empty() {
        return Ok(None);
    }
    let is_digit = |index: usize| text.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
    let separates = |index: usize| index > 0 && is_digit(index - 1) && is_digit(index + 1);
    let digits: String = text.char_indices().filter(|&(at, c)| c != '_' || !separates(at)).map(|(_, c)| c).collect();
    digits.parse().map(Some)
}
