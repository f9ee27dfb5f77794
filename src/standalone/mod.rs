//! Scheduling without OpenStack: hosts from a cloud file, and claims in an SQLite ledger that workers share.
//!
//! An instance in the ledger counts as built at once, since no compute will ever report it.

mod catalog;
mod cloud;
mod expand;
pub mod file;
mod hardware;
mod ledger;
mod state;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use uuid::Uuid;

use self::cloud::Cloud;
#[cfg(feature = "internals")]
pub use self::expand::expand;
use self::file::{CloudFile, Problem};
use self::ledger::{Answer, Database, Found, LOCK_TIMEOUT, LedgerError, SharedLedger};
use self::state::State;
use crate::catalog::Catalog;
use crate::model::why::GivenRefusal;
use crate::model::{
    AllocationCandidates, CallId, Caller, CandidateQuery, Change, Claim, Fault, FleetUpdate, Member, NetworkNeeds,
    Request, ServerGroup, Timestamp,
};
use crate::scheduler::{ClaimError, Earlier, Intent, Ledger, NodeQuery, Receipt, Refresh, Refused, Source};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{}{}: {}", path.display(), if problem.line > 0 { format!(":{}", problem.line) } else { String::new() }, problem.message)]
    CloudFile { path: PathBuf, problem: Problem },
    #[error("cannot use the ledger {}: {source}", path.display())]
    Ledger { path: PathBuf, source: LedgerError },
}

pub struct Standalone {
    cloud_file: PathBuf,
    pack_numa_cells: bool,
    captured: Option<Timestamp>,
    catalog: parking_lot::Mutex<Arc<Catalog>>,
    /// Callers queue here, so that one blocking thread at most waits for SQLite.
    state: Arc<tokio::sync::Mutex<State>>,
}

impl Standalone {
    /// Creates the ledger if there is none. Blocks.
    pub fn open(cloud_file: &Path, ledger_file: &Path, pack_numa_cells: bool) -> Result<Arc<Self>, OpenError> {
        Self::new(cloud_file, ledger_file, pack_numa_cells, Database::open)
    }

    /// For dry runs: counts the claims of a ledger, if one is named, and never writes to it. Blocks.
    pub fn open_read_only(
        cloud_file: &Path,
        ledger_file: Option<&Path>,
        pack_numa_cells: bool,
    ) -> Result<Arc<Self>, OpenError> {
        match ledger_file {
            Some(ledger_file) => Self::new(cloud_file, ledger_file, pack_numa_cells, Database::open_read_only),
            None => Self::new(cloud_file, Path::new("in memory"), pack_numa_cells, |_| Database::in_memory()),
        }
    }

    fn new(
        cloud_file: &Path,
        ledger_file: &Path,
        pack_numa_cells: bool,
        open: impl FnOnce(&Path) -> Result<Database, LedgerError>,
    ) -> Result<Arc<Self>, OpenError> {
        let cloud = load(cloud_file)?;
        let ledger = open(ledger_file).and_then(SharedLedger::new);
        let ledger = ledger.map_err(|source| OpenError::Ledger { path: ledger_file.into(), source })?;
        Ok(Arc::new(Self {
            cloud_file: cloud_file.into(),
            pack_numa_cells,
            captured: cloud.captured,
            catalog: cloud.catalog.clone().into(),
            state: Arc::new(State::new(cloud, ledger).into()),
        }))
    }

    /// When the file was read from an OpenStack cloud, if it is a snapshot of one.
    pub fn captured(&self) -> Option<Timestamp> {
        self.captured
    }

    /// The flavors, server groups and PCI aliases of the file as it was last read.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.lock().clone()
    }

    /// Returns a plain caller's reply. `call` comes with whether an earlier call with its id is the same call.
    pub async fn apply(&self, change: Change, call: Option<(CallId, bool)>) -> Result<Value, Fault> {
        self.with_state(move |state| state.ledger.apply(&state.cloud, &change, call))
            .await?
            .ok_or_else(Fault::key_reused)
    }

    async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut State) -> Result<T, LedgerError> + Send + 'static,
    ) -> Result<T, Fault> {
        let failed = |cause: &dyn std::fmt::Display| Fault::Internal(format!("the ledger failed: {cause}"));
        let turn = tokio::time::timeout(2 * LOCK_TIMEOUT, self.state.clone().lock_owned()).await;
        let mut state = turn.map_err(|_| failed(&"it has been busy for too long"))?;
        let done = tokio::task::spawn_blocking(move || work(&mut state)).await;
        done.map_err(|error| failed(&error))?.map_err(|error| failed(&error))
    }
}

