//! What the page can ask of the tools. None of it changes anything.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Shared, starting};
use crate::backend::Backend;
use crate::catalog::Order;
use crate::history::Search;
use crate::model::{Fault, Name, Size};
use crate::observe::recent::KEPT;
use crate::scheduler::Scheduler;
use crate::tools::plan::{Goal, HostSelection, MEMORY, Options, Planner, TOLERANCE};
use crate::tools::{self, Inquiry};

const MOST_MOVES: usize = 1000;

#[derive(Deserialize)]
pub(super) struct ExplainForm {
    order: Order,
    /// An instance whose stored request the order overrides.
    instance: Option<Uuid>,
    host: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "goal", rename_all = "lowercase")]
pub(super) enum PlanForm {
    Drain { hosts: Vec<String> },
    Balance { max_moves: usize },
    Consolidate { max_moves: usize },
}

#[derive(Deserialize)]
pub(super) struct NodeForm {
    node: String,
}

#[derive(Serialize)]
struct InstanceRow {
    instance: Uuid,
    name: Option<Name>,
    flavor: String,
    vcpus: i64,
    memory: Size,
    state: Name,
    group: Option<Name>,
}

pub(super) async fn explain(State(shared): State<Arc<Shared>>, Json(form): Json<ExplainForm>) -> Response {
    work_out(&shared, |backend, scheduler| async move {
        let inquiry = Inquiry { stored: form.instance, order: form.order, ..Inquiry::default() };
        let question = inquiry.question(&backend, &scheduler).await?;
        tools::explain(&backend, &scheduler, question, form.host.as_deref()).await
    })
    .await
}

pub(super) async fn plan(State(shared): State<Arc<Shared>>, Json(form): Json<PlanForm>) -> Response {
    let allows_older_hypervisors = shared.observer.running.get().is_some_and(|it| it.migrates_to_older_hypervisors);
    let goal = match form {
        PlanForm::Drain { hosts } => {
            Goal::Drain { hosts: HostSelection { hosts, ..Default::default() }, as_dead: false }
        }
        PlanForm::Balance { max_moves } => {
            Goal::Balance { class: MEMORY.into(), tolerance: TOLERANCE, most_moves: max_moves.min(MOST_MOVES) }
        }
        PlanForm::Consolidate { max_moves } => Goal::Consolidate { most_moves: max_moves.min(MOST_MOVES) },
    };
    work_out(&shared, |backend, scheduler| async move {
        if !scheduler.has_providers() {
            return Err(Fault::invalid("This worker has not read all of Placement. Use `novasched plan`."));
        }
        let options = Options { allows_older_hypervisors, ..Options::default() };
        Planner { backend: &backend, scheduler: &scheduler, options, progress: &|_| {} }.plan(&goal).await
    })
    .await
}

pub(super) async fn instances(State(shared): State<Arc<Shared>>, Json(form): Json<NodeForm>) -> Response {
    work_out(&shared, |backend, scheduler| async move {
        let fleet = scheduler.snapshot().await;
        let node = fleet.hosts().iter().map(|host| &host.node).find(|node| *node.name == form.node);
        let node = node.ok_or_else(|| Fault::invalid("There is no such node."))?;
        let census = backend.census(&fleet, Some(std::slice::from_ref(&node.host)), &|_, _| {}).await?;
        let rows = census.instances.iter().filter(|it| it.node == node.uuid).map(|it| InstanceRow {
            instance: it.uuid,
            name: it.name.clone(),
            flavor: it.request.flavor.name.clone(),
            vcpus: it.request.flavor.vcpus,
            memory: Size::from_mib(it.request.flavor.memory_mb),
            state: it.task.clone().unwrap_or_else(|| it.state.clone()),
            group: it.group.and_then(|group| Some(census.groups.get(&group)?.name.clone())),
        });
        Ok(rows.collect::<Vec<_>>())
    })
    .await
}

/// The latest of each kind in all workers' records.
pub(super) async fn history(State(shared): State<Arc<Shared>>) -> Response {
    let Some(running) = shared.observer.running.get() else { return starting() };
    let latest = async |only_failed| {
        let search = Search { only_failed, limit: KEPT, ..Search::default() };
        let mut decisions = running.workers.ask(&search).await.decisions;
        if let Some(journal) = &shared.observer.journal {
            decisions.extend(journal.search(&search).await.unwrap_or_default());
        }
        search.trim(&mut decisions);
        decisions
    };
    let (mut decisions, failed) = tokio::join!(latest(false), latest(true));
    decisions.extend(failed);
    Search { limit: 2 * KEPT, ..Search::default() }.trim(&mut decisions);
    decisions.iter_mut().for_each(|decision| decision.request = None);
    Json(decisions).into_response()
}

async fn work_out<T, Work>(shared: &Shared, work: impl FnOnce(Backend, Arc<Scheduler>) -> Work) -> Response
where
    T: Serialize + Send + 'static,
    Work: Future<Output = Result<T, Fault>> + Send + 'static,
{
    let Some(running) = shared.observer.running.get() else { return starting() };
    let Ok(permit) = shared.working.clone().try_acquire_owned() else {
        return (StatusCode::TOO_MANY_REQUESTS, "Another answer is being worked out.").into_response();
    };
    let work = work(running.backend.clone(), running.scheduler.clone());
    // The computing goes on if the browser leaves, so a task of its own holds the permit until that has ended.
    let answer = tokio::spawn(async move {
        let _permit = permit;
        work.await
    });
    match answer.await {
        Ok(Ok(answer)) => Json(answer).into_response(),
        Ok(Err(fault)) => (StatusCode::UNPROCESSABLE_ENTITY, fault.to_string()).into_response(),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "The answer failed; see the worker's log.").into_response(),
    }
}
