//! The options that open a scheduler. The service needs them, and so do the commands that only read a cloud.

use std::path::PathBuf;

use super::oslo::{Conf, ConfError};
use super::worker::scheduler_settings;
use super::{Reader, openstack, policy};
use crate::engine::Policy;
use crate::openstack::CloudOptions;
use crate::scheduler::Settings;

/// The files of a cloud without OpenStack.
#[derive(Clone, Debug)]
pub struct StandaloneFiles {
    pub cloud: PathBuf,
    pub ledger: PathBuf,
}

#[derive(Clone, Debug)]
pub enum Target {
    OpenStack(Box<CloudOptions>),
    Standalone(StandaloneFiles),
}

#[derive(Debug)]
pub struct Setup {
    pub policy: Policy,
    pub settings: Settings,
    pub target: Target,
    /// Whether `enabled_filters` is set.
    pub names_filters: bool,
    /// Whether the fleet must hold the image properties of each host's instances.
    pub reads_image_properties: bool,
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
    /// Without `files`, the cloud is the OpenStack that `conf` describes. Logs warnings, and gives the first error.
    pub fn read(conf: &Conf, files: Option<StandaloneFiles>) -> Result<Self, ConfError> {
        let mut reader = Reader::new(conf);
        let (setup, _) = Self::read_with(&mut reader, files);
        conf.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        setup.ok_or_else(|| reader.errors.remove(0))
    }

    pub(super) fn read_with(reader: &mut Reader<'_>, files: Option<StandaloneFiles>) -> (Option<Self>, Option<Target>) {
        let policy = reader.part(policy::read);
        let settings = reader.part(scheduler_settings);
        let target = match files {
            Some(files) => Some(Target::Standalone(files)),
            None => openstack::read_with(reader).map(|options| Target::OpenStack(Box::new(options))),
        };
        let names_filters = reader.conf.section("filter_scheduler").keys().iter().any(|key| key == "enabled_filters");
        let setup = policy.zip(settings).zip(target.clone()).map(|((policy, settings), target)| {
            let reads_image_properties = policy.needs_image_properties();
            Self { policy, settings, target, names_filters, reads_image_properties }
        });
        (setup, target)
    }

    pub fn cloud_options(&self) -> Option<&CloudOptions> {
        self.target.cloud_options()
    }

    /// Whether workers tell each other of their claims through the broker. Standalone, the ledger tells them.
    pub fn wants_peers(&self) -> bool {
        self.cloud_options().is_some() && self.settings.count_claims_in_flight
    }
}
