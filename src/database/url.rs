//! SQLAlchemy's database URLs, with the option file that one may name, and Nova's cell URL templates.
//!
//! A URL holds a password, so no error here quotes any part of one but its scheme and the names of its keys.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;

use crate::tls::TlsOptions;

const DEFAULT_PORT: u16 = 3306;
/// PyMySQL's default.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// As long as Nova waits for a cell. PyMySQL itself would wait for ever.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a database is and how to log in.
#[derive(Clone, Debug)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub socket: Option<String>,
    pub user: Option<String>,
    pub password: Option<SecretString>,
    pub database: String,
    pub encryption: Encryption,
    /// For TCP to connect, to each of the host's addresses.
    pub connect_timeout: Duration,
    /// How long the server may stay silent.
    pub read_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Encryption {
    Off,
    /// Nothing was asked for. Like PyMySQL, use TLS unverified if the server has it.
    IfOffered,
    Required(TlsOptions),
}

type Settings = BTreeMap<String, String>;

/// A URL cut into its parts, still percent-encoded.
struct Parts<'a> {
    scheme: &'a str,
    user: Option<&'a str>,
    password: Option<&'a str>,
    host: &'a str,
    port: Option<&'a str>,
    path: &'a str,
    query: &'a str,
}

impl<'a> Parts<'a> {
    fn of(url: &'a str) -> Result<Self, String> {
        let is_scheme = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "+_".contains(c));
        let (scheme, rest) = (url.trim().split_once("://").filter(|(scheme, _)| is_scheme(scheme)))
            .ok_or("is not a URL of the form mysql+pymysql://USER:PASSWORD@HOST/DATABASE")?;
        // The password runs to the first `@`, and may hold a raw `/`, `?` or `#`. The user may hold a raw `@`.
        let (name, after) = rest.split_at(rest.find([':', '/']).unwrap_or(rest.len()));
        let (user, password, rest) = match after.strip_prefix(':').and_then(|after| after.split_once('@')) {
            Some((password, rest)) => (Some(name), Some(password), rest),
            None => name.rfind('@').map_or((None, None, rest), |at| (Some(&name[..at]), None, &rest[at + 1..])),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = match authority.strip_prefix('[').and_then(|inner| inner.split_once(']')) {
            Some((host, after)) => (host, after.strip_prefix(':')),
            None => authority.split_once(':').map_or((authority, None), |(host, port)| (host, Some(port))),
        };
        Ok(Self { scheme, user, password, host, port: port.filter(|port| !port.is_empty()), path, query })
    }
}

impl Address {
    /// `parameters` is oslo.db's `connection_parameters`.
    pub fn parse(url: &str, parameters: &str) -> Result<Self, String> {
        let parts = Parts::of(url)?;
        let dialect = parts.scheme.split('+').next().unwrap_or_default();
        if !matches!(dialect, "mysql" | "mariadb") {
            let product = if dialect.starts_with("postgres") { "PostgreSQL" } else { dialect };
            return Err(format!("{product} is not supported; use MariaDB or MySQL, or keep Python nova-scheduler"));
        }
        if parts.host.contains('@') {
            return Err("has an `@` in its password; write that as %40".into());
        }
        let pairs = [parts.query, parameters].into_iter().flat_map(|text| url::form_urlencoded::parse(text.as_bytes()));
        let mut settings: Settings = pairs.map(|(key, value)| (key.into_owned(), value.into_owned())).collect();
        let in_url = [
            ("user", parts.user),
            ("password", parts.password),
            ("host", Some(parts.host)),
            ("port", parts.port),
            ("database", Some(parts.path)),
        ];
        settings.retain(|_, value| !value.is_empty());
        for (key, text) in in_url {
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                settings.entry(key.into()).or_insert_with(|| percent_decode_str(text).decode_utf8_lossy().into_owned());
            }
        }
        // PyMySQL takes its time limits from the URL alone.
        for (key, value) in default_file(&settings)?.into_iter().filter(|(key, _)| !key.ends_with("_timeout")) {
            settings.entry(key).or_insert(value);
        }
        Self::from_settings(settings)
    }

    fn from_settings(mut settings: Settings) -> Result<Self, String> {
        let encryption = encryption(&settings)?;
        let port = settings.get("port").map(|port| port.parse()).transpose();
        let seconds = |key: &str, usual| match settings.get(key).map(|text| text.parse::<u32>()) {
            None => Ok(usual),
            Some(Ok(seconds @ 1..)) => Ok(Duration::from_secs(seconds.into())),
            Some(_) => Err(format!("{key} must be a whole number of seconds, above zero")),
        };
        Ok(Self {
            connect_timeout: seconds("connect_timeout", CONNECT_TIMEOUT)?,
            read_timeout: seconds("read_timeout", READ_TIMEOUT)?,
            port: port.map_err(|_| "has a port that is not a number from 0 to 65535")?.unwrap_or(DEFAULT_PORT),
            host: settings.remove("host").unwrap_or_else(|| "localhost".into()),
            socket: settings.remove("unix_socket"),
            user: settings.remove("user"),
            password: settings.remove("password").map(SecretString::from),
            database: settings.remove("database").ok_or("names no database")?,
            encryption,
        })
    }
}

