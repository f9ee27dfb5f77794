//! The choice between OpenStack and a cloud file, and the opening of a scheduler on either.

use std::sync::Arc;

use crate::catalog::Catalog;
use crate::config::{Setup, Target};
use crate::engine::Policy;
use crate::engine::filters::demands;
use crate::environment::Environment;
use crate::model::{Fault, Request};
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
}

impl Backend {
    /// Connects and loads the fleet. Writes nothing to a cloud.
    pub async fn open(setup: &Setup, access: Access) -> Result<(Self, Arc<Scheduler>), StartError> {
        Self::open_with(setup, setup.load_policy()?, access).await
    }

    /// The same, with what [`Setup::load_policy`] gave.
    pub async fn open_with(
        setup: &Setup,
        mut policy: Policy,
        access: Access,
    ) -> Result<(Self, Arc<Scheduler>), StartError> {
        let (backend, source, ledger): (_, Arc<dyn Source>, Arc<dyn Ledger>) = match &setup.target {
            Target::OpenStack(options) => {
                let needs = Needs {
                    image_properties: setup.reads_image_properties,
                    routed_networks: setup.policy.query_placement_for_routed_network_aggregates,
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
                // A snapshot must give the answers of the cloud that it was taken from, so it gets no more filters.
                if !setup.names_filters && standalone.captured().is_none() {
                    policy.filters.extend(demands::standalone_defaults());
                }
                (Self::Standalone(standalone.clone()), standalone.clone(), standalone)
            }
        };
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
