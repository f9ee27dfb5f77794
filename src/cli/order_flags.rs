//! The flags that describe a request for hosts. `Catalog::build_request` turns their order into a request.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::catalog::{Order, ServerGroupPolicy};
use crate::model::{Labels, Name, Selector, Size};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Request")]
pub struct OrderFlags {
    /// A flavor of the cloud; sizes and extra specs given here override its own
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
    /// How many instances; all are placed, or none [default: 1]
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// An instance's UUID; repeat it for several [default: made up]
    #[arg(long = "instance", value_name = "UUID", value_parser = super::instances::instance_uuid)]
    instances: Vec<Uuid>,
    /// An availability zone
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// A server group of the cloud or, with --policy, any name
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The policy of a group that the cloud does not define
    #[arg(long, requires = "group")]
    policy: Option<ServerGroupPolicy>,
    /// How many members of an anti-affinity group may share a host
    #[arg(long, value_name = "N", requires = "policy")]
    max_server_per_host: Option<u32>,
    /// An extra spec, such as hw:cpu_policy=dedicated; may be repeated
    #[arg(long = "extra-spec", value_name = "KEY=VALUE", value_parser = pair)]
    extra_specs: Vec<(String, String)>,
    /// A scheduler hint, such as different_host=UUID; may be repeated
    #[arg(long = "hint", value_name = "KEY=VALUE", value_parser = pair)]
    hints: Vec<(String, String)>,
    /// The project that owns the instances [default: novasched]
    #[arg(long, value_name = "ID")]
    project: Option<String>,
    /// The user that owns the instances [default: novasched]
    #[arg(long, value_name = "ID")]
    user: Option<String>,
    /// A label that the host must have, such as rack=r12; repeat a key for a choice of values
    #[arg(long = "host-label", value_name = "KEY=VALUE", value_parser = pair)]
    host_labels: Vec<(String, String)>,
    /// Keep the group's members, or else this request's instances, even over the values of a host label
    #[arg(long, value_name = "LABEL")]
    spread: Option<Name>,
}

impl From<OrderFlags> for Order {
    fn from(flags: OrderFlags) -> Self {
        let mut hints = BTreeMap::<String, Vec<String>>::new();
        for (key, value) in flags.hints {
            hints.entry(key).or_default().push(value);
        }
        Self {
            flavor: flags.flavor,
            vcpus: flags.vcpus,
            memory: flags.memory,
            disk: flags.disk,
            count: flags.count,
            instances: flags.instances,
            zone: flags.zone,
            group: flags.group,
            policy: flags.policy,
            max_server_per_host: flags.max_server_per_host,
            extra_specs: flags.extra_specs.into_iter().collect(),
            hints,
            project: flags.project,
            user: flags.user,
            host_labels: selector(flags.host_labels),
            spread: flags.spread,
            ..Self::default()
        }
    }
}

pub fn labels(pairs: Vec<(String, String)>) -> Result<Labels, String> {
    let one_value = |(key, mut values): (Name, Vec<Name>)| {
        values.dedup();
        if values.len() > 1 {
            Err(format!("the label {key:?} is given two values"))
        } else {
            Ok((key, values.remove(0)))
        }
    };
    selector(pairs).into_iter().map(one_value).collect()
}

pub fn selector(pairs: Vec<(String, String)>) -> Selector {
    let mut selector = Selector::new();
    pairs.into_iter().for_each(|(key, value)| selector.entry(key.into()).or_default().push(value.into()));
    selector
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
