//! Tokens and the service catalog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::header::HeaderValue;
use reqwest::{Client, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::http::{self, HttpError, HttpErrorKind, Reply};
use super::{Auth, ServiceOptions, StartError};
use crate::model::{Caller, Timestamp};
use crate::single_flight::SingleFlight;

const RENEW_BEFORE: Duration = Duration::from_secs(120);
/// How soon a failed renewal is tried again while the old token still holds.
const RENEWAL_PAUSE: Duration = Duration::from_secs(5);

pub struct Token {
    pub header: HeaderValue,
    catalog: Vec<CatalogEntry>,
    /// When to renew it and when it expires; `None` for a fixed token.
    life: Option<(Instant, Instant)>,
}

#[derive(Deserialize)]
struct Issued {
    token: IssuedToken,
}

#[derive(Deserialize)]
struct IssuedToken {
    issued_at: Timestamp,
    expires_at: Timestamp,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct CatalogEntry {
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    region_id: Option<String>,
    url: String,
}

impl Token {
    pub fn endpoint(&self, wanted: &ServiceOptions) -> Result<Url, HttpError> {
        if let Some(url) = &wanted.endpoint_override {
            return Ok(url.clone());
        }
        let entries = self.catalog.iter().filter(|entry| {
            entry.kind == wanted.service_type && (wanted.service_name.is_none() || entry.name == wanted.service_name)
        });
        let endpoints = entries.flat_map(|entry| &entry.endpoints).filter(|endpoint| {
            wanted.region.is_none() || endpoint.region_id == wanted.region || endpoint.region == wanted.region
        });
        (wanted.interfaces.iter())
            .find_map(|interface| endpoints.clone().find(|endpoint| endpoint.interface == *interface))
            .and_then(|endpoint| Url::parse(&endpoint.url).ok().filter(Url::has_host))
            .ok_or_else(|| {
                HttpErrorKind::Misconfigured.because(format!(
                    "Keystone's catalog has no usable `{}` endpoint; check [{}] region_name and valid_interfaces, or \
                     set endpoint_override",
                    wanted.service_type, wanted.section
                ))
            })
    }
}

/// When a login ended, and how.
type Login = (Instant, Result<Arc<Token>, HttpError>);

/// One section's credentials and HTTP client.
pub struct Session {
    pub options: ServiceOptions,
    pub client: Client,
    token: Mutex<Option<Arc<Token>>>,
    login: SingleFlight<Login>,
    /// When an early renewal last failed. Only the caller that holds this renews; the others go on with the old token.
    renewal: tokio::sync::Mutex<Option<Instant>>,
}

impl Session {
    pub fn new(options: ServiceOptions) -> Result<Self, StartError> {
        Ok(Self {
            client: http::client(&options)?,
            options,
            token: Mutex::default(),
            login: Default::default(),
            renewal: Default::default(),
        })
    }

    /// Sends a request with our own token, and once more with a new one if that is refused.
    pub async fn send(
        &self,
        service: &'static str,
        build: impl Fn(&Url) -> RequestBuilder,
    ) -> Result<Reply, HttpError> {
        let send = async |token: &Token| {
            let request = build(&token.endpoint(&self.options)?).header("X-Auth-Token", token.header.clone());
            http::exchange(service, request).await
        };
        let token = self.token().await?;
        let reply = send(&token).await?;
        if reply.status != StatusCode::UNAUTHORIZED || token.life.is_none() {
            return Ok(reply);
        }
        self.forget(&token);
        send(&*self.token().await?).await
    }

    pub fn forget(&self, refused: &Arc<Token>) {
        self.token.lock().take_if(|token| Arc::ptr_eq(token, refused));
    }

    pub async fn token(&self) -> Result<Arc<Token>, HttpError> {
        let asked = Instant::now();
        let held = self.token.lock().clone().filter(|token| token.life.is_none_or(|(_, expiry)| asked < expiry));
        // A caller that comes during a login shares its outcome, even a failure, and does not try again.
        let log_in = self.login.share(move |(ended, _)| *ended >= asked, |_| self.log_in());
        let Some(token) = held else { return log_in.await.1 };
        if token.life.is_some_and(|(renewal, _)| asked >= renewal)
            && let Ok(mut failed) = self.renewal.try_lock()
            && failed.is_none_or(|at| at.elapsed() > RENEWAL_PAUSE)
        {
            match log_in.await.1 {
                Ok(renewed) => return Ok(renewed),
                Err(error) => tracing::warn!(%error, "cannot renew a token that will soon expire"),
            }
            *failed = Some(Instant::now());
        }
        Ok(token)
    }

    async fn log_in(&self) -> Login {
        let outcome = match &self.options.auth {
            Some(Auth::Keystone { url, login }) => self.issue(url, login).await,
            Some(Auth::Fixed { token }) => http::secret_header(token)
                .map(|header| Token { header, catalog: Vec::new(), life: None })
                .ok_or_else(|| self.misconfigured("token holds characters that no token has")),
            Some(Auth::Unusable { why }) => Err(HttpErrorKind::Misconfigured.because(why)),
            None => Err(self.misconfigured("auth_type is not set")),
        };
        let outcome = outcome.map(Arc::new).map_err(|error| match error.kind {
            HttpErrorKind::Misconfigured => error,
            // Whatever became of the login, the request that needed it was not sent.
            _ => HttpErrorKind::Unreachable.because(error.message),
        });
        let outcome = outcome.inspect(|token| *self.token.lock() = Some(token.clone()));
        (Instant::now(), outcome)
    }

    async fn issue(&self, url: &Url, login: &SecretString) -> Result<Token, HttpError> {
        let began = Instant::now();
        let request = (self.client.post(http::join(&http::versioned(url, "v3"), &["auth", "tokens"])))
            .timeout(self.options.timeout.unwrap_or(http::PATIENCE))
            .header("Content-Type", "application/json")
            .body(login.expose_secret().to_owned());
        let reply = http::exchange("Keystone", request).await?;
        match reply.status.as_u16() {
            400 | 401 | 403 => {
                return Err(self.misconfigured(&format!("credentials were rejected by Keystone ({})", reply.status)));
            }
            300..=399 | 404 | 405 => {
                return Err(self.misconfigured(&format!("auth_url or the credentials are wrong ({})", reply.status)));
            }
            _ => {}
        }
        let issued = reply.json::<Issued>()?.token;
        let header = reply.header("X-Subject-Token").and_then(|token| http::secret_header(&token.into()));
        // Both times are from Keystone's clock, so it does not matter if ours is wrong.
        let life = (issued.expires_at - issued.issued_at).to_std().unwrap_or_default();
        let life = life.min(Duration::from_secs(u32::MAX.into()));
        Ok(Token {
            header: header.ok_or_else(|| HttpErrorKind::Lost.because("Keystone answered without a token"))?,
            catalog: issued.catalog,
            life: Some((began + life - RENEW_BEFORE.min(life / 2), began + life)),
        })
    }

    fn misconfigured(&self, why: &str) -> HttpError {
        HttpErrorKind::Misconfigured.because(format!("[{}] {why}", self.options.section))
    }
}

/// Lets the caller's request be followed through the service's log.
pub fn with_request_id(request: RequestBuilder, caller: Option<&Caller>) -> RequestBuilder {
    let id = caller.map(|caller| caller.global_request_id.as_deref().unwrap_or(&caller.request_id));
    match id.filter(|id| (1..=128).contains(&id.len())).and_then(|id| HeaderValue::from_str(id).ok()) {
        Some(id) => request.header("X-Openstack-Request-Id", id),
        None => request,
    }
}
