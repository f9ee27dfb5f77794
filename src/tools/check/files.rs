//! Whether a worker could write its log and its ledger.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::config::logging::LogOptions;
use crate::config::{Reading, Target};
use crate::model::Finding;
use crate::standalone::{LedgerAddress, Location};

const FIX: &str = "make its directory, and let the worker's user write there";

pub fn examine(reading: &Reading) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(LogOptions { file: Some(path), file_is_optional, .. }) = &reading.log
        && let Err(error) = try_writing(path)
    {
        let finding = if *file_is_optional { Finding::warning } else { Finding::problem };
        findings.push(finding("log", format!("cannot open the log file {}: {error}", path.display())).fixed_by(FIX));
    }
    // SQLite makes two more files beside the ledger.
    if let Some(Target::Standalone(Location { ledger: LedgerAddress::File(path), .. })) = &reading.target
        && let Err(error) = try_writing(path).and_then(|()| try_creating_beside(path))
    {
        let why = format!("cannot write the ledger {}: {error}", path.display());
        findings.push(Finding::problem("ledger", why).fixed_by(FIX));
    }
    findings
}

/// Never creates the file: one that root has made would be closed to the worker's user.
fn try_writing(path: &Path) -> io::Result<()> {
    match OpenOptions::new().append(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => try_creating_beside(path),
        opened => opened.map(drop),
    }
}

fn try_creating_beside(path: &Path) -> io::Result<()> {
    let trial = path.with_file_name(format!(".novasched-check-{}", uuid::Uuid::new_v4()));
    File::create_new(&trial).and_then(|_| fs::remove_file(&trial))
}
