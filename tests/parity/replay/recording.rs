//! Reads the files that `tests/parity/recording.py` writes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use flate2::Crc;
use flate2::bufread::GzDecoder;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// What a recording was made from.
#[derive(Deserialize)]
struct Key {
    /// Checksums, by path under `tests/parity`.
    sources: BTreeMap<String, u32>,
    /// Versions, by Python package.
    packages: BTreeMap<String, String>,
}

impl Key {
    /// The files and packages that are no longer as they were.
    fn outdated(&self) -> Vec<&str> {
        let pins = fs::read_to_string(folder().join("../requirements.txt")).unwrap();
        let is_pinned = |name: &str, version: &str| pins.lines().any(|pin| pin == format!("{name}=={version}"));
        let sources = self.sources.iter().filter(|(path, sum)| checksum(path) != Some(**sum)).map(|(path, _)| path);
        let packages = self.packages.iter().filter(|(name, version)| !is_pinned(name, version)).map(|(name, _)| name);
        sources.chain(packages).map(String::as_str).collect()
    }
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/parity")
}

fn checksum(path: &str) -> Option<u32> {
    let mut crc = Crc::new();
    crc.update(&fs::read(folder().join(path)).ok()?);
    Some(crc.sum())
}

/// Panics if the recording is stale.
pub fn read<T: DeserializeOwned>(oracle: &str) -> Vec<T> {
    let file = File::open(folder().join(format!("recorded/{oracle}.jsonl.gz"))).unwrap();
    let text = io::read_to_string(GzDecoder::new(BufReader::new(file))).unwrap();
    let (key, lines) = text.split_once('\n').unwrap();
    let key: Key = serde_json::from_str(key).unwrap();
    let outdated = key.outdated().join(", ");
    assert!(outdated.is_empty(), "the recording is stale, as {outdated} changed: run `scripts/parity {oracle} record`");
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Fails with the first few of the differences, if there are any.
#[track_caller]
pub fn assert_none(oracle: &str, differences: &[String]) {
    assert!(
        differences.is_empty(),
        "{}\n\n{} answers differ from the recording. If the new ones may be right too, \
         `scripts/parity {oracle} record` has them judged.",
        differences[..differences.len().min(3)].join("\n\n"),
        differences.len(),
    );
}

#[test]
fn a_changed_generator_or_version_outdates_a_key() {
    let path = "fitting/cases.py";
    let sum = checksum(path).unwrap();
    let key = |sum, packages| Key { sources: [(path.into(), sum)].into(), packages };

    assert!(key(sum, [].into()).outdated().is_empty());
    assert_eq!(key(!sum, [("nova".into(), "1.0.0".into())].into()).outdated(), [path, "nova"]);
}
