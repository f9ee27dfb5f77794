//! `novasched init`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::Ending;
use super::client::print;

/// Each file's name, permissions and text. The configuration is private because it may hold the broker's password.
const FILES: [(&str, u32, &str); 2] = [
    ("cloud.yaml", 0o644, include_str!("../../config/cloud.yaml")),
    ("novasched.conf", 0o600, include_str!("../../config/novasched.conf")),
];

#[derive(Args)]
pub struct Flags {
    /// Where to write them; made if it is missing
    #[arg(default_value = ".")]
    folder: PathBuf,
}

pub fn run(Flags { folder }: Flags) -> Ending {
    let paths = FILES.map(|(name, ..)| folder.join(name));
    if let Some(path) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(format!("{} already exists; move it, or name another folder", path.display()).into());
    }
    fs::create_dir_all(&folder).map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
    for (path, (_, mode, text)) in paths.iter().zip(FILES) {
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
        let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    let [cloud, conf] = paths.each_ref().map(|path| path.display());
    print(format_args!(
        "Wrote {cloud} and {conf}. With RabbitMQ running, try:\n  \
         novasched serve --config-file {conf} --cloud {cloud}\n  \
         novasched request --config-file {conf} --flavor medium --count 3"
    ))?;
    Ok(ExitCode::SUCCESS)
}
