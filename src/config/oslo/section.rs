//! Typed values from one section.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::num::{IntErrorKind, ParseIntError};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use secrecy::SecretString;

use super::ini::is_space;
use super::notes::Kind;
use super::{Conf, ConfError, Origin, Setting, environment_name, settings_in, substitute};

/// An option's name and the deprecated names that it once had. A plain `&str` will do where there are none.
#[derive(Debug, Clone)]
pub struct Name<'a> {
    pub(super) key: &'a str,
    pub(super) former: Vec<(Option<&'a str>, &'a str)>,
    pub(super) retired: Vec<(Option<&'a str>, &'a str)>,
}

impl<'a> Name<'a> {
    pub fn new(key: &'a str) -> Self {
        Self { key, former: Vec::new(), retired: Vec::new() }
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

    /// Adds a name that Nova 26 reads and Nova 34 does not. It counts, with a warning, if no other is set.
    pub fn retired(mut self, key: &'a str) -> Self {
        self.retired.push((None, key));
        self
    }

    pub fn retired_in(mut self, section: &'a str, key: &'a str) -> Self {
        self.retired.push((Some(section), key));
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
        self.convert(name.into(), Kind::String, |text| Ok(Some(text)))
    }

    pub fn string_or<'a>(&self, name: impl Into<Name<'a>>, default: &str) -> Result<String, ConfError> {
        Ok(self.string(name)?.unwrap_or_else(|| default.to_owned()))
    }

    /// A string without `$name` substitution: as it was written, and as oslo.config would unquote it.
    pub fn verbatim(&self, key: &str) -> Option<(&str, &str)> {
        let name = Name::new(key);
        self.conf.note_asked(&self.name, &name, Kind::String);
        let Setting { value, origin } = self.setting(&name).filter(|_| !self.is_skipped(key))?;
        Some((if let Origin::File(_, found) = origin { &found.written } else { value }, value))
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
        self.convert(name.into(), Kind::Boolean, |text| parse_boolean(&text).map(Some).ok_or("must be true or false"))
    }

