//! What each module of `src/` may use. Nothing but this test stops an import from making a ring, or from letting the
//! decision read a clock. Test code may use anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each module, and the others that it may use. A submodule with a row of its own may also use what its parent may.
const LAYERS: &[(&str, &str)] = &[
    ("model", ""),
    ("retry", ""),
    ("tls", ""),
    ("handover", ""),
    ("blocking", "model"),
    ("environment", "model"),
    ("single_flight", ""),
    ("database", "model single_flight tls"),
    ("fleet", "model"),
    ("engine", "fleet model"),
    ("engine::cell_set", ""),
    ("engine::pci", "engine::cell_set"),
    ("engine::numa", "engine::cell_set engine::pci"),
    ("engine::occupy", "engine::numa engine::pci"),
    ("engine::resident", "engine::numa engine::occupy"),
    ("engine::group", ""),
    ("engine::domains", "engine::group"),
    ("engine::rule_context", "engine::group"),
    ("engine::plugins", "engine::rule_context"),
    ("engine::filters", "engine::domains engine::group engine::numa engine::pci engine::plugins engine::rule_context"),
    ("engine::weighers", "engine::group engine::plugins engine::rule_context"),
    ("engine::policy", "engine::filters engine::plugins engine::rule_context engine::weighers"),
    ("engine::expression", "engine::filters engine::rule_context engine::weighers"),
    ("engine::query", "engine::numa engine::policy"),
    ("engine::candidates", "engine::query"),
    (
        "engine::decide",
        "engine::candidates engine::domains engine::filters engine::group engine::plugins engine::policy engine::query \
         engine::rule_context engine::weighers",
    ),
    (
        "engine::packing",
        "engine::candidates engine::filters engine::group engine::pci engine::policy engine::query engine::resident \
         engine::rule_context engine::weighers",
    ),
    ("catalog", "engine model"),
    ("rpc", "retry tls"),
    ("history", "catalog model rpc"),
    ("wire", "catalog model"),
    ("wire::failure", "rpc"),
    ("scheduler", "blocking engine environment fleet handover model retry single_flight"),
    ("openstack", "blocking database fleet model retry scheduler single_flight tls wire"),
    ("standalone", "blocking catalog database engine fleet handover model scheduler"),
    ("plugins", "engine fleet model wire"),
    ("config", "catalog database engine history model openstack plugins rpc scheduler standalone tls wire"),
    ("backend", "catalog config engine environment fleet model openstack plugins scheduler standalone"),
    ("tools", "backend blocking catalog config engine fleet model openstack rpc scheduler standalone wire"),
    ("observe", "backend blocking catalog config fleet history model scheduler standalone tools"),
    (
        "worker",
        "backend blocking catalog config engine fleet history model observe openstack retry rpc scheduler standalone tls wire",
    ),
    (
        "cli",
        "backend blocking catalog config engine history model observe openstack rpc scheduler standalone tls tools wire worker",
    ),
    ("internals", "catalog config database engine fleet model openstack rpc scheduler standalone wire"),
];

/// Every submodule of these needs a row, and may use only the siblings that its row names.
const SUBDIVIDED: [&str; 1] = ["engine"];

const IO: &str = "tokio lapin reqwest mysql_common rusqlite std::fs std::io std::env std::process std::thread \
                  TcpStream TcpListener UdpSocket ToSocketAddrs println eprintln";
const ANY_CLOCK: &str = "Instant::now .elapsed";
const REAL_CLOCK: &str = "std::time::Instant::now SystemTime Utc::now Local::now";
/// `fastrand::*` stands for the crate's functions. A seeded `fastrand::Rng` is allowed.
const GLOBAL_RANDOMNESS: &str = "fastrand::* Rng::new Rng::default Uuid::new_v4";

/// What a module may not name, so that a decision can be replayed from its inputs, its time and its seed.
const BANS: &[(&str, &[&str])] = &[
    ("model", &[IO, ANY_CLOCK, REAL_CLOCK, GLOBAL_RANDOMNESS]),
    ("fleet", &[IO, ANY_CLOCK, REAL_CLOCK, GLOBAL_RANDOMNESS]),
    ("engine", &[IO, ANY_CLOCK, REAL_CLOCK, GLOBAL_RANDOMNESS]),
    // It may read tokio's clock, which a test can pause.
    ("scheduler", &[REAL_CLOCK, GLOBAL_RANDOMNESS]),
];

