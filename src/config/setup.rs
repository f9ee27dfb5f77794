//! The options that open a scheduler. The service needs them, and so do the commands that only read a cloud.

use std::path::PathBuf;

use super::oslo::{Conf, ConfError};
use super::worker::scheduler_settings;
use super::{Errors, openstack, policy};
use crate::engine::Policy;
use crate::openstack::CloudOptions;
use crate::scheduler::Settings;

/// The files of a cloud without OpenStack.
#[derive(Clone, Debug)]
pub struct StandaloneFiles {
    pub cloud: PathBuf,
    pub ledger: PathBuf,
}

pub enum Target {
    OpenStack(Box<CloudOptions>),
    Standalone(StandaloneFiles),
}

pub struct Setup {
    pub policy: Policy,
    pub settings: Settings,
    pub target: Target,
    /// Whether `enabled_filters` is set.
    pub names_filters: bool,
    /// Whether the fleet must hold the image properties of each host's instances.
    pub reads_image_properties: bool,
}

impl Setup {
    /// Without `files`, the cloud is the OpenStack that `conf` describes. Gives only the first error.
    pub fn read(conf: &Conf, files: Option<StandaloneFiles>) -> Result<Self, ConfError> {
        let mut errors = Errors::default();
        Self::read_noting(conf, files, &mut errors).ok_or_else(|| errors.0.remove(0))
    }

    pub(super) fn read_noting(conf: &Conf, files: Option<StandaloneFiles>, errors: &mut Errors) -> Option<Self> {
        let policy = errors.note(policy::read(conf));
        let settings = errors.note(scheduler_settings(conf));
        let target = match files {
            Some(files) => Some(Target::Standalone(files)),
            None => errors.note(openstack::read(conf)).map(|options| Target::OpenStack(Box::new(options))),
        };
        let names_filters = errors.note(conf.section("filter_scheduler").list("enabled_filters"))?.is_some();
        let reads_image_properties = policy.as_ref()?.needs_image_properties();
        Some(Self { policy: policy?, settings: settings?, target: target?, names_filters, reads_image_properties })
    }

    pub fn cloud_options(&self) -> Option<&CloudOptions> {
        match &self.target {
            Target::OpenStack(options) => Some(options),
            Target::Standalone(_) => None,
        }
    }
}
