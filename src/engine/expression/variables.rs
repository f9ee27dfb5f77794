//! What an expression can see. A test holds the manual's table against this one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::scope::{OPERATIONS, Scope};
use super::term::{Reads, Type};
use super::value::{Problem, Value};
use crate::fleet::{NodeIndex, WeigherInput};
use crate::model::{GroupRule, Inventory, Name, Node, Request, python};

const POLICIES: [&str; 5] = ["", "affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"];

#[derive(Debug)]
pub struct Variable {
    pub name: &'static str,
    pub kind: Type,
    pub reads: Reads,
    pub source: Source,
    /// All the values that it can have, if it is one of a few words.
    pub words: &'static [&'static str],
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Request(for<'a> fn(&'a Request) -> Value<'a>),
    Scope(for<'a> fn(&Scope<'a>, NodeIndex) -> Value<'a>),
    Node(fn(&Node) -> f64),
    /// One of the fleet's columns, which spares a look at the node, and the same figure from a node.
    Column(WeigherInput, fn(&Node) -> f64),
    Traits,
    Labels,
    Metrics,
    Metadata,
    Inventory(fn(&Inventory) -> i64),
}

#[rustfmt::skip]
pub static VARIABLES: LazyLock<Vec<Variable>> = LazyLock::new(|| {
    use Type::{Bool, Number, Text};
    use WeigherInput::*;
    let (host, aggregates, members) = (Reads::HOST, Reads::AGGREGATES, Reads::MEMBERS);
    let (in_use, placement) = (host | Reads::USAGE, host | Reads::PLACEMENT);
    let texts = || Type::list(Text);

    let row = |name, kind, reads, source| Variable { name, kind, reads, source, words: &[] };
    let derived = |name, kind, reads, read| row(name, kind, reads, Source::Scope(read));
    let size = |name, read| row(name, Number, host, Source::Node(read));
    let usage = |name, read| row(name, Number, in_use, Source::Node(read));
    let column = |name, column, read| row(name, Number, in_use, Source::Column(column, read));
    let inventory = |name, reads, read| row(name, Type::map(Number), placement | reads, Source::Inventory(read));
    let request = |name, kind, read| row(name, kind, Reads::REQUEST, Source::Request(read));
    vec![
        derived("host.name", Text, host, |it, id| Value::text(&it.node(id).host)),
        derived("host.node", Text, host, |it, id| Value::text(&it.node(id).name)),
        derived("host.cell", Text, host, cell),
        derived("host.hypervisor_type", Text, host, |it, id| Value::text(&it.node(id).platform.hypervisor_type)),
        size("host.hypervisor_version", |it| it.platform.hypervisor_version as f64),
        size("host.total_vcpus", |it| it.vcpus as f64),
        usage("host.used_vcpus", |it| it.vcpus_used as f64),
        column("host.free_vcpus", FreeVcpus, |it| it.vcpus as f64 * it.cpu_allocation_ratio - it.vcpus_used as f64),
        size("host.total_ram_mb", |it| it.memory_mb as f64),
        column("host.free_ram_mb", FreeRamMb, |it| it.free_ram_mb as f64),
        size("host.total_disk_mb", |it| it.disk_gb as f64 * 1024.0),
        column("host.free_disk_mb", FreeDiskMb, |it| it.free_disk_mb as f64),
        size("host.cpu_allocation_ratio", |it| it.cpu_allocation_ratio),
        size("host.ram_allocation_ratio", |it| it.ram_allocation_ratio),
        size("host.disk_allocation_ratio", |it| it.disk_allocation_ratio),
        column("host.num_instances", Instances, |it| it.num_instances as f64),
        column("host.num_io_ops", IoOps, |it| it.io_ops as f64),
        column("host.failed_builds", FailedBuilds, |it| it.failed_builds as f64),
        row("host.metrics", Type::map(Number), in_use, Source::Metrics),
        row("host.labels", Type::map(Text), host, Source::Labels),
        derived("host.zone", Text, aggregates, |it, id| Value::text(it.zone(id))),
        derived("host.aggregates", texts(), aggregates, |it, id| {
            Value::texts(it.context.fleet.membership(id).aggregates.iter().map(|aggregate| &*aggregate.name))
        }),
        row("host.metadata", Type::map(texts()), aggregates, Source::Metadata),
        row("host.traits", texts(), placement, Source::Traits),
        inventory("host.inventory_total", host, |it| it.total),
        inventory("host.inventory_capacity", in_use, Inventory::capacity),
        inventory("host.inventory_used", in_use, |it| it.used),
        inventory("host.inventory_free", in_use, |it| it.capacity().saturating_sub(it.used)),

        Variable {
            words: &OPERATIONS,
            ..derived("request.operation", Text, Reads::REQUEST, |it, _| Value::text(it.operation()))
        },
        derived("request.source_host", Text, Reads::REQUEST, |it, _| optional(it.source_host())),
        request("request.count", Number, |it| Value::Number(it.count() as f64)),
        request("request.project", Text, |it| Value::text(&it.project_id)),
        request("request.user", Text, |it| Value::text(&it.user_id)),
        request("request.zone", Text, |it| optional(it.availability_zone.as_deref())),
        request("request.flavor", Text, |it| Value::text(&it.flavor.name)),
        request("request.vcpus", Number, |it| Value::Number(it.flavor.vcpus as f64)),
        request("request.memory_mb", Number, |it| Value::Number(it.flavor.memory_mb as f64)),
        request("request.root_gb", Number, |it| Value::Number(it.flavor.root_gb as f64)),
        request("request.ephemeral_gb", Number, |it| Value::Number(it.flavor.ephemeral_gb as f64)),
        request("request.swap_mb", Number, |it| Value::Number(it.flavor.swap_mb as f64)),
        request("request.extra_specs", Type::map(Text), |it| {
            Value::map(it.flavor.extra_specs.iter().map(|(key, value)| (&**key, Value::text(value))))
        }),
        request("request.boots_from_volume", Bool, |it| Value::Bool(it.boots_from_volume)),
        request("request.image_id", Text, |it| optional(it.image.id.as_deref())),
        request("request.image_name", Text, |it| optional(it.image.name.as_deref())),
        request("request.image_properties", Type::map(Text), image_properties),
        request("request.hints", Type::map(texts()), |it| {
            Value::map(it.hints.iter().map(|(key, values)| (&**key, Value::texts(values.iter().map(String::as_str)))))
        }),
        request("request.labels", Type::map(Text), |it| labels(&it.extras.labels)),

        Variable { words: &POLICIES, ..request("group.policy", Text, policy) },
        derived("group.members", Number, members, |it, _| count(it.members().map(|(_, count)| count).sum())),
        derived("group.on_host", Number, members | host, |it, id| count(it.members_on(id))),
        derived("group.in_zone", Number, members | aggregates, |it, id| count(it.members_in_zone(id))),
    ]
});

