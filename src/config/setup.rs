//! The options that open a scheduler. The service needs them, and so do the commands that only read a cloud.

use super::oslo::{Conf, ConfError};
use super::plugins::{self, Plugins};
use super::worker::scheduler_settings;
use super::{Reader, expressions, openstack, policy};
use crate::engine::{Expressions, Policy};
use crate::openstack::CloudOptions;
use crate::scheduler::Settings;
use crate::standalone::Location;

#[derive(Clone, Debug)]
pub enum Target {
    OpenStack(Box<CloudOptions>),
    Standalone(Location),
}

#[derive(Debug)]
pub struct Setup {
    /// If there are options for plugins, this still lacks those, and has built-in rules that may not run.
    pub policy: Policy,
    pub plugins: Plugins,
    pub expressions: Expressions,
    pub settings: Settings,
    pub target: Target,
    /// Whether `enabled_filters` is set.
    pub names_filters: bool,
    /// Whether the fleet must hold the image properties of each host's instances.
    pub reads_image_properties: bool,
    /// With `strategy = pack`, the value of `max_io_ops_per_host`.
    pub packs: Option<i64>,
    /// `[workarounds] skip_hypervisor_version_check_on_lm`, which only the planners heed.
    pub migrates_to_older_hypervisors: bool,
}

impl Target {
    pub fn cloud_options(&self) -> Option<&CloudOptions> {
        match self {
            Self::OpenStack(options) => Some(options),
            Self::Standalone(_) => None,
        }
    }
}

impl Setup {
    /// Without `location`, the cloud is the OpenStack that `conf` describes. Logs warnings, and gives the first error.
    pub fn read(conf: &Conf, location: Option<Location>) -> Result<Self, ConfError> {
        let mut reader = Reader::new(conf);
        let (setup, _) = Self::read_with(&mut reader, location);
        conf.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        setup.ok_or_else(|| reader.errors.remove(0))
    }

    pub(super) fn read_with(reader: &mut Reader<'_>, location: Option<Location>) -> (Option<Self>, Option<Target>) {
        let plugins = reader.part(|conf| plugins::read(conf, location.is_none()));
        let has_python = plugins.as_ref().is_none_or(|plugins| plugins.options.is_some());
        let policy = reader.part(if has_python { policy::read_for_python } else { policy::read });
        let expressions = reader.part(expressions::read);
        let settings = reader.part(scheduler_settings);
        let packs = reader.part(policy::packs);
        let target = match location {
            Some(location) => Some(Target::Standalone(location)),
            None => openstack::read_with(reader).map(|options| Target::OpenStack(Box::new(options))),
        };
        let names_filters = reader.conf.section("filter_scheduler").keys().iter().any(|key| key == "enabled_filters");
        let (Some(policy), Some(plugins), Some(expressions), Some(settings), Some(packs), Some(target)) =
            (policy, plugins, expressions, settings, packs, target.clone())
        else {
            return (None, target);
        };
        let reads_image_properties = policy.needs_image_properties();
        // Nova's scheduler starts whatever this is set to.
        let skips_version_check = reader.conf.section("workarounds").boolean("skip_hypervisor_version_check_on_lm");
        let setup = Self {
            policy,
            plugins,
            expressions,
            settings,
            target: target.clone(),
            names_filters,
            reads_image_properties,
            packs,
            migrates_to_older_hypervisors: reader.conf.tolerate(skips_version_check) == Some(Some(true)),
        };
        (Some(setup), Some(target))
    }

    pub fn cloud_options(&self) -> Option<&CloudOptions> {
        self.target.cloud_options()
    }

    /// Whether workers tell each other of their claims through the broker. Standalone, the ledger tells them.
    pub fn wants_peers(&self) -> bool {
        self.cloud_options().is_some() && self.settings.count_claims_in_flight
    }
}
