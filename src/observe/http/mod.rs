//! The worker's HTTP listener: health, metrics and the web page. Nothing here changes anything.

mod guard;
mod heat_map;
mod listener;
mod questions;

use std::error::Error;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use self::guard::Guard;
use self::listener::Listener;
use super::Observer;
use super::free_capacity::{self, FreeCapacity};
use crate::config::worker::HttpOptions;

const LARGEST_FORM: usize = 64 << 10;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The body of `/readyz`.
#[derive(Serialize, Deserialize)]
pub struct Readiness {
    pub ready: bool,
    pub mode: Option<String>,
    pub why: Option<String>,
    /// What is amiss, though the worker can serve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

pub struct Site {
    listener: Listener,
    guard: Guard,
}

struct Shared {
    observer: Arc<Observer>,
    /// One question at a time, so that the page cannot take the cores from scheduling.
    working: Arc<Semaphore>,
}

impl Site {
    pub async fn bind(options: HttpOptions) -> Result<Self, Box<dyn Error>> {
        Ok(Self { listener: Listener::bind_from(options.address).await?, guard: Guard::new(options.token) })
    }

    pub async fn serve(self, observer: Arc<Observer>) {
        let file = |kind: &'static str, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
        let guarded = Router::new()
            .route("/metrics", get(metrics))
            .route("/page/fleet", get(fleet))
            .route("/page/decisions", get(decisions))
            .route("/page/explain", post(questions::explain))
            .route("/page/history", get(questions::history))
            .route("/page/instances", post(questions::instances))
            .route("/page/plan", post(questions::plan))
            .layer(DefaultBodyLimit::max(LARGEST_FORM))
            .layer(middleware::from_fn_with_state(Arc::new(self.guard), guard::admit));
        // Probes carry no token, and the page's own files hold no data.
        let routes = guarded
            .route("/healthz", get("alive\n"))
            .route("/readyz", get(readiness))
            .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
            .route("/page/style.css", file("text/css", include_str!("page/style.css")))
            .route("/page/main.js", file("text/javascript", include_str!("page/main.js")))
            .route("/page/dom.js", file("text/javascript", include_str!("page/dom.js")))
            .route("/page/fleet.js", file("text/javascript", include_str!("page/fleet.js")))
            .route("/page/plan.js", file("text/javascript", include_str!("page/plan.js")))
            .route("/page/report.js", file("text/javascript", include_str!("page/report.js")))
            .layer(middleware::map_response(guard::harden))
            .with_state(Arc::new(Shared { observer, working: Arc::new(Semaphore::new(1)) }));
        if let Err(error) = axum::serve(self.listener, routes).await {
            tracing::error!("the HTTP listener failed: {error}");
        }
    }
}

async fn readiness(State(shared): State<Arc<Shared>>) -> Response {
    let state = shared.observer.readiness();
    let warnings = shared.observer.warnings().sentences();
    let body =
        Readiness { ready: state.is_ok(), mode: state.as_deref().ok().map(Into::into), why: state.err(), warnings };
    (if body.ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(body)).into_response()
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    let observer = &shared.observer;
    let running = observer.running.get();
    let free = match running {
        Some(running) => free_capacity::of(&running.scheduler).await,
        None => FreeCapacity::new(),
    };
    (
        [(header::CONTENT_TYPE, OPEN_METRICS)],
        observer.metrics.render(observer.readiness().is_ok(), running, &observer.warnings(), &free),
    )
        .into_response()
}

async fn fleet(State(shared): State<Arc<Shared>>) -> Response {
    match shared.observer.running.get() {
        Some(running) => Json(heat_map::of(&running.scheduler).await).into_response(),
        None => starting(),
    }
}

async fn decisions(State(shared): State<Arc<Shared>>) -> Response {
    Json(shared.observer.recent.newest_first()).into_response()
}

fn starting() -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, "The worker is still starting.").into_response()
}
