//! Allocations that belong to nothing on their host, and instances that lack theirs.

use foldhash::HashMap;
use serde::Serialize;
use uuid::Uuid;

use super::plan::Progress;
use crate::backend::Backend;
use crate::fleet::Fleet;
use crate::model::{Census, Fault, Instance, Name, OtherAllocation, Resources};
use crate::scheduler::Scheduler;
use crate::scheduler::sandbox::amounts;

/// JSON output has it, so the field names are a format.
#[derive(Debug, Default, Serialize)]
pub struct Leaks {
    pub leaks: Vec<Leak>,
    pub missing: Vec<Missing>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Leak {
    pub consumer: Uuid,
    pub host: Name,
    pub resources: Resources,
    pub why: Name,
    pub command: String,
}

/// An instance without an allocation on its host.
#[derive(Debug, Serialize)]
pub struct Missing {
    pub instance: Uuid,
    pub name: Option<Name>,
    pub host: Name,
    pub command: String,
}

/// The scheduler's fleet must have the providers.
pub async fn leaks(backend: &Backend, scheduler: &Scheduler, progress: Progress<'_>) -> Result<Leaks, Fault> {
    let fleet = scheduler.snapshot().await;
    let census = census_with_leaks(backend, &fleet, progress).await?;
    let (mut found, is_cloud) = (Leaks::default(), backend.follows_nova());
    let host = |node| match fleet.id_of(node) {
        Some(id) => fleet.host(id).node.host.clone(),
        None => {
            fleet.providers().reported_with(node).map_or(node.to_string().into(), |tree| tree.providers[0].name.clone())
        }
    };
    // By consumer, whether it holds anything that is no leak.
    let mut keeps: HashMap<Uuid, bool> =
        census.instances.iter().map(|it| (it.uuid, !it.held.by_provider.is_empty())).collect();
    keeps.extend(census.other_allocations.iter().filter(|it| it.leak.is_none()).map(|it| (it.consumer, true)));
    for other @ OtherAllocation { consumer, root, by_provider, leak } in &census.other_allocations {
        let Some(why) = leak.clone() else { continue };
        let command = match is_cloud {
            true => deletion(other, keeps.get(consumer) == Some(&true), &fleet),
            false => "# remove it from `other_allocations` in the cloud file".into(),
        };
        found.leaks.push(Leak {
            consumer: *consumer,
            host: host(*root),
            resources: summed(amounts(by_provider)),
            why,
            command,
        });
    }
    for instance in census.instances.iter().filter(|instance| !instance.is_bare) {
        let Instance { uuid, name, node, held, .. } = instance;
        if fleet.id_of(*node).is_none() {
            let (why, command) = ("its host is no longer in the fleet".into(), format!("novasched release {uuid}"));
            let (host, resources) = (instance.host.clone(), summed(amounts(&held.by_provider)));
            found.leaks.push(Leak { consumer: *uuid, host, resources, why, command });
        } else if instance.is_idle() && !held.by_provider.contains_key(node) {
            let command = match is_cloud {
                true => format!("nova-manage placement heal_allocations --force --instance {uuid}"),
                false => format!("novasched request --instance {uuid} --host={} --flavor FLAVOR", quoted(&host(*node))),
            };
            found.missing.push(Missing { instance: *uuid, name: name.clone(), host: host(*node), command });
        }
    }
    found.leaks.sort_by(|a, b| (&a.host, a.consumer).cmp(&(&b.host, b.consumer)));
    found.missing.sort_by(|a, b| (&a.host, a.instance).cmp(&(&b.host, b.instance)));
    if census.instances.iter().any(|instance| instance.is_bare) {
        found.notes.push("The file gives only the UUIDs of its instances, so their allocations cannot be checked. Take a new snapshot.".into());
    }
    if let Some(time) = backend.standalone().and_then(|it| it.captured()).filter(|_| !found.is_empty()) {
        found.notes.push(format!(
            "This is the cloud as of {}. Look at the real one before you mend it.",
            time.format("%F %R UTC")
        ));
    }
    Ok(found)
}

impl Leaks {
    pub fn is_empty(&self) -> bool {
        self.leaks.is_empty() && self.missing.is_empty()
    }
}

pub(super) async fn census_with_leaks(
    backend: &Backend,
    fleet: &Fleet,
    progress: Progress<'_>,
) -> Result<Census, Fault> {
    let mut census =
        backend.census(fleet, None, &|done, all| progress(&|| format!("reading instances: {done} of {all}"))).await?;
    if let Some(cloud) = backend.cloud() {
        progress(&|| "looking for leaks".into());
        cloud.find_leaks(fleet, &mut census).await?;
    }
    Ok(census)
}

fn deletion(leak: &OtherAllocation, keeps_some: bool, fleet: &Fleet) -> String {
    const OPENSTACK: &str = "openstack --os-placement-api-version 1.28 resource provider allocation";
    if !keeps_some {
        return format!("{OPENSTACK} delete {}", leak.consumer);
    }
    // Its share of a sharing provider serves what it keeps.
    let is_here = |provider: &&Uuid| fleet.providers().tree_of(**provider) == fleet.providers().tree_of(leak.root);
    let providers: String = leak.by_provider.keys().filter(is_here).map(|it| format!(" --provider {it}")).collect();
    format!("{OPENSTACK} unset{providers} {}", leak.consumer)
}

fn summed<'a>(amounts: impl Iterator<Item = (Uuid, &'a Name, i64)>) -> Resources {
    let mut sums = Resources::new();
    amounts.for_each(|(_, class, amount)| *sums.entry(class.clone()).or_default() += amount);
    sums
}

/// A host's name is text from a user, and the command is for a shell.
fn quoted(word: &str) -> String {
    match word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', "'\\''")),
    }
}
