//! The choice between OpenStack and a cloud file, and the opening of a scheduler on either.

use std::sync::Arc;

use crate::catalog::Catalog;
use crate::config::{Setup, Target};
use crate::engine::filters::demands;
use crate::engine::{Policy, packing};
use crate::environment::Environment;
use crate::fleet::Fleet;
use crate::model::{Census, Fault, Name, Request};
use crate::openstack::{Cloud, Needs, StartError};
use crate::plugins;
use crate::scheduler::{Ledger, Refresh, Scheduler, Source};
pub use crate::standalone::Access;
use crate::standalone::Standalone;

#[derive(Clone)]
pub enum Backend {
    OpenStack(Arc<Cloud>),
    Standalone(Arc<Standalone>),
}

impl Setup {
    /// The policy with its plugins, which takes a start of Python if there may be any.
    pub fn load_policy(&self) -> Result<Policy, StartError> {
        let Some(options) = &self.plugins.options else { return Ok(self.policy.clone()) };
        tokio::task::block_in_place(|| plugins::load(options, &self.policy)).map_err(StartError::Fatal)
    }

    /// Adds the strategy to what [`Self::load_policy`] gave. A snapshot `follows_nova` too, since it must give the
    /// answers of the cloud that it was taken from, and so gets no more filters.
    pub fn complete(&self, mut policy: Policy, follows_nova: bool) -> Policy {
        if !self.names_filters && !follows_nova {
            policy.filters.extend(demands::standalone_defaults());
        }
        if let Some(max_io_ops_per_host) = self.packs {
            packing::adopt(&mut policy, max_io_ops_per_host);
        }
        policy
    }
}

impl Backend {
    /// Connects and loads the fleet. Writes nothing to a cloud.
    pub async fn open(setup: &Setup, access: Access) -> Result<(Self, Arc<Scheduler>), StartError> {
        Self::open_with(setup, setup.load_policy()?, access).await
    }

    /// The same, with what [`Setup::load_policy`] gave.
    pub async fn open_with(
        setup: &Setup,
        policy: Policy,
        access: Access,
    ) -> Result<(Self, Arc<Scheduler>), StartError> {
        let (backend, source, ledger): (_, Arc<dyn Source>, Arc<dyn Ledger>) = match &setup.target {
            Target::OpenStack(options) => {
                let needs = Needs {
                    image_properties: setup.reads_image_properties,
                    routed_networks: setup.policy.query_placement_for_routed_network_aggregates,
                    flavors: setup.packs.is_some(),
                    claim_timeout: setup.settings.claim_timeout,
                };
                let cloud = Cloud::connect((**options).clone(), needs).await?;
                (Self::OpenStack(cloud.clone()), cloud.clone(), cloud)
            }
            Target::Standalone(location) => {
                let opened = tokio::task::block_in_place(|| Standalone::open(location, access, policy.pack_numa_cells));
                let standalone = opened.map_err(|error| match error.may_pass() {
                    true => StartError::Unavailable(error.to_string()),
                    false => StartError::Fatal(error.to_string()),
                })?;
                if setup.packs.is_some() {
                    standalone.count_flavors().await.map_err(|fault| StartError::Unavailable(fault.to_string()))?;
                }
                (Self::Standalone(standalone.clone()), standalone.clone(), standalone)
            }
        };
        let policy = setup.complete(policy, backend.follows_nova());
        let scheduler = Scheduler::new(policy, setup.settings.clone(), source, ledger, Environment::real());
        scheduler.set_expressions(&setup.expressions);
        scheduler.refresh(Refresh::Full).await.map_err(|fault| StartError::Unavailable(fault.to_string()))?;
        Ok((backend, scheduler))
    }

    pub fn cloud(&self) -> Option<&Cloud> {
        match self {
            Self::OpenStack(cloud) => Some(cloud),
            Self::Standalone(_) => None,
        }
    }

    pub fn standalone(&self) -> Option<&Arc<Standalone>> {
        match self {
            Self::OpenStack(_) => None,
            Self::Standalone(standalone) => Some(standalone),
        }
    }

    /// Whether it is an OpenStack cloud, or a snapshot of one.
    pub fn follows_nova(&self) -> bool {
        self.standalone().is_none_or(|standalone| standalone.captured().is_some())
    }

    /// The instances of these hosts, or of all. The fleet must have the providers. `progress` hears how many of how
    /// many have been read.
    pub async fn census(
        &self,
        fleet: &Fleet,
        hosts: Option<&[Name]>,
        progress: &(dyn Fn(usize, usize) + Sync),
    ) -> Result<Census, Fault> {
        match self {
            Self::OpenStack(cloud) => cloud.census(fleet, hosts, progress).await,
            Self::Standalone(standalone) => standalone.census(hosts.map(<[Name]>::to_vec)).await,
        }
    }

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
    pub async fn admit(&self, request: Arc<Request>, policy: &Policy) -> Result<Arc<Request>, Fault> {
        match self {
            Self::OpenStack(_) => Ok(request),
            Self::Standalone(standalone) => standalone.admit(request, policy).await,
        }
    }
}
