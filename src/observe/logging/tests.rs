use std::fs;
use std::path::Path;

use serde_json::Value;

use super::*;

const HOSTILE: &str = "a\n2026-01-01 1 ERROR forged\r\u{1b}[2J\u{85}\u{2028}\u{202e}\" admin=true";

fn logged(level: Level, json: bool, write: impl FnOnce(&Path)) -> String {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log");
    let options = LogOptions { file: Some(path.clone()), also_stderr: false, json, ..LogOptions::stderr(level) };
    let subscriber = tracing_subscriber::registry().with(Logger::new(&options).unwrap());
    tracing::subscriber::with_default(subscriber, || write(&path));
    fs::read_to_string(path).unwrap()
}

fn write_hostile(_: &Path) {
    let _span = tracing::info_span!("request", request_id = HOSTILE).entered();
    tracing::warn!(plain = HOSTILE, shown = %HOSTILE, count = 3, "saw {HOSTILE}");
}

#[test]
fn request_text_cannot_forge_a_line_or_a_field() {
    let text = logged(Level::INFO, false, write_hostile);
    let line = text.strip_suffix('\n').unwrap();
    assert!(line.chars().all(|c| c.is_ascii() && !c.is_control()), "{line}");
    assert!(line.contains(r#"plain="a\n2026"#) && line.ends_with(r#"\" admin=true" count=3"#), "{line}");
}

#[test]
fn a_json_line_keeps_the_text_and_escapes_it() {
    let text = logged(Level::INFO, true, write_hostile);
    assert!(text.trim_end().chars().all(|c| c.is_ascii() && !c.is_control()), "{text}");
    let line: Value = serde_json::from_str(&text).unwrap();
    assert_eq!([&line["request_id"], &line["plain"], &line["shown"]], [HOSTILE; 3]);
    assert_eq!((&line["level"], &line["count"]), (&"WARN".into(), &3.into()));
}

#[test]
fn a_warning_carries_its_request_id_at_any_level() {
    let text = logged(Level::WARN, false, |_| {
        let _span = tracing::info_span!("request", request_id = "req-1").entered();
        tracing::info!("routine");
        tracing::warn!("unusual");
    });
    assert!(text.ends_with("[req-1] unusual\n") && !text.contains("routine"), "{text}");
}

#[test]
fn debug_does_not_open_the_dependencies_logs() {
    let text = logged(Level::DEBUG, false, |_| {
        tracing::error!(target: "lapin::io_loop", "planted");
        tracing::error!(target: "hyper_util::client", "planted");
        tracing::debug!(target: "hyper_util::client", "planted");
        tracing::debug!("ours");
    });
    assert!(text.ends_with("ours\n") && !text.contains("planted"), "{text}");
}

#[test]
fn the_log_follows_its_name_after_rotation() {
    let text = logged(Level::INFO, false, |path| {
        tracing::info!("before");
        fs::rename(path, path.with_extension("1")).unwrap();
        tracing::info!("after");
        assert!(fs::read_to_string(path.with_extension("1")).unwrap().ends_with("before\n"));
    });
    assert!(text.ends_with("after\n") && !text.contains("before"), "{text}");
}
