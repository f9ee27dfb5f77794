//! Accepts or rules out most trees from the fleet's indexes alone, without looking at their providers.

use fixedbitset::{Block, FixedBitSet};
use uuid::Uuid;

use super::compiled::{CompiledQuery, Part, has_trait, inventory_of, is_in, missed_aggregates};
use crate::fleet::{Headroom, Index, Providers, TreeHeadroom, TreeId, TreeSet};
use crate::model::Provider;

/// Both are sets of trees.
pub struct Prescreen {
    /// There is a candidate: the root can serve all that sharing providers or child devices do not certainly supply.
    pub certain: FixedBitSet,
    /// Nothing in the indexes rules a candidate out.
    pub possible: FixedBitSet,
}

/// A sharing provider, with one of the aggregates through which it shares.
type Sharing<'a> = (Uuid, &'a Provider);

impl Prescreen {
    pub fn new(providers: &Providers, compiled: &CompiledQuery) -> Self {
        let index = providers.index();
        let (sharers, served) = sharing(providers);
        let mut possible = index.present().clone();
        for name in &compiled.query.root_required {
            possible.intersect_with(at_root(index.with_trait(name)));
        }
        for name in &compiled.query.root_forbidden {
            possible.difference_with(at_root(index.with_trait(name)));
        }
        let mut certain = if compiled.isolate { FixedBitSet::new() } else { possible.clone() };
        // The parts of the unsuffixed group differ only in their resources.
        for part in &compiled.parts[compiled.unsuffixed_parts.saturating_sub(1)..] {
            keep_able_roots(&mut certain, index, part);
            keep_able_trees(&mut possible, index, part, &sharers, &served);
        }
        // A root with no children and no sharing provider must meet every group by itself.
        let mut alone = index.childless().clone();
        alone.difference_with(&served);
        alone.difference_with(&certain);
        possible.difference_with(&alone);

        let saturate = |amount: i64| u32::try_from(amount).unwrap_or(u32::MAX);
        let is_shared =
            |class: usize| sharers.iter().any(|(_, it)| inventory_of(it, compiled.classes[class]).is_some());
        // A candidate must take something from the root. That is certain only if the unsuffixed group asks for a
        // class that no sharing provider has.
        let root_is_used = compiled.parts[..compiled.unsuffixed_parts].iter().any(|part| !is_shared(part.amounts[0].0));
        for class in 0..compiled.classes.len() {
            let (rooms, total) = (index.rooms(compiled.classes[class]), compiled.total(class));
            // Both are capped at `u32::MAX`, like the indexed amounts.
            let in_all = saturate(total);
            let largest = saturate(compiled.parts.iter().map(|part| part.amount(class)).fold(0, i64::max));
            let mut has_room = match is_device_class(compiled, class) {
                true => trees_with(rooms, |room| i64::from(room.singly) >= total),
                false => trees_with(rooms, |room| i64::from(room.at_root) >= total),
            };
            let is_shared = is_shared(class);
            if is_shared && root_is_used {
                has_room.union_with(&supplied(index, compiled, class, &sharers));
            }
            certain.intersect_with(&has_room);
            // The usual case, in which the second pass would change nothing.
            if possible.is_subset(&has_room) {
                continue;
            }
            let mut may_have_room = trees_with(rooms, |room| (room.at_most >= largest) & (room.in_all >= in_all));
            if is_shared {
                may_have_room.union_with(&served);
            }
            possible.intersect_with(&may_have_room);
        }
        Self { certain, possible }
    }
}

/// Works a word of the set at a time, without a branch for each tree.
fn trees_with(rooms: &[TreeHeadroom], test: impl Fn(&TreeHeadroom) -> bool) -> FixedBitSet {
    let word = |rooms: &[TreeHeadroom]| rooms.iter().rev().fold(0, |word, room| word << 1 | Block::from(test(room)));
    FixedBitSet::with_capacity_and_blocks(rooms.len(), rooms.chunks(Block::BITS as usize).map(word))
}

/// Whether a class is asked for as PCI devices are: only by suffixed groups that want one unit and set no other
/// condition. Counting the free units in a tree then decides.
fn is_device_class(compiled: &CompiledQuery, class: usize) -> bool {
    let takes_any_one = |part: &Part| {
        let group = part.group;
        part.is_suffixed()
            && part.amounts[..] == [(class, 1)]
            && part.subtrees.is_empty()
            && (group.required_traits.is_empty() && group.forbidden_traits.is_empty())
            && (group.member_of.is_empty() && group.forbidden_aggregates.is_empty())
    };
    compiled.unsuffixed_parts > 0 && compiled.parts.iter().filter(|part| part.amount(class) > 0).all(takes_any_one)
}

