//! The files and answers of commit 0d53505, which every later version must read and give.
//!
//! `record.py` made the fixtures with that commit's binary. Printed text must stay as it is. JSON may gain keys.
//! The only exceptions are the wrong answers that `corrections.rs` names.

mod corrections;

use std::fs::{self, Permissions};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/fixtures")
}

fn fixture(name: &str) -> String {
    fs::read_to_string(fixtures().join(name)).unwrap()
}

fn recorded_answers() -> Vec<Value> {
    fixture("answers.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A folder with copies of the fixtures, and a broker's address that refuses connections.
struct Site {
    folder: TempDir,
    /// Bound but not listening, so that nothing else can take the port.
    no_broker: TcpSocket,
}

impl Site {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for entry in fs::read_dir(fixtures()).unwrap().map(Result::unwrap) {
            let copy = folder.path().join(entry.file_name());
            fs::copy(entry.path(), &copy).unwrap();
            // `check` warns of files that others can write, which would depend on the checkout's umask.
            fs::set_permissions(&copy, Permissions::from_mode(0o600)).unwrap();
        }
        let captured = format!("captured: 2026-01-02T03:04:05Z\n{}", fixture("snapshot.yaml"));
        fs::write(folder.path().join("captured.yaml"), captured).unwrap();
        let no_broker = TcpSocket::new_v4().unwrap();
        no_broker.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self { folder, no_broker }
    }

    /// Runs a command, and gives its answer in the form of the recorded ones.
    fn run(&self, command: &str) -> Value {
        let address = self.no_broker.local_addr().unwrap().to_string();
        let output = Command::new(env!("CARGO_BIN_EXE_novasched"))
            .args(command.split_whitespace())
            .current_dir(&self.folder)
            .env_clear()
            .env("NOVASCHED_TRANSPORT_URL", format!("rabbit://user:password@{address}/"))
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().replace(&address, "BROKER");
        let (stdout, stderr) = (text(output.stdout), text(output.stderr));
        let parsed = command.ends_with("--json").then(|| serde_json::from_str::<Value>(&stdout).ok()).flatten();
        let stdout = parsed.unwrap_or(Value::String(stdout));
        json!({"command": command, "status": output.status.code(), "stdout": stdout, "stderr": stderr})
    }
}

/// Where `new` first departs from `old`. A key that only `new` has is no departure.
fn difference(path: &str, old: &Value, new: &Value) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().find_map(|(key, old)| match new.get(key) {
            Some(new) => difference(&format!("{path}.{key}"), old, new),
            None => Some(format!("{path}.{key} is gone")),
        }),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let mut items = old.iter().zip(new).enumerate();
            items.find_map(|(index, (old, new))| difference(&format!("{path}[{index}]"), old, new))
        }
        _ if old == new => None,
        (Value::String(old), Value::String(new)) => {
            let same = old.lines().zip(new.lines()).take_while(|(old, new)| old == new).count();
            let (old, new) = (old.lines().nth(same), new.lines().nth(same));
            Some(format!("{path}, line {}\n  was: {old:?}\n  now: {new:?}", same + 1))
        }
        _ => Some(format!("{path}\n  was: {old}\n  now: {new}")),
    }
}

/// Runs every recorded command line of one subcommand.
fn assert_answers_are_unchanged(subcommand: &str) {
    let site = Site::new();
    let (mut ran, mut differences) = (0, Vec::new());
    for mut old in recorded_answers() {
        let command = old["command"].as_str().unwrap().to_owned();
        if command.starts_with(subcommand) {
            ran += 1;
            let cloud = corrections::with_released_weights(&command, fixture("cloud.yaml"));
            fs::write(site.folder.path().join("cloud.yaml"), cloud).unwrap();
            let mut new = site.run(&corrections::in_the_released_form(&command));
            new["command"] = command.clone().into();
            corrections::apply(&mut old, &mut new);
            differences.extend(difference("", &old, &new).map(|it| format!("novasched {command}\n{it}")));
        }
    }
    assert!(ran > 0, "no answer of `{subcommand}` is recorded");
    assert!(differences.is_empty(), "{} of {ran} answers changed:\n\n{}", differences.len(), differences.join("\n\n"));
    let ledger = |folder: &Path| fs::read(folder.join("cloud.ledger")).unwrap();
    assert!(ledger(site.folder.path()) == ledger(&fixtures()), "`{subcommand}` changed the ledger");
}

#[test]
fn explain_answers_as_released() {
    assert_answers_are_unchanged("explain");
}

#[test]
fn capacity_answers_as_released() {
    assert_answers_are_unchanged("capacity");
}

#[test]
fn check_answers_as_released() {
    assert_answers_are_unchanged("check");
}

#[test]
fn snapshot_answers_as_released() {
    assert_answers_are_unchanged("snapshot");
}

#[test]
fn every_listed_command_has_its_answers_recorded() {
    let listing = fixture("commands.txt");
    let lines = listing.lines().filter(|line| !line.starts_with('#'));
    let listed: Vec<Value> = lines.flat_map(|line| [json!(line), json!(format!("{line} --json"))]).collect();
    let recorded: Vec<Value> = recorded_answers().iter().map(|answer| answer["command"].clone()).collect();
    assert_eq!(listed, recorded);
}

#[test]
fn the_comparison_allows_new_keys_and_nothing_else() {
    let old = json!({"a": [{"b": 1, "c": null}], "d": "text\n"});
    assert_eq!(difference("", &old, &json!({"a": [{"b": 1, "c": null, "new": 2}], "d": "text\n", "e": 3})), None);
    for new in [
        json!({"a": [{"b": 2, "c": null}], "d": "text\n"}),
        json!({"a": [{"b": 1}], "d": "text\n"}),
        json!({"a": [], "d": "text\n"}),
        json!({"a": [{"b": 1, "c": null}, {}], "d": "text\n"}),
        json!({"a": [{"b": 1, "c": null}], "d": "text"}),
        json!("not JSON"),
    ] {
        assert!(difference("", &old, &new).is_some(), "{new}");
    }
}
