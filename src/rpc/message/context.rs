//! Who is asking.

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime, Utc};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

pub(super) const PREFIX: &str = "_context_";
pub(super) const LONGEST_NAME: usize = 255;

/// The request context, as its sender claims it: nothing here is authenticated.
#[derive(Clone)]
pub struct Context {
    /// Made up if the sender gave none.
    pub request_id: String,
    pub global_request_id: Option<String>,
    pub user_id: Option<String>,
    pub project_id: Option<String>,
    pub is_admin: bool,
    pub roles: Vec<String>,
    pub auth_token: Option<SecretString>,
    /// These are seldom needed, so they stay unparsed.
    others: Arc<Vec<(String, Box<RawValue>)>>,
}

impl Default for Context {
    /// Nobody's context, with a new request id.
    fn default() -> Self {
        Self::from_entries(Vec::new())
    }
}

impl Context {
    /// A context for what a service or an operator's command does on its own account.
    pub fn admin() -> Self {
        Self { is_admin: true, ..Self::default() }
    }

    /// A value of the wrong type counts as absent, which grants nothing.
    pub(super) fn from_entries(mut entries: Vec<(String, &RawValue)>) -> Self {
        let mut name = |key| take::<String>(&mut entries, key).filter(|name| name.len() <= LONGEST_NAME);
        let (request_id, global_request_id) = (name("request_id"), name("global_request_id"));
        let (user_id, project_id) = (name("user_id"), name("project_id"));
        Self {
            request_id: request_id.filter(|id| !id.is_empty()).unwrap_or_else(new_request_id),
            global_request_id,
            user_id,
            project_id,
            is_admin: take(&mut entries, "is_admin").unwrap_or(false),
            roles: take(&mut entries, "roles").unwrap_or_default(),
            auth_token: take::<String>(&mut entries, "auth_token").map(SecretString::from),
            others: Arc::new(
                entries.into_iter().filter(|(key, _)| is_kept(key)).map(|(k, v)| (k, v.to_owned())).collect(),
            ),
        }
    }

    /// When the API took the request that this message is a part of.
    pub fn began(&self) -> Option<DateTime<Utc>> {
        let (_, raw) = self.others.iter().find(|(key, _)| key == "timestamp")?;
        serde_json::from_str::<NaiveDateTime>(raw.get()).ok().map(|time| time.and_utc())
    }

    /// Adds the `_context_*` keys to a message, with a null token.
    pub(in crate::rpc) fn write_redacted(&self, message: &mut Map<String, Value>) {
        let shown = self.entries().filter(|(key, _)| *key == "auth_token" || may_pass_on(key));
        message.extend(shown.map(|(key, value)| (format!("{PREFIX}{key}"), value)));
    }

    /// What Nova's `RequestContext.from_dict` takes.
    pub fn to_json(&self) -> SecretString {
        let mut all: Map<String, Value> = self.entries().map(|(key, value)| (key.to_owned(), value)).collect();
        all.insert("auth_token".into(), self.auth_token.as_ref().map(ExposeSecret::expose_secret).into());
        Value::from(all).to_string().into()
    }

    fn entries(&self) -> impl Iterator<Item = (&str, Value)> {
        let others =
            self.others.iter().map(|(key, raw)| (key.as_str(), serde_json::from_str(raw.get()).unwrap_or_default()));
        let own = [
            ("request_id", json!(self.request_id)),
            ("global_request_id", json!(self.global_request_id)),
            ("user_id", json!(self.user_id)),
            ("project_id", json!(self.project_id)),
            ("is_admin", json!(self.is_admin)),
            ("roles", json!(self.roles)),
            ("auth_token", Value::Null),
        ];
        others.chain(own)
    }

    pub(in crate::rpc) fn write(&self, message: &mut Map<String, Value>) {
        self.write_redacted(message);
        if let Some(token) = &self.auth_token {
            message.insert(format!("{PREFIX}auth_token"), token.expose_secret().into());
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("request_id", &self.request_id).finish_non_exhaustive()
    }
}

fn new_request_id() -> String {
    format!("req-{}", uuid::Uuid::new_v4())
}

fn take<T: DeserializeOwned>(entries: &mut Vec<(String, &RawValue)>, key: &str) -> Option<T> {
    let (_, raw) = entries.extract_if(.., |(name, _)| name == key).last()?;
    serde_json::from_str(raw.get()).ok()
}

/// A plugin needs the catalog to find other services.
fn is_kept(key: &str) -> bool {
    may_pass_on(key) || ["service_catalog", "remote_address"].contains(&key)
}

/// Python leaves these out of notifications too.
fn may_pass_on(key: &str) -> bool {
    !["token", "password", "service_catalog", "remote_address"].iter().any(|private| key.contains(private))
}
