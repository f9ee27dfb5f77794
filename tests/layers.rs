//! The decision is a pure function. Nothing but this test stops an import from changing that.

use std::fs;
use std::path::{Path, PathBuf};

const IMPURE: [&str; 10] = [
    "tokio",
    "lapin",
    "reqwest",
    "mysql_async",
    "rusqlite",
    "std::fs",
    "std::env",
    "Utc::now",
    "Instant::now",
    "Uuid::new_v4",
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let not_tests = entries.filter(|path| path.file_stem().is_some_and(|stem| stem != "tests" && stem != "fixtures"));
    not_tests.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn the_inner_layers_use_only_those_below_them_and_do_no_io() {
    let layers = ["model", "fleet", "engine"];
    for (depth, layer) in layers.iter().enumerate() {
        let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer));
        assert!(!files.is_empty());
        for file in files {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            assert_eq!(IMPURE.iter().find(|name| code.contains(**name)), None, "in {}", file.display());
            for path in code.split("crate::").skip(1) {
                let is_below = layers[..=depth].iter().any(|allowed| path.starts_with(allowed));
                assert!(is_below, "{} uses crate::{}", file.display(), path.lines().next().unwrap());
            }
        }
    }
}
