//! Runs operators' Python filters and weighers, in processes of their own interpreter. `host.py` is the other end.

mod attributes;
mod conversation;
mod installation;
mod pool;
mod process;
mod resident;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::installation::{Installation, Module};
use self::pool::Pool;
use crate::engine::plugins::Plugin;
use crate::engine::{Policy, filters, weighers};
use crate::model::Name;

#[derive(Clone, Debug)]
pub struct PluginOptions {
    pub python: PathBuf,
    /// How long a plugin may take to answer, and a request may wait for a free process.
    pub timeout: Duration,
    pub most_processes: usize,
    pub loading: Loading,
}

/// What a process is told to load. The lists come from us, so that a later process loads what the first one did.
#[derive(Clone, Debug, Serialize)]
pub struct Loading {
    pub config_files: Vec<PathBuf>,
    pub available_filters: Vec<String>,
    pub enabled_filters: Vec<String>,
    pub weight_classes: Vec<String>,
    /// By Python path, the names of the classes that run in Rust.
    pub built_in: BTreeMap<String, &'static str>,
    /// Whether Nova's databases are there to load instances from.
    pub has_cells: bool,
}

impl Loading {
    pub fn built_in_classes() -> BTreeMap<String, &'static str> {
        let filters = filters::ALL.iter().map(|class| (class.path(), class.name));
        filters.chain(weighers::ALL.iter().map(|class| (class.path(), class.name))).collect()
    }
}

/// The classes that Nova's loader has found, in the order in which Nova would run them.
#[derive(Debug, PartialEq, Eq, Deserialize)]
struct Classes {
    filters: Vec<Class>,
    weighers: Vec<Class>,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
struct Class {
    name: Name,
    /// `None` for one that runs in Rust.
    number: Option<usize>,
}

/// Starts Python, and gives the policy with the classes that it has found. `policy` must hold every built-in rule that
/// may be among them. If none of them needs Python, that is stopped again.
pub fn load(options: &PluginOptions, policy: &Policy) -> Result<Policy, String> {
    let pool = Pool::start(options.clone())?;
    let Classes { filters, weighers } = pool.classes();
    let missing = |class: &Class| format!("{} is neither built in nor loaded", class.name);
    let plugin = |class: &Class| class.number.map(|number| Arc::new(Plugin { name: class.name.clone(), number }));
    let filter = |class: &Class| match plugin(class) {
        Some(plugin) => Ok(plugin as _),
        None => policy.filters.iter().find(|rule| *rule.name() == class.name).cloned().ok_or_else(|| missing(class)),
    };
    let weigher = |class: &Class| match plugin(class) {
        Some(plugin) => Ok(plugin as _),
        None => policy.weighers.iter().find(|rule| *rule.name() == class.name).cloned().ok_or_else(|| missing(class)),
    };
    let is_needed = filters.iter().chain(weighers).any(|class| class.number.is_some());
    Ok(Policy {
        filters: filters.iter().map(filter).collect::<Result<_, _>>()?,
        weighers: weighers.iter().map(weigher).collect::<Result<_, _>>()?,
        plugins: is_needed.then(|| Arc::new(pool) as _),
        ..policy.clone()
    })
}
