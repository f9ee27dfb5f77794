//! Holds `docs/reference.md` and `docs/troubleshooting.md` against the code.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{Arg, Command, CommandFactory};

use super::Cli;

/// A flag that so many commands have is described once.
const COMMON: usize = 3;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// The cells of a table's rows, under a heading.
fn rows(page: &str, heading: &str) -> Vec<Vec<String>> {
    let section = page.split_once(heading).unwrap().1.split("\n## ").next().unwrap();
    let rows = section.lines().filter(|line| line.starts_with("| `") && !line.starts_with("| `["));
    rows.map(|line| line.split('|').skip(1).map(|cell| cell.trim().to_owned()).collect()).collect()
}

fn quoted(cell: &str) -> impl Iterator<Item = String> {
    cell.split('`').skip(1).step_by(2).map(String::from)
}

fn leaves(name: &str, command: &Command) -> Vec<(String, Command)> {
    let below = command.get_subcommands().filter(|it| it.get_name() != "help");
    let below: Vec<_> = below.flat_map(|it| leaves(format!("{name} {}", it.get_name()).trim(), it)).collect();
    if below.is_empty() { vec![(name.into(), command.clone())] } else { below }
}

/// Each one's usage and meaning.
fn flags(command: &Command) -> Vec<(String, String)> {
    let describe = |flag: &Arg| {
        let mut help = flag.get_help().map(ToString::to_string).unwrap_or_default();
        assert!(!help.is_empty(), "{flag} of {} has no help", command.get_name());
        let defaults = flag.get_default_values().iter().map(|it| it.to_string_lossy()).collect::<Vec<_>>();
        if flag.get_action().takes_values() && !defaults.is_empty() {
            help += &format!(" [default: {}]", defaults.join(" "));
        }
        let values: Vec<_> = flag.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        if flag.get_action().takes_values() && !values.is_empty() {
            help += &format!(" [one of: {}]", values.join(", "));
        }
        help.extend(flag.get_env().map(|name| format!(" [env: {}]", name.display())));
        (flag.to_string().replace('|', "\\|"), help)
    };
    let is_shown = |flag: &&Arg| !flag.is_hide_set() && !["help", "version"].contains(&flag.get_id().as_str());
    command.get_arguments().filter(is_shown).map(describe).collect()
}

fn table<'a>(flags: impl IntoIterator<Item = &'a (String, String)>) -> String {
    let rows: String = flags.into_iter().map(|(usage, help)| format!("| `{usage}` | {help} |\n")).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn commands() -> String {
    let mut program = Cli::command();
    program.build();
    let commands = leaves("", &program);
    let all: Vec<_> = commands.iter().flat_map(|(_, command)| flags(command)).collect();
    let is_common =
        |flag: &(String, String)| flag.0.starts_with("--") && all.iter().filter(|it| *it == flag).count() >= COMMON;
    let mut text = format!(
        "\nThese flags are the same in several commands.\n{}",
        table(BTreeSet::from_iter(all.iter().filter(|it| is_common(it))))
    );
    for (name, command) in &commands {
        let (common, own): (Vec<_>, Vec<_>) = flags(command).into_iter().partition(is_common);
        let names: Vec<_> = common.iter().map(|(usage, _)| format!("`{}`", usage.split(' ').next().unwrap())).collect();
        let takes = if names.is_empty() { String::new() } else { format!(" It takes {}.", names.join(", ")) };
        text += &format!("\n### {name}\n\n{}.{takes}\n{}", command.get_about().unwrap(), table(&own));
    }
    text
}

#[test]
fn the_reference_has_every_command_and_flag() {
    let page = read("docs/reference.md");
    let right = format!("{}\n## Commands\n{}", page.split_once("\n## Commands\n").unwrap().0, commands());
    if std::env::var_os("NOVASCHED_REWRITE").is_some() {
        fs::write(path("docs/reference.md"), &right).unwrap();
    }
    assert!(read("docs/reference.md") == right, "run this test with NOVASCHED_REWRITE=1");
}

/// Another test holds the sample against the code.
#[test]
fn the_reference_has_every_option_with_its_default() {
    let sample = read("config/nova.conf.sample");
    let section = sample.split_once("\n[novasched]\n").unwrap().1.split("\n#[").next().unwrap();
    let options = section
        .lines()
        .filter(|line| !line.starts_with("# "))
        .filter_map(|line| line.strip_prefix('#')?.split_once(" ="));
    let options: BTreeSet<_> = options.map(|(key, default)| (key.to_owned(), default.trim().to_owned())).collect();
    let listed = |row: Vec<String>| (quoted(&row[0]).collect(), quoted(&row[1]).collect());
    assert_eq!(BTreeSet::from_iter(rows(&read("docs/reference.md"), "## Options").into_iter().map(listed)), options);
}

#[test]
fn the_reference_has_every_action() {
    use crate::wire::plain::{FLEET_ACTIONS, INSTANCE_ACTIONS, OTHER_ACTIONS};
    let rows = rows(&read("docs/reference.md"), "## Messages");
    let known = FLEET_ACTIONS.into_iter().chain(INSTANCE_ACTIONS).chain(OTHER_ACTIONS).map(String::from);
    assert_eq!(BTreeSet::from_iter(rows.iter().flat_map(|row| quoted(&row[0]))), known.collect());
}

#[test]
fn troubleshooting_has_every_alert_and_quotes_real_log_lines() {
    fn sources(folder: &Path) -> String {
        let text =
            |path: PathBuf| if path.is_dir() { sources(&path) } else { fs::read_to_string(path).unwrap_or_default() };
        fs::read_dir(folder).unwrap().map(|entry| text(entry.unwrap().path())).collect()
    }
    let (page, alerts, code) = (read("docs/troubleshooting.md"), read("config/alerts.yml"), sources(&path("src")));
    let first_column = |heading| BTreeSet::from_iter(rows(&page, heading).iter().flat_map(|row| quoted(&row[0])));
    let alerts = alerts.lines().filter_map(|line| Some(line.split_once("- alert: ")?.1.to_owned()));
    assert_eq!(first_column("## Alerts"), alerts.collect());
    let (real, made_up): (Vec<_>, Vec<_>) =
        first_column("## Log lines").into_iter().partition(|line| code.contains(line));
    assert!(!real.is_empty() && made_up.is_empty(), "{made_up:?}");
}
