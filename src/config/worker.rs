//! The options of the running service: `[novasched]`, shutdown and notifications.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use secrecy::SecretString;

use super::access::{Tokens, token};
use super::oslo::{Conf, ConfError, Name};
use crate::model::suggest::nearest;
use crate::scheduler::Settings;

const DEFAULT_HTTP_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9470);
const A_DAY: u64 = 86_400;

/// Every key of `[novasched]`. The section is ours alone, so any other is a mistake.
pub(super) const OWN_KEYS: &[&str] = &[
    "admin_token",
    "always_ask_placement",
    "broker_tls_insecure",
    "claim_timeout",
    "count_claims_in_flight",
    "history_dir",
    "history_size_mb",
    "http_listen",
    "http_published_on_loopback",
    "http_token",
    "nova_release",
    "placement_database",
    "python",
    "python_processes",
    "python_timeout",
    "reconcile_interval",
    "refresh_interval",
    "report_token",
    "restrict_callers_to_own_project",
    "restricted_actions",
    "run_in_python",
    "strategy",
    "strict_file_permissions",
];

#[derive(Clone, Debug)]
pub struct WorkerOptions {
    pub oslo_ping: bool,
    /// Whether a caller that is not an administrator may schedule for its own project only.
    pub restrict_callers_to_own_project: bool,
    pub tokens: Tokens,
    pub shutdown_timeout: Duration,
    pub sends_legacy_notifications: bool,
    /// Empty if versioned notifications are off.
    pub versioned_topics: Vec<String>,
}

impl WorkerOptions {
    pub fn from_conf(conf: &Conf) -> Result<Self, ConfError> {
        let (default, notifications) = (conf.section("DEFAULT"), conf.section("notifications"));
        let format = Name::new("notification_format").formerly_in("DEFAULT", "notification_format");
        let (legacy, versioned) = match notifications.string_or(format.clone(), "unversioned")?.as_str() {
            "unversioned" => (true, false),
            "versioned" => (false, true),
            "both" => (true, true),
            _ => return Err(notifications.invalid(format, "must be unversioned, versioned or both")),
        };
        let topics = notifications.list_or("versioned_notifications_topics", &["versioned_notifications"])?;
        let shutdown_timeout = match default.integer_near("graceful_shutdown_timeout", 0..=A_DAY, 180)? {
            // In oslo.service zero means to wait for ever.
            0 => A_DAY,
            seconds => seconds,
        };
        Ok(Self {
            oslo_ping: default.boolean_or("rpc_ping_enabled", false)?,
            restrict_callers_to_own_project: conf
                .section("novasched")
                .boolean_or("restrict_callers_to_own_project", false)?,
            tokens: Tokens::from_conf(conf)?,
            shutdown_timeout: Duration::from_secs(shutdown_timeout),
            sends_legacy_notifications: legacy,
            versioned_topics: if versioned { topics } else { Vec::new() },
        })
    }
}

pub fn scheduler_settings(conf: &Conf) -> Result<Settings, ConfError> {
    let own = conf.section("novasched");
    if let Some(unknown) = own.keys().into_iter().find(|key| !OWN_KEYS.contains(&key.as_str())) {
        let advice = nearest(&unknown, OWN_KEYS.iter().copied()).map(|key| format!("; did you mean {key}?"));
        return Err(own.invalid(unknown.as_str(), format_args!("is not an option{}", advice.unwrap_or_default())));
    }
    let usual = Settings::default();
    let seconds = |key: &str, usual: Duration| own.integer_in(key, 1..=A_DAY, usual.as_secs()).map(Duration::from_secs);
    Ok(Settings {
        always_ask_placement: own.boolean_or("always_ask_placement", usual.always_ask_placement)?,
        count_claims_in_flight: own.boolean_or("count_claims_in_flight", usual.count_claims_in_flight)?,
        claim_timeout: seconds("claim_timeout", usual.claim_timeout)?,
        refresh_interval: seconds("refresh_interval", usual.refresh_interval)?,
        reconcile_interval: seconds("reconcile_interval", usual.reconcile_interval)?,
        request_timeout: match conf.section("DEFAULT").integer_in("long_rpc_timeout", i64::MIN..=i64::MAX, 0)? {
            // Nova starts with any number here, so none is refused.
            seconds @ 1.. => Duration::from_secs(seconds.unsigned_abs().min(A_DAY)),
            _ => usual.request_timeout,
        },
    })
}

