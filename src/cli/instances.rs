//! `novasched list` and `show`.

use clap::Args;
use serde_json::json;
use uuid::Uuid;

use super::Ending;
use super::client::ActionFlags;
use super::order_flags::{pair, selector};
use super::text::{clean, pairs, table, word};
use crate::model::{InstanceFilter, InstancePage, InstanceState, InstanceView, LONGEST_PAGE, Name, Timestamp};

#[derive(Args)]
pub struct ListFlags {
    /// Only the instances on this host
    #[arg(long, value_name = "NAME")]
    host: Option<Name>,
    /// Only this project's
    #[arg(long, value_name = "ID")]
    project: Option<Name>,
    /// Only those with this name
    #[arg(long)]
    name: Option<Name>,
    /// Only this server group's members
    #[arg(long, value_name = "NAME")]
    group: Option<Name>,
    /// Only those in this state
    #[arg(long)]
    state: Option<InstanceState>,
    /// Only those with this label; repeat a key for a choice of values
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// Print one page of this many [default: all pages]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(LONGEST_PAGE)))]
    limit: Option<u32>,
    /// Begin after this instance
    #[arg(long, value_name = "UUID", value_parser = instance_uuid)]
    marker: Option<Uuid>,
    #[command(flatten)]
    action: ActionFlags,
}

/// The flags of a command about one instance.
#[derive(Args)]
pub struct InstanceFlags {
    /// The instance
    #[arg(value_name = "UUID", value_parser = instance_uuid)]
    pub instance: Uuid,
    #[command(flatten)]
    pub action: ActionFlags,
}

pub fn instance_uuid(text: &str) -> Result<Uuid, &'static str> {
    text.parse().map_err(|_| "that is no UUID; `novasched list --name NAME` shows the UUID of a named instance")
}

pub async fn list(flags: ListFlags) -> Ending {
    let ListFlags { host, project, name, group, state, labels, limit, marker, action } = flags;
    let filter = InstanceFilter { host, project, name, group, state, labels: selector(labels), limit, marker };
    let all = action.list("list", json!(filter), "instances").await?;
    action.show(all, |InstancePage { instances, .. }| {
        let row = |view: &InstanceView| {
            let [name, project, flavor] = [view.name.as_deref(), view.project.as_deref(), view.flavor.as_deref()]
                .map(|it| it.unwrap_or_default().to_owned());
            [
                view.instance.to_string(),
                name,
                view.host.to_string(),
                state_of(view),
                project,
                flavor,
                view.vcpus.to_string(),
                view.memory.to_string(),
            ]
        };
        table(["INSTANCE", "NAME", "HOST", "STATE", "PROJECT", "FLAVOR", "VCPUS", "MEMORY"], instances.iter().map(row))
    })
}

/// Sends an action that is answered with the instance: `show`, `confirm` or `revert`.
pub async fn run(action: &str, flags: InstanceFlags) -> Ending {
    flags.action.show(flags.action.send(action, json!({"instance": flags.instance})).await?, describe)
}

fn state_of(view: &InstanceView) -> String {
    match view.from.as_ref().filter(|from| **from != view.host) {
        Some(from) => format!("{} from {from}", word(&view.state)),
        None => word(&view.state),
    }
}

fn describe(view: &InstanceView) -> String {
    let time = |time: Option<Timestamp>| time.map(|time| time.format("%F %T UTC").to_string());
    let text = |text: &Option<Name>| text.as_deref().map(String::from);
    let lines = [
        ("Instance", Some(view.instance.to_string())),
        ("Name", text(&view.name)),
        ("Host", Some(view.host.to_string())),
        ("State", Some(state_of(view))),
        ("Project", text(&view.project)),
        ("Size", Some(format!("{} vCPUs, {} of memory, {} of disk", view.vcpus, view.memory, view.disk))),
        ("Group", text(&view.group)),
        ("Labels", Some(pairs(&view.labels)).filter(|labels| !labels.is_empty())),
        ("Created", time(view.created)),
        ("Updated", time(view.updated)),
        ("Request", view.request.as_ref().map(ToString::to_string)),
    ];
    let lines = lines.into_iter().filter_map(|(what, value)| Some(clean(format!("{what:<10}{}", value?))));
    lines.collect::<Vec<_>>().join("\n")
}
