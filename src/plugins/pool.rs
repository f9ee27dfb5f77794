//! The processes that run plugins. There is one, and more are started while all are busy, so that a slow request does
//! not hold up the others.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde::Deserialize;

use super::conversation::PythonConversation;
use super::process::Process;
use super::resident::Resident;
use super::{Classes, PluginOptions};
use crate::engine::plugins::{Conversation, Plugins};
use crate::model::Name;

/// Loading Nova takes about 2 s on a quiet machine, and a plugin may call a service as it is made.
const LEAST_TIME_TO_LOAD: Duration = Duration::from_secs(120);

/// A process that has loaded the plugins, and what it holds of the fleet.
pub(super) struct Host {
    pub process: Process,
    pub resident: Resident,
}

#[derive(Clone)]
pub(super) struct Pool(Arc<Shared>);

struct Shared {
    options: PluginOptions,
    classes: Classes,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The one used last is used next, since it has the least to catch up on.
    idle: Vec<Host>,
    lent: usize,
    is_starting: bool,
    /// When and why a process last failed to start.
    failure: Option<(Instant, String)>,
}

impl Pool {
    pub fn start(options: PluginOptions) -> Result<Self, String> {
        let (host, classes) = start_host(&options)?;
        let state = Mutex::new(State { idle: vec![host], ..State::default() });
        Ok(Self(Arc::new(Shared { options, classes, state, changed: Condvar::new() })))
    }

    pub fn classes(&self) -> &Classes {
        &self.0.classes
    }

    pub fn timeout(&self) -> Duration {
        self.0.options.timeout
    }

    pub fn lend(&self) -> Result<Host, String> {
        let (began, mut state) = (Instant::now(), self.0.state.lock());
        loop {
            state.idle.retain_mut(|host| host.process.is_alive());
            if let Some(host) = state.idle.pop() {
                state.lent += 1;
                return Ok(host);
            }
            match &state.failure {
                Some((when, why)) if *when >= began && state.lent == 0 => return Err(why.clone()),
                // A process that is only busy may still serve this request.
                Some((when, _)) if *when >= began => {}
                _ => self.grow(&mut state),
            }
            let limit = if state.is_starting { self.timeout().max(LEAST_TIME_TO_LOAD) } else { self.timeout() };
            if self.0.changed.wait_until(&mut state, began + limit).timed_out() {
                return Err(format!("no Python process was free within {} s", limit.as_secs()));
            }
        }
    }

    /// `None` stands for a process that has failed, and is replaced.
    pub fn take_back(&self, host: Option<Host>) {
        let mut state = self.0.state.lock();
        state.lent -= 1;
        match host {
            Some(host) => state.idle.push(host),
            None => self.grow(&mut state),
        }
        self.0.changed.notify_all();
    }

    /// In the background, since a busy process may well be free sooner than a new one is ready.
    fn grow(&self, state: &mut State) {
        if state.is_starting || state.lent + state.idle.len() >= self.0.options.most_processes {
            return;
        }
        let shared = self.0.clone();
        let start = move || {
            let started = start_host(&shared.options).and_then(|(host, classes)| match classes == shared.classes {
                true => Ok(host),
                false => Err("Python now loads other classes than at first. Restart the worker".into()),
            });
            let mut state = shared.state.lock();
            match started.inspect_err(|why| tracing::error!("{why}")) {
                Ok(host) => state.idle.insert(0, host),
                Err(why) => state.failure = Some((Instant::now(), why)),
            }
            state.is_starting = false;
            shared.changed.notify_all();
        };
        state.is_starting = std::thread::Builder::new().name("python start".into()).spawn(start).is_ok();
    }
}

fn start_host(options: &PluginOptions) -> Result<(Host, Classes), String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Answer {
        Loaded(Classes),
        Raised(String),
    }
    let blame = |why: String| format!("{}, which is to run the Python plugins, {why}", options.python.display());
    let mut process = Process::start(&options.python, options.timeout.max(LEAST_TIME_TO_LOAD)).map_err(blame)?;
    match process.exchange(&options.loading).map_err(blame)? {
        Answer::Loaded(classes) => Ok((Host { process, resident: Resident::default() }, classes)),
        Answer::Raised(why) => Err(blame(format!("cannot load {why}"))),
    }
}

impl Plugins for Pool {
    fn names(&self) -> Vec<Name> {
        let classes = self.0.classes.filters.iter().chain(&self.0.classes.weighers);
        classes.filter(|class| class.number.is_some()).map(|class| class.name.clone()).collect()
    }

    fn begin(&self) -> Box<dyn Conversation + '_> {
        Box::new(PythonConversation::new(self))
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.classes.fmt(formatter)
    }
}
