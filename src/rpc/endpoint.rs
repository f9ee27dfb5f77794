//! Version matching, and the methods that every Nova service answers.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Failure;

const BASE_NAMESPACE: &str = "baseapi";
const BASE_VERSION: Version = Version::new(1, 1);
const OSLO_PING_VERSION: Version = Version::new(1, 0);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Version {
    major: u32,
    minor: u32,
}

impl Version {
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Whether an endpoint of this version can serve a caller that asks for `requested`.
    pub fn serves(self, requested: &str) -> bool {
        let mut parts = requested.split('.').map(str::parse::<u32>);
        match (parts.next(), parts.next(), parts.next().unwrap_or(Ok(0))) {
            (Some(Ok(major)), Some(Ok(minor)), Ok(revision)) => {
                major == self.major && (minor, revision) <= (self.minor, 0)
            }
            _ => false,
        }
    }
}

/// What a service offers on its topic.
#[derive(Debug, Clone)]
pub struct Api {
    /// The name in the answer to `baseapi.ping`.
    pub service: &'static str,
    pub version: Version,
    /// `[DEFAULT] rpc_ping_enabled`.
    pub oslo_ping: bool,
}

impl Api {
    /// Answers pings, and requests that no endpoint serves. `None` means that the request is for the service's own
    /// endpoint, which answers a method that it lacks with [`Failure::no_such_method`].
    pub fn answer(
        &self,
        method: &str,
        version: &str,
        namespace: Option<&str>,
        args: &RawValue,
    ) -> Option<Result<Value, Failure>> {
        let serves_ping = self.oslo_ping && OSLO_PING_VERSION.serves(version);
        Some(match namespace {
            None if serves_ping && method == "oslo_rpc_server_ping" => Ok("pong".into()),
            None if self.version.serves(version) => return None,
            None if serves_ping => Err(Failure::no_such_method(method)),
            Some(BASE_NAMESPACE) if BASE_VERSION.serves(version) => match method {
                "ping" => self.ping(args),
                "get_backdoor_port" => Ok(Value::Null),
                _ => Err(Failure::no_such_method(method)),
            },
            _ => Err(Failure::unsupported_version(version, method)),
        })
    }

    fn ping(&self, args: &RawValue) -> Result<Value, Failure> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Args {
            arg: Value,
        }
        let Args { arg } = serde_json::from_str(args.get())
            .map_err(|_| Failure::new("builtins", "TypeError", "ping() takes exactly one argument, 'arg'"))?;
        Ok(json!({"service": self.service, "arg": arg}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_serves_older_minors_of_its_major() {
        let version = Version::new(4, 5);
        for served in ["4.0", "4.5", "4.5.0", "4.4.9"] {
            assert!(version.serves(served), "{served}");
        }
        for refused in ["4.6", "4.10", "4.5.1", "3.0", "5.0", "4", "", "4.x", "4.-1"] {
            assert!(!version.serves(refused), "{refused}");
        }
    }

    #[test]
    fn the_oslo_ping_exists_only_when_enabled() {
        let answer = |oslo_ping| {
            let api = Api { service: "scheduler", version: Version::new(4, 5), oslo_ping };
            api.answer("oslo_rpc_server_ping", "1.0", None, RawValue::NULL).unwrap()
        };
        assert_eq!(answer(true).unwrap(), "pong");
        assert_eq!(answer(false).unwrap_err().class, "UnsupportedVersion");
    }
}
