//! A cloud as a cloud file.

mod instances;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::leaks::census_with_leaks;
use super::plan::Progress;
use crate::backend::Backend;
use crate::catalog::{Catalog, Group, Order, Sizes, parse_aliases};
use crate::engine::Policy;
use crate::fleet::{Fleet, HostState};
use crate::model::{Fault, GroupRule, Labels, Name, Node, Provider, ServerGroup, Timestamp, Tree, is_fit_name};
use crate::openstack::Cloud;
use crate::scheduler::Scheduler;
use crate::standalone::file::{
    AggregateEntry, AliasEntry, At, CellEntry, CloudFile, FlavorEntry, GroupEntry, HostEntry, Whole,
};

/// Metadata, extra specs and image properties are left out if their key has one of these endings.
const SECRET_ENDINGS: [&str; 7] = ["password", "passwd", "_pass", "secret", "token", "_key", "credentials"];

pub struct Snapshot {
    pub file: CloudFile,
    /// What could not be written down, each with the reason.
    pub left_out: Vec<String>,
}

/// The scheduler's fleet must have the providers. In the long form every host is written as its nodes and providers.
pub async fn snapshot(
    backend: &Backend,
    scheduler: &Scheduler,
    is_long_form: bool,
    progress: Progress<'_>,
) -> Result<Snapshot, Fault> {
    let (fleet, now) = (scheduler.snapshot().await, chrono::Utc::now());
    if fleet.hosts().is_empty() {
        return Err(Fault::invalid("the cloud has no compute nodes"));
    }
    let (catalog, captured) = match backend {
        Backend::OpenStack(cloud) => (catalog_of(cloud).await?, Some(now)),
        Backend::Standalone(standalone) => {
            let mut catalog = Catalog::clone(&standalone.catalog());
            for group in catalog.server_groups.values_mut() {
                // Adds the members that only the ledger knows. The policy has no bearing on this lookup.
                let (uuid, members, hosts) = (Some(group.uuid), Vec::new(), Vec::new());
                let asked = ServerGroup { uuid, policy: GroupRule::Affinity, members, hosts };
                group.members = scheduler.source().locate_members(&asked).await?.iter().map(|it| it.instance).collect();
            }
            (catalog, standalone.captured())
        }
    };
    let census = match fleet.cells().iter().all(|cell| cell.reachable) {
        true => census_with_leaks(backend, &fleet, progress).await?,
        false => backend.census(&fleet, None, &|_, _| {}).await?,
    };
    progress(&|| "taking the snapshot".into());
    let trees = fleet.providers().trees().cloned().collect();
    let mut snapshot = write_down(&fleet, trees, &catalog, scheduler.policy(), now);
    snapshot.file.captured = captured;
    let on_nodes = instances::add(&mut snapshot.file, &census);
    if !is_long_form {
        instances::condense_hosts(&mut snapshot.file, &on_nodes);
    }
    Ok(snapshot)
}

async fn catalog_of(cloud: &Cloud) -> Result<Catalog, Fault> {
    let (flavors, groups) = (cloud.flavors().await?, cloud.server_groups(None).await?);
    let names = distinct_names(groups.iter().map(|(name, group)| (group.uuid.unwrap_or_default(), name.as_str())));
    let group = |group: &ServerGroup| (names[&group.uuid.unwrap_or_default()].to_string(), Group::from(group));
    Ok(Catalog {
        flavors: flavors.iter().map(|(_, flavor)| (flavor.name.clone(), Sizes::from(flavor))).collect(),
        server_groups: groups.iter().map(|(_, it)| group(it)).collect(),
        pci_aliases: parse_aliases(cloud.pci_aliases())?,
        ..Catalog::default()
    })
}

