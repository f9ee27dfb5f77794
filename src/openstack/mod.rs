//! A real cloud: the scheduler's [`Source`] and [`Ledger`] on Nova's databases, Placement, Keystone and Neutron.

mod cache;
mod compute;
mod foreign_claims;
mod http;
mod keystone;
mod neutron;
mod nova;
mod options;
mod placement;
mod preflight;
mod read_nodes;
mod refresh;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use uuid::Uuid;

use self::cache::TtlCache;
pub use self::compute::Compute;
use self::keystone::Session;
use self::neutron::Neutron;
use self::nova::aggregates::Aggregates;
use self::nova::cells::{self, CellMapping};
pub use self::nova::history::{FailedMove, History};
use self::nova::hosts::HostReader;
use self::nova::members::MemberReads;
use self::nova::nodes::NodeParser;
pub use self::nova::service::CreatedService;
use self::nova::service::{cell_versions, main_versions};
pub use self::nova::versions::OLDEST_RELEASE;
use self::nova::versions::{ServiceVersions, TRAIT_OF_RELEASE_30};
pub use self::options::{Auth, CloudOptions, DatabaseOptions, Needs, ServiceOptions};
use self::placement::Placement;
use self::placement::mirror::Mirror;
pub use self::preflight::preflight;
use crate::database::{Database, DbError, DbErrorKind, Query};
use crate::model::{
    AllocationCandidates, Caller, CandidateQuery, Claim, Fault, FleetUpdate, Member, Need, NetworkNeeds, Request,
    ServerGroup, Timestamp, Tree, Versions,
};
use crate::scheduler::{
    ClaimError, Earlier, Fate, Intent, Ledger, NodeQuery, PossibleTrees, Receipt, Refresh, Refused, Source, TreeQuery,
};

const API_OPTION: &str = "[api_database] connection";
const MAIN_OPTION: &str = "[database] connection";
const API_PROBE: &str = "SELECT (SELECT id FROM aggregates LIMIT 1), (SELECT id FROM aggregate_hosts LIMIT 1), \
                         (SELECT id FROM aggregate_metadata LIMIT 1), \
                         (SELECT queued_for_delete FROM instance_mappings LIMIT 1)";
const MAIN_PROBE: &str = "SELECT id FROM services LIMIT 1";

#[derive(Clone, Debug, thiserror::Error)]
pub enum StartError {
    /// Trying again is of no use until the operator has acted.
    #[error("{0}")]
    Fatal(String),
    /// A service is down.
    #[error("{0}")]
    Unavailable(String),
}

impl DbError {
    /// `option` is where the operator set this database's URL.
    pub fn at_start(self, option: &str) -> StartError {
        match self.kind {
            DbErrorKind::Denied => {
                StartError::Fatal(format!("{self}; check {option}, its TLS settings and the account's grants"))
            }
            DbErrorKind::Schema => StartError::Fatal(format!(
                "{self}; {option} must name the right database, with the schema of OpenStack Zed (Nova 26) or later"
            )),
            DbErrorKind::Unavailable | DbErrorKind::Duplicate => StartError::Unavailable(self.to_string()),
        }
    }
}

pub struct Cloud {
    options: CloudOptions,
    needs: Needs,
    api: Database,
    main: Database,
    cells: Mutex<Arc<[CellMapping]>>,
    /// Of the cell mappings as last read. It is locked while they are read again, so that an older list never replaces
    /// a newer one.
    cells_checksum: tokio::sync::Mutex<i64>,
    main_versions: Mutex<ServiceVersions>,
    placement: Placement,
    has_older_traits: AtomicBool,
    mirror: Option<Mirror>,
    neutron: Neutron,
    aggregates: Aggregates,
    parser: NodeParser,
    synced: Mutex<Arc<refresh::SyncState>>,
    resend: Mutex<refresh::Resend>,
    /// What is known of claims in flight, by consumer and node.
    footprints: TtlCache<(Uuid, Uuid), foreign_claims::Cached>,
    member_reads: MemberReads,
    flavors_counted: Mutex<Option<Instant>>,
}

