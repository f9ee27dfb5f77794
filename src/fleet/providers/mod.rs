//! The mirror of Placement's provider trees. It may be stale; Placement has the last word.

mod headroom;
mod index;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use uuid::Uuid;

pub use self::headroom::Headroom;
pub use self::index::{Index, TreeHeadroom, TreeSet};
use crate::model::{Allocation, Arrival, Provider, ProviderAllocation, Resources, Tree, USUAL_CLASSES, sorted};

/// Holds for as long as its tree exists.
pub type TreeId = u32;

/// By consumer, the allocations of its claims in flight.
type Holds = HashMap<Uuid, SmallVec<[Arc<Allocation>; 1]>>;

#[derive(Clone, Debug)]
struct Slot {
    reported: Arc<Tree>,
    with_holds: Arc<Tree>,
}

#[derive(Clone, Debug, Default)]
pub struct Providers {
    slots: Vec<Option<Slot>>,
    vacant: Vec<TreeId>,
    tree_of_provider: HashMap<Uuid, TreeId>,
    /// By provider.
    holds: HashMap<Uuid, Holds>,
    index: Index,
}

impl Providers {
    /// The tree, its usage including holds.
    pub fn tree(&self, id: TreeId) -> Option<&Tree> {
        self.slots.get(id as usize)?.as_ref().map(|slot| &*slot.with_holds)
    }

    /// The same. A tree that has changed is at another address, for as long as somebody keeps the old one.
    pub fn shared_tree(&self, id: TreeId) -> Option<&Arc<Tree>> {
        self.slots.get(id as usize)?.as_ref().map(|slot| &slot.with_holds)
    }

    pub fn trees(&self) -> impl Iterator<Item = &Tree> {
        self.slots.iter().flatten().map(|slot| &*slot.with_holds)
    }

    /// The tree that has this provider, as its source last gave it.
    pub fn reported_with(&self, provider: Uuid) -> Option<&Arc<Tree>> {
        self.slots[self.tree_of(provider)? as usize].as_ref().map(|slot| &slot.reported)
    }

    pub fn reported(&self) -> impl Iterator<Item = &Arc<Tree>> {
        self.slots.iter().flatten().map(|slot| &slot.reported)
    }

    /// The sharing providers that the tree with this provider could draw on.
    pub fn sharing_with(&self, provider: Uuid) -> impl Iterator<Item = Uuid> {
        let own = self.reported_with(provider).into_iter().flat_map(|tree| &tree.providers);
        let sharers = own.flat_map(|own| &own.aggregates).flat_map(|aggregate| self.index.sharers_in(*aggregate));
        sharers.filter_map(|&(tree, position)| Some(self.tree(tree)?.providers[position].uuid))
    }

    pub fn tree_of(&self, provider: Uuid) -> Option<TreeId> {
        self.tree_of_provider.get(&provider).copied()
    }

