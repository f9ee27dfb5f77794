//! oslo.log's options.

use std::path::PathBuf;

use tracing::Level;

use super::oslo::{Conf, ConfError, Name};

#[derive(Debug, Clone)]
pub struct LogOptions {
    pub level: Level,
    /// Without a file, the log goes to standard error.
    pub file: Option<PathBuf>,
    pub also_stderr: bool,
    pub json: bool,
    /// Options that are set but have no effect here, to be warned of.
    pub unsupported: Vec<&'static str>,
}

impl LogOptions {
    /// Text on standard error, for commands.
    pub fn stderr(level: Level) -> Self {
        Self { level, file: None, also_stderr: true, json: false, unsupported: Vec::new() }
    }

    /// `dir` and `name` are from the command line, and take the place of `log_dir` and `log_file`.
    pub fn from_conf(conf: &Conf, dir: Option<PathBuf>, name: Option<PathBuf>) -> Result<Self, ConfError> {
        let section = conf.section("DEFAULT");
        let name = name.or(section.path(Name::new("log_file").formerly("logfile"))?);
        let file = match dir.or(section.path(Name::new("log_dir").formerly("logdir"))?) {
            Some(dir) => Some(dir.join(name.unwrap_or_else(|| "nova-scheduler.log".into()))),
            None => name,
        };
        let mut unsupported = Vec::new();
        if section.non_empty("log_config_append")?.is_some() {
            unsupported.push("log_config_append");
        }
        if section.non_empty("log_rotation_type")?.is_some_and(|kind| !kind.eq_ignore_ascii_case("none")) {
            unsupported.push("log_rotation_type");
        }
        if section.boolean_or("use_syslog", false)? {
            unsupported.push("use_syslog");
        }
        Ok(Self {
            level: if section.boolean_or("debug", false)? { Level::DEBUG } else { Level::INFO },
            file,
            // systemd passes a service's standard error on to the journal.
            also_stderr: section.boolean_or("use_stderr", false)? || section.boolean_or("use_journal", false)?,
            json: section.boolean_or("use_json", false)?,
            unsupported,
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
            let options =
                LogOptions::from_conf(&Conf::parse(&format!("[DEFAULT]\n{lines}")).unwrap(), None, None).unwrap();
            assert_eq!(options.file, file.map(Into::into), "{lines}");
        }
    }
}
