//! Which classes run in Python, and whether any could have been missed.

use crate::config::Setup;
use crate::engine::Policy;
use crate::model::Finding;
use crate::openstack::StartError;

const PLUGINS: &str = "plugins";

/// `None` for a standalone worker that has nothing to do with Python.
pub(super) fn examine(setup: &Setup, loaded: &Result<Policy, StartError>) -> Option<Finding> {
    let names = match loaded {
        Ok(policy) => policy.plugins.as_ref().map(|plugins| plugins.names().join(", ")),
        Err(error) => return Some(Finding::problem(PLUGINS, error)),
    };
    let none = "every filter and weigher is built in";
    match (&setup.plugins.options, names, &setup.plugins.searched) {
        (Some(options), Some(names), _) => {
            Some(Finding::ok(PLUGINS, format!("{} runs {names}", options.python.display())))
        }
        (Some(options), None, _) => {
            Some(Finding::ok(PLUGINS, format!("{none}, as {} finds", options.python.display())))
        }
        (None, _, Some(folder)) => Some(Finding::ok(PLUGINS, format!("{none}, and {} has no other", folder.display()))),
        (None, _, None) => setup.cloud_options().map(|_| {
            let detail = "could not look for weighers that have been put into Nova's own package, since no installed \
                Nova was found. nova-scheduler runs those with no mention in nova.conf";
            let fix = "if this cloud has any, run novasched where Nova is installed, and set [novasched] python";
            Finding::warning(PLUGINS, detail).fixed_by(fix)
        }),
    }
}
