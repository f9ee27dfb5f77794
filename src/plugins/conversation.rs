//! Puts one decision's questions to a process, which it keeps from the first question until the decision ends.

use std::cell::RefCell;
use std::time::Instant;

use foldhash::HashMap;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use uuid::Uuid;

use super::attributes::Attribute;
use super::pool::{Host, Pool};
use super::resident::News;
use crate::engine::plugins::{Conversation, Plugin, Question, Written};
use crate::fleet::NodeIndex;
use crate::model::numa::NumaLimits;
use crate::model::{Allocation, Fault, PluginTime, Request, SizeLimits};
use crate::wire::select;

pub(super) struct PythonConversation<'a> {
    pool: &'a Pool,
    host: RefCell<Option<Host>>,
    written: RefCell<HashMap<NodeIndex, Written>>,
    times: RefCell<Vec<PluginTime>>,
}

#[derive(Serialize)]
struct Message<'a> {
    plugin: usize,
    /// The call's arguments, and its context as JSON within a string. Only the first question has them.
    call: Option<(Box<RawValue>, &'a str)>,
    #[serde(flatten)]
    news: News,
    index: usize,
    instance: Option<Uuid>,
    /// The request's earlier instances, and their nodes.
    placed: Vec<(Option<Uuid>, Option<NodeIndex>)>,
    hosts: &'a [NodeIndex],
    /// `None` for a filter.
    weights: Option<&'a [f64]>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Needs(Attribute, Vec<NodeIndex>),
    Done(Done),
    /// The plugin raised `NoValidHost`, with this reason.
    Refused(String),
    Raised(String),
}

#[derive(Deserialize)]
struct Done {
    #[serde(default)]
    passed: Vec<NodeIndex>,
    #[serde(default)]
    scores: Vec<f64>,
    candidates: Vec<(NodeIndex, Vec<Allocation>)>,
    limits: Vec<(NodeIndex, Option<NumaLimits>, SizeLimits)>,
}

impl<'a> PythonConversation<'a> {
    pub fn new(pool: &'a Pool) -> Self {
        Self { pool, host: RefCell::default(), written: RefCell::default(), times: RefCell::default() }
    }

    fn ask(&self, plugin: &Plugin, question: &Question, weights: Option<&[f64]>) -> Result<Done, Fault> {
        let name = &plugin.name;
        let held = self.host.take();
        let is_first = held.is_none();
        let lent = held.map_or_else(|| self.pool.lend(), Ok);
        let mut host = lent.map_err(|why| Fault::Internal(format!("{name} cannot be run: {why}")))?;
        let began = Instant::now();
        host.process.allow(self.pool.timeout());
        let answer = converse(&mut host, plugin, question, weights, is_first);
        let milliseconds = began.elapsed().as_micros() as f64 / 1000.0;
        PluginTime { name: name.clone(), milliseconds }.add_to(&mut self.times.borrow_mut());
        let mut done = match answer {
            Ok(answer) => {
                self.host.replace(Some(host));
                answer?
            }
            Err(why) => {
                drop(host);
                self.pool.take_back(None);
                return Err(Fault::Internal(format!("the Python process {why} in {name}, and is being replaced")));
            }
        };
        let mut written = self.written.borrow_mut();
        for (id, candidates) in done.candidates.drain(..) {
            written.entry(id).or_default().candidates = Some(candidates);
        }
        for (id, numa_limits, size_limits) in done.limits.drain(..) {
            let host = written.entry(id).or_default();
            (host.numa_limits, host.size_limits) = (numa_limits, Some(size_limits));
        }
        Ok(done)
    }
}

/// The outer error is the process's, and the inner one the plugin's.
fn converse(
    Host { process, resident }: &mut Host,
    plugin: &Plugin,
    question: &Question,
    weights: Option<&[f64]>,
    is_first: bool,
) -> Result<Result<Done, Fault>, String> {
    let Question { context, progress, hosts, .. } = *question;
    let (fleet, request) = (context.fleet, context.request);
    let caller = request.origin.as_ref().map_or("null", |origin| origin.context.expose_secret());
    let call = is_first.then(|| arguments(request)).transpose().map_err(|error| error.to_string())?;
    let placed = progress.placed.iter();
    let mut answer = process.exchange(&Message {
        plugin: plugin.number,
        call: call.map(|args| (args, caller)),
        news: resident.news(fleet, is_first),
        index: progress.index,
        instance: context.instance,
        placed: placed.map(|it| (request.instance_uuids.as_ref().map(|_| it.instance), fleet.id_of(it.node))).collect(),
        hosts,
        weights,
    })?;
    loop {
        answer = match answer {
            Answer::Needs(attribute, ids) => {
                process.exchange(&Value::from_iter(ids.into_iter().map(|id| attribute.of(question, id))))?
            }
            Answer::Done(done) => return Ok(Ok(done)),
            Answer::Refused(reason) => return Ok(Err(Fault::NoValidHost(reason))),
            Answer::Raised(what) => return Ok(Err(Fault::Internal(format!("{} raised {what}", plugin.name)))),
        };
    }
}

fn arguments(request: &Request) -> serde_json::Result<Box<RawValue>> {
    request.origin.as_ref().map_or_else(|| to_raw_value(&select::to_args(request)), |origin| Ok(origin.args.clone()))
}

impl Conversation for PythonConversation<'_> {
    /// A filter cannot bring back a host that an earlier one has removed.
    fn filter(&self, plugin: &Plugin, question: &Question) -> Result<Vec<NodeIndex>, Fault> {
        let mut passed = self.ask(plugin, question, None)?.passed;
        passed.sort_unstable();
        Ok(question.hosts.iter().copied().filter(|id| passed.binary_search(id).is_ok()).collect())
    }

    fn weigh(&self, plugin: &Plugin, question: &Question, weights: &[f64]) -> Result<Vec<f64>, Fault> {
        Ok(self.ask(plugin, question, Some(weights))?.scores)
    }

    fn written_to(&self, id: NodeIndex) -> Written {
        self.written.borrow().get(&id).cloned().unwrap_or_default()
    }

    fn times(&self) -> Vec<PluginTime> {
        self.times.borrow().clone()
    }
}

impl Drop for PythonConversation<'_> {
    /// The process forgets the call, with its token, as soon as it is told.
    fn drop(&mut self) {
        if let Some(mut host) = self.host.take() {
            host.process.allow(self.pool.timeout());
            self.pool.take_back(host.process.send(&json!(null)).is_ok().then_some(host));
        }
    }
}
