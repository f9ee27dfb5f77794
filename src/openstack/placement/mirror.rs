//! Placement's tables, read with a SELECT-only account.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use uuid::Uuid;

use super::Placement;
use super::change_check::ChangeCheck;
use super::trees::{self, Checksums, ReadTree};
use crate::model::{Timestamp, Tree};
use crate::openstack::database::{CHUNK, Database, DbError, DbErrorKind, List, Query, Union};
use crate::openstack::memo::Interner;
use crate::openstack::{DatabaseOptions, StartError};
use crate::scheduler::Refresh;

const OPTION: &str = "[novasched] placement_database";
const PROBE: &str = "SELECT (SELECT id FROM resource_providers LIMIT 1), (SELECT id FROM allocations LIMIT 1), \
                     (SELECT id FROM inventories LIMIT 1)";
/// The schema revisions of Placement 8 (Zed) to 16.
const KNOWN_SCHEMAS: [&str; 2] = ["422ece571366", "a082b8bb98d0"];
/// A provider may come or go while the database is compared with the API.
const COMPARISONS: usize = 3;

const PROVIDER: i64 = 1;
const USAGE: i64 = 2;
const CONTENTS: i64 = 3;

pub struct Mirror {
    pub(super) database: Database,
}

/// What the fleet has been told of the providers.
#[derive(Clone, Default)]
pub struct ProviderSyncState {
    change_check: Option<ChangeCheck>,
    /// By the root's id: its UUID, and each provider's id and checksums.
    trees: HashMap<i64, (Uuid, TreeChecksums)>,
}

type TreeChecksums = Arc<[(i64, Checksums)]>;

pub type TreeChanges = Vec<(Uuid, Option<Tree>)>;

impl Mirror {
    /// `None` if the schema is not known, so that candidates must come from the API.
    pub async fn connect(options: &DatabaseOptions, api: &Placement) -> Result<Option<Self>, StartError> {
        let database = Database::new("Placement's database".into(), options.address.clone(), 0, PROBE)
            .map_err(|why| StartError::Fatal(format!("{OPTION}: {why}")))?;
        let at_start = |error: DbError| error.at_start(OPTION);
        database.rows(Query::new(PROBE, [])).await.map_err(at_start)?;
        let mirror = Self { database };
        // This comes first, since Nova's API database has Placement's old tables and a schema revision of its own.
        mirror.compare_with(api).await?;
        let schema = match mirror.database.rows(Query::new("SELECT version_num FROM alembic_version", [])).await {
            Err(error) if error.kind == DbErrorKind::Schema => None,
            rows => rows.map_err(at_start)?.pop().and_then(|mut row| row.text()),
        };
        if !schema.as_deref().is_some_and(|schema| KNOWN_SCHEMAS.contains(&schema)) {
            tracing::warn!(?schema, "{OPTION} has an unknown schema revision; asking Placement for candidates instead");
            return Ok(None);
        }
        Ok(Some(mirror))
    }

    async fn compare_with(&self, api: &Placement) -> Result<(), StartError> {
        for _ in 0..COMPARISONS {
            if self.agrees_with(api).await? {
                return Ok(());
            }
        }
        Err(StartError::Fatal(format!(
            "{OPTION} is not the database behind Placement's API, for their providers differ; give the database that \
             placement.conf names (not a copy or a replica), or remove the option"
        )))
    }

