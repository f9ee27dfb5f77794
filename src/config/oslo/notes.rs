//! What the reading of a configuration has asked for and found, beside the values.

use super::{Conf, ConfError, Name};

/// An option's section and key.
pub type Place = (String, String);

#[derive(Default)]
pub(super) struct Notes {
    asked: Vec<Asked>,
    warnings: Vec<ConfError>,
    /// Options that count as not set, since their mistakes are known.
    skipped: Vec<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    String,
    Boolean,
    Integer,
    Float,
    List,
    Multi,
}

/// An option that some code has looked for, set or not.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Asked {
    pub place: Place,
    pub kind: Kind,
    pub former: Vec<Place>,
    pub retired: Vec<Place>,
}

impl Conf {
    /// Runs `read` again without each option that it stumbles on, and so gives all of its errors.
    pub fn read_thoroughly<T>(&self, read: impl Fn(&Self) -> Result<T, ConfError>) -> (Option<T>, Vec<ConfError>) {
        let mut errors = Vec::new();
        let value = loop {
            let error = match read(self) {
                Ok(value) => break Some(value),
                Err(error) => error,
            };
            let skipped = &mut self.notes.lock().skipped;
            match error.place.clone() {
                Some(place) if skipped.contains(&place) => break None,
                Some(place) => {
                    skipped.push(place);
                    errors.push(error);
                }
                None => {
                    errors.push(error);
                    break None;
                }
            }
        };
        self.notes.lock().skipped.clear();
        (value, errors)
    }

    /// Notes something that does not stop a worker.
    pub fn warn(&self, warning: ConfError) {
        let warnings = &mut self.notes.lock().warnings;
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Makes a warning of an error, for an option whose value does not stop Nova.
    pub fn tolerate<T>(&self, read: Result<T, ConfError>) -> Option<T> {
        read.map_err(|error| self.warn(ConfError::new(format!("{error}; it is ignored")))).ok()
    }

    pub fn warnings(&self) -> Vec<ConfError> {
        self.notes.lock().warnings.clone()
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.notes.lock().asked.clone()
    }

    pub(super) fn note_asked(&self, section: &str, name: &Name<'_>, kind: Kind) {
        let places = |names: &[(Option<&str>, &str)]| {
            names.iter().map(|&(other, key)| (other.unwrap_or(section).to_owned(), key.to_owned())).collect()
        };
        let place = (section.to_owned(), name.key.to_owned());
        let option = Asked { place, kind, former: places(&name.former), retired: places(&name.retired) };
        let asked = &mut self.notes.lock().asked;
        if !asked.contains(&option) {
            asked.push(option);
        }
    }

    pub(super) fn is_skipped(&self, section: &str, key: &str) -> bool {
        self.notes.lock().skipped.iter().any(|place| place.0 == section && place.1 == key)
    }
}