/// The text of each file, by the path of its module, such as `engine::numa`.
type Sources = BTreeMap<String, String>;

fn sources() -> Sources {
    fn read(folder: &Path, parent: &str, found: &mut Sources) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let module = if name == "mod" { parent.to_owned() } else { join(parent, name) };
            if name == "fixtures" || name.ends_with("tests") || module == "lib" || module == "main" {
                continue;
            } else if path.is_dir() {
                read(&path, &module, found);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                found.insert(module, fs::read_to_string(&path).unwrap());
            }
        }
    }
    let mut found = Sources::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "", &mut found);
    found
}

fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}::{name}") }
}

fn parent(path: &str) -> &str {
    path.rsplit_once("::").map_or("", |(parent, _)| parent)
}

fn top(path: &str) -> &str {
    path.split("::").next().unwrap()
}

fn is_within(path: &str, module: &str) -> bool {
    path.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn is_word(token: &str) -> bool {
    token.starts_with(|letter: char| letter.is_alphanumeric() || letter == '_')
}

/// Words, `::` and single marks, without comments and literals.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let through = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
        let raw = text.strip_prefix("br").or(text.strip_prefix('r')).map(|rest| rest.trim_start_matches('#'));
        let (length, is_token) = if text.starts_with("//") {
            (through(2, "\n"), false)
        } else if text.starts_with("/*") {
            (through(2, "*/"), false)
        } else if let Some(quoted) = raw.filter(|rest| rest.starts_with('"')) {
            let opening = &text[..text.len() - quoted.len()];
            (through(opening.len() + 1, &format!("\"{}", opening.trim_start_matches(['b', 'r']))), false)
        } else if first == '"' {
            let mut end = 1;
            while text.as_bytes()[end] != b'"' {
                end += if text.as_bytes()[end] == b'\\' { 2 } else { 1 };
            }
            (end + 1, false)
        } else if text.starts_with("'\\") {
            (through(3, "'"), false)
        } else if first == '\'' && text.chars().nth(2) == Some('\'') {
            (text.chars().take(3).map(char::len_utf8).sum(), false)
        } else if is_word(text) {
            (text.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(text.len()), true)
        } else {
            (if text.starts_with("::") { 2 } else { first.len_utf8() }, !first.is_whitespace())
        };
        tokens.extend(is_token.then_some(&text[..length]));
        text = &text[length..];
    }
    tokens
}

/// Skips the item, field or statement that `code` begins with.
fn skip_item(code: &mut &[&str]) {
    let mut depth = 0;
    while let [token, rest @ ..] = *code {
        match *token {
            "{" | "(" | "[" => depth += 1,
            "}" | ")" | "]" if depth == 0 => return,
            "}" | ")" | "]" => depth -= 1,
            _ => {}
        }
        *code = rest;
        if depth == 0 && matches!(*token, "}" | ";" | ",") {
            return;
        }
    }
}

/// Reads `a::b` or `a::{b, c::d as e}`, and gives each path with the name that importing it would bind.
fn read_paths(code: &mut &[&str], prefix: &str, found: &mut Vec<(String, String)>) {
    let mut path = prefix.to_owned();
    while let [token, rest @ ..] = *code {
        if *token == "{" {
            *code = rest;
            while code[0] != "}" {
                read_paths(code, &path, found);
                *code = code.strip_prefix(&[","]).unwrap_or(code);
            }
            *code = &code[1..];
            return;
        } else if !is_word(token) && *token != "*" {
            break;
        } else if *token != "self" || path.is_empty() {
            path = join(&path, token);
        }
        *code = rest.strip_prefix(&["::"]).unwrap_or(rest);
        if rest.first() != Some(&"::") {
            break;
        }
    }
    let mut name = path.rsplit("::").next().unwrap();
    if let ["as", alias, rest @ ..] = *code
        && is_word(alias)
    {
        (name, *code) = (alias, rest);
    }
    found.push((name.to_owned(), path.clone()));
}

