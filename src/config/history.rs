//! Where a worker keeps its record of decisions.

use std::path::PathBuf;

use super::oslo::{Conf, ConfError};
use crate::catalog::derive_uuid;
use crate::history::HistoryOptions;
use crate::standalone::{LedgerAddress, Location};

const SIZE_MB: u64 = 256;
const LARGEST_MB: u64 = 65_536;

/// Without `location` the cloud is OpenStack's.
pub fn read(conf: &Conf, location: Option<&Location>) -> Result<HistoryOptions, ConfError> {
    let own = conf.section("novasched");
    let most_bytes = own.integer_in("history_size_mb", 0..=LARGEST_MB, SIZE_MB)? << 20;
    let dir = own.path("history_dir")?.or_else(|| usual_dir(conf, location));
    Ok(HistoryOptions { dir: dir.filter(|_| most_bytes > 0), most_bytes })
}

fn usual_dir(conf: &Conf, location: Option<&Location>) -> Option<PathBuf> {
    let cloud = match location.map(|location| &location.ledger) {
        Some(LedgerAddress::File(ledger)) => return Some(ledger.with_extension("history")),
        Some(database) => database.to_string(),
        // Without its password, which may change.
        None => conf.section("api_database").string("connection").ok()??.rsplit('@').next()?.to_owned(),
    };
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let of_user = || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let state = variable("STATE_DIRECTORY").or_else(|| Some(of_user()?.join("novasched")))?;
    // One machine may have workers of several clouds.
    Some(state.join(format!("history-{:08x}", derive_uuid("history", &cloud).as_fields().0)))
}
