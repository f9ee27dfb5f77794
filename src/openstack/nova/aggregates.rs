//! Host aggregates, from the API database.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::cells::CELL_CHECKSUM;
use crate::database::{CHUNK, Database, DbError, List, Row, Union, checksum_of, row_checksum, summed_checksum};
use crate::model::{Aggregate, Name};
use crate::openstack::cache::Interner;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Table {
    Aggregates,
    Metadata,
    Hosts,
    Cells,
}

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

fn select_aggregate_checksums(union: &mut Union<Table>) -> &mut Union<Table> {
    union.select(Table::Aggregates, &[&summed_checksum(&AGGREGATE_CHECKSUM)], "aggregates", &[]);
    union.select(Table::Metadata, &[&summed_checksum(&METADATA_CHECKSUM)], "aggregate_metadata", &[])
}

pub async fn read_checksums(api: &Database) -> Result<Checksums, DbError> {
    let query = select_aggregate_checksums(&mut Union::default())
        .select(Table::Hosts, &[&summed_checksum(&MEMBER_CHECKSUM)], "aggregate_hosts", &[])
        .select(Table::Cells, &[&summed_checksum(&CELL_CHECKSUM)], "cell_mappings", &[])
        .finish();
    let mut checksums = Checksums::default();
    api.each(query, |table, row| {
        let sum = match table {
            Table::Aggregates | Table::Metadata => &mut checksums.aggregates,
            Table::Hosts => &mut checksums.members,
            Table::Cells => &mut checksums.cells,
        };
        *sum += row.int_or_zero("checksum")?;
        Ok(())
    })
    .await?;
    Ok(checksums)
}

/// The checksum of the rows that were read, and every host that is in an aggregate.
pub async fn all_memberships(api: &Database, names: &Interner) -> Result<(i64, Memberships), DbError> {
    let columns = [&row_checksum(&MEMBER_CHECKSUM), "host", "aggregate_id"];
    let query = Union::default().select((), &columns, "aggregate_hosts", &[]).finish();
    let (mut checksum, mut memberships) = (0, Memberships::default());
    api.each(query, |(), row| {
        checksum += row.int("checksum")?;
        if let Some(host) = row.nullable_text("host")? {
            memberships.entry(names.get(&host)).or_default().push(row.int("aggregate_id")?);
        }
        Ok(())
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
        let mut add = |table: Table, row: &Row| {
            if table != Table::Hosts {
                checksum += row.int_or_zero("checksum")?;
            } else if let Some(ids) = memberships.get_mut(&*row.text_or_empty("host")?) {
                // SQL matches names regardless of case, but Nova's scheduler does not, so other rows are dropped.
                ids.push(row.int("aggregate_id")?);
            }
            Ok(())
        };
        let mut union = Union::default();
        // Each chunk is sent when the next is added, so that the last goes together with the checksums.
        for chunk in hosts.chunks(CHUNK) {
            api.each(union.finish(), &mut add).await?;
            union.select_in(
                Table::Hosts,
                &["host", "aggregate_id"],
                "aggregate_hosts WHERE host IN (?)",
                &List::of(chunk),
            );
        }
        api.each(select_aggregate_checksums(&mut union).finish(), &mut add).await?;
        Ok((self.at(api, checksum).await?, memberships))
    }

    /// The aggregates, read again unless they still have this checksum.
    pub async fn at(&self, api: &Database, checksum: i64) -> Result<Arc<Vec<Aggregate>>, DbError> {
        let (known_checksum, known) = self.0.lock().clone();
        if known_checksum == checksum {
            return Ok(known);
        }
        let (of_aggregate, of_metadata) = (row_checksum(&AGGREGATE_CHECKSUM), row_checksum(&METADATA_CHECKSUM));
        let query = Union::default()
            .select(Table::Aggregates, &[&of_aggregate, "id", "uuid", "name"], "aggregates", &[])
            .select(Table::Metadata, &[&of_metadata, "aggregate_id", "`key`", "value"], "aggregate_metadata", &[])
            .finish();
        let mut checksum = 0;
        let mut aggregates = BTreeMap::new();
        let mut metadata: HashMap<i64, BTreeMap<_, _>> = HashMap::default();
        api.each(query, |table, row| {
            checksum += row.int("checksum")?;
            if table == Table::Aggregates {
                let (id, uuid, name) = (row.int("id")?, row.uuid("uuid")?, row.text_or_empty("name")?.into_owned());
                if uuid.is_none() {
                    tracing::warn!(id, name, "an aggregate has no valid uuid, so requests that depend on it will fail");
                }
                aggregates.insert(id, (uuid.unwrap_or_default(), name));
            } else if let Some(key) = row.nullable_text("key")? {
                metadata
                    .entry(row.int("aggregate_id")?)
                    .or_default()
                    .insert(key.into(), row.text_or_empty("value")?.into());
            }
            Ok(())
        })
        .await?;
        let aggregate =
            |(id, (uuid, name))| Aggregate { id, uuid, name, metadata: metadata.remove(&id).unwrap_or_default() };
        let aggregates = Arc::new(aggregates.into_iter().map(aggregate).collect::<Vec<_>>());
        *self.0.lock() = (checksum, aggregates.clone());
        Ok(aggregates)
    }
}
