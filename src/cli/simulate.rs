//! `novasched simulate`.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgGroup, Args, value_parser};
use serde::Serialize;

use super::client::print;
use super::setup_flags::CloudFlags;
use super::text::{self, clean, paragraphs, section, table};
use super::{Ending, offline};
use crate::config::oslo::{Conf, ConfSource};
use crate::config::unknown::Unknown;
use crate::config::{Setup, policy};
use crate::engine::Policy;
use crate::model::counted;
use crate::standalone::Location;
use crate::tools::simulate::{Hosts, MOST_HOSTS, Outcome, Sheet, Simulation, Trace, chart};

const CURRENT: &str = "current";
const NOVA: &str = "nova";
const PACK: &str = "pack";
/// JSON has them all.
const MOST_FLAVORS: usize = 12;

#[derive(Args)]
#[command(group(ArgGroup::new("requests").required(true)))]
pub struct Flags {
    /// The configurations to compare: files that are each read on top of --config-file, or the words `current`,
    /// `nova` and `pack`
    #[arg(value_name = "CONFIG", default_values = [CURRENT, PACK])]
    configurations: Vec<PathBuf>,
    /// A CSV file of requests, with the columns vcpus and memory_mb, and optionally start, end, cells, gpus and flavor
    #[arg(long, value_name = "FILE", group = "requests")]
    trace: Option<PathBuf>,
    /// Replay the cloud's own instances, from Nova's databases or the ledger
    #[arg(long, group = "requests")]
    history: bool,
    /// A CSV file of hosts, with the columns vcpus and memory_mb, or cell0_vcpus and so on [default: the cloud's hosts,
    /// emptied]
    #[arg(long, value_name = "FILE")]
    hosts: Option<PathBuf>,
    /// How many hosts [default: all, or for a file of one row as many as the peak demand adds up to]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_HOSTS as i64))]
    host_count: Option<u32>,
    /// How many requests the best fill would place, to measure what is stranded [default: as many as the capacity adds
    /// up to]
    #[arg(long, value_name = "N")]
    most_requests: Option<usize>,
    /// Do not search for the smallest fleet that refuses nothing, which takes about ten more replays
    #[arg(long)]
    no_hosts_needed: bool,
    /// For the choices that a configuration leaves to chance
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Draw the replays in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudFlags,
}

/// JSON output has it, so the field names are a format.
#[derive(Serialize)]
struct Results {
    requests: usize,
    hosts: usize,
    seed: u64,
    results: Vec<Outcome>,
    notes: Vec<String>,
}

