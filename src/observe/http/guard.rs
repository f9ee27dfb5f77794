//! Who may see the fleet, and what a browser may do with it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'none'; base-uri 'none'; frame-ancestors 'none'";

pub(super) struct Guard {
    token: Option<SecretString>,
}

impl Guard {
    pub fn new(token: Option<SecretString>) -> Self {
        Self { token }
    }

    fn objection(&self, headers: &HeaderMap) -> Option<(StatusCode, &'static str)> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        match &self.token {
            Some(token) => {
                let given = text(header::AUTHORIZATION).strip_prefix("Bearer ").unwrap_or_default();
                let matches = bool::from(given.as_bytes().ct_eq(token.expose_secret().as_bytes()));
                (!matches).then_some((StatusCode::UNAUTHORIZED, "Send [novasched] http_token as a bearer token."))
            }
            // Any site could point a name of its own at loopback, and read the page through the operator's browser.
            None => (!names_loopback(text(header::HOST)))
                .then_some((StatusCode::FORBIDDEN, "Without [novasched] http_token, use localhost or 127.0.0.1.")),
        }
    }
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    })
}

pub(super) async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    match guard.objection(request.headers()) {
        Some(objection) => objection.into_response(),
        None => next.run(request).await,
    }
}

pub(super) async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONNECTION, "close"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