/// Spells `self` and `super` out as `crate::…`.
fn absolute(path: &str, module: &str) -> String {
    if !matches!(top(path), "self" | "super") {
        return path.to_owned();
    }
    path.split("::").fold(join("crate", module), |base, segment| match segment {
        "self" => base,
        "super" => parent(&base).to_owned(),
        name => join(&base, name),
    })
}

/// What a file names outside its tests.
#[derive(Default)]
struct Names {
    /// The full path of each imported name.
    imports: BTreeMap<String, String>,
    /// Full paths, and methods as `.name`.
    paths: BTreeSet<String>,
}

fn names(module: &str, text: &str) -> Names {
    let (tokens, mut names, mut mentioned) = (tokens(text), Names::default(), Vec::new());
    // For each open brace, the module that is current inside it.
    let (mut code, mut scopes) = (&tokens[..], vec![module.to_owned()]);
    while let [token, rest @ ..] = code {
        let (module, mut found) = (scopes.last().unwrap().clone(), Vec::new());
        match code {
            ["#", "[", "cfg", "(", "test", ")", "]", ..] => skip_item(&mut code),
            ["pub", "(", "crate" | "super", ")", rest @ ..] => code = rest,
            ["pub", "(", "in", rest @ ..] => {
                code = rest;
                skip_item(&mut code);
            }
            ["mod", name, "{", rest @ ..] => {
                scopes.push(join(&module, name));
                code = rest;
            }
            [".", method, "(", rest @ ..] => {
                names.paths.insert(format!(".{method}"));
                code = rest;
            }
            ["use", first, ..] if is_word(first) => {
                code = rest;
                read_paths(&mut code, "", &mut found);
                for (name, path) in found {
                    names.paths.insert(absolute(&path, &module));
                    names.imports.insert(name, absolute(&path, &module));
                }
            }
            _ if is_word(token) => {
                read_paths(&mut code, "", &mut found);
                mentioned.extend(found.into_iter().map(|(_, path)| absolute(&path, &module)));
            }
            _ => {
                match *token {
                    "{" => scopes.push(module),
                    "}" => drop(scopes.pop()),
                    _ => {}
                }
                code = rest;
            }
        }
    }
    for path in mentioned {
        let imported = names.imports.get(top(&path)).map(|full| path.replacen(top(&path), full, 1));
        names.paths.insert(imported.unwrap_or(path));
    }
    names
}

fn is_banned(path: &str, ban: &str) -> bool {
    match ban.strip_suffix('*') {
        Some(prefix) => path.strip_prefix(prefix).is_some_and(|name| !name.starts_with(char::is_uppercase)),
        None => format!("::{path}::").contains(&format!("::{ban}::")),
    }
}

/// The module that needs a row for this path to have a place in the table.
fn layer_of(path: &str) -> String {
    path.split("::").take(if SUBDIVIDED.contains(&top(path)) { 2 } else { 1 }).collect::<Vec<_>>().join("::")
}

fn violations(sources: &Sources) -> BTreeSet<String> {
    let files: BTreeMap<&str, Names> = sources.iter().map(|(module, text)| (&**module, names(module, text))).collect();
    let mut found = BTreeSet::new();
    for (module, names) in &files {
        let layer = layer_of(module);
        if !LAYERS.iter().any(|(row, _)| *row == layer) {
            found.insert(format!("{layer} is missing from the table"));
            continue;
        }
        let rows = LAYERS.iter().filter(|(row, _)| is_within(module, row));
        let allowed: Vec<&str> = rows.flat_map(|(_, uses)| uses.split_whitespace()).chain([&*layer]).collect();
        for path in names.paths.iter().filter_map(|path| path.strip_prefix("crate::")) {
            // `engine::Policy` belongs to the submodule that `engine` takes it from.
            let named = layer_of(path);
            let origin = files
                .get(top(path))
                .zip(named.split_once("::"))
                .and_then(|(root, (_, name))| root.imports.get(name).and_then(|origin| origin.strip_prefix("crate::")));
            let used = origin.map_or(named.clone(), layer_of);
            if !allowed.iter().any(|allowed| is_within(&used, allowed)) {
                found.insert(format!("{module} may not use {used}"));
            }
        }
        let bans = BANS.iter().filter(|(row, _)| is_within(module, row)).flat_map(|(_, bans)| *bans);
        for ban in bans.flat_map(|bans| bans.split_whitespace()) {
            if names.paths.iter().any(|path| is_banned(path, ban)) {
                found.insert(format!("{module} may not name {ban}"));
            }
        }
    }
    found
}