pub async fn run(flags: Flags) -> Ending {
    offline::log_warnings()?;
    if let Some(path) =
        flags.chart.as_ref().filter(|path| path.extension().is_none_or(|it| !it.eq_ignore_ascii_case("svg")))
    {
        return Err(format!("the chart is an SVG file, so {} must end in .svg", path.display()).into());
    }
    let (mut counts_hosts, mut notes) = (flags.hosts.is_none(), Vec::new());
    let trace = flags.trace.as_deref().map(|path| Trace::read(&Sheet::open(path)?)).transpose()?;
    let read_hosts = |path| Hosts::read(&Sheet::open(path).inspect(|sheet| counts_hosts = sheet.has("count"))?);
    let rows = flags.hosts.as_deref().map(read_hosts).transpose()?;
    let (mut follows_nova, mut adds_device_groups) = (false, false);
    let conf = if trace.is_some() && rows.is_some() { flags.cloud.conf_alone()? } else { flags.cloud.conf()? };
    let (mut trace, (hosts, unused)) = match (trace, rows) {
        (Some(trace), Some(rows)) => (trace, rows),
        (trace, rows) => {
            if conf.files().is_empty() && flags.cloud.standalone()?.is_none() {
                return Err("there is no cloud to read; give --trace and --hosts, or --cloud, or --config-file".into());
            }
            let (backend, scheduler) = offline::open_whole(&Setup::read(&conf, flags.cloud.standalone()?)?).await?;
            (follows_nova, adds_device_groups) = (backend.follows_nova(), backend.cloud().is_some());
            let (fleet, progress) =
                (scheduler.snapshot().await, offline::shown(offline::progress("reading the history")));
            let trace = match trace {
                Some(trace) => trace,
                None => Trace::of_cloud(&backend, &fleet, &progress).await?,
            };
            (trace, rows.unwrap_or_else(|| (Hosts::Cloud(fleet.into()), None)))
        }
    };
    trace.notes.extend(unused);
    let host_count = match flags.host_count.map(|count| count as usize) {
        _ if trace.arrivals.is_empty() => return Err("there are no requests to replay".into()),
        _ if hosts.count() == 0 => return Err("there are no hosts to replay the requests on".into()),
        Some(count) if count > hosts.most() => {
            return Err(format!("the cloud has only {}", counted(hosts.most(), "host")).into());
        }
        Some(count) => count,
        None if hosts.count() == 1 && !counts_hosts => hosts.to_hold(&trace.peak()),
        None => hosts.count(),
    };
    let policies = flags.configurations.iter().map(|path| load(&conf, path, follows_nova, &mut notes));
    let policies: Vec<Policy> = policies.collect::<Result<_, _>>()?;
    let Flags { most_requests, seed, .. } = flags;
    let (progress, seeks_hosts_needed) = (&offline::shown(offline::progress("replaying")), !flags.no_hosts_needed);
    let simulation = Simulation {
        trace: &trace,
        hosts: &hosts,
        host_count,
        most_requests,
        seeks_hosts_needed,
        adds_device_groups,
        seed,
        progress,
    };
    let play = |(path, policy): (&PathBuf, &Policy)| simulation.run(&path.to_string_lossy(), policy);
    let results: Vec<_> =
        tokio::task::block_in_place(|| flags.configurations.iter().zip(&policies).map(play).collect::<Result<_, _>>())?;
    for (number, later) in results.iter().enumerate() {
        let twin = results[..number].iter().find(|earlier| earlier.is_like(later));
        notes.extend(twin.map(|twin| format!("{} gives just what {} does.", later.configuration, twin.configuration)));
    }
    trace.notes.extend(notes);
    progress(&String::new);
    let results = Results { requests: trace.arrivals.len(), hosts: host_count, seed, results, notes: trace.notes };
    print(if flags.json { text::json(&results)? } else { render(&results, seeks_hosts_needed) })?;
    if let Some(path) = &flags.chart {
        std::fs::write(path, chart::svg(&results.results))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn load(base: &Conf, path: &Path, follows_nova: bool, notes: &mut Vec<String>) -> Result<Policy, Box<dyn Error>> {
    let word = path.to_str().filter(|word| [CURRENT, NOVA, PACK].contains(word));
    let files = base.files().iter().map(|file| &*file.path).chain(word.is_none().then_some(path));
    let conf = Conf::load(&Vec::from_iter(files.map(|path| ConfSource::File(path.into()))), false)?;
    // Only the rules are wanted, and no cloud is opened.
    let mut setup = Setup::read(&conf, Some(Location::beside(path.into())))?;
    match word {
        Some(PACK) => setup.packs = Some(policy::max_io_ops_per_host(&conf.section("filter_scheduler"))?),
        Some(NOVA) => setup.packs = None,
        Some(_) => {}
        None => {
            let own = Conf::load(&[ConfSource::File(path.into())], false)?;
            notes.extend(Unknown::find(&own).misspelt.iter().map(ToString::to_string));
            if setup.packs.is_some() && own.section("novasched").string("strategy")?.is_none() {
                notes.push(format!("{} packs too, unless it sets [novasched] strategy = nova.", path.display()));
            }
        }
    }
    Ok(setup.complete(setup.load_policy()?, follows_nova).with(&setup.expressions))
}

fn render(Results { requests, hosts, results, notes, .. }: &Results, has_hosts_needed: bool) -> String {
    let percent = |share: f64| format!("{:.2}%", 100.0 * share);
    let row = |name: &str, figure: &dyn Fn(&Outcome) -> String| {
        [name.to_owned()].into_iter().chain(results.iter().map(figure)).collect::<Vec<_>>()
    };
    let header = |name| row(name, &|it| it.configuration.clone());
    let mut rows = vec![
        row("Requests refused", &|it| it.refused.to_string()),
        row("vCPUs refused", &|it| percent(it.vcpus_refused)),
        row("Stranded in a fill", &|it| it.fill.stranded.map_or("never full".into(), percent)),
        row("Empty hosts, on average", &|it| percent(it.empty_hosts)),
        row("Most instances on a host", &|it| it.most_instances_on_a_host.to_string()),
    ];
    rows.extend(
        has_hosts_needed
            .then(|| row("Hosts needed", &|it| it.hosts_needed.map_or("too many".into(), |it| it.to_string()))),
    );
    let mut flavors = BTreeMap::<&str, (usize, usize)>::new();
    for it in results.iter().flat_map(|outcome| &outcome.flavors) {
        flavors.entry(&it.flavor).or_insert((0, it.requests)).0 += it.refused;
    }
    let mut flavors = Vec::from_iter(flavors);
    flavors.sort_by_key(|(_, (refused, _))| std::cmp::Reverse(*refused));
    let of_flavor = |&(flavor, (_, requests)): &(&str, (usize, usize))| {
        row(flavor, &|outcome| match outcome.flavors.iter().find(|it| it.flavor == flavor) {
            Some(it) if !it.can_fit => format!("all {requests}, ever"),
            found => format!("{} of {requests}", found.map_or(0, |it| it.refused)),
        })
    };
    let refusals = results.iter().flat_map(|outcome| &outcome.flavors);
    let causes = refusals.filter_map(|it| Some(format!("{}: {}", it.flavor, it.cause.as_ref()?)));
    paragraphs([
        Some(format!("{} on {}.", counted(*requests, "request"), counted(*hosts, "host"))),
        Some(table(header("MEASURE"), rows)),
        (!flavors.is_empty()).then(|| table(header("REFUSED"), flavors.iter().take(MOST_FLAVORS).map(of_flavor))),
        (flavors.len() > MOST_FLAVORS)
            .then(|| format!("--json has {} more.", counted(flavors.len() - MOST_FLAVORS, "flavor"))),
        section("These fit no host, even an empty one:", BTreeSet::from_iter(causes).into_iter().take(MOST_FLAVORS)),
        section("Notes:", notes.iter().map(clean)),
    ])
}