impl Cloud {
    /// Checks every service but Neutron, and writes nothing. A cell that is down does not stop it.
    pub async fn connect(options: CloudOptions, needs: Needs) -> Result<Arc<Self>, StartError> {
        let open = |label: &str, option: &str, options: &DatabaseOptions, probe| {
            Database::new(label.into(), options.address.clone(), options.wsrep_sync_wait, probe)
                .map_err(|why| StartError::Fatal(format!("{option}: {why}")))
        };
        if needs.routed_networks && options.neutron.auth.is_none() {
            let why = "[neutron] auth_type must be set for [scheduler] query_placement_for_routed_network_aggregates";
            return Err(StartError::Fatal(why.into()));
        }
        let mut cloud = Self {
            api: open("Nova's API database", API_OPTION, &options.api_database, API_PROBE)?,
            main: open("Nova's main database", MAIN_OPTION, &options.main_database, MAIN_PROBE)?,
            cells: Mutex::new(Arc::new([])),
            cells_checksum: Default::default(),
            main_versions: Mutex::default(),
            placement: Placement::new(options.placement.clone())?,
            has_older_traits: AtomicBool::default(),
            mirror: None,
            neutron: Neutron {
                session: Session::new(options.neutron.clone())?,
                service_user: options.service_user.clone().map(Session::new).transpose()?,
                routed_networks: needs.routed_networks,
            },
            aggregates: Aggregates::default(),
            parser: NodeParser::new(options.ratios),
            synced: Mutex::default(),
            resend: Mutex::default(),
            footprints: TtlCache::new(needs.claim_timeout),
            member_reads: MemberReads::default(),
            flavors_counted: Mutex::default(),
            options,
            needs,
        };
        cloud.mirror = match tokio::join!(cloud.check_nova(), cloud.check_placement()) {
            (Ok(()), mirror) => mirror?,
            // A mistake in the configuration is reported first, since waiting will not mend it.
            (Err(StartError::Unavailable(_)), Err(error @ StartError::Fatal(_))) | (Err(error), _) => {
                return Err(error);
            }
        };
        Ok(Arc::new(cloud))
    }

    /// Which Nova the cloud ran when last read.
    pub fn versions(&self) -> Versions {
        let main = *self.main_versions.lock();
        let mut versions = self.cells().iter().fold(main, |versions, cell| versions.join(*cell.link.versions.lock()));
        versions.has_older_traits = self.has_older_traits.load(Ordering::Relaxed);
        versions.resolve(self.options.release)
    }

    async fn check_nova(&self) -> Result<(), StartError> {
        self.api.execute(Query::new(API_PROBE, [])).await.map_err(|error| error.at_start(API_OPTION))?;
        let versions = main_versions(&self.main, self.options.service_down_time).await;
        *self.main_versions.lock() = versions.map_err(|error| error.at_start(MAIN_OPTION))?;
        self.load_cells().await
    }

    async fn check_placement(&self) -> Result<Option<Mirror>, StartError> {
        self.placement.check().await?;
        self.read_traits().await?;
        match &self.options.placement_database {
            Some(options) => Mirror::connect(options, &self.placement).await,
            None => Ok(None),
        }
    }

    async fn read_traits(&self) -> Result<(), StartError> {
        self.has_older_traits.store(self.placement.lacks_trait(TRAIT_OF_RELEASE_30).await?, Ordering::Relaxed);
        Ok(())
    }

    async fn load_cells(&self) -> Result<(), StartError> {
        let mut last_checksum = self.cells_checksum.lock().await;
        let known = self.cells();
        let (checksum, cells) = cells::load(&self.api, &self.options.main_database, &known).await?;
        let is_new = |cell: &&CellMapping| !known.iter().any(|known| Arc::ptr_eq(&known.link, &cell.link));
        let new: Vec<_> = cells.iter().filter(is_new).collect();
        let counts = new.iter().map(|CellMapping { link, .. }| {
            link.unless_hung(cell_versions(&link.database, self.options.service_down_time))
        });
        for (cell, versions) in new.iter().zip(join_all(counts).await) {
            match versions {
                Ok(versions) => *cell.link.versions.lock() = versions,
                Err(error) if error.kind == DbErrorKind::Schema => return Err(error.at_start("the cell's mapping")),
                Err(error) => cell.mark_down(&error),
            }
        }
        *self.cells.lock() = cells.into();
        *last_checksum = checksum;
        Ok(())
    }

    fn cells(&self) -> Arc<[CellMapping]> {
        self.cells.lock().clone()
    }

    fn host_reader<'a>(&'a self, cell: &'a CellMapping) -> HostReader<'a> {
        let (release, image_properties) = (self.versions().release, self.needs.image_properties);
        HostReader { cell, parser: &self.parser, release, image_properties }
    }
}

#[async_trait]
impl Source for Cloud {
    async fn refresh(&self, kind: Refresh) -> Result<FleetUpdate, Fault> {
        let flavors = self.flavors_if_due().await;
        Ok(FleetUpdate { flavors, ..refresh::refresh(self, kind).await? })
    }

