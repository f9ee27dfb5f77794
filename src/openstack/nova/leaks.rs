//! Which allocations Nova has no use for.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use crate::database::{CHUNK, List, Query, Row, Union};
use crate::fleet::Fleet;
use crate::model::{Census, Fault, Instance, Name, OtherAllocation};
use crate::openstack::Cloud;

/// Nova writes an instance's row and its allocation one after the other, so a single look can fall in between.
const SECOND_LOOK: Duration = Duration::from_secs(3);

/// By consumer. A resize across cells has its instance in two of them.
type Owners = HashMap<Uuid, Vec<Owner>>;

/// What Nova has under a consumer's UUID.
struct Owner {
    kind: Kind,
    /// The instance's host and node, in lower case.
    place: [String; 2],
    /// Whether the instance is being built or is on the move.
    is_busy: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Instance,
    Migration,
    /// `place` is then its source, whose compute frees the allocation when it is back.
    Evacuation,
}

impl Owner {
    fn is_on(&self, name: &str) -> bool {
        self.place.contains(&name.to_lowercase())
    }
}

impl Cloud {
    /// Those of some consumers whose allocations could go to make room on `host`. A migration of an instance that is
    /// there is not among them, since it may hold the instance's only allocation.
    pub async fn strays(&self, host: &str, consumers: &[Uuid]) -> Result<Vec<Uuid>, Fault> {
        let owners = self.owners(consumers).await?;
        let wants = |owner: &Owner| owner.is_busy || owner.kind != Kind::Evacuation && owner.is_on(host);
        Ok(consumers.iter().copied().filter(|it| !owners.get(it).is_some_and(|all| all.iter().any(wants))).collect())
    }

    /// Marks the census's leaks. An instance that seems to lack its allocation, and on a second look does not or is
    /// busy, is given a task.
    pub async fn find_leaks(&self, fleet: &Fleet, census: &mut Census) -> Result<(), Fault> {
        if let Some(cell) = fleet.cells().iter().find(|cell| !cell.reachable) {
            let why =
                format!("the database of cell {} does not answer, so its instances would look like leaks", cell.name);
            return Err(Fault::Internal(why));
        }
        let lacks = |it: &&mut Instance| it.is_idle() && !it.held.by_provider.contains_key(&it.node);
        let mut without: Vec<_> = census.instances.iter_mut().filter(lacks).collect();
        let mut suspects: Vec<&mut OtherAllocation> = census.other_allocations.iter_mut().collect();
        let owners = self.owners(&Vec::from_iter(suspects.iter().map(|it| it.consumer))).await?;
        suspects.retain(|suspect| why_leaked(fleet, suspect, &owners).is_some());
        if suspects.is_empty() && without.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(SECOND_LOOK).await;
        let consumers: Vec<Uuid> =
            suspects.iter().map(|it| it.consumer).chain(without.iter().map(|it| it.uuid)).collect();
        let providers = suspects.iter().flat_map(|it| it.by_provider.keys()).chain(without.iter().map(|it| &it.node));
        let held = self.allocations_on(Vec::from_iter(BTreeSet::from_iter(providers.copied()))).await?;
        let holds = |consumer, provider| held.get(&consumer).is_some_and(|shares| shares.contains_key(&provider));
        let owners = self.owners(&consumers).await?;
        for suspect in
            suspects.into_iter().filter(|it| it.by_provider.keys().all(|provider| holds(it.consumer, *provider)))
        {
            suspect.leak = why_leaked(fleet, suspect, &owners);
        }
        for instance in &mut without {
            let host = fleet.id_of(instance.node).map_or("", |id| &fleet.host(id).node.host);
            let is_as_it_was = |all: &Vec<Owner>| {
                all.iter().all(|it| !it.is_busy) && all.iter().any(|it| it.kind == Kind::Instance && it.is_on(host))
            };
            if holds(instance.uuid, instance.node) || !owners.get(&instance.uuid).is_some_and(is_as_it_was) {
                instance.task = Some("changing".into());
            }
        }
        Ok(())
    }

