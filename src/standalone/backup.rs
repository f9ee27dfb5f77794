//! Copies a ledger into a file and back, while workers use it. Both block.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::Serialize;
use uuid::Uuid;

use super::OpenError;
use super::ledger::{Entry, group_guard};
use super::store::{self, Access, Begin, Guard, Kind, LedgerAddress, LedgerError, News, Store, Writes};
use crate::catalog::derive_uuid;
use crate::model::counted;

const MOST_ATTEMPTS: u32 = 30;

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("cannot write the backup {path}: {cause}")]
    Backup { path: String, cause: String },
    #[error("the ledger {ledger} is not empty: it has {contents}. Name another, or add --replace")]
    NotEmpty { ledger: String, contents: Contents },
}

/// How many records a ledger has.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Contents {
    instances: usize,
    /// Those that were reported, cordoned or removed.
    hosts: usize,
}

impl Contents {
    fn of(all: &Writes) -> Self {
        let count = |kind| all.records.keys().filter(|key| key.0 == kind).count();
        Self { instances: count(Kind::Instance), hosts: count(Kind::Host) }
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} and {}", counted(self.instances, "instance"), counted(self.hosts, "host record"))
    }
}

/// The backup is itself a ledger. It gets its name only once it is whole, and never takes another file's.
pub fn backup(ledger: &LedgerAddress, path: &Path) -> Result<Contents, CopyError> {
    let failed =
        |cause: &dyn ToString| CopyError::Backup { path: path.display().to_string(), cause: cause.to_string() };
    if path.symlink_metadata().is_ok() {
        return Err(failed(&"it already exists; move it, or name another file"));
    }
    let all = snapshot(ledger)?;
    let partial = path.with_file_name(format!(".novasched-backup-{}", Uuid::new_v4()));
    File::options().write(true).create_new(true).mode(0o600).open(&partial).map_err(|error| failed(&error))?;
    let written = store::write_backup(&partial, &all).map_err(|error| failed(&error));
    let named = written.and_then(|()| fs::rename(&partial, path).map_err(|error| failed(&error)));
    named.inspect_err(|_| drop(fs::remove_file(&partial))).map(|()| Contents::of(&all))
}

/// Makes the ledger hold what the backup does, in one transaction. Its workers see that as any other change.
pub fn restore(backup: &LedgerAddress, ledger: &LedgerAddress, may_replace: bool) -> Result<Contents, CopyError> {
    let (wanted, failed) = (snapshot(backup)?, |source| OpenError::ledger(ledger, source));
    let mut attempts = 0;
    loop {
        let mut store = store::open(Some(ledger), Access::ReadWrite).map_err(failed)?;
        let replaced = store.begin(Begin::WritingAlone).and_then(|()| read_all(&mut *store)).and_then(|present| {
            match may_replace || present.records.is_empty() {
                true => store.commit(&difference(present, &wanted)?).map(|()| None),
                false => Ok(Some(Contents::of(&present))),
            }
        });
        attempts += 1;
        match replaced {
            Ok(None) => return Ok(Contents::of(&wanted)),
            Ok(Some(contents)) => return Err(CopyError::NotEmpty { ledger: ledger.to_string(), contents }),
            Err(LedgerError::Conflict | LedgerError::Locked) if attempts < MOST_ATTEMPTS => {}
            Err(error) => return Err(failed(error).into()),
        }
    }
}

fn snapshot(ledger: &LedgerAddress) -> Result<Writes, OpenError> {
    let read = |mut store: Box<dyn Store>| store.begin(Begin::Reading).and_then(|()| read_all(&mut *store));
    store::open(Some(ledger), Access::ReadOnly).and_then(read).map_err(|source| OpenError::ledger(ledger, source))
}

/// Needs a new store, in a transaction. Workers' own records are left out.
fn read_all(store: &mut dyn Store) -> Result<Writes, LedgerError> {
    let answers = store.answers(None)?.into_iter().map(|(call, answer)| (call, Some(answer))).collect();
    let mut all = Writes { answers, ..Writes::default() };
    store.follow(&mut |news| {
        if let News::Record(key @ (Kind::Instance | Kind::Host, _), Some(json)) = news {
            // Better to hear of a damaged record now than when the backup is needed.
            Entry::read(key, Some(json))?;
            all.records.insert(key, Some(json.to_owned()));
        }
        Ok(())
    })?;
    Ok(all)
}

fn difference(mut present: Writes, wanted: &Writes) -> Result<Writes, LedgerError> {
    let mut writes = Writes::default();
    for (key, json) in &wanted.records {
        if present.records.remove(key).as_ref() != Some(json) {
            writes.records.insert(*key, json.clone());
        }
    }
    writes.records.extend(present.records.into_keys().map(|key| (key, None)));
    writes.answers.extend(present.answers.into_keys().map(|call| (call, None)).chain(wanted.answers.clone()));
    // A claim that was worked out before this must not be written after it.
    for (key, json) in &writes.records {
        let mut guarded = Vec::new();
        match Entry::read(*key, json.as_deref())? {
            Some(Entry::Instance(_, Some(record))) => {
                for held in &record.allocations {
                    guarded
                        .extend(held.amounts.iter().map(|it| it.0).chain([held.node]).map(|uuid| (Kind::Room, uuid)));
                    guarded.extend(held.server_group.map(group_guard));
                }
            }
            Some(Entry::Host(_, Some(host))) => guarded.push((Kind::Room, derive_uuid("node", &host.name))),
            _ => {}
        }
        writes.guards.extend(guarded.into_iter().map(|key| (key, Guard::BARRIER)));
    }
    Ok(writes)
}
