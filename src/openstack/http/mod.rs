//! HTTP exchanges with bounded time and size, whose errors hold no credentials.

mod silence;

use std::error::Error as _;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, RequestBuilder, StatusCode, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use url::Url;

use self::silence::{Resolver, progress, unless_silent_for};
use super::{ServiceOptions, StartError};
use crate::blocking;
use crate::model::Fault;
use crate::tls::{self, Names, TlsFailure, TlsOptions};

/// For the name look-up, TCP and TLS together. A service's `timeout` is added to it.
const CONNECT_TIME: Duration = Duration::from_secs(30);
/// How long a service may stay silent unless `timeout` is set. Nova would wait for ever, but a service that hangs must
/// not come to hold every slot.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Installers have Apache close idle connections after as little as 2 s. If that happens as we send a write, we
/// cannot know whether it was carried out. So we close idle connections first.
const KEEP_IDLE: Duration = Duration::from_secs(1);
const LARGEST_BODY: usize = 512 << 20;
const UNSAFE_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct HttpError {
    pub kind: HttpErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HttpErrorKind {
    /// Nothing was sent, and only the operator can help.
    Misconfigured,
    /// Nothing was sent.
    Unreachable,
    /// The request may have been carried out.
    Lost,
    /// The request may have been carried out, or may be still.
    TimedOut,
}

impl HttpErrorKind {
    pub fn because(self, message: impl Into<String>) -> HttpError {
        HttpError { kind: self, message: message.into() }
    }
}

impl From<HttpError> for Fault {
    fn from(error: HttpError) -> Self {
        Self::Internal(error.message)
    }
}

impl From<HttpError> for StartError {
    fn from(error: HttpError) -> Self {
        match error.kind {
            HttpErrorKind::Misconfigured => Self::Fatal(error.message),
            _ => Self::Unavailable(error.message),
        }
    }
}

pub struct Reply {
    pub service: &'static str,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    /// The body of a successful reply.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, HttpError> {
        if !self.status.is_success() {
            return Err(self.unexpected());
        }
        blocking::if_large(self.body.len(), || serde_json::from_slice(&self.body)).map_err(|error| {
            let (service, column) = (self.service, error.column());
            HttpErrorKind::Lost.because(format!("{service} answered with other than the expected JSON (at {column})"))
        })
    }

    /// An error page may echo the request, so only the status is reported.
    pub fn unexpected(&self) -> HttpError {
        HttpErrorKind::Lost.because(format!("{} answered {}", self.service, self.status))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

pub fn client(options: &ServiceOptions) -> Result<Client, StartError> {
    let peer = format!("[{}]", options.section);
    // As in Nova, the files matter only once a URL begins with https.
    let tls = options.tls.client_config(&peer, Names::AltNames, rustls::DEFAULT_VERSIONS).unwrap_or_else(|error| {
        if options.tls != TlsOptions::default() {
            tracing::warn!("{error}; requests over https will fail");
        }
        tls::unusable(error)
    });
    Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(redirect::Policy::none())
        .dns_resolver(Resolver)
        .connect_timeout(CONNECT_TIME.saturating_add(options.timeout.unwrap_or_default()))
        .pool_idle_timeout(KEEP_IDLE)
        .pool_max_idle_per_host(64)
        .user_agent(concat!("novasched/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(|error| StartError::Fatal(format!("{peer}: {error}")))
}

/// As in keystoneauth, the request's timeout bounds each silence of the service, and not the whole exchange.
pub async fn exchange(service: &'static str, request: RequestBuilder) -> Result<Reply, HttpError> {
    let failed = |error| explain(service, error);
    let (client, request) = request.header("Accept", "application/json").build_split();
    let mut request = request.map_err(failed)?;
    let patience = request.timeout_mut().take().unwrap_or(PATIENCE);
    let origin = request.url().origin();
    let exchange = async {
        let mut response = client.execute(request).await.map_err(failed)?;
        let mut body = Vec::new();
        progress();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > LARGEST_BODY {
                return Err(HttpErrorKind::Lost.because(format!("{service} answered with over {LARGEST_BODY} bytes")));
            }
            body.extend_from_slice(&chunk);
            progress();
        }
        Ok(Reply { service, status: response.status(), headers: std::mem::take(response.headers_mut()), body })
    };
    unless_silent_for(patience, exchange).await.unwrap_or_else(|| {
        let (origin, seconds) = (origin.ascii_serialization(), patience.as_secs_f64());
        Err(HttpErrorKind::TimedOut.because(format!(
            "no answer from {service} at {origin}: timed out after {seconds} s, which the option timeout sets"
        )))
    })
}

fn explain(service: &str, error: reqwest::Error) -> HttpError {
    let origin = error.url().map(|url| format!(" at {}", url.origin().ascii_serialization())).unwrap_or_default();
    let error = error.without_url();
    let tls = TlsFailure::behind(&error);
    let (kind, advice) = if matches!(tls, Some(TlsFailure::Refused(_) | TlsFailure::ClientRefused)) {
        (HttpErrorKind::Misconfigured, "; check the options cafile, certfile and keyfile")
    } else if error.is_connect() || error.is_builder() {
        (HttpErrorKind::Unreachable, "")
    } else if error.is_timeout() {
        (HttpErrorKind::TimedOut, "")
    } else {
        (HttpErrorKind::Lost, "")
    };
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
    let cause = tls.map_or_else(|| root.to_string(), |failure| failure.to_string());
    kind.because(format!("no answer from {service}{origin}: {cause}{advice}"))
}

/// Appends path segments, each of which stays one segment whatever it holds.
pub fn join(base: &Url, segments: &[&str]) -> Url {
    let mut path = base.path().trim_end_matches('/').to_owned();
    for segment in segments {
        path.push('/');
        match *segment {
            // A URL parser resolves these segments even when they are percent-encoded, so they are encoded twice.
            "." | ".." => path.push_str(&segment.replace('.', "%252E")),
            _ => path.extend(utf8_percent_encode(segment, UNSAFE_IN_PATH)),
        }
    }
    let mut url = base.clone();
    url.set_path(&path);
    url
}

/// `base` with the API version as its last segment, which it may have had already.
pub fn versioned(base: &Url, version: &str) -> Url {
    let path = base.path().trim_end_matches('/');
    let mut url = base.clone();
    url.set_path(["/v2.0", "/v3"].iter().find_map(|known| path.strip_suffix(known)).unwrap_or(path));
    join(&url, &[version])
}

/// `None` for text that no header can hold.
pub fn secret_header(secret: &SecretString) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(secret.expose_secret()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_a_path_stays_one_segment() {
        let base = Url::parse("http://neutron/prefix/").unwrap();
        for (text, path) in [
            ("a-b", "/prefix/ports/a-b"),
            ("../x?y#z", "/prefix/ports/..%2Fx%3Fy%23z"),
            ("..", "/prefix/ports/%252E%252E"),
            ("%2e%2e", "/prefix/ports/%252e%252e"),
            ("a\\b\n", "/prefix/ports/a%5Cb%0A"),
        ] {
            assert_eq!(join(&base, &["ports", text]).path(), path);
        }
    }

    #[test]
    fn an_endpoint_gets_its_version_once() {
        for base in ["http://k/identity", "http://k/identity/", "http://k/identity/v3/", "http://k/identity/v2.0"] {
            assert_eq!(versioned(&base.parse().unwrap(), "v3").as_str(), "http://k/identity/v3");
        }
    }
}