fn load(path: &Path) -> Result<Arc<Cloud>, OpenError> {
    let file = File::open(path).map_err(|error| Problem::new(0, format!("cannot open the cloud file: {error}")));
    let cloud = file.and_then(CloudFile::read).and_then(expand::expand);
    cloud.map(Arc::new).map_err(|problem| OpenError::CloudFile { path: path.into(), problem })
}

#[async_trait]
impl Source for Standalone {
    /// The journal misses nothing, so every refresh is full.
    async fn refresh(&self, _: Refresh) -> Result<FleetUpdate, Fault> {
        self.with_state(State::refresh).await
    }

    fn refreshes_cheaply(&self) -> bool {
        true
    }

    fn cells_can_fail(&self) -> bool {
        false
    }

    async fn read_nodes(&self, query: &NodeQuery) -> Result<FleetUpdate, Fault> {
        let query = query.clone();
        self.with_state(move |state| state.read_nodes(&query)).await
    }

    async fn locate_members(&self, group: &ServerGroup) -> Result<Vec<Member>, Fault> {
        let group = group.clone();
        self.with_state(move |state| state.ledger.catch_up().map(|()| state.usage().members(&group))).await
    }

    /// A cloud file has no networks, so none of them confines a request.
    async fn network_needs(&self, _: &Request, _: &Caller) -> Result<NetworkNeeds, Fault> {
        Ok(NetworkNeeds::default())
    }

    fn mirrors_providers(&self) -> bool {
        true
    }

    async fn ask(&self, _: &CandidateQuery, _: &Caller) -> Result<AllocationCandidates, Fault> {
        Err(Fault::Internal("there is no Placement to ask beside a cloud file".into()))
    }

    async fn reload(&self) -> Result<(), Fault> {
        let path = self.cloud_file.clone();
        let loaded = tokio::task::spawn_blocking(move || load(&path).map_err(|error| error.to_string())).await;
        let cloud = loaded.map_err(|error| error.to_string()).flatten().map_err(Fault::Internal)?;
        let catalog = cloud.catalog.clone();
        self.state.lock().await.next_cloud = Some(cloud);
        *self.catalog.lock() = catalog;
        Ok(())
    }
}

#[async_trait]
impl Ledger for Standalone {
    async fn claim(
        &self,
        claims: &[Claim],
        request: &Request,
        caller: &Caller,
        intent: &Intent,
    ) -> Result<Receipt, ClaimError> {
        let (project_id, user_id) = (request.project_id.clone(), request.user_id.clone());
        let (claims, request, pack) = (claims.to_vec(), request.clone(), self.pack_numa_cells);
        let call = caller.call.map(|call| (call, intent.clone()));
        let claimed = self.with_state(move |state| state.ledger.claim(&state.cloud, &claims, &request, pack, call));
        // SQLite commits or it does not, so the outcome is never unknown.
        Ok(Receipt { project_id, user_id, entries: claimed.await.map_err(ClaimError::Failed)?? })
    }

    async fn earlier(&self, _: &[Uuid], caller: &Caller) -> Result<Earlier, Fault> {
        let Some(call) = caller.call else { return Ok(Earlier::Nothing) };
        let recall = move |state: &mut State| {
            Ok(match state.ledger.recall(&call)? {
                Found::Nothing => Ok(Earlier::Nothing),
                Found::Answer(Answer::Placed { instances, selections }) => {
                    let receipt = Receipt { entries: state.ledger.latest_writes(&instances), ..Receipt::default() };
                    Ok(Earlier::Placed { instances, selections, receipt })
                }
                Found::Answer(Answer::Refused(refusal)) => Ok(Earlier::Refused(refusal)),
                Found::Answer(Answer::Done(_)) | Found::OtherContent => Err(Fault::key_reused()),
            })
        };
        self.with_state(recall).await?
    }

    async fn refuse(&self, refusal: Refused<'_>, caller: &Caller) -> Result<bool, Fault> {
        let (Some(call), Refused { reason, report, heeds_earlier, .. }) = (caller.call, refusal) else {
            return Ok(true);
        };
        let answer = Answer::Refused(GivenRefusal {
            reason: reason.into(),
            request_id: caller.request_id.clone(),
            why: report.into(),
        });
        self.with_state(move |state| state.ledger.refuse(&call, heeds_earlier, &answer)).await
    }

    async fn undo(&self, receipt: &Receipt, caller: &Caller) -> Result<bool, Fault> {
        let (entries, call) = (receipt.entries.clone(), caller.call);
        self.with_state(move |state| state.ledger.undo(&entries, call)).await
    }

    fn writes_may_land_late(&self) -> bool {
        false
    }

    fn claims_are_instances(&self) -> bool {
        true
    }
}
