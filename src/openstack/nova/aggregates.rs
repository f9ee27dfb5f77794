//! Host aggregates, from the API database.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::{Aggregate, Name};
use crate::openstack::database::{CHUNK, Database, DbError, Fields, List, Union, checksum};
use crate::openstack::memo::Names;

const AGGREGATE: i64 = 1;
const METADATA: i64 = 2;
const MEMBER: i64 = 3;
const CELL: i64 = 4;

static AGGREGATE_MARK: LazyLock<String> = LazyLock::new(|| checksum(&["id", "uuid", "name"]));
static METADATA_MARK: LazyLock<String> = LazyLock::new(|| checksum(&["aggregate_id", "CRC32(`key`)", "value"]));
static MEMBER_MARK: LazyLock<String> = LazyLock::new(|| checksum(&["aggregate_id", "host"]));

/// By host, the sorted ids of its aggregates.
pub type Memberships = HashMap<Name, Vec<i64>>;

/// Checksums of the API database's tables.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    pub aggregates: i64,
    pub members: i64,
    pub cells: i64,
}

/// The aggregates as they were last read, and their checksum.
#[derive(Default)]
pub struct Aggregates(Mutex<(i64, Arc<Vec<Aggregate>>)>);

fn aggregate_marks(union: &mut Union) -> &mut Union {
    union.select(AGGREGATE, &[&format!("SUM({})", *AGGREGATE_MARK)], "aggregates", &[]);
    union.select(METADATA, &[&format!("SUM({})", *METADATA_MARK)], "aggregate_metadata", &[])
}

pub async fn survey(api: &Database) -> Result<Marks, DbError> {
    let cell_mark = checksum(&["id", "uuid", "name", "disabled", "database_connection"]);
    let query = aggregate_marks(&mut Union::default())
        .select(MEMBER, &[&format!("SUM({})", *MEMBER_MARK)], "aggregate_hosts", &[])
        .select(CELL, &[&format!("SUM({cell_mark})")], "cell_mappings", &[])
        .finish();
    let mut marks = Marks::default();
    api.each(query, |mut row| match row.sum() {
        MEMBER => marks.members = row.sum(),
        CELL => marks.cells = row.sum(),
        _ => marks.aggregates += row.sum(),
    })
    .await?;
    Ok(marks)
}

/// Every host that is in an aggregate, and the checksum of just what was read.
pub async fn all_memberships(api: &Database, names: &Names) -> Result<(i64, Memberships), DbError> {
    let query =
        Union::default().select(MEMBER, &[&MEMBER_MARK, "host", "aggregate_id"], "aggregate_hosts", &[]).finish();
    let (mut mark, mut memberships) = (0, Memberships::default());
    api.each(query, |mut row| {
        row.sum();
        mark += row.sum();
        if let Some(host) = row.text() {
            memberships.entry(names.get(&host)).or_default().push(row.sum());
        }
    })
    .await?;
    memberships.values_mut().for_each(|ids| ids.sort_unstable());
    Ok((mark, memberships))
}

impl Aggregates {
    /// All aggregates, and the memberships of these hosts.
    pub async fn of_hosts(
        &self,
        api: &Database,
        hosts: &[Name],
    ) -> Result<(Arc<Vec<Aggregate>>, Memberships), DbError> {
        let mut memberships: Memberships = hosts.iter().map(|host| (host.clone(), Vec::new())).collect();
        let mut mark = 0;
        let mut take = |mut row: Fields| match row.sum() {
            // SQL matches names regardless of case, but Nova's scheduler does not.
            MEMBER => {
                if let Some(ids) = row.text().and_then(|host| memberships.get_mut(host.as_str())) {
                    ids.push(row.sum());
                }
            }
            _ => mark += row.sum(),
        };
        let mut union = Union::default();
        for (index, chunk) in hosts.chunks(CHUNK).enumerate() {
            if index > 0 {
                api.each(union.finish(), &mut take).await?;
            }
            union.select_in(MEMBER, &["host", "aggregate_id"], "aggregate_hosts WHERE host IN (?)", &List::of(chunk));
        }
        api.each(aggregate_marks(&mut union).finish(), &mut take).await?;
        Ok((self.at(api, mark).await?, memberships))
    }

    /// The aggregates, read again unless they still have this checksum.
    pub async fn at(&self, api: &Database, mark: i64) -> Result<Arc<Vec<Aggregate>>, DbError> {
        let (known_mark, known) = self.0.lock().clone();
        if known_mark == mark {
            return Ok(known);
        }
        let query = Union::default()
            .select(AGGREGATE, &[&AGGREGATE_MARK, "id", "uuid", "name"], "aggregates", &[])
            .select(METADATA, &[&METADATA_MARK, "aggregate_id", "`key`", "value"], "aggregate_metadata", &[])
            .finish();
        let mut mark = 0;
        let mut aggregates = BTreeMap::new();
        let mut metadata: HashMap<i64, BTreeMap<_, _>> = HashMap::default();
        api.each(query, |mut row| {
            let tag = row.sum();
            mark += row.sum();
            let id = row.sum();
            if tag == AGGREGATE {
                let (uuid, name) = (row.uuid(), row.text().unwrap_or_default());
                if uuid.is_none() {
                    tracing::warn!(id, name, "an aggregate has no valid uuid, so requests that depend on it will fail");
                }
                aggregates.insert(id, (uuid.unwrap_or_default(), name));
            } else if let Some(key) = row.text() {
                metadata.entry(id).or_default().insert(key, row.text().unwrap_or_default());
            }
        })
        .await?;
        let aggregate =
            |(id, (uuid, name))| Aggregate { id, uuid, name, metadata: metadata.remove(&id).unwrap_or_default() };
        let aggregates = Arc::new(aggregates.into_iter().map(aggregate).collect::<Vec<_>>());
        *self.0.lock() = (mark, aggregates.clone());
        Ok(aggregates)
    }
}
