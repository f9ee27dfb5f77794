//! oslo.log's options.

use std::path::PathBuf;

use syslog::Facility;
use tracing::Level;

use super::oslo::{Conf, ConfError, Name};

const DATE_FORMAT: &str = "%Y-%m-%d %H:%M:%S";

#[derive(Debug, Clone)]
pub struct LogOptions {
    pub level: Level,
    pub file: Option<PathBuf>,
    /// Nova would not open the file, so a worker starts even if it cannot.
    pub file_is_optional: bool,
    /// With neither a file nor the journal, the log goes to standard error in any case.
    pub also_stderr: bool,
    pub syslog: Option<Facility>,
    pub journal: Option<Facility>,
    pub json: bool,
}

impl LogOptions {
    /// Text on standard error, for commands.
    pub fn stderr(level: Level) -> Self {
        Self { level, file: None, file_is_optional: false, also_stderr: true, syslog: None, journal: None, json: false }
    }

    pub fn from_conf(conf: &Conf) -> Result<Self, ConfError> {
        let section = conf.section("DEFAULT");
        let name = section.path(Name::new("log_file").retired("logfile"))?;
        let file = match section.path(Name::new("log_dir").retired("logdir"))? {
            Some(dir) => Some(dir.join(name.unwrap_or_else(|| "nova-scheduler.log".into()))),
            None => name,
        };
        let has_python_config = section.non_empty("log_config_append")?.is_some();
        if has_python_config {
            section.warn("log_config_append", "has no effect; the other options say where the log goes");
        }
        if section.non_empty("log_rotation_type")?.is_some_and(|kind| !kind.eq_ignore_ascii_case("none")) {
            section.warn("log_rotation_type", "has no effect; logrotate can rotate the log");
        }
        if section.non_empty("log_date_format")?.is_some_and(|format| format != DATE_FORMAT) {
            section.warn("log_date_format", "has no effect; times are in UTC, as RFC 3339 writes them");
        }
        let facility = || {
            let facility = section.string_or("syslog_log_facility", "LOG_USER").and_then(|name| {
                name.parse()
                    .map_err(|()| section.invalid("syslog_log_facility", "must be a facility, such as LOG_LOCAL0"))
            });
            conf.tolerate(facility).unwrap_or(Facility::LOG_USER)
        };
        Ok(Self {
            level: if section.boolean_or("debug", false)? { Level::DEBUG } else { Level::INFO },
            file_is_optional: has_python_config || section.path("log_file")?.or(section.path("log_dir")?).is_none(),
            file,
            also_stderr: section.boolean_or("use_stderr", false)?,
            syslog: section.boolean_or("use_syslog", false)?.then(facility),
            journal: section.boolean_or("use_journal", false)?.then(facility),
            json: section.boolean_or("use_json", false)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_file_is_found_as_nova_finds_it() {
        for (lines, file) in [
            ("", None),
            ("log_dir =", None),
            ("log_file = a.log", Some("a.log")),
            ("log_dir = /logs", Some("/logs/nova-scheduler.log")),
            ("logdir = /logs\nlog_file = a.log", Some("/logs/a.log")),
            ("log_dir = /logs\nlog_file = /b/a.log", Some("/b/a.log")),
        ] {
            let options = LogOptions::from_conf(&Conf::parse(&format!("[DEFAULT]\n{lines}")).unwrap()).unwrap();
            assert_eq!(options.file, file.map(Into::into), "{lines}");
        }
    }
}