impl Source {
    /// The whole value.
    pub fn read<'a>(self, scope: &Scope<'a>, id: NodeIndex) -> Result<Value<'a>, Problem> {
        let keys: BTreeSet<&'a str> = match self {
            Self::Request(read) => return Ok(read(scope.context.request)),
            Self::Scope(read) => return Ok(read(scope, id)),
            Self::Node(read) | Self::Column(_, read) if scope.is_emptied => {
                return Ok(Value::Number(read(&scope.node(id).emptied())));
            }
            Self::Node(read) | Self::Column(_, read) => return Ok(Value::Number(read(scope.node(id)))),
            Self::Labels => return Ok(labels(&scope.node(id).labels)),
            Self::Traits => {
                let traits = scope.tree(id)?.providers.iter().flat_map(|provider| &provider.traits);
                return Ok(Value::texts(traits.map(|name| &**name).collect::<BTreeSet<_>>()));
            }
            Self::Metrics => scope.node(id).metrics.iter().map(|(name, _)| &**name).collect(),
            Self::Metadata => {
                let aggregates = &scope.context.fleet.membership(id).aggregates;
                aggregates.iter().flat_map(|aggregate| aggregate.metadata.keys()).map(String::as_str).collect()
            }
            Self::Inventory(_) => scope.inventories(id)?.map(|inventory| &*inventory.class).collect(),
        };
        let entries = keys.into_iter().map(|key| Ok(self.find(scope, id, key)?.map(|value| (key, value))));
        Ok(Value::map(entries.filter_map(Result::transpose).collect::<Result<Vec<_>, Problem>>()?))
    }

    /// Whether [`Self::find`] is quicker than building the whole map.
    pub fn is_searchable(self) -> bool {
        matches!(self, Self::Labels | Self::Metrics | Self::Metadata | Self::Inventory(_))
    }

    /// One entry of a map.
    pub fn find<'a>(self, scope: &Scope<'a>, id: NodeIndex, key: &str) -> Result<Option<Value<'a>>, Problem> {
        Ok(match self {
            Self::Labels => scope.node(id).labels.get(key).map(|value| Value::text(value)),
            Self::Metrics => match scope.node(id).metrics.iter().rfind(|(name, _)| **name == *key) {
                Some(_) if scope.is_emptied => return Err(Problem::Unforeseeable),
                found => found.map(|(_, value)| Value::Number(*value as f64)),
            },
            Self::Metadata => {
                let aggregates = &scope.context.fleet.membership(id).aggregates;
                let mut lists = aggregates.iter().filter_map(|aggregate| aggregate.metadata.get(key)).peekable();
                lists.peek().is_some().then(|| Value::texts(lists.flat_map(|list| python::comma_items(list))))
            }
            Self::Inventory(read) => {
                let amount = |it: &Inventory| (if scope.is_emptied { read(&it.emptied()) } else { read(it) }) as f64;
                let amounts = scope.inventories(id)?.filter(|inventory| *inventory.class == *key).map(amount);
                amounts.reduce(|sum, next| sum + next).map(Value::Number)
            }
            _ => self.read(scope, id)?.get(&Value::made(key.to_owned())),
        })
    }
}

fn optional(text: Option<&str>) -> Value<'_> {
    Value::text(text.unwrap_or(""))
}

fn count<'a>(count: u32) -> Value<'a> {
    Value::Number(count.into())
}

fn labels(labels: &BTreeMap<Name, Name>) -> Value<'_> {
    Value::map(labels.iter().map(|(key, value)| (&**key, Value::text(value))))
}

fn cell<'a>(scope: &Scope<'a>, id: NodeIndex) -> Value<'a> {
    let fleet = scope.context.fleet;
    optional(fleet.summaries()[id as usize].cell.map(|cell| &*fleet.cells()[usize::from(cell)].name))
}

fn image_properties(request: &Request) -> Value<'_> {
    Value::map(
        request
            .image
            .properties
            .iter()
            .map(|(key, value)| (&**key, value.as_str().map_or_else(|| Value::made(value.to_string()), Value::text))),
    )
}

fn policy(request: &Request) -> Value<'_> {
    optional(request.group.as_ref().map(|group| match group.policy {
        GroupRule::Affinity => "affinity",
        GroupRule::AntiAffinity { .. } => "anti-affinity",
        GroupRule::SoftAffinity => "soft-affinity",
        GroupRule::SoftAntiAffinity => "soft-anti-affinity",
    }))
}
