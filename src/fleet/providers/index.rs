//! Columns and bit sets by tree, which settle most hosts without a look at their providers.

use std::hash::Hash;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use uuid::Uuid;

use super::{Headroom, TreeId};
use crate::model::{Name, Provider, Tree};

/// The trees that have one trait, or are in one aggregate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TreeSet {
    pub at_root: FixedBitSet,
    pub anywhere: FixedBitSet,
    count: usize,
}

/// What one tree has left of one resource class. All figures saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TreeHeadroom {
    /// The root gives every amount up to this one. It is 0 where the root has unit limits.
    pub at_root: u32,
    /// No provider of the tree gives one group more.
    pub at_most: u32,
    /// All its providers together give no more.
    pub in_all: u32,
    /// How many request groups of one unit each the tree can serve. A PCI request has such a group for each device.
    pub singly: u32,
}

#[derive(Clone, Debug, Default)]
struct Column {
    rooms: Vec<TreeHeadroom>,
    /// The inventories of this class, so that the column can go with the last one.
    count: usize,
}

/// A sharing provider: its tree, and its position there.
pub type Sharer = (TreeId, usize);

/// Each part is shared between clones until it is written.
#[derive(Clone, Debug, Default)]
pub struct Index {
    columns: HashMap<Name, Arc<Column>>,
    traits: HashMap<Name, Arc<TreeSet>>,
    aggregates: HashMap<Uuid, Arc<TreeSet>>,
    sharers: HashMap<Uuid, Arc<Vec<Sharer>>>,
    present: FixedBitSet,
    childless: FixedBitSet,
}

impl Index {
    /// By tree. Trees past the end have none of the class.
    pub fn rooms(&self, class: &str) -> &[TreeHeadroom] {
        self.columns.get(class).map_or(&[], |column| &column.rooms)
    }

    pub fn with_trait(&self, name: &str) -> Option<&TreeSet> {
        self.traits.get(name).map(Arc::as_ref)
    }

    pub fn in_aggregate(&self, aggregate: Uuid) -> Option<&TreeSet> {
        self.aggregates.get(&aggregate).map(Arc::as_ref)
    }

    /// The sharing providers in an aggregate, in order.
    pub fn sharers_in(&self, aggregate: Uuid) -> &[Sharer] {
        self.sharers.get(&aggregate).map_or(&[], |sharers| sharers)
    }

    /// The aggregates that have sharing providers.
    pub fn sharing_aggregates(&self) -> impl ExactSizeIterator<Item = Uuid> {
        self.sharers.keys().copied()
    }

    pub fn present(&self) -> &FixedBitSet {
        &self.present
    }

    pub fn childless(&self) -> &FixedBitSet {
        &self.childless
    }

    pub(super) fn replace(&mut self, id: TreeId, before: Option<&Tree>, after: Option<&Tree>) {
        if !before.zip(after).is_some_and(|(before, after)| differ_only_in_amounts(before, after)) {
            before.into_iter().for_each(|tree| self.remove(id, tree));
            after.into_iter().for_each(|tree| self.add(id, tree));
        }
        after.into_iter().for_each(|tree| self.recount(id, tree));
    }

    /// Brings the columns up to date with a tree that is indexed already.
    pub(super) fn recount(&mut self, id: TreeId, tree: &Tree) {
        let saturate = |amount: i64| u32::try_from(amount).unwrap_or(u32::MAX);
        self.clear_rooms(id, tree);
        for (position, provider) in tree.providers.iter().enumerate() {
            for inventory in &provider.inventories {
                let Some(room) = self.room_mut(&inventory.class, id) else { continue };
                let headroom = Headroom::of(inventory);
                room.at_most = room.at_most.max(saturate(headroom.largest));
                room.in_all = room.in_all.saturating_add(saturate(headroom.room));
                if headroom.gives(1) {
                    room.singly = room.singly.saturating_add(saturate(headroom.room));
                }
                if position == 0 && headroom.has_no_units() {
                    room.at_root = saturate(headroom.largest);
                }
            }
        }
    }

