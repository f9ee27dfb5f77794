//! The worker's HTTP listener: health, metrics and the web page. Nothing here changes anything.

mod guard;
mod heat_map;
mod listener;

use std::error::Error;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use uuid::Uuid;

use self::guard::Guard;
use self::listener::Listener;
use super::Observer;
use crate::catalog::Order;
use crate::config::worker::HttpOptions;
use crate::tools::{self, Inquiry};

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

#[derive(Deserialize)]
struct ExplainForm {
    order: Order,
    /// An instance whose stored request the order overrides.
    instance: Option<Uuid>,
    host: Option<String>,
}

pub struct Site {
    listener: Listener,
    guard: Guard,
}

struct Shared {
    observer: Arc<Observer>,
    /// One explanation at a time, so that the page cannot take the cores from scheduling.
    explaining: Arc<Semaphore>,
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
            .route("/page/explain", post(explain))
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
            .route("/page/report.js", file("text/javascript", include_str!("page/report.js")))
            .layer(middleware::map_response(guard::harden))
            .with_state(Arc::new(Shared { observer, explaining: Arc::new(Semaphore::new(1)) }));
        if let Err(error) = axum::serve(self.listener, routes).await {
            tracing::error!("the HTTP listener failed: {error}");
        }
    }
}

async fn readiness(State(shared): State<Arc<Shared>>) -> Response {
    let state = shared.observer.readiness();
    let warnings = shared.observer.warnings().map_or(Vec::new(), |warnings| warnings.sentences());
    let body =
        Readiness { ready: state.is_ok(), mode: state.as_deref().ok().map(Into::into), why: state.err(), warnings };
    (if body.ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(body)).into_response()
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    let observer = &shared.observer;
    let running = observer.running.get();
    ([(header::CONTENT_TYPE, OPEN_METRICS)], observer.metrics.render(observer.readiness().is_ok(), running))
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

async fn explain(State(shared): State<Arc<Shared>>, Json(form): Json<ExplainForm>) -> Response {
    let Some(running) = shared.observer.running.get() else { return starting() };
    let Ok(permit) = shared.explaining.clone().try_acquire_owned() else {
        return (StatusCode::TOO_MANY_REQUESTS, "Another explanation is being worked out.").into_response();
    };
    let (backend, scheduler) = (running.backend.clone(), running.scheduler.clone());
    // The computing goes on if the browser leaves, so a task of its own holds the permit until that has ended.
    let explained = tokio::spawn(async move {
        let _permit = permit;
        let inquiry = Inquiry { stored: form.instance, order: form.order, ..Inquiry::default() };
        let question = inquiry.question(&backend, &scheduler).await?;
        tools::explain(&backend, &scheduler, question, form.host.as_deref()).await
    });
    match explained.await {
        Ok(Ok(explanation)) => Json(explanation).into_response(),
        Ok(Err(fault)) => (StatusCode::UNPROCESSABLE_ENTITY, fault.to_string()).into_response(),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "The explanation failed; see the worker's log.").into_response(),
    }
}

fn starting() -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, "The worker is still starting.").into_response()
}
