//! Whether Python is needed to load the filters and weighers, and how it is to be run.

use std::path::PathBuf;
use std::time::Duration;

use super::oslo::{Conf, ConfError};
use super::policy::{ALL_FILTERS, ALL_WEIGHERS};
use crate::engine::filters;
use crate::model::suggest::unknown;
use crate::plugins::{Installation, Loading, Module, PluginOptions};

#[derive(Clone, Debug, Default)]
pub struct Plugins {
    /// `None` if every class is known to be built in.
    pub options: Option<PluginOptions>,
    /// Where Nova's own packages were searched for classes that have been put into them.
    pub searched: Option<PathBuf>,
}

pub fn read(conf: &Conf, is_openstack: bool) -> Result<Plugins, ConfError> {
    let (own, rules) = (conf.section("novasched"), conf.section("filter_scheduler"));
    let mut loading = Loading {
        config_files: conf.files().iter().map(|file| file.path.clone()).collect(),
        available_filters: rules.multi_or("available_filters", &[ALL_FILTERS])?,
        enabled_filters: rules.list_or("enabled_filters", &filters::DEFAULTS)?,
        weight_classes: rules.list_or("weight_classes", &[ALL_WEIGHERS])?,
        built_in: Loading::built_in_classes(),
        has_cells: is_openstack,
    };
    let forced = own.list_or("run_in_python", &[])?;
    let names = || loading.built_in.values().copied();
    if let Some(name) = forced.iter().find(|name| names().all(|known| known != *name)) {
        return Err(own.invalid("run_in_python", unknown("built-in class", name, names())));
    }
    loading.built_in.retain(|_, name| !forced.iter().any(|forced| forced == name));
    let timeout = Duration::from_secs(own.integer_in("python_timeout", 1..=86_400, 120)?);
    let most_processes = own.integer_in("python_processes", 1..=64, 4)?;
    let named = own.path("python")?;

    let is_called_for = !forced.is_empty() || names_other_classes(&loading);
    // A standalone worker has nothing to do with a Nova that happens to be installed beside it.
    let may_search = is_openstack || named.is_some() || is_called_for;
    let nova = if may_search { Installation::find(named.clone()) } else { Installation::default() };
    // Python itself finds a Nova that lies elsewhere, such as one installed in editable mode.
    let must_ask = named.is_some() && nova.scheduler.is_none();
    let is_needed = is_called_for || must_ask || has_dropped_in_classes(&nova, &loading);
    if !forced.is_empty() && nova.python.is_none() {
        return Err(own.invalid("run_in_python", "no interpreter that has Nova was found. Set [novasched] python"));
    }
    let python = nova.python.filter(|_| is_needed);
    let options = python.map(|python| PluginOptions { python, timeout, most_processes, loading });
    Ok(Plugins { options, searched: nova.scheduler })
}

/// What is no Python path at all is left to the policy's reading, which has advice for it.
fn names_other_classes(loading: &Loading) -> bool {
    let paths = || loading.available_filters.iter().chain(&loading.weight_classes);
    let is_known =
        |path: &String| [ALL_FILTERS, ALL_WEIGHERS].contains(&&**path) || loading.built_in.contains_key(path);
    paths().all(|path| path.contains('.') && !path.contains(',')) && !paths().all(is_known)
}

/// A wrong yes costs only one start of Python, which has the last word.
fn has_dropped_in_classes(nova: &Installation, loading: &Loading) -> bool {
    let is_other =
        |module: &Module, class: &String| !loading.built_in.contains_key(&format!("{}.{class}", module.path));
    let has_filter = |module: &Module| {
        module.classes.iter().any(|class| loading.enabled_filters.contains(class) && is_other(module, class))
    };
    // Each of Nova's own modules has a weigher, so one that seems to have none is another's too.
    let has_weigher =
        |module: &Module| module.classes.is_empty() || module.classes.iter().any(|class| is_other(module, class));
    let names = |paths: &[String], all: &str| paths.iter().any(|path| path == all);
    names(&loading.available_filters, ALL_FILTERS) && nova.modules("filters").iter().any(has_filter)
        || names(&loading.weight_classes, ALL_WEIGHERS) && nova.modules("weights").iter().any(has_weigher)
}