    /// Counts holds, as [`Providers::tree`] does.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Replaces or removes a tree. Returns whether that could alter any candidate.
    pub fn put(&mut self, root: Uuid, tree: Option<Tree>) -> bool {
        let is_root = |id: &TreeId| self.tree(*id).is_some_and(|tree| tree.root() == root);
        let known = self.tree_of(root).filter(is_root);
        let before = known.and_then(|id| self.take(id));
        let Some(tree) = tree.filter(|tree| !tree.providers.is_empty()) else {
            if let Some(id) = known {
                self.index.replace(id, before.as_deref(), None);
                self.vacant.push(id);
            }
            return before.is_some();
        };
        let id = known.or_else(|| self.vacant.pop()).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as TreeId - 1
        });
        self.tree_of_provider.extend(tree.providers.iter().map(|provider| (provider.uuid, id)));
        let after = self.store(id, Arc::new(tree));
        self.index.replace(id, before.as_deref(), Some(&after));
        before.is_none_or(|before| !offer_the_same(&before, &after))
    }

    /// Adds an allocation to what the source has reported, `times` times, which may be -1.
    pub(super) fn charge(&mut self, by_provider: &BTreeMap<Uuid, ProviderAllocation>, times: i64) {
        for (uuid, share) in by_provider {
            self.change_usage(*uuid, |provider| provider.charge(&share.resources, times));
        }
    }

    /// Adds instances that are new on a root provider to what the source has reported.
    pub(super) fn count_arrivals(&mut self, root: Uuid, arrivals: &[Arrival]) {
        self.change_usage(root, |provider| {
            arrivals.iter().for_each(|arrival| sorted::count(&mut provider.consumers, arrival.instance, 1));
            for inventory in &mut provider.inventories {
                let Some(class) = USUAL_CLASSES.iter().position(|usual| **usual == *inventory.class) else { continue };
                inventory.used = arrivals.iter().map(|it| it.amounts[class]).fold(inventory.used, i64::saturating_add);
            }
        });
    }

    fn change_usage(&mut self, uuid: Uuid, change: impl FnOnce(&mut Provider)) {
        let Some(id) = self.tree_of(uuid) else { return };
        let Some(Slot { mut reported, with_holds }) = self.slots[id as usize].take() else { return };
        // Without this second pointer, the tree can be changed in place.
        drop(with_holds);
        Arc::make_mut(&mut reported).providers.iter_mut().find(|provider| provider.uuid == uuid).map(change);
        let tree = self.store(id, reported);
        self.index.recount(id, &tree);
    }

    /// Counts an allocation until it is released, except on providers whose usage already includes the consumer.
    pub fn hold(&mut self, consumer: Uuid, allocation: &Arc<Allocation>) {
        for (uuid, share) in &allocation.by_provider {
            self.holds.entry(*uuid).or_default().entry(consumer).or_default().push(allocation.clone());
            let Some(id) = self.tree_of(*uuid) else { continue };
            let Some(slot) = &mut self.slots[id as usize] else { continue };
            let lacks_it = |provider: &Provider| provider.uuid == *uuid && !includes(provider, consumer);
            if let Some(position) = slot.reported.providers.iter().position(lacks_it) {
                Arc::make_mut(&mut slot.with_holds).providers[position].charge(&share.resources, 1);
                self.index.recount(id, &slot.with_holds);
            }
        }
    }

    /// Takes many holds together, since each tree has to be counted again from its remaining ones.
    pub fn release<'a>(&mut self, holds: impl IntoIterator<Item = (Uuid, &'a Allocation)>) {
        let mut trees = HashSet::default();
        for (consumer, allocation) in holds {
            for (provider, share) in &allocation.by_provider {
                self.remove_hold(*provider, consumer, &share.resources);
                trees.extend(self.tree_of(*provider));
            }
        }
        for id in trees {
            if let Some(slot) = &self.slots[id as usize] {
                let tree = self.store(id, slot.reported.clone());
                self.index.recount(id, &tree);
            }
        }
    }

    fn remove_hold(&mut self, provider: Uuid, consumer: Uuid, resources: &Resources) {
        let Some(consumers) = self.holds.get_mut(&provider) else { return };
        let mut holds = consumers.remove(&consumer).unwrap_or_default();
        if let Some(position) = holds.iter().position(|held| held.by_provider[&provider].resources == *resources) {
            holds.swap_remove(position);
        }
        if !holds.is_empty() {
            consumers.insert(consumer, holds);
        } else if consumers.is_empty() {
            self.holds.remove(&provider);
        }
    }

    fn take(&mut self, id: TreeId) -> Option<Arc<Tree>> {
        let slot = self.slots[id as usize].take()?;
        for provider in &slot.reported.providers {
            // A provider that was re-parented may already be listed under its new tree.
            if self.tree_of(provider.uuid) == Some(id) {
                self.tree_of_provider.remove(&provider.uuid);
            }
        }
        Some(slot.with_holds)
    }

    /// Returns the tree with its holds.
    fn store(&mut self, id: TreeId, reported: Arc<Tree>) -> Arc<Tree> {
        let mut with_holds = reported.clone();
        for (position, provider) in reported.providers.iter().enumerate() {
            let holds = self.holds.get(&provider.uuid).into_iter().flatten();
            for held in holds.filter(|(consumer, _)| !includes(provider, **consumer)).flat_map(|(_, held)| held) {
                Arc::make_mut(&mut with_holds).providers[position]
                    .charge(&held.by_provider[&provider.uuid].resources, 1);
            }
        }
        self.slots[id as usize] = Some(Slot { reported, with_holds: with_holds.clone() });
        with_holds
    }
}

fn includes(provider: &Provider, consumer: Uuid) -> bool {
    provider.consumers.binary_search(&consumer).is_ok()
}

/// Ignores who consumes, so that a hold turning into real usage is no change.
fn offer_the_same(one: &Tree, other: &Tree) -> bool {
    let alike = |(a, b): (&Provider, &Provider)| {
        (a.uuid, a.parent, &a.inventories, &a.traits, &a.aggregates)
            == (b.uuid, b.parent, &b.inventories, &b.traits, &b.aggregates)
    };
    one.providers.len() == other.providers.len() && one.providers.iter().zip(&other.providers).all(alike)
}
