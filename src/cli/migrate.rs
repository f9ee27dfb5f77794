//! `novasched move` and `resize`.

use std::collections::BTreeMap;

use clap::Args;
use serde_json::{Value, json};

use super::instances::InstanceFlags;
use super::order_flags::{pair, selector};
use super::{Ending, request};
use crate::model::Size;
use crate::wire::plain::{KEY, checked_key};

pub const STATUSES: &str = "Both hosts, or both sizes, are held until `novasched confirm` or `novasched revert`.\n\
                            Exit status: 0 placed, 3 no valid host, 2 wrong usage, 1 any other error.";

#[derive(Args)]
pub struct MoveFlags {
    /// The one host that may be chosen; it must still pass the filters
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// An availability zone, in place of the request's own
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// A label that the host must have, in place of what the request says of that label
    #[arg(long = "host-label", value_name = "KEY=VALUE", value_parser = pair)]
    host_labels: Vec<(String, String)>,
    /// Makes the command safe to repeat
    #[arg(long, value_name = "KEY", value_parser = checked_key)]
    idempotency_key: Option<String>,
    #[command(flatten)]
    instance: InstanceFlags,
}

#[derive(Args)]
pub struct ResizeFlags {
    /// A flavor of the cloud file; sizes and extra specs given here override its own [default: the instance's]
    #[arg(long, value_name = "NAME")]
    flavor: Option<String>,
    /// Virtual CPUs
    #[arg(long, value_name = "N")]
    vcpus: Option<u32>,
    /// Memory, such as 16GiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Root disk, such as 80GiB
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// An extra spec, such as hw:cpu_policy=dedicated; may be repeated
    #[arg(long = "extra-spec", value_name = "KEY=VALUE", value_parser = pair)]
    extra_specs: Vec<(String, String)>,
    #[command(flatten)]
    place: MoveFlags,
}

pub async fn run_move(flags: MoveFlags) -> Ending {
    send("move", json!({}), flags).await
}

pub async fn run_resize(ResizeFlags { flavor, vcpus, memory, disk, extra_specs, place }: ResizeFlags) -> Ending {
    let extra_specs = BTreeMap::from_iter(extra_specs);
    let size = json!({"flavor": flavor, "vcpus": vcpus, "memory": memory, "disk": disk, "extra_specs": extra_specs});
    send("resize", size, place).await
}

async fn send(action: &str, mut fields: Value, flags: MoveFlags) -> Ending {
    let MoveFlags { host, zone, host_labels, idempotency_key, instance: InstanceFlags { instance, action: sender } } =
        flags;
    (fields["instance"], fields["host"], fields["zone"]) = (json!(instance), json!(host), json!(zone));
    (fields["host_labels"], fields[KEY]) = (json!(selector(host_labels)), json!(idempotency_key));
    request::show(sender.send(action, fields).await?, request::WORKER, &sender.client)
}
