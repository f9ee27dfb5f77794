//! Reads whole provider trees from Placement's tables.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use uuid::Uuid;

use super::ProviderAllocations;
use crate::database::{List, Query, Row, RowError, Union, checksum_of, datetime, row_checksum};
use crate::model::{Inventory, Name, Provider, Timestamp, Tree};
use crate::openstack::cache::Interner;

#[derive(Clone, Copy)]
pub enum Table {
    Providers,
    Inventories,
    Traits,
    Aggregates,
    Allocations,
}

pub const PROVIDER_CHECKSUM: &str =
    "CRC32(CONCAT_WS(',', p.id, p.uuid, p.generation, p.name, p.root_provider_id, p.parent_provider_id))";
/// A cheap checksum of usage, which an index covers. Removals only lower its sum, so they cannot cancel each other, and
/// every other write through the API also raises the provider's generation.
pub const USAGE_CHECKSUM: &str = "(x.id + x.used)";
/// Leaves out the consumer, which the index lacks and which has no bearing on capacity.
pub const ALLOCATION_CHECKSUM: &str = "CRC32(CONCAT_WS(',', x.id, x.resource_class_id, x.used))";
pub const TRAIT_CHECKSUM: &str = "CRC32(x.trait_id)";
pub const AGGREGATE_CHECKSUM: &str = "CRC32(-x.aggregate_id)";
/// The columns that [`inventory`] reads.
pub const INVENTORY_COLUMNS: [&str; 6] =
    ["x.total", "x.reserved", "x.min_unit", "x.max_unit", "x.step_size", "x.allocation_ratio"];
pub static INVENTORY_CHECKSUM: LazyLock<String> =
    LazyLock::new(|| checksum_of(&[&["x.resource_class_id"], &INVENTORY_COLUMNS[..]].concat()));

/// Checksums of one provider, from the cheapest to work out to the most costly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksums {
    pub row: i64,
    pub usage: i64,
    /// Its inventories, traits, aggregates and allocations.
    pub contents: i64,
}

/// What a consumer holds in one tree, if it was written lately.
#[derive(Default)]
pub struct Recent {
    pub by_provider: ProviderAllocations,
    /// Changes whenever the consumer is written again.
    pub stamp: i64,
}

/// The rows of one tree.
#[derive(Default)]
pub struct TreeRows {
    root: i64,
    providers: BTreeMap<i64, ProviderRows>,
    pub recent: BTreeMap<Uuid, Recent>,
}

#[derive(Default)]
struct ProviderRows {
    provider: Provider,
    parent: Option<i64>,
    checksums: Checksums,
    used: BTreeMap<Name, i64>,
    /// Recent allocations: consumer, class, amount and row id.
    recent: Vec<(Uuid, Name, i64, i64)>,
}

/// Selects the trees of the providers whose `key` column is in the list. Each row has the id of the provider that was
/// asked for, and that of the provider that it is about.
pub fn query(key: &'static str, list: &List, recent_since: Timestamp) -> Query<Table> {
    let from = |joins: &str| {
        format!(
            "resource_providers q STRAIGHT_JOIN resource_providers p ON p.root_provider_id = q.root_provider_id {joins} \
             WHERE q.{key} IN (?)"
        )
    };
    let owned = |table: &str, names: &str, id: &str| {
        from(&format!(
            "STRAIGHT_JOIN {table} x ON x.resource_provider_id = p.id STRAIGHT_JOIN {names} n ON n.id = x.{id}"
        ))
    };
    let mut union = Union::default();
    let select = |union: &mut Union<Table>, table, checksum: &str, columns: &[&str], from: String| {
        let checksum = row_checksum(checksum);
        union.select_in(table, &[&["q.id AS asked", "p.id", &checksum], columns].concat(), &from, list);
    };
    let provider = ["p.uuid", "p.name", "p.root_provider_id", "p.parent_provider_id"];
    select(&mut union, Table::Providers, PROVIDER_CHECKSUM, &provider, from(""));
    let inventory = [&["n.name"], &INVENTORY_COLUMNS[..]].concat();
    let inventories = owned("inventories", "resource_classes", "resource_class_id");
    select(&mut union, Table::Inventories, &INVENTORY_CHECKSUM, &inventory, inventories);
    let traits = owned("resource_provider_traits", "traits", "trait_id");
    select(&mut union, Table::Traits, TRAIT_CHECKSUM, &["n.name"], traits);
    let aggregates = owned("resource_provider_aggregates", "placement_aggregates", "aggregate_id");
    select(&mut union, Table::Aggregates, AGGREGATE_CHECKSUM, &["n.uuid"], aggregates);
    let usage = format!("{USAGE_CHECKSUM} AS usage_checksum");
    let allocation = [&usage, "n.name", "x.used", "x.consumer_id", "IF(x.created_at >= ?, x.id, NULL) AS id_if_recent"];
    let allocations = owned("allocations", "resource_classes", "resource_class_id");
    select(union.bind(datetime(recent_since)), Table::Allocations, ALLOCATION_CHECKSUM, &allocation, allocations);
    union.finish()
}

