//! Host aggregates, from the API database.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::{Aggregate, Name};
use crate::openstack::database::{CHUNK, Database, DbError, Fields, List, Union, checksum_of};
use crate::openstack::memo::Interner;

const AGGREGATE: i64 = 1;
const METADATA: i64 = 2;
const MEMBER: i64 = 3;
const CELL: i64 = 4;

static AGGREGATE_CHECKSUM: LazyLock<String> = LazyLock::new(|| checksum_of(&["id", "uuid", "name"]));
static METADATA_CHECKSUM: LazyLock<String> = LazyLock::new(|| checksum_of(&["aggregate_id", "CRC32(`key`)", "value"]));
static MEMBER_CHECKSUM: LazyLock<String> = LazyLock::new(|| checksum_of(&["aggregate_id", "host"]));

/// By host, the sorted ids of its aggregates.
pub type Memberships = HashMap<Name, Vec<i64>>;

/// Checksums of the API database's tables.
#[derive(Clone, Copy, Debug, Default)]
pub struct Checksums {
    pub aggregates: i64,
    pub members: i64,
    pub cells: i64,
}

/// The aggregates as they were last read, and their checksum.
#[derive(Default)]
pub struct Aggregates(Mutex<(i64, Arc<Vec<Aggregate>>)>);

fn aggregate_checksums(union: &mut Union) -> &mut Union {
    union.select(AGGREGATE, &[&format!("SUM({})", *AGGREGATE_CHECKSUM)], "aggregates", &[]);
    union.select(METADATA, &[&format!("SUM({})", *METADATA_CHECKSUM)], "aggregate_metadata", &[])
}

pub async fn read_checksums(api: &Database) -> Result<Checksums, DbError> {
    let cell_checksum = checksum_of(&["id", "uuid", "name", "disabled", "database_connection"]);
    let query = aggregate_checksums(&mut Union::default())
        .select(MEMBER, &[&format!("SUM({})", *MEMBER_CHECKSUM)], "aggregate_hosts", &[])
        .select(CELL, &[&format!("SUM({cell_checksum})")], "cell_mappings", &[])
        .finish();
    let mut checksums = Checksums::default();
    api.each(query, |mut row| match row.sum() {
        MEMBER => checksums.members = row.sum(),
        CELL => checksums.cells = row.sum(),
        _ => checksums.aggregates += row.sum(),
    })
    .await?;
    Ok(checksums)
}

/// Every host that is in an aggregate, and the checksum of just what was read.
pub async fn all_memberships(api: &Database, names: &Interner) -> Result<(i64, Memberships), DbError> {
    let query =
        Union::default().select(MEMBER, &[&MEMBER_CHECKSUM, "host", "aggregate_id"], "aggregate_hosts", &[]).finish();
    let (mut checksum, mut memberships) = (0, Memberships::default());
    api.each(query, |mut row| {
        row.sum();
        checksum += row.sum();
        if let Some(host) = row.text() {
            memberships.entry(names.get(&host)).or_default().push(row.sum());
        }
    })
    .await?;
    memberships.values_mut().for_each(|ids| ids.sort_unstable());
    Ok((checksum, memberships))
}

impl Aggregates {
    /// All aggregates, and the memberships of these hosts.
    pub async fn of_hosts(
        &self,
        api: &Database,
        hosts: &[Name],
    ) -> Result<(Arc<Vec<Aggregate>>, Memberships), DbError> {
        let mut memberships: Memberships = hosts.iter().map(|host| (host.clone(), Vec::new())).collect();
        let mut checksum = 0;
        let mut take = |mut row: Fields| match row.sum() {
            // SQL matches names regardless of case, but Nova's scheduler does not.
            MEMBER => {
                if let Some(ids) = row.text().and_then(|host| memberships.get_mut(host.as_str())) {
                    ids.push(row.sum());
                }
            }
            _ => checksum += row.sum(),
        };
        let mut union = Union::default();
        for (index, chunk) in hosts.chunks(CHUNK).enumerate() {
            if index > 0 {
                api.each(union.finish(), &mut take).await?;
            }
            union.select_in(MEMBER, &["host", "aggregate_id"], "aggregate_hosts WHERE host IN (?)", &List::of(chunk));
        }
        api.each(aggregate_checksums(&mut union).finish(), &mut take).await?;
        Ok((self.at(api, checksum).await?, memberships))
    }

    /// The aggregates, read again unless they still have this checksum.
    pub async fn at(&self, api: &Database, checksum: i64) -> Result<Arc<Vec<Aggregate>>, DbError> {
        let (known_checksum, known) = self.0.lock().clone();
        if known_checksum == checksum {
            return Ok(known);
        }
        let query = Union::default()
            .select(AGGREGATE, &[&AGGREGATE_CHECKSUM, "id", "uuid", "name"], "aggregates", &[])
            .select(METADATA, &[&METADATA_CHECKSUM, "aggregate_id", "`key`", "value"], "aggregate_metadata", &[])
            .finish();
        let mut checksum = 0;
        let mut aggregates = BTreeMap::new();
        let mut metadata: HashMap<i64, BTreeMap<_, _>> = HashMap::default();
        api.each(query, |mut row| {
            let tag = row.sum();
            checksum += row.sum();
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
        *self.0.lock() = (checksum, aggregates.clone());
        Ok(aggregates)
    }
}
