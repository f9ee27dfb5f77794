//! Moves an instance through Nova's API, and follows the move to its end.

use std::time::{Duration, Instant};

use chrono::NaiveDateTime;
use reqwest::Method as Verb;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::http::{self, HttpError, HttpErrorKind, Reply};
use super::keystone::Session;
use super::{ServiceOptions, StartError};
use crate::model::{Fault, Method, Timestamp};

/// From 2.68 on, a named host cannot bypass the scheduler. From 2.95 on, an evacuation would leave a guest stopped.
const MICROVERSION: &str = "compute 2.68";
const POLL: Duration = Duration::from_secs(1);
/// A move goes on while the API is restarted, so failures to ask about it are borne for this long.
const OUTAGE: Duration = Duration::from_secs(120);
const LONGEST_CAUSE: usize = 500;

pub struct Compute(Session);

#[derive(Deserialize)]
struct Migration {
    uuid: Option<Uuid>,
    status: String,
    source_compute: Option<String>,
    updated_at: Option<NaiveDateTime>,
}

#[derive(Deserialize)]
struct Server {
    #[serde(rename = "OS-EXT-SRV-ATTR:host")]
    host: Option<String>,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task: Option<String>,
    #[serde(rename = "OS-EXT-STS:vm_state")]
    state: String,
    #[serde(default)]
    fault: Value,
}

impl Compute {
    /// Makes sure that the credentials may see migrations, which only administrators may by default.
    pub async fn connect(options: ServiceOptions) -> Result<Self, StartError> {
        let compute = Self(Session::new(options)?);
        compute.migrations(Uuid::nil()).await.map_err(|error| {
            let advice = "put an administrator's credentials into [novasched_compute]";
            StartError::Fatal(format!("cannot use Nova's API: {error}; {advice}"))
        })?;
        Ok(compute)
    }

    /// Returns once the instance is on `host`, and idle.
    pub async fn carry_out(&self, instance: Uuid, method: Method, host: &str, patience: Duration) -> Result<(), Fault> {
        let earlier: Vec<_> = self.migrations(instance).await?.into_iter().map(|it| it.uuid).collect();
        let action = match method {
            Method::Cold => json!({"migrate": {"host": host}}),
            Method::Evacuate => json!({"evacuate": {"host": host}}),
            Method::Live | Method::Ledger => json!({"os-migrateLive": {"host": host, "block_migration": "auto"}}),
        };
        let request_id = self.act(instance, &action).await?;
        let (began, mut answered, mut idle_polls, mut has_confirmed) = (Instant::now(), Instant::now(), 0, false);
        while began.elapsed() < patience {
            tokio::time::sleep(POLL).await;
            let (migrations, server) =
                match async { Ok((self.migrations(instance).await?, self.server(instance).await?)) }.await {
                    Ok(both) => both,
                    Err::<_, HttpError>(_) if answered.elapsed() < OUTAGE => continue,
                    Err(error) => return Err(error.into()),
                };
            answered = Instant::now();
            let ours = migrations.into_iter().find(|migration| !earlier.contains(&migration.uuid));
            idle_polls = if server.task.is_none() { idle_polls + 1 } else { 0 };
            match ours.as_ref().map(|migration| migration.status.as_str()) {
                Some("completed" | "done" | "confirmed") if server.task.is_none() && server.state != "resized" => {
                    return match server.host.as_deref() {
                        Some(now) if now == host => Ok(()),
                        other => Err(Fault::Internal(format!("the instance is on {} now", other.unwrap_or("no host")))),
                    };
                }
                Some("finished") if server.state == "resized" && !std::mem::replace(&mut has_confirmed, true) => {
                    self.act(instance, &json!({"confirmResize": null})).await?;
                }
                Some(status @ ("error" | "failed" | "cancelled" | "reverted")) => {
                    return Err(self
                        .failure(instance, &request_id, &server, &format!("its migration's status is {status}"))
                        .await);
                }
                None if idle_polls > 2 => {
                    return Err(self.failure(instance, &request_id, &server, "Nova began no migration").await);
                }
                _ => {}
            }
        }
        Err(Fault::Internal(format!("it has not ended after {} s, and may still be under way", patience.as_secs())))
    }

    /// When the instance last migrated live away from `host`, if it ever did.
    pub async fn departure(&self, instance: Uuid, host: &str) -> Result<Option<Timestamp>, Fault> {
        let has_left = |it: &Migration| it.status == "completed" && it.source_compute.as_deref() == Some(host);
        let migrations = self.migrations(instance).await?.into_iter().filter(has_left);
        Ok(migrations.filter_map(|it| it.updated_at).max().map(|time| time.and_utc()))
    }

    async fn failure(&self, instance: Uuid, request_id: &str, server: &Server, what: &str) -> Fault {
        let path = ["servers", &instance.to_string(), "os-instance-actions", request_id];
        let action =
            self.call(Verb::GET, &path, &[], None).await.and_then(|reply| reply.json::<Value>()).unwrap_or_default();
        let events = action["instanceAction"]["events"].as_array().into_iter().flatten();
        let traceback = events.filter_map(|event| event["traceback"].as_str()?.lines().last()).next();
        let cause =
            server.fault["message"].as_str().or(traceback).map(|it| format!(": {}", shortened(it))).unwrap_or_default();
        Fault::Internal(format!("{what}{cause}; see `openstack server event show {instance} {request_id}`"))
    }

    /// Returns the id of Nova's request.
    async fn act(&self, instance: Uuid, action: &Value) -> Result<String, HttpError> {
        let reply = self.call(Verb::POST, &["servers", &instance.to_string(), "action"], &[], Some(action)).await?;
        Ok(reply.header("X-Openstack-Request-Id").unwrap_or_default().to_owned())
    }

    async fn migrations(&self, instance: Uuid) -> Result<Vec<Migration>, HttpError> {
        #[derive(Deserialize)]
        struct Listing {
            migrations: Vec<Migration>,
        }
        let query = [("instance_uuid", instance.to_string())];
        Ok(self.call(Verb::GET, &["os-migrations"], &query, None).await?.json::<Listing>()?.migrations)
    }

    async fn server(&self, instance: Uuid) -> Result<Server, HttpError> {
        #[derive(Deserialize)]
        struct Shown {
            server: Server,
        }
        Ok(self.call(Verb::GET, &["servers", &instance.to_string()], &[], None).await?.json::<Shown>()?.server)
    }

    async fn call(
        &self,
        verb: Verb,
        path: &[&str],
        query: &[(&str, String)],
        body: Option<&Value>,
    ) -> Result<Reply, HttpError> {
        let Self(session) = self;
        let build = |endpoint: &url::Url| {
            let request = (session.client.request(verb.clone(), http::join(endpoint, path)))
                .query(query)
                .timeout(session.options.timeout.unwrap_or(http::PATIENCE))
                .header("OpenStack-API-Version", MICROVERSION);
            if let Some(body) = body { request.json(body) } else { request }
        };
        let reply = session.send("Nova", build).await?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        // Nova's own errors are an object with one key, such as `conflictingRequest`. A proxy's page is not repeated.
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let message = body.as_object().and_then(|body| body.values().next()?["message"].as_str());
        let message = message.map(|message| format!(": {}", shortened(message))).unwrap_or_default();
        Err(HttpErrorKind::Lost.because(format!("Nova answered {}{message}", reply.status)))
    }
}

fn shortened(text: &str) -> &str {
    text[..text.floor_char_boundary(LONGEST_CAUSE)].trim()
}