    async fn read_nodes(&self, query: &NodeQuery) -> Result<FleetUpdate, Fault> {
        read_nodes::read_nodes(self, query).await
    }

    async fn locate_members(&self, group: &ServerGroup) -> Result<Vec<Member>, Fault> {
        nova::members::locate_members(self, group).await
    }

    async fn network_needs(&self, request: &Request, caller: &Caller) -> Result<NetworkNeeds, Fault> {
        self.neutron.needs(request, &self.placement, caller).await
    }

    fn mirrors_providers(&self) -> bool {
        self.mirror.is_some()
    }

    async fn trees_that_meet(&self, needs: &[Need], most: usize) -> Result<Option<PossibleTrees>, Fault> {
        let Some(mirror) = &self.mirror else { return Ok(None) };
        Ok(mirror.trees_that_meet(needs, most).await?)
    }

    async fn has_compute_before(&self, version: u32) -> bool {
        join_all(self.cells().iter().map(|cell| nova::service::has_compute_before(cell, version))).await.contains(&true)
    }

    async fn ask(&self, query: &CandidateQuery, caller: &Caller) -> Result<AllocationCandidates, Fault> {
        self.placement.candidates(query, caller).await.map_err(outage)
    }

    async fn list_trees(&self, with: Option<Uuid>) -> Result<Vec<Tree>, Fault> {
        self.placement.list_trees(with).await.map_err(|error| outage(error.into()))
    }

    async fn read_trees(&self, trees: &[TreeQuery], at_once: usize) -> Result<Vec<(Uuid, Option<Tree>)>, Fault> {
        let read = self.placement.read_trees(trees, at_once).await.map_err(|error| outage(error.into()))?;
        Ok(read.into_iter().map(|read| (read.root, read.tree)).collect())
    }

    async fn fate(&self, instances: &[Uuid]) -> Result<Fate, Fault> {
        self.fate_of(instances).await
    }

    async fn reload(&self) -> Result<(), Fault> {
        if let Err(error) = self.read_traits().await {
            tracing::warn!(%error, "cannot read Placement's traits again");
        }
        self.load_cells().await.map_err(|error| Fault::Internal(error.to_string()))
    }
}

#[async_trait]
impl Ledger for Cloud {
    async fn claim(
        &self,
        claims: &[Claim],
        request: &Request,
        caller: &Caller,
        intent: &Intent,
    ) -> Result<Receipt, ClaimError> {
        self.remember_claims(claims);
        self.placement.claim(claims, request, caller, &intent.sources).await.map_err(|error| match error {
            ClaimError::Failed(cause) => ClaimError::Failed(outage(cause)),
            ClaimError::Unknown { attempt, cause } => ClaimError::Unknown { attempt, cause: outage(cause) },
            refused => refused,
        })
    }

    async fn earlier(&self, instances: &[Uuid], caller: &Caller) -> Result<Earlier, Fault> {
        self.placement.earlier(instances, caller).await.map_err(|error| outage(error.into()))
    }

    /// A call's claims are written all together, so its first instance tells whether there are any.
    async fn refuse(&self, refusal: Refused<'_>, caller: &Caller) -> Result<bool, Fault> {
        Ok(!refusal.heeds_earlier || matches!(self.earlier(&[refusal.first_instance], caller).await?, Earlier::Nothing))
    }

    async fn confirm(&self, receipt: &mut Receipt, caller: &Caller) -> Result<bool, Fault> {
        self.placement.confirm(receipt, caller).await.map_err(outage)
    }

    async fn is_overfilled_by(&self, claims: &[Claim], caller: &Caller) -> Result<bool, Fault> {
        self.placement.is_overfilled_by(claims, self.mirror.as_ref(), caller).await.map_err(outage)
    }

    async fn was_raced(&self, claims: &[Claim], written: Timestamp, caller: &Caller) -> Result<bool, Fault> {
        self.placement.was_raced(claims, written, self.mirror.as_ref(), caller).await.map_err(outage)
    }

    async fn check(&self) -> Result<(), Fault> {
        self.placement.check().await.map_err(|error| Fault::Unavailable(error.to_string()))
    }

    async fn undo(&self, receipt: &Receipt, caller: &Caller) -> Result<bool, Fault> {
        self.placement.undo(receipt, caller).await.map_err(outage)
    }
}

/// Marks a failure as Placement's, which Nova's callers are told of differently.
fn outage(fault: Fault) -> Fault {
    match fault {
        Fault::Internal(cause) => Fault::Unavailable(cause),
        fault => fault,
    }
}
