//! Who may send which plain actions to a standalone worker.

use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::oslo::{Conf, ConfError};
use crate::model::Fault;
use crate::model::suggest::unknown;
use crate::wire::plain::{FLEET_ACTIONS, INSTANCE_ACTIONS};

const SHORTEST_TOKEN: usize = 16;
const REPORT: &str = "report_host";

#[derive(Clone, Debug, Default)]
pub struct Tokens {
    pub admin: Option<SecretString>,
    /// Is good only for reporting hosts, so that it can be given to every host's agent.
    pub report: Option<SecretString>,
    /// The actions that need the admin's token, if there is one.
    restricted: Vec<String>,
}

impl Tokens {
    pub fn from_conf(conf: &Conf) -> Result<Self, ConfError> {
        let own = conf.section("novasched");
        let (admin, restricted) = (token(conf, "admin_token")?, own.list_or("restricted_actions", &FLEET_ACTIONS)?);
        let known = || FLEET_ACTIONS.into_iter().chain(INSTANCE_ACTIONS);
        if let Some(action) = restricted.iter().find(|action| known().all(|known| known != *action)) {
            return Err(
                own.invalid("restricted_actions", format_args!("has an {}", unknown("action", action, known())))
            );
        }
        if admin.is_none() && restricted != FLEET_ACTIONS {
            return Err(own.invalid("restricted_actions", "restricts nothing unless [novasched] admin_token is set"));
        }
        Ok(Self { admin, report: token(conf, "report_token")?, restricted })
    }

    /// The history tells as much as `list` does, so it is restricted with that.
    pub fn for_history(&self) -> Option<SecretString> {
        self.admin.clone().filter(|_| self.restricted.iter().any(|action| action == "list"))
    }

    pub fn check(&self, action: &str, given: Option<&SecretString>) -> Result<(), Fault> {
        let is_given = |token: &SecretString| {
            given.is_some_and(|given| given.expose_secret().as_bytes().ct_eq(token.expose_secret().as_bytes()).into())
        };
        let report = self.report.as_ref().filter(|_| action == REPORT);
        let is_restricted = report.is_some() || self.admin.is_some() && self.restricted.iter().any(|it| it == action);
        match !is_restricted || self.admin.iter().chain(report).any(is_given) {
            true => Ok(()),
            false => Err(Fault::nova(
                "Forbidden",
                format!("The action {action} needs a valid `token`; the commands take it from NOVASCHED_TOKEN."),
            )),
        }
    }
}

/// An option of `[novasched]` that must be hard to guess.
pub(super) fn token(conf: &Conf, key: &str) -> Result<Option<SecretString>, ConfError> {
    let own = conf.section("novasched");
    match own.secret(key)? {
        Some(token) if token.expose_secret().len() < SHORTEST_TOKEN => {
            Err(own.invalid(key, format_args!("must have at least {SHORTEST_TOKEN} characters")))
        }
        token => Ok(token),
    }
}
