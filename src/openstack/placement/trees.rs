//! Reads whole provider trees from Placement's tables.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use mysql_async::Value;
use uuid::Uuid;

use super::ProviderAllocations;
use crate::model::{Inventory, Provider, Timestamp, Tree};
use crate::openstack::database::{Fields, List, Query, Union, checksum_of, datetime};
use crate::openstack::memo::Interner;

const PROVIDER: i64 = 1;
const INVENTORY: i64 = 2;
const TRAIT: i64 = 3;
const AGGREGATE: i64 = 4;
const ALLOCATION: i64 = 5;

pub const PROVIDER_CHECKSUM: &str =
    "CRC32(CONCAT_WS(',', p.id, p.uuid, p.generation, p.name, p.root_provider_id, p.parent_provider_id))";
/// Every write through the API gives a consumer's rows new ids, and an index covers these columns.
pub const USAGE_CHECKSUM: &str = "(x.id + x.used)";
/// Leaves out the consumer, which the index lacks and which has no bearing on capacity.
pub const ALLOCATION_CHECKSUM: &str = "CRC32(CONCAT_WS(',', x.id, x.resource_class_id, x.used))";
pub const TRAIT_CHECKSUM: &str = "CRC32(x.trait_id)";
pub const AGGREGATE_CHECKSUM: &str = "CRC32(-x.aggregate_id)";
const INVENTORY_COLUMNS: [&str; 6] =
    ["x.total", "x.reserved", "x.min_unit", "x.max_unit", "x.step_size", "x.allocation_ratio"];
pub static INVENTORY_CHECKSUM: LazyLock<String> =
    LazyLock::new(|| checksum_of(&[&["x.resource_class_id"], &INVENTORY_COLUMNS[..]].concat()));

/// Checksums of one provider, from the cheapest to the dearest.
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
    used: BTreeMap<crate::model::Name, i64>,
    /// Recent allocations: consumer, class, amount and row id.
    recent: Vec<(Uuid, crate::model::Name, i64, i64)>,
}

/// Selects the trees of the providers whose `key` column is in the list. Each row names the provider that was asked for.
pub fn query(key: &'static str, list: &List, recent_since: Timestamp) -> Query {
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
    let provider =
        ["q.id", "p.id", PROVIDER_CHECKSUM, "p.uuid", "p.name", "p.root_provider_id", "p.parent_provider_id"];
    let inventory = [&["q.id", "p.id", &INVENTORY_CHECKSUM, "n.name"], &INVENTORY_COLUMNS[..]].concat();
    let allocation = [
        "q.id",
        "p.id",
        ALLOCATION_CHECKSUM,
        USAGE_CHECKSUM,
        "n.name",
        "x.used",
        "x.consumer_id",
        "IF(x.created_at >= ?, x.id, 0)",
    ];
    let since: Value = datetime(recent_since);
    Union::default()
        .select_in(PROVIDER, &provider, &from(""), list)
        .select_in(INVENTORY, &inventory, &owned("inventories", "resource_classes", "resource_class_id"), list)
        .select_in(
            TRAIT,
            &["q.id", "p.id", TRAIT_CHECKSUM, "n.name"],
            &owned("resource_provider_traits", "traits", "trait_id"),
            list,
        )
        .select_in(
            AGGREGATE,
            &["q.id", "p.id", AGGREGATE_CHECKSUM, "n.uuid"],
            &owned("resource_provider_aggregates", "placement_aggregates", "aggregate_id"),
            list,
        )
        .bind(since)
        .select_in(ALLOCATION, &allocation, &owned("allocations", "resource_classes", "resource_class_id"), list)
        .finish()
}

/// Files a row of [`query`] under the provider that was asked for.
pub fn take(mut row: Fields, trees: &mut BTreeMap<i64, TreeRows>, names: &Interner) {
    let tag = row.sum();
    let tree = trees.entry(row.sum()).or_default();
    let rows = tree.providers.entry(row.sum()).or_default();
    let checksum = row.sum();
    let name = |row: &mut Fields| names.get(&row.text().unwrap_or_default());
    if tag == PROVIDER {
        rows.checksums.row = checksum;
        (rows.provider.uuid, rows.provider.name) = (row.uuid().unwrap_or_default(), name(&mut row));
        (tree.root, rows.parent) = (row.sum(), row.int());
        return;
    }
    rows.checksums.contents += checksum;
    match tag {
        INVENTORY => rows.provider.inventories.push(Inventory {
            class: name(&mut row),
            total: row.sum(),
            reserved: row.sum(),
            min_unit: row.sum(),
            max_unit: row.sum(),
            step_size: row.sum(),
            allocation_ratio: row.float().unwrap_or(0.0),
            used: 0,
        }),
        TRAIT => rows.provider.traits.push(name(&mut row)),
        AGGREGATE => rows.provider.aggregates.extend(row.uuid()),
        _ => {
            rows.checksums.usage += row.sum();
            let (class, amount, consumer, recent_id) = (name(&mut row), row.sum(), row.uuid(), row.sum());
            *rows.used.entry(class.clone()).or_default() += amount;
            rows.provider.consumers.extend(consumer);
            rows.recent
                .extend(consumer.filter(|_| recent_id != 0).map(|consumer| (consumer, class, amount, recent_id)));
        }
    }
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