    /// Fails if a cell does not answer, since it might know them.
    async fn owners(&self, consumers: &[Uuid]) -> Result<Owners, Fault> {
        let busy = "i.task_state IS NOT NULL OR i.vm_state IN ('building', 'resized')";
        // A move ends on its destination before its source frees the allocation.
        let is_ending = "m.status NOT IN ('confirmed', 'reverted', 'error', 'failed', 'completed', 'cancelled', 'done') \
                         AND COALESCE(m.updated_at, m.created_at) > UTC_TIMESTAMP() - INTERVAL 1 HOUR";
        let (is_busy, moves) = (format!("({busy}) AS is_busy"), format!("({busy} OR {is_ending}) AS is_busy"));
        let instances = "instances i WHERE i.uuid IN (?) AND i.deleted + 0 = 0";
        let with_instance = "migrations m STRAIGHT_JOIN instances i ON i.uuid = m.instance_uuid AND i.deleted + 0 = 0";
        let migrations = format!("{with_instance} WHERE m.uuid IN (?)");
        let evacuations = format!(
            "{with_instance} WHERE m.instance_uuid IN (?) AND m.migration_type = 'evacuation' \
             AND m.status IN ('accepted', 'pre-migrating', 'done')"
        );
        let source = ["i.uuid", "m.source_compute AS host", "m.source_node AS node", &moves];
        let mut owners = Owners::default();
        let distinct = Vec::from_iter(HashSet::from_iter(consumers.iter().copied()));
        for list in distinct.chunks(CHUNK).map(List::of) {
            // A build passes from the API database to its cell, so reading them in that order cannot miss it.
            let builds = Query::select_in(&["instance_uuid"], "build_requests WHERE instance_uuid IN (?)", &list);
            for build in self.api.read(builds, |row| row.uuid("instance_uuid")).await?.into_iter().flatten() {
                owners.entry(build).or_default().push(Owner {
                    kind: Kind::Instance,
                    place: Default::default(),
                    is_busy: true,
                });
            }
            let mut add = |kind, row: &Row| {
                let place = [row.text_or_empty("host")?.to_lowercase(), row.text_or_empty("node")?.to_lowercase()];
                let owner = Owner { kind, place, is_busy: row.flag("is_busy")? };
                owners.entry(row.uuid("uuid")?.unwrap_or_default()).or_default().push(owner);
                Ok(())
            };
            for cell in self.cells().iter() {
                let query = Union::default()
                    .select_in(Kind::Instance, &["i.uuid", "i.host", "i.node", &is_busy], instances, &list)
                    .select_in(Kind::Migration, &["m.uuid", "i.host", "i.node", &moves], &migrations, &list)
                    .select_in(Kind::Evacuation, &source, &evacuations, &list)
                    .finish();
                cell.link.database.each(query, &mut add).await?;
            }
        }
        Ok(owners)
    }
}

fn why_leaked(fleet: &Fleet, allocation: &OtherAllocation, owners: &Owners) -> Option<Name> {
    let of_provider = || Some(&fleet.providers().reported_with(allocation.root)?.providers[0].name);
    let here = fleet.id_of(allocation.root).map(|id| &fleet.host(id).node.host).or_else(of_provider)?;
    let owners = owners.get(&allocation.consumer).map_or(&[][..], Vec::as_slice);
    if owners.iter().any(|owner| owner.is_busy || owner.kind != Kind::Migration && owner.is_on(here)) {
        return None;
    }
    Some(Name::from(match owners.iter().find(|owner| owner.kind != Kind::Evacuation) {
        None => "no instance or migration has this UUID".into(),
        Some(Owner { kind: Kind::Migration, .. }) => "its migration is over".into(),
        Some(Owner { place: [host, _], .. }) if host.is_empty() => "its instance is on no host".into(),
        Some(Owner { place: [host, _], .. }) => format!("its instance is on {host}"),
    }))
}