/// The uses that point at the same or a later row. A table without any has no ring.
fn upward_uses(table: &[(&str, &str)]) -> Vec<String> {
    let position = |module: &str| table.iter().position(|(row, _)| *row == module);
    let uses = table.iter().flat_map(|(row, uses)| uses.split_whitespace().map(move |used| (*row, used)));
    let upward = uses.filter(|(row, used)| {
        // A use that leaves a top-level module counts as a use by the whole of that module.
        let (row, used) = if top(row) == top(used) { (*row, *used) } else { (top(row), top(used)) };
        position(used).is_none() || position(used) >= position(row)
    });
    upward.map(|(row, used)| format!("{row} -> {used}")).collect()
}

#[test]
fn every_module_uses_only_what_its_row_allows() {
    let found = violations(&sources());
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn the_table_has_no_ring_and_no_row_without_a_module() {
    assert_eq!(upward_uses(LAYERS), [""; 0], "a row may use only the rows above it");
    let sources = sources();
    for row in LAYERS.iter().map(|(row, _)| row).chain(BANS.iter().map(|(row, _)| row)) {
        assert!(sources.contains_key(*row), "src/ has no module {row}");
    }
}

#[test]
fn a_ring_in_the_table_is_found() {
    assert_eq!(upward_uses(&[("a", "c"), ("b", "a"), ("c", "b")]), ["a -> c"]);
    assert_eq!(upward_uses(&[("a", ""), ("b", "a"), ("a::x", "b")]), ["a::x -> b"]);
    assert_eq!(upward_uses(&[("a", "misspelt")]), ["a -> misspelt"]);
}

#[test]
fn a_violation_is_found_however_it_is_spelt() {
    for (module, code, expected) in [
        ("fleet", "use crate::{model::Name, worker::serve};", Some("fleet may not use worker")),
        ("fleet::a", "use super::super::{cli};", Some("fleet::a may not use cli")),
        ("fleet", "mod a { fn f() { super::super::rpc::f() } }", Some("fleet may not use rpc")),
        ("fleet", "use crate::*;", Some("fleet may not use *")),
        ("fleet", "#[cfg(test)] mod tests; use crate::wire;", Some("fleet may not use wire")),
        ("fleet", r##"fn f() { g('"', r#"""#, "\""); crate::wire::f() }"##, Some("fleet may not use wire")),
        ("wire::plain", "use crate::rpc;", Some("wire::plain may not use rpc")),
        ("engine::pci", "use super::decide::f;", Some("engine::pci may not use engine::decide")),
        ("engine::pci", "use crate::engine::Exported;", Some("engine::pci may not use engine::decide")),
        ("extras", "", Some("extras is missing from the table")),
        ("engine::extras::a", "", Some("engine::extras is missing from the table")),
        ("model", "use std::{fmt, fs};", Some("model may not name std::fs")),
        ("model", "use chrono::Utc as Clock; fn f() { Clock::now() }", Some("model may not name Utc::now")),
        ("model", "fn f() { began.elapsed() }", Some("model may not name .elapsed")),
        ("model", "fn f() { fastrand::u64(..) }", Some("model may not name fastrand::*")),
        ("model", "fn f() { fastrand::Rng::with_seed(1).u64(..) }", None),
        ("model", "// crate::cli\nconst A: &str = \"tokio\"; #[cfg(test)] mod tests { use crate::cli; }", None),
    ] {
        let engine = ("engine".to_owned(), "pub use self::decide::{Exported};".to_owned());
        let found = violations(&[engine, (module.to_owned(), code.to_owned())].into());
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{code}");
    }
}
