//! Plans as text.

use crate::cli::text::{clean, paragraphs, section, table, word};
use crate::model::counted;
use crate::tools::plan::{Failover, Failure, HostChange, Load, Move, Plan, Stuck, Summary};

/// Of the failures, and of the instances that one strands. JSON has them all.
const MOST_FAILURES: usize = 30;
const MOST_STRANDED: usize = 3;

pub fn plan(plan: &Plan) -> String {
    let head = match (plan.moves.len(), plan.stuck.len()) {
        (0, 0) => "Nothing needs to move.".into(),
        (moves, 0) => format!("{}.", counted(moves, "move")),
        (moves, stuck) => format!("{}; {} cannot leave.", counted(moves, "move"), counted(stuck, "instance")),
    };
    let has_moves = !plan.moves.is_empty();
    paragraphs([
        Some(head),
        has_moves.then(|| moves(&plan.moves)),
        section("Cannot leave:", plan.stuck.iter().flat_map(stuck)),
        has_moves.then(|| hosts(&plan.hosts)),
        Some(summary(plan)),
        section("Notes:", plan.notes.iter().map(clean)),
    ])
}

fn moves(moves: &[Move]) -> String {
    let row = |Move { instance, name, vcpus, memory, from, to, method, .. }: &Move| {
        let name = name.as_deref().unwrap_or_default().into();
        [
            instance.to_string(),
            name,
            vcpus.to_string(),
            memory.to_string(),
            from.to_string(),
            to.to_string(),
            word(method),
        ]
    };
    table(["INSTANCE", "NAME", "VCPUS", "MEMORY", "FROM", "TO", "HOW"], moves.iter().map(row))
}

fn stuck(Stuck { instance, name, host, why, remedies }: &Stuck) -> Vec<String> {
    let name = name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let remedies = remedies.iter().map(|remedy| format!("  would help: {remedy}"));
    std::iter::once(format!("{instance}{name} on {host}: {why}")).chain(remedies).collect()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn hosts(hosts: &[HostChange]) -> String {
    let row = |HostChange { host, before, after }: &HostChange| {
        let change = |figure: fn(&Load) -> String| format!("{} -> {}", figure(before), figure(after));
        [
            host.to_string(),
            change(|it| it.instances.to_string()),
            change(|it| percent(it.memory)),
            change(|it| percent(it.vcpu)),
        ]
    };
    table(["HOST", "INSTANCES", "MEMORY", "VCPU"], hosts.iter().map(row))
}

fn summary(Plan { class, before, after, .. }: &Plan) -> String {
    let row = |name: String, figure: fn(&Summary) -> String| [name, figure(before), figure(after)];
    let rows = [
        row("Hosts in use".into(), |it| it.hosts_in_use.to_string()),
        row(format!("Deviation of {class}"), |it| format!("{:.3}", it.deviation)),
        row("Fullest host".into(), |it| percent(it.fullest)),
        row("Broken server groups".into(), |it| it.broken_groups.len().to_string()),
    ];
    table(["WHOLE CLOUD", "BEFORE", "AFTER"], rows)
}

pub fn failover(Failover { units, failures, notes }: &Failover) -> String {
    let units = units.iter().map(|it| [it.unit.clone(), it.tried.to_string(), it.cannot_be_lost.to_string()]);
    let head = match failures.len() {
        0 => "The cloud could lose any one of these.".into(),
        count => format!("{} would strand instances.", counted(count, "failure")),
    };
    let more = failures.len().checked_sub(MOST_FAILURES).filter(|more| *more > 0);
    let parts = [Some(head), Some(table(["UNIT", "TRIED", "CANNOT BE LOST"], units))].into_iter();
    paragraphs(parts.chain(failures.iter().take(MOST_FAILURES).map(failure)).chain([
        more.map(|more| format!("There are {more} more; --json has them all.")),
        section("Notes:", notes.iter().map(clean)),
    ]))
}

fn failure(Failure { unit, name, instances, stranded, is_proven, .. }: &Failure) -> Option<String> {
    let (at_most, of) = (if *is_proven { "" } else { "at most " }, counted(*instances, "instance"));
    let more = (stranded.len() > MOST_STRANDED).then(|| format!("and {} more", stranded.len() - MOST_STRANDED));
    let lines = stranded.iter().take(MOST_STRANDED).flat_map(stuck).chain(more);
    section(&format!("Losing {unit} {name} strands {at_most}{} of {of}:", stranded.len()), lines)
}
