//! Placement's tables, read with a SELECT-only account.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use uuid::Uuid;

use super::Placement;
use super::change_check::ChangeCheck;
use super::trees::{self, Checksums, ReadTree};
use crate::database::{CHUNK, Database, DbError, DbErrorKind, List, Query, Row, Union, row_checksum, summed_checksum};
use crate::model::{Timestamp, Tree};
use crate::openstack::cache::Interner;
use crate::openstack::{DatabaseOptions, StartError};
use crate::scheduler::Refresh;

const OPTION: &str = "[novasched] placement_database";
const PROBE: &str = "SELECT (SELECT id FROM resource_providers LIMIT 1), (SELECT id FROM allocations LIMIT 1), \
                     (SELECT id FROM inventories LIMIT 1)";
/// The schema revisions of Placement 8 (Zed) to 16.
const KNOWN_SCHEMAS: [&str; 2] = ["422ece571366", "a082b8bb98d0"];
/// A provider may come or go while the database is compared with the API.
const COMPARISONS: usize = 3;

/// The selects that give the providers' [`Checksums`].
#[derive(Clone, Copy)]
enum Checksum {
    Row,
    Usage,
    /// One pass over the allocations gives both.
    UsageAndContents,
    Contents,
}

pub struct Mirror {
    pub(super) database: Database,
}

/// What the fleet knows of the providers, as of the last refresh.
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
        database.execute(Query::new(PROBE, [])).await.map_err(at_start)?;
        let mirror = Self { database };
        // This comes first, since Nova's API database has Placement's old tables and a schema revision of its own.
        mirror.compare_with(api).await?;
        let query = Query::new("SELECT version_num FROM alembic_version", []);
        let schema = match mirror.database.read(query, |row| Ok(row.text_or_empty("version_num")?.into_owned())).await {
            Err(error) if error.kind == DbErrorKind::Schema => None,
            rows => rows.map_err(at_start)?.pop(),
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
            let Some((Some(uuid), before)) = self.generation(Query::new(text, [])).await? else {
                return Ok(api.list(None).await?.is_empty());
            };
            let Some(listed) = api.list(Some(("uuid", uuid))).await?.pop() else { return Ok(false) };
            let text = "SELECT uuid, generation FROM resource_providers WHERE uuid = ?";
            let after = self.generation(Query::new(text, [uuid.to_string().into()])).await?;
            if !after.is_some_and(|(_, after)| (before..=after).contains(&listed.generation)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn generation(&self, query: Query) -> Result<Option<(Option<Uuid>, i64)>, StartError> {
        let rows = self.database.read(query, |row| Ok((row.uuid("uuid")?, row.int_or_zero("generation")?))).await;
        Ok(rows.map_err(|error| error.at_start(OPTION))?.pop())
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
            self.database
                .each(trees::query(key, &list, since), |table, row| trees::add(table, row, &mut rows, names))
                .await?;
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
            let add = |(), row: &Row| {
                if let (Some(consumer), Some(root)) = (row.uuid("consumer_id")?, row.uuid("root")?) {
                    roots.entry(consumer).or_default().push(root);
                }
                Ok(())
            };
            let query = Query::select_in(&["x.consumer_id", "r.uuid AS root"], from, &List::of(chunk));
            self.database.each(query, add).await?;
        }
        Ok(roots)
    }

    /// The trees that have changed, and the state to keep once the fleet has them. The trees of the roots in `resend`
    /// are reported whether they have changed or not.
    pub async fn update(
        &self,
        synced: &Arc<ProviderSyncState>,
        kind: Refresh,
        resend: &foldhash::HashSet<Uuid>,
        names: &Interner,
    ) -> Result<(TreeChanges, Arc<ProviderSyncState>), DbError> {
        let change_check =
            ChangeCheck::read(&self.database, synced.change_check.filter(|_| kind == Refresh::Incremental)).await?;
        let mut changed = BTreeSet::new();
        if kind == Refresh::Full || synced.change_check.is_none_or(|synced| synced.differs_from(change_check)) {
            changed = self.changed_roots(synced, kind).await?;
        } else if resend.is_empty() && synced.change_check == Some(change_check) {
            return Ok((Vec::new(), synced.clone()));
        }
        changed.extend(synced.trees.iter().filter(|(_, (root, _))| resend.contains(root)).map(|(id, _)| *id));
        let changed: Vec<_> = changed.into_iter().collect();
        let lists = changed.chunks(CHUNK).map(List::of_ids).collect();
        let read = self.read("id", lists, chrono::Utc::now(), names).await?;

        let mut next = ProviderSyncState { change_check: Some(change_check), trees: synced.trees.clone() };
        let mut gone = resend.clone();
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
        // The first refresh has nothing to compare with, and needs only the list of providers.
        let query = checksum_query(Some(kind).filter(|_| !synced.trees.is_empty()));
        let mut found: HashMap<i64, (Option<i64>, Checksums)> = HashMap::default();
        let add = |checksum, row: &Row| {
            let (root, checksums) = found.entry(row.int("id")?).or_default();
            if let Checksum::Row = checksum {
                (*root, checksums.row) = (row.nullable_int("root_provider_id")?, row.int("checksum")?);
            }
            if let Checksum::Usage | Checksum::UsageAndContents = checksum {
                checksums.usage = row.int("usage_checksum")?;
            }
            if let Checksum::Contents | Checksum::UsageAndContents = checksum {
                checksums.contents += row.int("checksum")?;
            }
            Ok(())
        };
        self.database.each(query, add).await?;
        // A provider that has changed, or moved, has both its old tree and its new one read again.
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
        // The providers that are left are new.
        changed.extend(found.into_values().filter_map(|(root, _)| root));
        Ok(changed)
    }
}

fn checksum_query(kind: Option<Refresh>) -> Query<Checksum> {
    let mut union = Union::default();
    let provider = ["p.id", "p.root_provider_id", &row_checksum(trees::PROVIDER_CHECKSUM)];
    union.select(Checksum::Row, &provider, "resource_providers p", &[]);
    let mut add = |checksum, sums: &[&str], table: &str| {
        let columns = [&["x.resource_provider_id AS id"], sums].concat();
        union.select(checksum, &columns, &format!("{table} x GROUP BY x.resource_provider_id"), &[]);
    };
    let usage = format!("SUM({}) AS usage_checksum", trees::USAGE_CHECKSUM);
    match kind {
        None => {}
        Some(Refresh::Incremental) => add(Checksum::Usage, &[&usage], "allocations"),
        Some(Refresh::Full) => {
            add(Checksum::UsageAndContents, &[&usage, &summed_checksum(trees::ALLOCATION_CHECKSUM)], "allocations");
            add(Checksum::Contents, &[&summed_checksum(&trees::INVENTORY_CHECKSUM)], "inventories");
            add(Checksum::Contents, &[&summed_checksum(trees::TRAIT_CHECKSUM)], "resource_provider_traits");
            add(Checksum::Contents, &[&summed_checksum(trees::AGGREGATE_CHECKSUM)], "resource_provider_aggregates");
        }
    }
    union.finish()
}