fn write_down(fleet: &Fleet, trees: Vec<Tree>, catalog: &Catalog, policy: &Policy, now: Timestamp) -> Snapshot {
    let mut left_out = Vec::new();
    let cell_names = distinct_names(fleet.cells().iter().map(|cell| (cell.uuid, cell.name.as_str())));
    let (nameless, mut aggregates): (Vec<_>, Vec<_>) = fleet.aggregates().all().iter().partition(|it| it.uuid.is_nil());
    left_out.extend(nameless.iter().map(|aggregate| format!("aggregate {}: it has no UUID", aggregate.name)));
    aggregates.sort_by_key(|aggregate| aggregate.id);
    let aggregate_names = distinct_names(aggregates.iter().map(|it| (it.uuid, it.name.as_str())));

    let mut hosts: BTreeMap<&Name, HostEntry> = BTreeMap::new();
    for host @ HostState { node, .. } in fleet.hosts() {
        let (Some(service), Some(cell)) = (&host.service, cell_names.get(&node.cell)) else {
            left_out.push(format!("node {}: it has no nova-compute service", node.name));
            continue;
        };
        let entry = hosts.entry(&node.host).or_insert_with(|| HostEntry {
            cell: Some(cell.clone()),
            aggregates: fleet
                .aggregates_of(&node.host)
                .filter_map(|it| aggregate_names.get(&it.uuid).cloned())
                .collect(),
            disabled: service.disabled,
            down: !service.is_up(now, policy.service_down_time),
            ..host_entry(host)
        });
        entry.nodes.push(Node::clone(node).into());
    }
    let present: HashSet<Uuid> =
        hosts.values().flat_map(|host| host.guests.iter().chain(&host.arriving)).copied().collect();
    let cells = fleet.cells().iter().map(|cell| CellEntry {
        name: cell_names[&cell.uuid].clone(),
        uuid: Some(cell.uuid),
        disabled: cell.disabled,
        down: !cell.reachable,
    });
    left_out.extend(fleet.cells().iter().filter(|cell| !cell.reachable).map(|cell| {
        format!("the hosts of cell {} that could not be read: its database does not answer", *cell_names[&cell.uuid])
    }));
    let aggregates = aggregates.iter().map(|aggregate| AggregateEntry {
        name: aggregate_names[&aggregate.uuid].clone(),
        uuid: Some(aggregate.uuid),
        metadata: aggregate.metadata.clone().into_iter().filter(|(key, _)| !is_secret(key)).collect(),
    });
    let providers = trees.into_iter().flat_map(|tree| tree.providers);
    let file = CloudFile {
        format: Some(Whole(1).into()),
        captured: None,
        nova: Some(fleet.versions()),
        cells: cells.collect(),
        aggregates: aggregates.collect(),
        pci_aliases: alias_entries(catalog),
        hosts: hosts.into_values().collect(),
        providers: providers.map(|provider| Provider { consumers: Vec::new(), ..provider }.into()).collect(),
        flavors: flavor_entries(catalog, &mut left_out),
        server_groups: catalog.server_groups.iter().map(|(name, group)| group_entry(name, group, &present)).collect(),
    };
    Snapshot { file, left_out }
}

fn host_entry(host: &HostState) -> HostEntry {
    let mut image_properties: BTreeMap<Name, BTreeMap<Name, u32>> = BTreeMap::new();
    for ((name, value), count) in host.instances.image_properties.iter().filter(|((name, _), _)| !is_secret(name)) {
        image_properties.entry(name.clone()).or_default().insert(value.clone(), *count);
    }
    HostEntry {
        name: host.node.host.clone().into(),
        labels: Labels::clone(&host.node.labels).into(),
        guests: host.instances.uuids.clone(),
        soft_deleted: host.instances.soft_deleted.clone(),
        arriving: host.instances.arriving.clone(),
        image_properties,
        ..HostEntry::default()
    }
}

fn alias_entries(catalog: &Catalog) -> Vec<AliasEntry> {
    let entries = catalog.pci_aliases.iter().map(|(name, alias)| AliasEntry {
        name: Name::from(name.as_str()).into(),
        vendor_id: alias.vendor_id.clone().into(),
        product_id: alias.product_id.clone().into(),
        specs: alias.specs.clone(),
        numa_policy: alias.numa_policy,
    });
    entries.collect()
}

