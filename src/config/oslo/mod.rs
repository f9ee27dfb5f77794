//! oslo.config's dialect: the grammar, the order of files, overrides from the environment and `$name` substitution.
//!
//! Any value may be a secret, so nothing here prints one: errors give the file, the line and the option.

mod files;
mod ini;
mod notes;
mod section;
mod substitute;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

pub use files::{ConfFile, ConfSource, is_url_with_password};
use ini::Assignment;
#[cfg(any(test, feature = "internals"))]
pub use notes::Kind;
use notes::{Notes, Place};
use parking_lot::Mutex;
pub use section::{Name, Section};
pub use substitute::system_host_name;

const DEFAULT: &str = "DEFAULT";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ConfError {
    message: String,
    /// The option that is at fault.
    place: Option<Place>,
}

impl ConfError {
    /// For a fault that belongs to no one option; otherwise use [`Section::invalid`].
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), place: None }
    }
}

/// Everything that was configured. The default is empty.
#[derive(Default)]
pub struct Conf {
    /// Later ones override earlier ones.
    files: Vec<ConfFile>,
    environment: BTreeMap<String, String>,
    /// The options of `[DEFAULT]` that the command line sets.
    flags: BTreeMap<String, String>,
    notes: Mutex<Notes>,
}

/// An option that a file or the environment sets, without its value.
pub struct Written {
    pub section: String,
    pub key: String,
    /// The file and line, or the variable.
    pub origin: String,
}

impl Written {
    pub fn error(&self, why: impl fmt::Display) -> ConfError {
        ConfError::new(format!("{}: [{}] {}: {why}", self.origin, self.section, self.key))
    }
}

impl Conf {
    /// Reads `sources`, given in command-line order, and the `OS_<SECTION>__<OPTION>` variables.
    /// With `search_defaults`, Nova's usual places are read first.
    pub fn load(sources: &[ConfSource], search_defaults: bool) -> Result<Self, ConfError> {
        let places = if search_defaults { files::default_places() } else { Vec::new() };
        let conf = Self::default();
        let paths = files::paths(sources, &places, |warning| conf.warn(warning))?;
        let files = paths.into_iter().map(ConfFile::read).collect::<Result<_, _>>()?;
        let mut environment = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            let Some(name) = name.to_str().filter(|name| name.starts_with("OS_") && name.contains("__")) else {
                continue;
            };
            let value = value.into_string().map_err(|_| ConfError::new(format!("{name} is not UTF-8 text")))?;
            environment.insert(name.to_owned(), value);
        }
        Ok(Self { files, environment, ..conf })
    }

    /// Sets options of `[DEFAULT]`, whatever the files and the environment say.
    pub fn with_flags(self, flags: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { flags: flags.into_iter().collect(), ..self }
    }

    /// Reads one file's text, and neither the disk nor the environment.
    #[cfg(any(test, feature = "internals"))]
    pub fn parse(text: &str) -> Result<Self, ConfError> {
        Ok(Self { files: vec![ConfFile::parse("nova.conf".into(), 0o600, text.as_bytes())?], ..Self::default() })
    }

    pub fn section(&self, name: &str) -> Section<'_> {
        Section { conf: self, name: ini::normal_section(name), query: Vec::new() }
    }

    /// `[DEFAULT] host`: the name under which this service is known to the cloud.
    pub fn host(&self) -> Result<String, ConfError> {
        Ok(self.section(DEFAULT).non_empty("host")?.unwrap_or_else(system_host_name))
    }

    /// The files that were read, in order.
    pub fn files(&self) -> &[ConfFile] {
        &self.files
    }

    pub fn written(&self) -> impl Iterator<Item = Written> {
        let in_files = self.files.iter().flat_map(|file| {
            file.assignments.iter().map(|Assignment { section, key, line, .. }| Written {
                section: section.clone(),
                key: key.clone(),
                origin: format!("{}:{line}", file.path.display()),
            })
        });
        in_files.chain(self.environment.keys().filter_map(|variable| {
            let (section, key) = variable.strip_prefix("OS_")?.split_once("__")?;
            let origin = format!("environment variable {variable}");
            Some(Written { section: ini::normal_section(section), key: key.to_lowercase(), origin })
        }))
    }

    /// The setting in force. Within a file the current name wins, but any name in a later file beats it.
    fn setting(&self, section: &str, name: &Name<'_>) -> Option<Setting<'_>> {
        self.variable(section, name).or_else(|| {
            self.files.iter().rev().find_map(|file| {
                spellings(section, name).find_map(|(section, key)| settings_in(file, section, &key).pop())
            })
        })
    }

    fn all_settings(&self, section: &str, name: &Name<'_>) -> Vec<Setting<'_>> {
        if let Some(setting) = self.variable(section, name) {
            return vec![setting];
        }
        let mut settings = Vec::new();
        for file in &self.files {
            settings.extend(spellings(section, name).rev().flat_map(|(section, key)| settings_in(file, section, &key)));
        }
        settings
    }

    /// A flag, or else a variable of the environment.
    fn variable(&self, section: &str, name: &Name<'_>) -> Option<Setting<'_>> {
        if let Some((key, value)) = self.flags.get_key_value(name.key).filter(|_| section == DEFAULT) {
            return Some(Setting { value, origin: Origin::Flag(key) });
        }
        let (variable, value) = self.environment.get_key_value(&environment_name(section, name.key))?;
        Some(Setting { value, origin: Origin::Environment(variable) })
    }
}

impl fmt::Debug for Conf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths: Vec<_> = self.files.iter().map(|file| &file.path).collect();
        f.debug_struct("Conf").field("files", &paths).finish_non_exhaustive()
    }
}

fn environment_name(section: &str, key: &str) -> String {
    format!("OS_{section}__{key}").to_uppercase()
}

/// The sections and keys under which an option may be written, the current one first. keystoneauth's former names
/// also count with dashes.
fn spellings<'a>(section: &'a str, name: &'a Name<'_>) -> impl DoubleEndedIterator<Item = (&'a str, String)> {
    let former = name.former.iter().flat_map(move |&(other, key)| {
        let dashed = key.contains('_').then(|| key.replace('_', "-"));
        std::iter::once(key.to_owned()).chain(dashed).map(move |key| (other.unwrap_or(section), key))
    });
    std::iter::once((section, name.key.to_owned())).chain(former)
}

fn settings_in<'c>(file: &'c ConfFile, section: &str, key: &str) -> Vec<Setting<'c>> {
    let section = ini::normal_section(section);
    let found = file.assignments.iter().filter(|found| found.key == key && found.section == section);
    found.map(|found| Setting { value: &found.value, origin: Origin::File(&file.path, found) }).collect()
}

/// A value as it was written, before substitution.
struct Setting<'c> {
    value: &'c str,
    origin: Origin<'c>,
}

enum Origin<'c> {
    File(&'c Path, &'c Assignment),
    Flag(&'c str),
    Environment(&'c str),
    Query(&'c str),
}

impl Origin<'_> {
    fn error(&self, why: impl fmt::Display) -> ConfError {
        ConfError::new(match self {
            Self::File(path, at) => format!("{}:{}: [{}] {}: {why}", path.display(), at.line, at.section, at.key),
            Self::Flag(key) => format!("--{}: {why}", key.replace('_', "-")),
            Self::Environment(variable) => format!("environment variable {variable}: {why}"),
            Self::Query(key) => format!("`{key}` in the URL's query: {why}"),
        })
    }
}
