//! The depth-first search for one tree's candidates.
//!
//! Identical groups are placed together: the search decides how many of them each provider serves, never which. So 8
//! groups on 8 devices are one candidate. A `same_subtree` rule is met by first choosing the provider at its top.

use std::ops::{ControlFlow, Range};

use super::compiled::has_trait;
use super::tree_context::{ROOT, TreeContext};

/// The most work spent on one tree, after which it counts as having no further candidate. Trying one provider for
/// one part costs 1, and yielding a candidate [`CANDIDATE_COST`]. That is enough to yield all 12,870 ways to take 8
/// devices of 16, and bounds a hopeless search to some tens of milliseconds.
pub const WORK_LIMIT: usize = 2_000_000;
const CANDIDATE_COST: usize = 100;

/// Is given each candidate, and returns true to accept it and end the search.
pub type Visit<'v> = dyn FnMut(&TreeContext, &[Pick]) -> bool + 'v;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchEnd {
    Found,
    None,
    GaveUp,
}

/// One member serves some of a part's groups.
pub struct Pick {
    pub part: usize,
    pub member: usize,
    pub groups: Range<usize>,
}

type Flow = ControlFlow<SearchEnd>;

#[derive(Default)]
pub struct DepthFirst {
    /// The parts, in the order in which they are placed. A `depth` is a position here.
    order: Vec<usize>,
    /// What the picks leave, by member and then by class.
    left: Vec<i64>,
    /// By member, whether an isolated group has it.
    taken: Vec<bool>,
    /// For each `same_subtree` rule, the member that was chosen as the top of the subtree.
    tops: Vec<Option<usize>>,
    picks: Vec<Pick>,
    work: usize,
}

impl DepthFirst {
    pub fn run(&mut self, tree_context: &TreeContext, visit: &mut Visit) -> SearchEnd {
        let compiled = tree_context.compiled;
        if (0..compiled.parts.len()).any(|part| tree_context.options(part).is_empty()) || !pools_suffice(tree_context) {
            return SearchEnd::None;
        }
        self.order.clear();
        self.order.extend(0..compiled.parts.len());
        // Parts with the fewest options go first, so that other parts do not use up their providers.
        self.order[compiled.unsuffixed_parts..].sort_by_key(|&part| tree_context.options(part).len());
        self.left.clear();
        self.left.extend(tree_context.headrooms.iter().map(|headroom| headroom.room));
        self.taken.clear();
        self.taken.resize(tree_context.members.len(), false);
        self.tops.clear();
        self.tops.resize(compiled.query.same_subtree.len(), None);
        self.picks.clear();
        self.work = 0;
        self.descend(tree_context, 0, visit).break_value().unwrap_or(SearchEnd::None)
    }

    /// Goes on from a state in which the parts before `depth` are placed.
    fn descend(&mut self, tree_context: &TreeContext, depth: usize, visit: &mut Visit) -> Flow {
        if !self.is_promising(tree_context, depth)? {
            return Flow::Continue(());
        }
        if depth < self.order.len() {
            return self.choose_tops(tree_context, depth, visit);
        }
        if visit(tree_context, &self.picks) { Flow::Break(SearchEnd::Found) } else { self.spend(CANDIDATE_COST) }
    }

    /// Whether the picks so far can still lead to a candidate, as far as is cheap to tell. Exact once all are made.
    fn is_promising(&mut self, tree_context: &TreeContext, depth: usize) -> ControlFlow<SearchEnd, bool> {
        let parts = &tree_context.compiled.parts;
        self.spend(parts.len())?;
        let may_use = |member: usize, counts: &dyn Fn(usize) -> bool| {
            self.picks.iter().any(|pick| pick.member == member && counts(pick.part))
                || self.order[depth..].iter().any(|&part| counts(part) && tree_context.options(part).contains(&member))
        };
        let reaches_top = |(rule, top): (usize, &Option<usize>)| {
            top.is_none_or(|top| may_use(top, &|part| parts[part].subtrees.contains(&rule)))
        };
        let promising = may_use(ROOT, &|part| !parts[part].amounts.is_empty())
            && self.tops.iter().enumerate().all(reaches_top)
            && (depth != tree_context.compiled.unsuffixed_parts || self.has_unsuffixed_traits(tree_context));
        if !promising {
            return ControlFlow::Continue(false);
        }
        // Checks that each later suffixed part still fits. The next part is skipped: `choose_tops` counts it anyway.
        if depth == 0 || depth > tree_context.compiled.unsuffixed_parts {
            for later in (depth + 1).max(tree_context.compiled.unsuffixed_parts)..self.order.len() {
                let part = self.order[later];
                if self.capacity(tree_context, part)? < parts[part].count() {
                    return ControlFlow::Continue(false);
                }
            }
        }
        ControlFlow::Continue(true)
    }