    pub fn boolean_or<'a>(&self, name: impl Into<Name<'a>>, default: bool) -> Result<bool, ConfError> {
        Ok(self.boolean(name)?.unwrap_or(default))
    }

    /// An empty value is `None`. Python's numbers have no end, so one beyond ours counts as our last.
    pub fn integer<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<i64>, ConfError> {
        self.convert(name.into(), Kind::Integer, |text| {
            parse_number(&text).or_else(|error: ParseIntError| match error.kind() {
                IntErrorKind::PosOverflow => Ok(Some(i64::MAX)),
                IntErrorKind::NegOverflow => Ok(Some(i64::MIN)),
                _ => Err("must be a whole number"),
            })
        })
    }

    pub fn integer_or<'a>(&self, name: impl Into<Name<'a>>, default: i64) -> Result<i64, ConfError> {
        Ok(self.integer(name)?.unwrap_or(default))
    }

    /// A whole number that must lie within `range`, in the type that the caller needs.
    pub fn integer_in<'a, T>(
        &self,
        name: impl Into<Name<'a>>,
        range: RangeInclusive<T>,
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

    /// Like `integer_in`, where Nova starts on any number: one outside `range` counts as the nearest within it.
    pub fn integer_near<'a, T>(
        &self,
        name: impl Into<Name<'a>>,
        range: RangeInclusive<T>,
        default: T,
    ) -> Result<T, ConfError>
    where
        T: TryFrom<i64> + PartialOrd + Display + Copy,
    {
        let name = name.into();
        let Some(number) = self.integer(name.clone())? else { return Ok(default) };
        let nearest = match T::try_from(number) {
            Ok(number) if range.contains(&number) => return Ok(number),
            Ok(number) if number < *range.start() => range.start(),
            Err(_) if number < 0 => range.start(),
            _ => range.end(),
        };
        self.warn(name, format!("is not from {} to {}, so {nearest} is used", range.start(), range.end()));
        Ok(*nearest)
    }

    /// Always finite. An empty value is `None`.
    pub fn float<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<f64>, ConfError> {
        self.convert(name.into(), Kind::Float, |text| match parse_number::<f64>(&text) {
            Ok(number) if number.is_none_or(f64::is_finite) => Ok(number),
            _ => Err("must be a finite number"),
        })
    }

    pub fn float_or<'a>(&self, name: impl Into<Name<'a>>, default: f64) -> Result<f64, ConfError> {
        Ok(self.float(name)?.unwrap_or(default))
    }

    /// Items between commas. An empty value is an empty list.
    pub fn list<'a>(&self, name: impl Into<Name<'a>>) -> Result<Option<Vec<String>>, ConfError> {
        self.convert(name.into(), Kind::List, |text| {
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
        let name = name.into();
        self.conf.note_asked(&self.name, &name, Kind::Multi);
        if self.is_skipped(name.key) {
            return Ok(None);
        }
        let mut settings = self.conf.all_settings(&self.name, &name);
        if settings.is_empty() {
            settings = self.retired_settings(&name);
        }
        let values = settings.iter().map(|setting| self.expand(setting).map_err(|error| self.blame(&name, error)));
        Ok(Some(values.collect::<Result<Vec<_>, _>>()?).filter(|values| !values.is_empty()))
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
        let keys: BTreeSet<_> = in_files.chain(variables.map(str::to_lowercase)).collect();
        keys.into_iter().filter(|key| !self.is_skipped(key)).collect()
    }

    /// Whether [`Conf::read_thoroughly`] has found a mistake in an option, which now seems not to be set.
    pub fn is_skipped(&self, key: &str) -> bool {
        self.conf.is_skipped(&self.name, key)
    }

    /// An error that names the option and the place where it is set. `why` must not quote a secret.
    pub fn invalid<'a>(&self, name: impl Into<Name<'a>>, why: impl Display) -> ConfError {
        let name = name.into();
        let error = match self.setting(&name) {
            Some(setting) => setting.origin.error(why),
            None => ConfError::new(format!("[{}] {}: {why}", self.name, name.key)),
        };
        self.blame(&name, error)
    }

    /// Like `invalid`, for what does not stop a worker.
    pub fn warn<'a>(&self, name: impl Into<Name<'a>>, why: impl Display) {
        self.conf.warn(self.invalid(name, why));
    }

    fn blame(&self, name: &Name<'_>, error: ConfError) -> ConfError {
        ConfError { place: Some((self.name.clone(), name.key.to_owned())), ..error }
    }

    fn convert<T>(
        &self,
        name: Name<'_>,
        kind: Kind,
        convert: impl FnOnce(String) -> Result<Option<T>, &'static str>,
    ) -> Result<Option<T>, ConfError> {
        self.conf.note_asked(&self.name, &name, kind);
        let Some(setting) = self.setting(&name).filter(|_| !self.is_skipped(name.key)) else { return Ok(None) };
        let hint = match setting.origin {
            Origin::File(..) if setting.value.contains('\n') => " (the indented line below it is part of the value)",
            Origin::File(..) if setting.value.contains(['#', ';']) => " (a comment needs a line of its own)",
            _ => "",
        };
        let convert = |text| convert(text).map_err(|why| setting.origin.error(format!("{why}{hint}")));
        self.expand(&setting).and_then(convert).map_err(|error| self.blame(&name, error))
    }

    fn setting(&self, name: &Name<'_>) -> Option<Setting<'_>> {
        match self.query.iter().rfind(|(key, _)| key == name.key) {
            Some((key, value)) => Some(Setting { value, origin: Origin::Query(key) }),
            None => self.conf.setting(&self.name, name).or_else(|| self.retired_settings(name).pop()),
        }
    }

    fn retired_settings(&self, name: &Name<'_>) -> Vec<Setting<'_>> {
        let in_file = |file| {
            let places = name.retired.iter();
            places.flat_map(move |&(other, key)| settings_in(file, other.unwrap_or(&self.name), key))
        };
        let settings: Vec<_> = self.conf.files.iter().flat_map(in_file).collect();
        if let Some(Setting { origin, .. }) = settings.last() {
            let (section, key) = (&self.name, name.key);
            let why = format!("counts here, as in Nova 26, but not in Nova 34. Write [{section}] {key}, or remove it");
            self.conf.warn(origin.error(why));
        }
        settings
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
