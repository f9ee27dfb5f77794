//! oslo.log's flags, as nova-scheduler takes them. Each sets the option of its name in `[DEFAULT]`.

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches};

use crate::config::oslo::Conf;

/// The flag, its inverse and its help. Without help it is only there for old init scripts.
const SWITCHES: [(&str, &str, Option<&str>); 5] = [
    ("debug", "nodebug", Some("Log in detail")),
    ("use-json", "nouse-json", Some("Log each line as a JSON object")),
    ("use-syslog", "nouse-syslog", Some("Log to syslog too")),
    ("use-journal", "nouse-journal", Some("Log to systemd's journal")),
    ("watch-log-file", "nowatch-log-file", None),
];

/// The flag, the name of its value and its help.
const VALUES: [(&str, &str, &str); 5] = [
    ("log-file", "FILE", "Log to this file, in place of log_file"),
    ("log-dir", "DIR", "Log to a file in this directory, in place of log_dir"),
    ("syslog-log-facility", "FACILITY", "The facility for syslog and the journal, such as LOG_LOCAL0"),
    ("log-config-append", "FILE", "Has no effect"),
    ("log-date-format", "FORMAT", "Has no effect"),
];

#[derive(Default)]
pub struct LogFlags {
    options: Vec<(String, String)>,
}

impl LogFlags {
    pub fn apply_to(self, conf: Conf) -> Conf {
        conf.with_flags(self.options)
    }
}

impl Args for LogFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        let flag = |name: &'static str| Arg::new(name).long(name).overrides_with(name).help_heading("Logging");
        let switches = SWITCHES.into_iter().flat_map(|(on, off, help)| {
            let switch = |name| flag(name).action(ArgAction::SetTrue).hide(help.is_none());
            let inverse = format!("The inverse of --{on}, whatever the configuration says");
            [switch(on).overrides_with(off).help(help.unwrap_or_default()), switch(off).help(inverse)]
        });
        command
            .args(switches)
            .args(VALUES.map(|(name, value, help)| flag(name).value_name(value).help(help)))
            .mut_arg("debug", |debug| debug.short('d'))
            .mut_arg("log-file", |file| file.alias("logfile"))
            .mut_arg("log-dir", |dir| dir.alias("logdir"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for LogFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let switches = SWITCHES.into_iter().filter(|(on, off, _)| matches.get_flag(on) || matches.get_flag(off));
        let switches = switches.map(|(on, ..)| (on, matches.get_flag(on).to_string()));
        let values = VALUES.into_iter().filter_map(|(name, ..)| Some((name, matches.get_one::<String>(name)?.clone())));
        Ok(Self { options: switches.chain(values).map(|(name, value)| (name.replace('-', "_"), value)).collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
