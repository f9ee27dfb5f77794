//! From configuration to a scheduler with its fleet loaded, for the service and for the commands that only look.

use std::path::PathBuf;
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::config::oslo::{Conf, ConfError};
use crate::config::{self, worker::scheduler_settings};
use crate::engine::{Policy, filters};
use crate::model::{Fault, Request};
use crate::openstack::{Cloud, CloudOptions, Needs, StartError};
use crate::scheduler::{Ledger, Refresh, Scheduler, Settings, Source};
use crate::standalone::Standalone;

const STANDALONE_FILTERS: [&str; 4] =
    ["SameHostFilter", "DifferentHostFilter", "PciPassthroughFilter", "NUMATopologyFilter"];

/// A cloud without OpenStack.
#[derive(Clone, Debug)]
pub struct CloudFile {
    pub path: PathBuf,
    pub ledger: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadWrite,
    /// Creates no ledger, and does without one if there is none.
    ReadOnly,
}

#[derive(Clone)]
pub enum Backend {
    OpenStack(Arc<Cloud>),
    Standalone(Arc<Standalone>),
}

impl Backend {
    /// Where candidates come from, as the manual names it.
    pub fn mode(&self) -> &'static str {
        match self {
            Self::OpenStack(cloud) if cloud.mirrors_providers() => "mirror",
            Self::OpenStack(_) => "ask",
            Self::Standalone(_) => "standalone",
        }
    }

    /// What a caller may name in an order. Empty in OpenStack, where only Nova's API may give out flavors and groups.
    pub fn catalog(&self) -> Arc<Catalog> {
        match self {
            Self::OpenStack(_) => Arc::default(),
            Self::Standalone(standalone) => standalone.catalog(),
        }
    }

    /// Makes the checks that Nova's API makes before it calls a scheduler, since a cloud file has no such API.
    pub fn admit(&self, request: &Request, policy: &Policy) -> Result<(), Fault> {
        let Self::Standalone(standalone) = self else { return Ok(()) };
        let catalog = standalone.catalog();
        catalog.check_zone(request.availability_zone.as_deref(), &policy.default_availability_zone)?;
        request.group.iter().try_for_each(|group| catalog.check_group(group))
    }
}

enum Target {
    OpenStack(Box<CloudOptions>),
    Standalone(CloudFile),
}

/// Configuration that has been read and found good; nothing has been connected to yet.
pub struct Setup {
    policy: Policy,
    settings: Settings,
    target: Target,
    names_filters: bool,
    reads_image_properties: bool,
}

impl Setup {
    pub fn read(conf: &Conf, cloud_file: Option<CloudFile>) -> Result<Self, ConfError> {
        let policy = config::policy::read(conf)?;
        let settings = Settings { outage_is_refusal: cloud_file.is_none(), ..scheduler_settings(conf)? };
        let target = match cloud_file {
            Some(file) => Target::Standalone(file),
            None => Target::OpenStack(Box::new(config::openstack::read(conf)?)),
        };
        let names_filters = conf.section("filter_scheduler").list("enabled_filters")?.is_some();
        Ok(Self { reads_image_properties: policy.needs_image_properties(), policy, settings, target, names_filters })
    }

    /// Has the fleet hold even what this policy does not look at.
    pub fn reading_everything(self) -> Self {
        Self { reads_image_properties: true, ..self }
    }

    /// Connects and loads the fleet. Writes nothing to a cloud.
    pub async fn open(&self, access: Access) -> Result<(Backend, Arc<Scheduler>), StartError> {
        let mut policy = self.policy.clone();
        let (backend, source, ledger): (_, Arc<dyn Source>, Arc<dyn Ledger>) = match &self.target {
            Target::OpenStack(options) => {
                let needs = Needs {
                    image_properties: self.reads_image_properties,
                    routed_networks: self.policy.query_placement_for_routed_network_aggregates,
                    claim_timeout: self.settings.claim_timeout,
                };
                let cloud = Cloud::connect((**options).clone(), needs).await?;
                (Backend::OpenStack(cloud.clone()), cloud.clone(), cloud)
            }
            Target::Standalone(CloudFile { path, ledger }) => {
                let pack = self.policy.pack_numa_cells;
                let opened = tokio::task::block_in_place(|| match access {
                    Access::ReadWrite => Standalone::open(path, ledger, pack),
                    Access::ReadOnly => Standalone::open_read_only(path, ledger.exists().then_some(ledger), pack),
                });
                let standalone = opened.map_err(|error| StartError::Fatal(error.to_string()))?;
                // Hints, NUMA cells and devices are meant to count, which under Nova's defaults they do not.
                // A snapshot is to answer as its cloud does.
                if !self.names_filters && standalone.captured().is_none() {
                    policy.filters.extend(STANDALONE_FILTERS.into_iter().filter_map(filters::named));
                }
                (Backend::Standalone(standalone.clone()), standalone.clone(), standalone)
            }
        };
        let scheduler = Scheduler::new(policy, self.settings.clone(), source, ledger);
        scheduler.refresh(Refresh::Full).await.map_err(|fault| StartError::Unavailable(fault.to_string()))?;
        Ok((backend, scheduler))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn cloud_options(&self) -> Option<&CloudOptions> {
        match &self.target {
            Target::OpenStack(options) => Some(options),
            Target::Standalone(_) => None,
        }
    }
}
