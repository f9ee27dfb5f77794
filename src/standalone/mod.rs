//! Scheduling without OpenStack: hosts from a cloud file or their own reports, and claims in a ledger that workers share.
//!
//! An instance in the ledger counts as built at once, since no compute will ever report it.

mod actions;
pub mod backup;
mod catalog;
mod census;
mod cloud;
mod detailed;
mod disagreements;
mod expand;
pub mod file;
mod hardware;
mod keeper;
mod ledger;
mod listed;
mod listing;
mod presence;
mod reported;
mod serving;
mod state;
mod store;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use uuid::Uuid;

use self::cloud::Cloud;
pub use self::detailed::condense;
#[cfg(feature = "internals")]
pub use self::expand::expand;
use self::file::{CloudFile, Problem};
use self::keeper::Keeper;
pub use self::listed::Describer;
pub use self::presence::Warnings;
use self::store::LedgerError;
pub use self::store::{Access, LedgerAddress};
use crate::catalog::Catalog;
use crate::model::{FleetUpdate, Timestamp};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{}{}: {}", path.display(), if problem.line > 0 { format!(":{}", problem.line) } else { String::new() }, problem.message)]
    CloudFile { path: PathBuf, problem: Problem },
    #[error("cannot use the ledger {ledger}: {source}")]
    Ledger { ledger: String, source: LedgerError },
}

impl OpenError {
    fn ledger(address: &LedgerAddress, source: LedgerError) -> Self {
        Self::Ledger { ledger: address.to_string(), source }
    }

    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Ledger { source: LedgerError::Unreachable(_) | LedgerError::Locked | LedgerError::Conflict, .. }
        )
    }
}

/// Where a fleet without OpenStack is described, and where its claims are.
#[derive(Clone, Debug)]
pub struct Location {
    /// Without it, there are only the hosts that are reported.
    pub cloud_file: Option<PathBuf>,
    pub ledger: LedgerAddress,
    /// Whether the ledger's name was made from the cloud file's.
    pub is_ledger_implied: bool,
}

impl Location {
    pub fn beside(cloud_file: PathBuf) -> Self {
        let ledger = LedgerAddress::File(cloud_file.with_extension("ledger"));
        Self { cloud_file: Some(cloud_file), ledger, is_ledger_implied: true }
    }
}

pub struct Standalone {
    cloud_file: Option<PathBuf>,
    pack_numa_cells: bool,
    captured: Option<Timestamp>,
    keeper: Keeper,
    /// Names this worker in the ledger.
    worker: Uuid,
    warnings: Mutex<Warnings>,
    missing_ledger: Option<String>,
}

impl Standalone {
    /// Blocks. For reading only, a ledger that does not exist counts as empty.
    pub fn open(location: &Location, access: Access, pack_numa_cells: bool) -> Result<Arc<Self>, OpenError> {
        let Location { cloud_file, ledger, is_ledger_implied } = location;
        let (cloud, address, mut missing_ledger) = (load(cloud_file.as_deref())?, ledger.clone(), None);
        let keeper = match Keeper::start(cloud.clone(), move || store::open(Some(&address), access)) {
            Err(LedgerError::Missing) if access == Access::ReadOnly => {
                // A snapshot holds its own usage, and has no ledger unless workers have run on it.
                let is_expected = *is_ledger_implied && !cloud.exact_trees.is_empty();
                missing_ledger = (!is_expected).then(|| ledger.to_string());
                Keeper::start(cloud.clone(), || store::open(None, Access::ReadOnly))
            }
            started => started,
        };
        Ok(Arc::new(Self {
            cloud_file: cloud_file.clone(),
            pack_numa_cells,
            captured: cloud.captured,
            keeper: keeper.map_err(|source| OpenError::ledger(ledger, source))?,
            worker: Uuid::new_v4(),
            warnings: Mutex::default(),
            missing_ledger,
        }))
    }

    /// When the file was read from an OpenStack cloud, if it is a snapshot of one.
    pub fn captured(&self) -> Option<Timestamp> {
        self.captured
    }

    /// The flavors, server groups, PCI aliases and zones, as of the last read of the ledger.
    pub fn catalog(&self) -> Arc<Catalog> {
        self.keeper.status.lock().catalog.clone()
    }

    /// The same for all workers that share this ledger, and for no others.
    pub fn ledger_identity(&self) -> Uuid {
        self.keeper.identity
    }

    /// The name of a ledger that was to be read, and does not exist.
    pub fn missing_ledger(&self) -> Option<&str> {
        self.missing_ledger.as_deref()
    }

    /// Why no claim could be written now.
    pub fn trouble(&self) -> Option<String> {
        self.keeper.status.lock().trouble()
    }
}

/// The fleet that a cloud file describes, with no ledger.
pub fn fleet_of(file: CloudFile) -> Result<FleetUpdate, Problem> {
    Ok(state::State::new(Arc::new(expand::expand(file)?)).refresh())
}

fn load(path: Option<&Path>) -> Result<Arc<Cloud>, OpenError> {
    let open = |path| File::open(path).map_err(|error| Problem::new(0, format!("cannot open the cloud file: {error}")));
    let cloud = path
        .map_or_else(|| Ok(CloudFile::default()), |path| open(path).and_then(CloudFile::read))
        .and_then(expand::expand)
        .inspect(disagreements::warn);
    cloud
        .map(Arc::new)
        .map_err(|problem| OpenError::CloudFile { path: path.map(PathBuf::from).unwrap_or_default(), problem })
}
