//! `novasched snapshot`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;

use super::client::print;
use super::setup_flags::CloudFlags;
use super::text::{self, clean};
use super::{Ending, offline};
use crate::config::Setup;
use crate::tools;

#[derive(Args)]
pub struct Flags {
    /// Write to this new file, which only you can read, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write every host as its nodes and providers, which is for programs and not for editing
    #[arg(long)]
    long_form: bool,
    /// Write JSON in place of YAML, in the long form; either is a cloud file
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudFlags,
}

pub async fn run(flags: Flags) -> Ending {
    if let Some(path) = flags.output.as_ref().filter(|path| path.exists()) {
        return Err(format!("{} exists already; remove it or name another file", path.display()).into());
    }
    // The snapshot may later be read with other weighers, so it holds what the configured ones do not need.
    let setup = Setup { reads_image_properties: true, ..offline::setup(&flags.cloud)? };
    let (backend, scheduler) = offline::open_whole(&setup).await?;
    let progress = offline::shown(offline::progress("taking the snapshot"));
    let snapshot = tools::snapshot(&backend, &scheduler, flags.long_form || flags.json, &progress).await?;
    let written = if flags.json { text::json(&snapshot.file)? } else { serde_saphyr::to_string(&snapshot.file)? };
    drop(progress);
    for what in &snapshot.left_out {
        eprintln!("novasched: left out {}", clean(what));
    }
    match &flags.output {
        Some(path) => {
            save(path, &written).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            eprintln!("Wrote {} hosts to {}.", snapshot.file.hosts.len(), clean(path.display()));
        }
        None => print(written.strip_suffix('\n').unwrap_or(&written))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Removes the file if writing fails, because half a snapshot could be read as a smaller cloud.
fn save(path: &Path, written: &str) -> std::io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(written.as_bytes()).and_then(|()| file.sync_all()).inspect_err(|_| {
        let _ = std::fs::remove_file(path);
    })
}