    /// Whether the picks, which are those of the unsuffixed group, have its required traits between them.
    fn has_unsuffixed_traits(&self, tree_context: &TreeContext) -> bool {
        let mut required = tree_context.compiled.unsuffixed().into_iter().flat_map(|part| &part.group.required_traits);
        required.all(|name| self.picks.iter().any(|pick| has_trait(tree_context.members[pick.member].provider, name)))
    }

    fn choose_tops(&mut self, tree_context: &TreeContext, depth: usize, visit: &mut Visit) -> Flow {
        let part = self.order[depth];
        let Some(&rule) = tree_context.compiled.parts[part].subtrees.iter().find(|&&rule| self.tops[rule].is_none())
        else {
            let capacity = self.capacity(tree_context, part)?;
            return self.place(tree_context, depth, tree_context.options(part), 0, capacity, visit);
        };
        for top in tree_context.members_for(|part| part.subtrees.contains(&rule)) {
            self.tops[rule] = Some(top);
            self.choose_tops(tree_context, depth, visit)?;
        }
        self.tops[rule] = None;
        Flow::Continue(())
    }

    /// Places a part's groups from number `placed` on. `options` can serve `capacity` of them together.
    fn place(
        &mut self,
        tree_context: &TreeContext,
        depth: usize,
        options: &[usize],
        placed: usize,
        mut capacity: usize,
        visit: &mut Visit,
    ) -> Flow {
        let part = self.order[depth];
        let wanted = tree_context.compiled.parts[part].count() - placed;
        if wanted == 0 {
            return self.descend(tree_context, depth + 1, visit);
        }
        for (position, &member) in options.iter().enumerate() {
            if capacity < wanted {
                break;
            }
            self.spend(1)?;
            let fits = self.fits(tree_context, part, member);
            capacity -= fits;
            for count in (wanted.saturating_sub(capacity).max(1)..=fits.min(wanted)).rev() {
                self.take(tree_context, part, member, count as i64);
                self.picks.push(Pick { part, member, groups: placed..placed + count });
                self.place(tree_context, depth, &options[position + 1..], placed + count, capacity, visit)?;
                self.picks.pop();
                self.take(tree_context, part, member, -(count as i64));
            }
        }
        Flow::Continue(())
    }

    fn capacity(&mut self, tree_context: &TreeContext, part: usize) -> ControlFlow<SearchEnd, usize> {
        self.spend(tree_context.options(part).len())?;
        ControlFlow::Continue(
            tree_context.options(part).iter().map(|&member| self.fits(tree_context, part, member)).sum(),
        )
    }

    /// How many of a part's groups one of its options can still serve.
    fn fits(&self, tree_context: &TreeContext, part: usize, member: usize) -> usize {
        let part = &tree_context.compiled.parts[part];
        let isolated = tree_context.compiled.isolate && part.is_suffixed();
        let is_outside = |&rule: &usize| self.tops[rule].is_some_and(|top| !tree_context.is_under(member, top));
        if (isolated && self.taken[member]) || part.subtrees.iter().any(is_outside) {
            return 0;
        }
        let left = &self.left[member * tree_context.compiled.classes.len()..];
        let most = if isolated { 1 } else { part.count() as i64 };
        part.amounts.iter().fold(most, |most, &(class, amount)| most.min(left[class] / amount)) as usize
    }

    /// Takes the resources for `count` of a part's groups from a member. A negative count returns them.
    fn take(&mut self, tree_context: &TreeContext, part: usize, member: usize, count: i64) {
        let part = &tree_context.compiled.parts[part];
        for &(class, amount) in &part.amounts {
            self.left[member * tree_context.compiled.classes.len() + class] -= amount * count;
        }
        if tree_context.compiled.isolate && part.is_suffixed() {
            self.taken[member] = count > 0;
        }
    }

    fn spend(&mut self, work: usize) -> Flow {
        self.work += work;
        if self.work > WORK_LIMIT { Flow::Break(SearchEnd::GaveUp) } else { Flow::Continue(()) }
    }
}

/// Whether the tree has enough in total for all groups. The search would notice a lack only after trying every way.
fn pools_suffice(tree_context: &TreeContext) -> bool {
    let compiled = tree_context.compiled;
    compiled.parts.len() - compiled.unsuffixed_parts < 2
        || ((0..compiled.classes.len()).all(|class| tree_context.pooled_room(class) >= compiled.total(class))
            && (!compiled.isolate
                || tree_context.members_for(|part| part.is_suffixed()).count() >= compiled.suffixed_groups()))
}