/// A flavor that nobody could boot would make the whole file unreadable.
fn flavor_entries(catalog: &Catalog, left_out: &mut Vec<String>) -> Vec<FlavorEntry> {
    let mut entries = Vec::new();
    for (name, sizes) in &catalog.flavors {
        let Sizes { vcpus, memory, disk, ephemeral, swap, mut extra_specs } = sizes.clone();
        extra_specs.retain(|key, _| !is_secret(key));
        match catalog.build_request(&Order { flavor: Some(name.clone()), ..Order::default() }, false) {
            Ok(_) if is_fit_name(name) => {
                let name = Name::from(name.as_str()).into();
                entries.push(FlavorEntry { name, vcpus, memory, disk, ephemeral, swap, extra_specs });
            }
            Ok(_) => left_out.push(format!("flavor {name}: a cloud file cannot hold its name")),
            Err(fault) => left_out.push(format!("flavor {name}: {fault}")),
        }
    }
    entries
}

fn group_entry(name: &str, group: &Group, present: &HashSet<Uuid>) -> GroupEntry {
    let members: BTreeSet<Uuid> = group.members.iter().copied().filter(|member| present.contains(member)).collect();
    GroupEntry {
        name: Name::from(name).into(),
        policy: group.policy,
        max_server_per_host: group.max_server_per_host,
        uuid: Some(group.uuid),
        members: members.into_iter().collect(),
    }
}

/// Nova lets names repeat or be empty, and a cloud file does not. Such a thing goes by its UUID.
fn distinct_names<'a>(things: impl Iterator<Item = (Uuid, &'a str)> + Clone) -> HashMap<Uuid, At<Name>> {
    let mut uses: HashMap<&str, usize> = HashMap::default();
    things.clone().for_each(|(_, name)| *uses.entry(name).or_default() += 1);
    let name = |uuid: Uuid, name: &str| match uses[name] == 1 && is_fit_name(name) && Uuid::try_parse(name).is_err() {
        true => Name::from(name),
        false => Name::from(uuid.to_string()),
    };
    things.map(|(uuid, written)| (uuid, name(uuid, written).into())).collect()
}

fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    SECRET_ENDINGS.iter().any(|ending| key.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use crate::model::Service;
    use chrono::TimeDelta;

    use super::*;
    use crate::engine::fixtures::{Cloud, NOW, uuid};
    use crate::model::Size;
    use crate::tools::fixtures::with_providers;

    #[test]
    fn awkward_names_secrets_and_dead_hosts_are_written_so_that_the_file_reads_back() {
        let cloud = Cloud::named(&["no", "1e3"])
            .service("no", Service { last_seen: Some(NOW - TimeDelta::hours(1)), ..Service::default() })
            .aggregate("a: [b] #c", &[("ssd", "true"), ("IPMI_Password", "hush")], &["no"])
            .aggregate("two\nlines", &[], &["no"]);
        let fleet = with_providers(cloud).fleet();
        let mut catalog = Catalog::default();
        let sizes = Sizes { vcpus: 1, memory: Size::from_mib(512), ..Sizes::default() };
        let extra_specs = [(crate::catalog::ALIAS_SPEC.to_owned(), "gone:1".to_owned())].into();
        catalog.flavors.extend([("gpu".into(), Sizes { extra_specs, ..sizes.clone() }), ("tiny".into(), sizes)]);

        let trees = fleet.providers().trees().cloned().collect();
        let Snapshot { file, left_out } = write_down(&fleet, trees, &catalog, &Policy::default(), NOW);
        assert_eq!(
            file.hosts.iter().map(|it| (&**it.name, it.down)).collect::<Vec<_>>(),
            [("1e3", false), ("no", true)]
        );
        assert_eq!(**file.aggregates[1].name, uuid("two\nlines").to_string());
        assert_eq!((file.flavors.len(), left_out.len()), (1, 1));
        let written = serde_saphyr::to_string(&file).unwrap();
        assert!(written.contains("ssd") && !written.contains("hush"), "{written}");
        let read = CloudFile::read(written.as_bytes()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), serde_json::to_value(file).unwrap());
    }
}