    fn clear_rooms(&mut self, id: TreeId, tree: &Tree) {
        for inventory in tree.providers.iter().flat_map(|provider| &provider.inventories) {
            if let Some(room) = self.room_mut(&inventory.class, id) {
                *room = TreeHeadroom::default();
            }
        }
    }

    fn room_mut(&mut self, class: &str, id: TreeId) -> Option<&mut TreeHeadroom> {
        Arc::make_mut(self.columns.get_mut(class)?).rooms.get_mut(id as usize)
    }

    fn add(&mut self, id: TreeId, tree: &Tree) {
        let bit = id as usize;
        self.present.grow_and_insert(bit);
        if tree.providers.len() == 1 {
            self.childless.grow_and_insert(bit);
        }
        for (position, provider) in tree.providers.iter().enumerate() {
            for inventory in &provider.inventories {
                let column = Arc::make_mut(self.columns.entry(inventory.class.clone()).or_default());
                column.rooms.resize(column.rooms.len().max(bit + 1), TreeHeadroom::default());
                column.count += 1;
            }
            add_to_sets(&mut self.traits, &provider.traits, bit, position == 0);
            add_to_sets(&mut self.aggregates, &provider.aggregates, bit, position == 0);
            for aggregate in shared_through(provider) {
                let sharers = Arc::make_mut(self.sharers.entry(*aggregate).or_default());
                sharers.insert(sharers.partition_point(|sharer| *sharer < (id, position)), (id, position));
            }
        }
    }

    fn remove(&mut self, id: TreeId, tree: &Tree) {
        let bit = id as usize;
        unset(&mut self.present, bit);
        unset(&mut self.childless, bit);
        self.clear_rooms(id, tree);
        for provider in &tree.providers {
            for inventory in &provider.inventories {
                shrink(&mut self.columns, &inventory.class, |column| {
                    column.count -= 1;
                    column.count
                });
            }
            remove_from_sets(&mut self.traits, &provider.traits, bit);
            remove_from_sets(&mut self.aggregates, &provider.aggregates, bit);
            for aggregate in shared_through(provider) {
                shrink(&mut self.sharers, aggregate, |sharers| {
                    sharers.retain(|sharer| sharer.0 != id);
                    sharers.len()
                });
            }
        }
    }
}

fn shared_through(provider: &Provider) -> &[Uuid] {
    if provider.is_sharing() { &provider.aggregates } else { &[] }
}

fn differ_only_in_amounts(one: &Tree, other: &Tree) -> bool {
    let alike = |(a, b): (&Provider, &Provider)| {
        (&a.traits, &a.aggregates) == (&b.traits, &b.aggregates)
            && a.inventories.iter().map(|it| &it.class).eq(b.inventories.iter().map(|it| &it.class))
    };
    one.providers.len() == other.providers.len() && one.providers.iter().zip(&other.providers).all(alike)
}

fn add_to_sets<K: Clone + Eq + Hash>(sets: &mut HashMap<K, Arc<TreeSet>>, keys: &[K], bit: usize, is_root: bool) {
    for key in keys {
        let trees = Arc::make_mut(sets.entry(key.clone()).or_default());
        trees.anywhere.grow_and_insert(bit);
        if is_root {
            trees.at_root.grow_and_insert(bit);
        }
        trees.count += 1;
    }
}

fn remove_from_sets<K: Eq + Hash>(sets: &mut HashMap<K, Arc<TreeSet>>, keys: &[K], bit: usize) {
    for key in keys {
        shrink(sets, key, |trees| {
            unset(&mut trees.at_root, bit);
            unset(&mut trees.anywhere, bit);
            trees.count -= 1;
            trees.count
        });
    }
}

fn unset(set: &mut FixedBitSet, bit: usize) {
    if set.contains(bit) {
        set.remove(bit);
    }
}

/// Edits an entry, and drops it if the edit says that nothing is left.
fn shrink<K: Eq + Hash, V: Clone>(map: &mut HashMap<K, Arc<V>>, key: &K, edit: impl FnOnce(&mut V) -> usize) {
    if map.get_mut(key).is_some_and(|value| edit(Arc::make_mut(value)) == 0) {
        map.remove(key);
    }
}