fn encryption(settings: &Settings) -> Result<Encryption, String> {
    let flag = |key: &str| match settings.get(key).map(|value| value.to_ascii_lowercase()).as_deref() {
        None => Ok(None),
        Some("true" | "1" | "yes" | "on" | "y" | "t" | "required" | "optional") => Ok(Some(true)),
        Some("false" | "0" | "no" | "off" | "n" | "f" | "none") => Ok(Some(false)),
        Some(_) => Err(format!("{key} must be true or false")),
    };
    if flag("ssl_disabled")? == Some(true) {
        return Ok(Encryption::Off);
    }
    let path = |key: &str| settings.get(key).map(PathBuf::from);
    let (chain, identity, name) = (flag("ssl_verify_cert")?, flag("ssl_verify_identity")?, flag("ssl_check_hostname")?);
    let options = TlsOptions {
        ca_file: path("ssl_ca"),
        ca_dir: path("ssl_capath"),
        cert_file: path("ssl_cert"),
        key_file: path("ssl_key"),
        verify_chain: chain != Some(false) || identity == Some(true),
        verify_name: identity.or(name) != Some(false),
    };
    let asked =
        ["ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_cipher"].iter().any(|key| settings.contains_key(*key))
            || [chain, identity, name, flag("ssl")?].contains(&Some(true));
    Ok(if asked { Encryption::Required(options) } else { Encryption::IfOffered })
}

fn default_file(settings: &Settings) -> Result<Settings, String> {
    let group = settings.get("read_default_group");
    let path = match settings.get("read_default_file") {
        Some(path) => match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => path.into(),
        },
        None if group.is_some() => "/etc/my.cnf".into(),
        None => return Ok(Settings::new()),
    };
    let text = std::fs::read(&path).unwrap_or_else(|error| {
        tracing::warn!("cannot read {}: {error}; as in Nova, its options go unused, those for TLS too", path.display());
        Vec::new()
    });
    Ok(option_group(&String::from_utf8_lossy(&text), group.map_or("client", String::as_str)))
}

/// One group of a MySQL option file, under the names that a URL would use.
fn option_group(text: &str, group: &str) -> Settings {
    let mut settings = Settings::new();
    let mut inside = false;
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            inside = name.trim() == group;
        } else if inside && !line.starts_with(['#', ';', '!']) {
            let (key, value) = line.split_once(['=', ':']).unwrap_or((line, "true"));
            let value = value.trim();
            let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
            let key = key.trim().to_ascii_lowercase().replace('-', "_");
            let key = if key == "socket" { "unix_socket".into() } else { key };
            settings.insert(key, unquoted.unwrap_or(value).to_owned());
        }
    }
    settings.retain(|key, value| !key.is_empty() && !value.is_empty());
    settings
}

/// Fills a cell's `{hostname}` and the like from `[database] connection`. As in Nova, a template that does not work
/// is used as it stands, since its braces may belong to a password.
pub fn fill_template(template: &str, base: &str) -> String {
    Parts::of(base).ok().and_then(|base| try_fill(template, &base)).unwrap_or_else(|| template.to_owned())
}

fn try_fill(template: &str, base: &Parts<'_>) -> Option<String> {
    let (query, fragment) = base.query.split_once('#').unwrap_or((base.query, ""));
    let mut filled = String::new();
    let mut rest = template;
    while let Some(at) = rest.find(['{', '}']) {
        filled.push_str(&rest[..at]);
        rest = &rest[at..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            filled.push_str(&rest[..1]);
            rest = &rest[2..];
            continue;
        }
        let (name, after) = rest.strip_prefix('{')?.split_once('}')?;
        if name == "hostname" && base.host.contains(':') && !filled.ends_with('[') {
            filled.push_str(&format!("[{}]", base.host));
        } else {
            filled.push_str(match name {
                "scheme" => base.scheme,
                "username" => base.user.unwrap_or_default(),
                "password" => base.password.unwrap_or_default(),
                "hostname" => base.host,
                "port" => base.port.unwrap_or_default(),
                "path" => base.path,
                "query" => query,
                "fragment" => fragment,
                _ => return None,
            });
        }
        rest = after;
    }
    Some(filled + rest)
}

#[cfg(test)]
#[path = "url_tests.rs"]
mod tests;
