//! The worker's HTTP listener.

use std::error::Error;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use super::Observer;
use crate::config::oslo::Conf;
use crate::config::worker::http_address;

/// Workers on one machine take the first free port of this many, counting from the configured one.
pub const PORTS: u16 = 64;

pub struct Site {
    listener: TcpListener,
}

impl Site {
    pub async fn bind(conf: &Conf) -> Result<Option<Self>, Box<dyn Error>> {
        let Some(first) = http_address(conf)? else { return Ok(None) };
        for port in first.port()..first.port().saturating_add(PORTS) {
            match TcpListener::bind(SocketAddr::new(first.ip(), port)).await {
                Ok(listener) => {
                    tracing::info!("listening on http://{}", listener.local_addr()?);
                    return Ok(Some(Self { listener }));
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => return Err(format!("cannot listen on {first} ([novasched] http_listen): {error}").into()),
            }
        }
        Err(format!("all {PORTS} ports from {first} are in use; set [novasched] http_listen to another").into())
    }

    pub async fn serve(self, observer: Arc<Observer>) {
        let routes =
            Router::new().route("/healthz", get("alive\n")).route("/readyz", get(readiness)).with_state(observer);
        if let Err(error) = axum::serve(self.listener, routes).await {
            tracing::error!("the HTTP listener failed: {error}");
        }
    }
}

async fn readiness(State(observer): State<Arc<Observer>>) -> (StatusCode, String) {
    match observer.readiness() {
        Ok(mode) => (StatusCode::OK, format!("ready in {mode} mode\n")),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}
