//! `novasched hosts`, `report-host`, `cordon`, `uncordon` and `remove-host`.

use clap::Args;
use serde_json::{Value, json};

use super::Ending;
use super::client::ActionFlags;
use super::order_flags::{labels, pair, selector};
use super::text::{clean, pairs, table, word};
use crate::model::{HostChanged, HostFilter, HostPage, HostStatus, HostView, LONGEST_PAGE, Name, Size};

#[derive(Args)]
pub struct ListFlags {
    /// Only this host
    #[arg(value_name = "NAME")]
    host: Option<Name>,
    /// Only this zone's hosts
    #[arg(long, value_name = "NAME")]
    zone: Option<Name>,
    /// Only those in this state
    #[arg(long)]
    state: Option<HostStatus>,
    /// Only those with this label; repeat a key for a choice of values
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// Print one page of this many [default: all pages]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(LONGEST_PAGE)))]
    limit: Option<u32>,
    /// Begin after this host
    #[arg(long, value_name = "NAME")]
    marker: Option<Name>,
    #[command(flatten)]
    action: ActionFlags,
}

#[derive(Args)]
pub struct HostFlags {
    /// The host's name
    #[arg(value_name = "HOST")]
    host: String,
    #[command(flatten)]
    action: ActionFlags,
}

#[derive(Args)]
pub struct CordonFlags {
    /// Why, for `novasched hosts` to show
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    host: HostFlags,
}

#[derive(Args)]
#[command(after_help = "A report replaces all that was said of the host before. The plain action takes more keys.")]
pub struct ReportFlags {
    /// Hardware threads
    #[arg(long, value_name = "N")]
    vcpus: u32,
    /// Memory, such as 512GiB
    #[arg(long, value_name = "SIZE")]
    memory: Size,
    /// Disk, such as 4TiB
    #[arg(long, value_name = "SIZE")]
    disk: Size,
    /// An availability zone
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// A label, such as rack=r12; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// A trait, such as HW_CPU_X86_AVX2; may be repeated
    #[arg(long = "trait", value_name = "NAME")]
    traits: Vec<String>,
    /// The host is down once this time has passed without another report [default: never]
    #[arg(long, value_name = "SECONDS")]
    ttl: Option<u32>,
    #[command(flatten)]
    host: HostFlags,
}

pub async fn list(ListFlags { host, zone, state, labels, limit, marker, action }: ListFlags) -> Ending {
    let filter = HostFilter { host, zone, state, labels: selector(labels), limit, marker };
    let all = action.list("list_hosts", json!(filter), "hosts").await?;
    action.show(all, |HostPage { hosts, .. }| {
        table(
            ["HOST", "STATE", "ZONE", "INSTANCES", "VCPUS", "MEMORY GiB", "DISK GiB", "LABELS"],
            hosts.iter().map(row),
        )
    })
}

fn row(view: &HostView) -> [String; 8] {
    let usage = |classes: &[&str], unit: f64| {
        let all = classes.iter().filter_map(|class| view.usage.get(*class));
        let (used, capacity) = all.fold((0, 0), |(used, capacity), it| (used + it.used, capacity + it.capacity));
        let [used, capacity] = [used, capacity].map(|amount| (amount as f64 / unit * 10.0).round() / 10.0);
        format!("{used}/{capacity}")
    };
    let reason = view.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    [
        view.host.to_string(),
        word(&view.state) + &reason,
        view.zone.clone(),
        view.instances.to_string(),
        usage(&["VCPU", "PCPU"], 1.0),
        usage(&["MEMORY_MB"], 1024.0),
        usage(&["DISK_GB"], 1.0),
        pairs(&view.labels),
    ]
}

pub async fn report(flags: ReportFlags) -> Ending {
    let ReportFlags { vcpus, memory, disk, zone, labels: pairs, traits, ttl, host: HostFlags { host, action } } = flags;
    let mut host = json!({"name": host, "vcpus": vcpus, "memory": memory, "disk": disk, "labels": labels(pairs)?, "traits": traits});
    if let Some(zone) = zone {
        host["zone"] = zone.into();
    }
    send("report_host", json!({"host": host, "ttl": ttl}), &action).await
}

pub async fn cordon(CordonFlags { reason, host: HostFlags { host, action } }: CordonFlags) -> Ending {
    send("cordon", json!({"host": host, "reason": reason}), &action).await
}

/// Sends an action that needs only the host's name.
pub async fn run(action: &str, flags: HostFlags) -> Ending {
    send(action, json!({"host": flags.host}), &flags.action).await
}

async fn send(action: &str, fields: Value, flags: &ActionFlags) -> Ending {
    flags.show(flags.send(action, fields).await?, |HostChanged { host, state }| {
        clean(format!("{host} is {}.", word(state)))
    })
}