/// The trees for which a sharing provider can serve a class that only the unsuffixed group asks for.
fn supplied(index: &Index, compiled: &CompiledQuery, class: usize, sharers: &[Sharing]) -> FixedBitSet {
    let mut askers = compiled.parts.iter().filter(|part| part.amount(class) > 0);
    let (Some(part), None) = (askers.next(), askers.next()) else { return FixedBitSet::new() };
    let is_able = |sharer: &Provider| {
        !part.is_suffixed()
            && part.in_tree.is_none()
            && inventory_of(sharer, compiled.classes[class])
                .is_some_and(|it| Headroom::of(it).gives(part.amount(class)))
            && missed_aggregates(sharer, part.group).is_none()
            && !part.group.forbidden_aggregates.iter().any(|aggregate| is_in(sharer, aggregate))
            && !part.group.forbidden_traits.iter().any(|name| has_trait(sharer, name))
    };
    let able = sharers.iter().filter(|(_, sharer)| is_able(sharer));
    union(able.map(|(aggregate, _)| anywhere(index.in_aggregate(*aggregate))))
}

/// The sharing providers, and the trees that they serve.
fn sharing(providers: &Providers) -> (Vec<Sharing<'_>>, FixedBitSet) {
    let index = providers.index();
    let (mut sharers, mut served) = (Vec::new(), FixedBitSet::new());
    for aggregate in index.sharing_aggregates() {
        let provider = |&(tree, position): &(TreeId, usize)| providers.tree(tree)?.providers.get(position);
        sharers.extend(index.sharers_in(aggregate).iter().filter_map(provider).map(|sharer| (aggregate, sharer)));
        served.union_with(anywhere(index.in_aggregate(aggregate)));
    }
    (sharers, served)
}

fn keep_able_roots(trees: &mut FixedBitSet, index: &Index, part: &Part) {
    for name in &part.group.required_traits {
        trees.intersect_with(at_root(index.with_trait(name)));
    }
    for name in &part.group.forbidden_traits {
        trees.difference_with(at_root(index.with_trait(name)));
    }
    for any in &part.group.member_of {
        trees.intersect_with(&union(any.iter().map(|aggregate| at_root(index.in_aggregate(*aggregate)))));
    }
    for aggregate in &part.group.forbidden_aggregates {
        trees.difference_with(at_root(index.in_aggregate(*aggregate)));
    }
    if let Some(tree) = part.in_tree {
        trees.intersect_with(&only(tree));
    }
}

fn keep_able_trees(trees: &mut FixedBitSet, index: &Index, part: &Part, sharers: &[Sharing], served: &FixedBitSet) {
    let served_if = |helps: bool| if helps { served } else { &NO_TREES };
    for name in &part.group.required_traits {
        let helped = served_if(sharers.iter().any(|(_, sharer)| has_trait(sharer, name)));
        trees.intersect_with(&union([anywhere(index.with_trait(name)), helped]));
    }
    for any in &part.group.member_of {
        let helped = served_if(sharers.iter().any(|(_, sharer)| missed_aggregates(sharer, part.group).is_none()));
        let members = any.iter().map(|aggregate| anywhere(index.in_aggregate(*aggregate)));
        trees.intersect_with(&union(members.chain([helped])));
    }
    if !part.is_suffixed() {
        for aggregate in &part.group.forbidden_aggregates {
            trees.difference_with(at_root(index.in_aggregate(*aggregate)));
        }
    }
    if let Some(tree) = part.in_tree {
        trees.intersect_with(&union([&only(tree), served_if(part.is_suffixed())]));
    }
}

static NO_TREES: FixedBitSet = FixedBitSet::new();

fn at_root(trees: Option<&TreeSet>) -> &FixedBitSet {
    trees.map_or(&NO_TREES, |trees| &trees.at_root)
}

fn anywhere(trees: Option<&TreeSet>) -> &FixedBitSet {
    trees.map_or(&NO_TREES, |trees| &trees.anywhere)
}

fn union<'a>(sets: impl IntoIterator<Item = &'a FixedBitSet>) -> FixedBitSet {
    let mut union = FixedBitSet::new();
    sets.into_iter().for_each(|set| union.union_with(set));
    union
}

fn only(tree: TreeId) -> FixedBitSet {
    let mut set = FixedBitSet::new();
    set.grow_and_insert(tree as usize);
    set
}
