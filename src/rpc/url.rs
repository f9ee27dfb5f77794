//! `transport_url`, which lists several brokers and so is beyond ordinary URL parsers.

use std::fmt;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;

const PLAIN_PORT: u16 = 5672;
const AMQPS_PORT: u16 = 5671;

/// One broker of a cluster. Displays as `host:port`.
#[derive(Debug, Clone)]
pub struct Node {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: SecretString,
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Debug)]
pub struct TransportUrl {
    /// Never empty.
    pub nodes: Vec<Node>,
    pub vhost: String,
    /// The scheme is `amqps`.
    pub demands_tls: bool,
    pub query: Vec<(String, String)>,
}

const UNESCAPED: &str = "holds a character out of place; in a password write / as %2F, ? as %3F, # as %23 and , as %2C";

impl TransportUrl {
    /// Errors quote nothing: in a malformed URL any part may belong to the password.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        // A long list of brokers is often continued over several lines.
        let url = url.trim().replace(['\n', '\r', '\t'], "");
        let (scheme, rest) = url.split_once("://").ok_or("must look like rabbit://user:password@host:5672/vhost")?;
        let demands_tls = match scheme.to_ascii_lowercase().as_str() {
            "rabbit" | "kombu" | "amqp" => false,
            "amqps" => true,
            _ => return Err("must start with rabbit://, amqp:// or amqps://; only RabbitMQ is supported"),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, vhost) = rest.split_once('/').unwrap_or((rest, ""));
        if url.contains('#') || query.contains('@') || (vhost.contains('@') && !authority.contains('@')) {
            return Err(UNESCAPED);
        }
        let default_port = if demands_tls { AMQPS_PORT } else { PLAIN_PORT };
        let mut nodes: Vec<_> = authority.split(',').map(str::trim).filter(|node| !node.is_empty()).collect();
        if nodes.is_empty() {
            nodes.push("");
        }
        let vhost = if vhost.is_empty() { "/".to_owned() } else { decode(vhost)? };
        if vhost.len() > 255 {
            return Err("names a virtual host longer than 255 bytes");
        }
        Ok(Self {
            nodes: nodes.into_iter().map(|node| parse_node(node, default_port)).collect::<Result<_, _>>()?,
            vhost,
            demands_tls,
            query: url::form_urlencoded::parse(query.as_bytes()).into_owned().filter(|(_, v)| !v.is_empty()).collect(),
        })
    }
}

fn parse_node(text: &str, default_port: u16) -> Result<Node, &'static str> {
    let (credentials, address) = text.rsplit_once('@').unwrap_or(("", text));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (host, port) = match address.strip_prefix('[') {
        Some(bracketed) => match bracketed.split_once(']').ok_or("has an IPv6 address with no closing bracket")? {
            (host, "") => (host, None),
            (host, rest) => (host, Some(rest.strip_prefix(':').ok_or(UNESCAPED)?)),
        },
        None if address.parse::<std::net::Ipv6Addr>().is_ok() => (address, None),
        None => address.split_once(':').map_or((address, None), |(host, port)| (host, Some(port))),
    };
    let port = match port {
        None => default_port,
        Some(port) => port
            .parse()
            .ok()
            .filter(|&port| port != 0)
            .ok_or("has a port that is not a number from 1 to 65535; in a password write , as %2C and / as %2F")?,
    };
    if !host.chars().all(|c| c.is_alphanumeric() || "-._:%".contains(c)) {
        return Err(UNESCAPED);
    }
    let or_guest = |text: &str| if text.is_empty() { Ok("guest".to_owned()) } else { decode(text) };
    Ok(Node {
        host: if host.is_empty() { "localhost" } else { host }.to_owned(),
        port,
        user: or_guest(user)?,
        password: or_guest(password)?.into(),
    })
}

fn decode(text: &str) -> Result<String, &'static str> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| "holds a %-escape that is not UTF-8")?.into_owned())
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use secrecy::ExposeSecret;

    use super::*;

    fn nodes(url: &str) -> Vec<String> {
        let nodes = TransportUrl::parse(url).unwrap().nodes;
        nodes.iter().map(|node| format!("{} {} {node}", node.user, node.password.expose_secret())).collect()
    }

    #[test]
    fn credentials_belong_to_one_broker() {
        assert_eq!(
            nodes("rabbit://a:p@ss:w+d@one:1,two,\nb%40:%2C@[fd00::1]:3,/nova"),
            ["a p@ss:w+d one:1", "guest guest two:5672", "b@ , [fd00::1]:3"]
        );
        assert_eq!(nodes("rabbit://"), ["guest guest localhost:5672"]);
        assert_eq!(nodes("rabbit://h?ssl=true"), ["guest guest h:5672"]);
        assert_eq!(nodes("amqps://h"), ["guest guest h:5671"]);
    }

    #[test]
    fn every_spelling_of_the_root_vhost_means_it() {
        for (path, vhost) in [("", "/"), ("/", "/"), ("//", "/"), ("/%2F", "/"), ("/nova", "nova"), ("//n", "/n")] {
            assert_eq!(TransportUrl::parse(&format!("rabbit://h{path}")).unwrap().vhost, vhost);
        }
    }

    #[test]
    fn a_password_with_raw_separators_is_refused_rather_than_taken_for_a_host() {
        for password in ["12/34", "12?a=b", "12#34", "ab,cd", "ab/cd"] {
            assert!(TransportUrl::parse(&format!("rabbit://user:{password}@host/")).is_err(), "{password}");
        }
        for url in ["", "host:5672", "kafka://h", "rabbit://h:0", "rabbit://h:65536", "rabbit://[::1", "rabbit://%ff@h"]
        {
            assert!(TransportUrl::parse(url).is_err(), "{url}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn escaped_parts_come_back_unchanged(user in ".{1,9}", password in ".{1,9}", vhost in ".{1,9}", port in 1u16..) {
            let [u, p, v] = [&user, &password, &vhost].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string());
            let text = format!("rabbit://{u}:{p}@a:{port},{u}:{p}@b/{v}");
            prop_assert_eq!(nodes(&text), [format!("{user} {password} a:{port}"), format!("{user} {password} b:5672")]);
            prop_assert_eq!(TransportUrl::parse(&text).unwrap().vhost, vhost);
        }

        #[test]
        fn whatever_is_accepted_names_a_broker(rest in r"[a1é%@:,/?=&\[\] ]{0,16}") {
            if let Ok(url) = TransportUrl::parse(&format!("rabbit://{rest}")) {
                prop_assert!(!url.nodes.is_empty() && !url.vhost.is_empty());
                prop_assert!(url.nodes.iter().all(|node| node.port > 0 && !node.host.is_empty()));
            }
        }
    }
}
