//! Settles trees from the fleet's columns and bit sets alone, where that is certain.

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::plan::{Part, Plan, has_trait, missed_aggregates};
use crate::fleet::{Bearers, Index, Providers, Room, TreeId};
use crate::model::Provider;

pub struct Verdict {
    /// The root alone serves the whole demand.
    pub certain: bool,
    /// Nothing in the columns rules a candidate out.
    pub possible: bool,
}

pub struct Sieve<'a> {
    /// The trees whose root has the traits and aggregates to serve every group.
    certain: FixedBitSet,
    /// The trees that traits and aggregates do not rule out.
    possible: FixedBitSet,
    /// The trees that some sharing provider serves.
    served: FixedBitSet,
    needs: SmallVec<[Need<'a>; 4]>,
}

struct Need<'a> {
    rooms: &'a [Room],
    total: i64,
    /// The most that one group asks for, saturated as the columns are.
    largest: u32,
    /// Whether any sharing provider has the class.
    shared: bool,
}

impl<'a> Sieve<'a> {
    pub fn new(providers: &'a Providers, plan: &Plan) -> Self {
        let index = providers.index();
        let (sharers, served) = sharing(providers);
        let mut possible = index.present().clone();
        for name in &plan.demand.root_required {
            possible.intersect_with(at_root(index.with_trait(name)));
        }
        for name in &plan.demand.root_forbidden {
            possible.difference_with(at_root(index.with_trait(name)));
        }
        let mut certain = if plan.isolate { FixedBitSet::new() } else { possible.clone() };
        // The parts of the unsuffixed group differ only in their resources.
        for part in &plan.parts[plan.spread.saturating_sub(1)..] {
            keep_able_roots(&mut certain, index, part);
            keep_able_trees(&mut possible, index, part, &sharers, &served);
        }
        // Where the root is all there is, what it cannot do is not possible.
        let mut alone = index.childless().clone();
        alone.difference_with(&served);
        alone.difference_with(&certain);
        possible.difference_with(&alone);

        let need = |(class, name): (usize, &&crate::model::Name)| Need {
            rooms: index.rooms(name),
            total: plan.total(class),
            largest: (plan.parts.iter().map(|part| u32::try_from(part.amount(class)).unwrap_or(u32::MAX)).max())
                .unwrap_or(0),
            shared: sharers.iter().flat_map(|sharer| &sharer.inventories).any(|inventory| inventory.class == **name),
        };
        Self { certain, possible, served, needs: plan.classes.iter().enumerate().map(need).collect() }
    }

    #[inline]
    pub fn judge(&self, tree: TreeId) -> Verdict {
        let tree = tree as usize;
        let mut verdict = Verdict { certain: self.certain.contains(tree), possible: self.possible.contains(tree) };
        for need in &self.needs {
            let room = need.rooms.get(tree).copied().unwrap_or_default();
            verdict.certain &= i64::from(room.at_root) >= need.total;
            verdict.possible &= (room.at_most >= need.largest) | (need.shared && self.served.contains(tree));
        }
        verdict
    }
}

/// The sharing providers, and the trees that they serve.
fn sharing(providers: &Providers) -> (Vec<&Provider>, FixedBitSet) {
    let index = providers.index();
    let (mut sharers, mut served) = (Vec::new(), FixedBitSet::new());
    for aggregate in index.sharing_aggregates() {
        let provider = |&(tree, position): &(TreeId, usize)| providers.tree(tree)?.providers.get(position);
        sharers.extend(index.sharers_in(aggregate).iter().filter_map(provider));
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

fn keep_able_trees(trees: &mut FixedBitSet, index: &Index, part: &Part, sharers: &[&Provider], served: &FixedBitSet) {
    let served_if = |helps: bool| if helps { served } else { &NO_TREES };
    for name in &part.group.required_traits {
        let helped = served_if(sharers.iter().any(|sharer| has_trait(sharer, name)));
        trees.intersect_with(&union([anywhere(index.with_trait(name)), helped]));
    }
    for any in &part.group.member_of {
        let helped = served_if(sharers.iter().any(|sharer| missed_aggregates(sharer, part.group).is_none()));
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

fn at_root(bearers: Option<&Bearers>) -> &FixedBitSet {
    bearers.map_or(&NO_TREES, |bearers| &bearers.at_root)
}

fn anywhere(bearers: Option<&Bearers>) -> &FixedBitSet {
    bearers.map_or(&NO_TREES, |bearers| &bearers.anywhere)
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