pub fn inventory(row: &Row, class: Name, used: i64) -> Result<Inventory, RowError> {
    Ok(Inventory {
        class,
        total: row.int("total")?,
        reserved: row.int("reserved")?,
        min_unit: row.int("min_unit")?,
        max_unit: row.int("max_unit")?,
        step_size: row.int("step_size")?,
        allocation_ratio: row.float("allocation_ratio")?,
        used,
    })
}

/// Files a row of [`query`] under the provider that was asked for.
pub fn add(table: Table, row: &Row, trees: &mut BTreeMap<i64, TreeRows>, names: &Interner) -> Result<(), RowError> {
    let tree = trees.entry(row.int("asked")?).or_default();
    let rows = tree.providers.entry(row.int("id")?).or_default();
    let name = || row.text_or_empty("name").map(|name| names.get(&name));
    match table {
        Table::Providers => {
            (rows.provider.uuid, rows.provider.name) = (row.uuid("uuid")?.unwrap_or_default(), name()?);
            (tree.root, rows.parent) = (row.int("root_provider_id")?, row.nullable_int("parent_provider_id")?);
            rows.checksums.row = row.int("checksum")?;
            return Ok(());
        }
        // `finish` fills in the usage, once the allocations have been read.
        Table::Inventories => rows.provider.inventories.push(inventory(row, name()?, 0)?),
        Table::Traits => rows.provider.traits.push(name()?),
        Table::Aggregates => rows.provider.aggregates.extend(row.uuid("uuid")?),
        Table::Allocations => {
            rows.checksums.usage += row.int("usage_checksum")?;
            let (class, amount, consumer) = (name()?, row.int("used")?, row.uuid("consumer_id")?);
            *rows.used.entry(class.clone()).or_default() += amount;
            rows.provider.consumers.extend(consumer);
            if let (Some(consumer), Some(id)) = (consumer, row.nullable_int("id_if_recent")?) {
                rows.recent.push((consumer, class, amount, id));
            }
        }
    }
    rows.checksums.contents += row.int("checksum")?;
    Ok(())
}

/// A tree as it was read.
pub struct ReadTree {
    pub root_id: i64,
    pub root: Uuid,
    pub tree: Tree,
    pub checksums: Vec<(i64, Checksums)>,
    pub recent: BTreeMap<Uuid, Recent>,
}

impl TreeRows {
    /// `None` if the root's own row is not among them.
    pub fn finish(mut self) -> Option<ReadTree> {
        let uuids: BTreeMap<_, _> = self.providers.iter().map(|(id, rows)| (*id, rows.provider.uuid)).collect();
        let root = self.providers.remove_entry(&self.root)?;
        let (mut providers, mut checksums) = (Vec::with_capacity(uuids.len()), Vec::with_capacity(uuids.len()));
        for (id, rows) in std::iter::once(root).chain(self.providers) {
            let mut provider = rows.provider;
            provider.parent = rows.parent.and_then(|parent| uuids.get(&parent).copied());
            for inventory in &mut provider.inventories {
                inventory.used = rows.used.get(&inventory.class).copied().unwrap_or(0);
            }
            provider.inventories.sort_unstable_by(|a, b| a.class.cmp(&b.class));
            provider.inventories.shrink_to_fit();
            tidy(&mut provider.traits);
            tidy(&mut provider.aggregates);
            tidy(&mut provider.consumers);
            for (consumer, class, amount, row_id) in rows.recent {
                let recent = self.recent.entry(consumer).or_default();
                recent.by_provider.entry(provider.uuid).or_default().resources.insert(class, amount);
                recent.stamp = recent.stamp.max(row_id);
            }
            providers.push(provider);
            checksums.push((id, rows.checksums));
        }
        Some(ReadTree {
            root_id: self.root,
            root: providers[0].uuid,
            tree: Tree { providers },
            checksums,
            recent: self.recent,
        })
    }
}

fn tidy<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
    items.shrink_to_fit();
}