    /// Compares the newest provider and the one written last, which is where a copy falls behind first.
    async fn agrees_with(&self, api: &Placement) -> Result<bool, StartError> {
        for order in ["id", "updated_at"] {
            let text = format!("SELECT uuid, generation FROM resource_providers ORDER BY {order} DESC LIMIT 1");
            let row = self.database.rows(Query::new(text, [])).await.map_err(|error| error.at_start(OPTION))?.pop();
            let Some((Some(uuid), before)) = row.map(|mut row| (row.uuid(), row.sum())) else {
                return Ok(api.providers(None).await?.is_empty());
            };
            let Some(listed) = api.providers(Some(uuid)).await?.pop() else { return Ok(false) };
            let again =
                Query::new("SELECT generation FROM resource_providers WHERE uuid = ?", [uuid.to_string().into()]);
            let after = self.database.rows(again).await.map_err(|error| error.at_start(OPTION))?.pop();
            if !after.is_some_and(|mut after| (before..=after.sum()).contains(&listed.generation)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The trees that hold these providers.
    pub async fn trees_of(
        &self,
        providers: &[Uuid],
        since: Timestamp,
        names: &Interner,
    ) -> Result<Vec<ReadTree>, DbError> {
        self.read("uuid", providers.chunks(CHUNK).map(List::of).collect(), since, names).await
    }

    async fn read(
        &self,
        key: &'static str,
        lists: Vec<List>,
        since: Timestamp,
        names: &Interner,
    ) -> Result<Vec<ReadTree>, DbError> {
        let mut read = BTreeMap::new();
        for list in lists {
            let mut rows = BTreeMap::new();
            self.database.each(trees::query(key, &list, since), |row| trees::take(row, &mut rows, names)).await?;
            read.extend(rows.into_values().filter_map(|rows| rows.finish()).map(|tree| (tree.root_id, tree)));
        }
        Ok(read.into_values().collect())
    }

    /// By consumer, the roots of the providers that it uses.
    pub async fn roots_used_by(&self, consumers: &[Uuid]) -> Result<BTreeMap<Uuid, Vec<Uuid>>, DbError> {
        let from = "allocations x STRAIGHT_JOIN resource_providers p ON p.id = x.resource_provider_id \
                    STRAIGHT_JOIN resource_providers r ON r.id = p.root_provider_id WHERE x.consumer_id IN (?)";
        let mut roots: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for chunk in consumers.chunks(CHUNK) {
            let query =
                Union::default().select_in(USAGE, &["x.consumer_id", "r.uuid"], from, &List::of(chunk)).finish();
            for mut row in self.database.rows(query).await? {
                if let (_, Some(consumer), Some(root)) = (row.sum(), row.uuid(), row.uuid()) {
                    roots.entry(consumer).or_default().push(root);
                }
            }
        }
        Ok(roots)
    }

    /// The trees that have changed, and what will have been told once they are delivered. The trees of the roots in
    /// `repeat` are news in any case.
    pub async fn update(
        &self,
        synced: &Arc<ProviderSyncState>,
        kind: Refresh,
        repeat: &foldhash::HashSet<Uuid>,
        names: &Interner,
    ) -> Result<(TreeChanges, Arc<ProviderSyncState>), DbError> {
        let change_check =
            ChangeCheck::read(&self.database, synced.change_check.filter(|_| kind == Refresh::Incremental)).await?;
        let mut changed = BTreeSet::new();
        if kind == Refresh::Full || synced.change_check.is_none_or(|synced| synced.differs_from(change_check)) {
            changed = self.changed_roots(synced, kind).await?;
        } else if repeat.is_empty() && synced.change_check == Some(change_check) {
            return Ok((Vec::new(), synced.clone()));
        }
        changed.extend(synced.trees.iter().filter(|(_, (root, _))| repeat.contains(root)).map(|(id, _)| *id));
        let changed: Vec<_> = changed.into_iter().collect();
        let lists = changed.chunks(CHUNK).map(List::of_ids).collect();
        let read = self.read("id", lists, chrono::Utc::now(), names).await?;

        let mut next = ProviderSyncState { change_check: Some(change_check), trees: synced.trees.clone() };
        let mut gone = repeat.clone();
        gone.extend(changed.iter().filter_map(|id| next.trees.remove(id)).map(|(root, _)| root));
        let mut present = Vec::with_capacity(read.len());
        for tree in read {
            gone.remove(&tree.root);
            next.trees.insert(tree.root_id, (tree.root, tree.checksums.into()));
            present.push((tree.root, Some(tree.tree)));
        }
        Ok((gone.into_iter().map(|root| (root, None)).chain(present).collect(), Arc::new(next)))
    }

    async fn changed_roots(&self, synced: &ProviderSyncState, kind: Refresh) -> Result<BTreeSet<i64>, DbError> {
        // A first survey has nothing to compare with.
        let query = checksum_query(Some(kind).filter(|_| !synced.trees.is_empty()));
        let mut found: HashMap<i64, (Option<i64>, Checksums)> = HashMap::default();
        self.database
            .each(query, |mut row| {
                let tag = row.sum();
                let (root, checksums) = found.entry(row.sum()).or_default();
                match tag {
                    PROVIDER => (*root, checksums.row) = (row.int(), row.sum()),
                    USAGE => (checksums.usage, checksums.contents) = (row.sum(), checksums.contents + row.sum()),
                    _ => checksums.contents += row.sum(),
                }
            })
            .await?;
        let mut changed = BTreeSet::new();
        for (&root, (_, providers)) in &synced.trees {
            for (id, known) in providers.iter() {
                let (found_root, mut checksums) = found.remove(id).unwrap_or_default();
                if kind == Refresh::Incremental {
                    checksums.contents = known.contents;
                }
                if found_root != Some(root) || checksums != *known {
                    changed.extend(found_root.into_iter().chain([root]));
                }
            }
        }
        changed.extend(found.into_values().filter_map(|(root, _)| root));
        Ok(changed)
    }
}

fn checksum_query(kind: Option<Refresh>) -> Query {
    let mut union = Union::default();
    union.select(PROVIDER, &["p.id", "p.root_provider_id", trees::PROVIDER_CHECKSUM], "resource_providers p", &[]);
    let mut sums = |tag, checksums: &[&str], table: &str| {
        let sums: Vec<_> = checksums.iter().map(|checksum| format!("SUM({checksum})")).collect();
        let columns: Vec<_> = ["x.resource_provider_id"].into_iter().chain(sums.iter().map(String::as_str)).collect();
        union.select(tag, &columns, &format!("{table} x GROUP BY x.resource_provider_id"), &[]);
    };
    match kind {
        None => {}
        Some(Refresh::Incremental) => sums(USAGE, &[trees::USAGE_CHECKSUM], "allocations"),
        Some(Refresh::Full) => {
            sums(USAGE, &[trees::USAGE_CHECKSUM, trees::ALLOCATION_CHECKSUM], "allocations");
            sums(CONTENTS, &[&trees::INVENTORY_CHECKSUM], "inventories");
            sums(CONTENTS, &[trees::TRAIT_CHECKSUM], "resource_provider_traits");
            sums(CONTENTS, &[trees::AGGREGATE_CHECKSUM], "resource_provider_aggregates");
        }
    }
    union.finish()
}