/// `report_interval` and `service_down_time`, for our own heartbeats and for judging the computes'.
pub(super) fn heartbeats(conf: &Conf) -> Result<(Duration, Duration), ConfError> {
    let general = conf.section("DEFAULT");
    // Zero turns heartbeats off, and a negative number does not.
    let least = u32::from(general.integer_or("report_interval", 0)? < 0);
    let interval = u64::from(general.integer_near("report_interval", least..=u32::MAX, 10)?);
    let mut down_time = u64::from(general.integer_near("service_down_time", 0..=u32::MAX, 60)?);
    if down_time <= interval {
        down_time = interval * 5 / 2;
        let why = format!("service_down_time is not above report_interval, so as in Nova {down_time} s is used");
        conf.warn(ConfError::new(why));
    }
    Ok((Duration::from_secs(interval), Duration::from_secs(down_time)))
}

/// The listener for health, metrics and the web page.
#[derive(Clone, Debug)]
pub struct HttpOptions {
    pub address: SocketAddr,
    /// The bearer token that the metrics and the page's data need, if any.
    pub token: Option<SecretString>,
}

impl HttpOptions {
    /// `None` if the listener is turned off.
    pub fn from_conf(conf: &Conf) -> Result<Option<Self>, ConfError> {
        let own = conf.section("novasched");
        let is_local = own.boolean_or("http_published_on_loopback", false)?;
        match (http_address(conf)?, token(conf, "http_token")?) {
            (Some(address), None) if !address.ip().is_loopback() && !is_local => {
                Err(own.invalid("http_listen", "is not a loopback address, so [novasched] http_token must be set"))
            }
            (address, token) => Ok(address.map(|address| Self { address, token })),
        }
    }
}

/// Where the first worker of a machine serves health, metrics and its page. `None` if that is turned off.
pub fn http_address(conf: &Conf) -> Result<Option<SocketAddr>, ConfError> {
    let own = conf.section("novasched");
    match own.string("http_listen")?.as_deref() {
        None => Ok(Some(DEFAULT_HTTP_ADDRESS)),
        Some("" | "off") => Ok(None),
        Some(text) => (text.parse().map(Some)).map_err(|_| {
            own.invalid("http_listen", "must be an IP address and a port, such as 127.0.0.1:9470, or off")
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_option_of_ours_is_refused_with_a_suggestion() {
        let conf = Conf::parse("[novasched]\nplacement_databse = mysql://u:secret@db/placement\n").unwrap();
        let message = scheduler_settings(&conf).unwrap_err().to_string();
        assert!(message.contains("did you mean placement_database?") && !message.contains("secret"), "{message}");
    }

    #[test]
    fn the_sample_shows_every_option_of_ours_with_its_default() {
        let sample = include_str!("../../config/nova.conf.sample");
        let conf = Conf::parse(&sample.replace("\n# ", "\n; ").replace("\n#\n", "\n;\n").replace("\n#", "\n")).unwrap();
        let mut keys = conf.section("novasched").keys();
        keys.sort();
        assert_eq!(keys, OWN_KEYS);
        assert_eq!(scheduler_settings(&conf).unwrap(), Settings::default());
        assert_eq!(http_address(&conf).unwrap(), Some(DEFAULT_HTTP_ADDRESS));
        let (filters, default) =
            (crate::config::policy::read(&conf).unwrap().filters, crate::engine::Policy::default());
        assert_eq!(format!("{filters:?}"), format!("{:?}", default.filters));
    }

    #[test]
    fn the_notification_format_is_also_read_from_its_old_place() {
        let options = WorkerOptions::from_conf(&Conf::parse("[DEFAULT]\nnotification_format = versioned\n").unwrap());
        let options = options.unwrap();
        assert!(!options.sends_legacy_notifications);
        assert_eq!(options.versioned_topics, ["versioned_notifications"]);
    }
}
