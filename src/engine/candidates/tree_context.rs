//! One tree, prepared for the search: its own and its sharing providers, and which of them can serve each part.

use std::ops::Range;

use uuid::Uuid;

use super::compiled::{CompiledQuery, Part, has_trait, inventory_of, is_in, missed_aggregates};
use super::search::{DepthFirst, Pick, SearchEnd, Visit};
use crate::fleet::{Headroom, Providers, TreeId};
use crate::model::{Allocation, Inventory, Name, Provider};

/// The root's position in [`TreeContext::members`].
pub const ROOT: usize = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    Real,
    /// As if nothing were allocated, and no inventory were wholly reserved.
    Empty,
}

/// A provider of the tree, or a sharing provider that serves it.
#[derive(Clone, Copy)]
pub struct TreeProvider<'a> {
    pub provider: &'a Provider,
    pub tree: TreeId,
}

/// Why a provider may not serve a part, however much it has free.
#[derive(Clone, Copy)]
pub enum Mismatch<'a> {
    OtherTree,
    Outside(&'a [Uuid]),
    Inside(Uuid),
    Has(&'a Name),
    Lacks(&'a Name),
}

/// One context serves tree after tree, so that its buffers are allocated once.
pub struct TreeContext<'a> {
    pub providers: &'a Providers,
    pub compiled: &'a CompiledQuery<'a>,
    pub usage: Usage,
    pub members: Vec<TreeProvider<'a>>,
    /// By member, then by class.
    pub headrooms: Vec<Headroom>,
    options: Vec<usize>,
    options_of_part: Vec<Range<usize>>,
    depth_first: DepthFirst,
}

impl<'a> TreeContext<'a> {
    pub fn new(providers: &'a Providers, compiled: &'a CompiledQuery<'a>, usage: Usage) -> Self {
        let (members, headrooms, options, options_of_part, depth_first) = Default::default();
        Self { providers, compiled, usage, members, headrooms, options, options_of_part, depth_first }
    }

    /// Ignores `root_required`, which the prescreen has already applied in full.
    pub fn has_candidate(&mut self, tree: TreeId) -> bool {
        self.load(tree) && self.enumerate(&mut |_, _| true) == SearchEnd::Found
    }

    /// Passes the tree's candidates to `visit` until it accepts one.
    pub fn search(&mut self, tree: TreeId, visit: &mut Visit) -> SearchEnd {
        let query = self.compiled.query;
        let suits = |root: &Provider| {
            query.root_required.iter().all(|name| has_trait(root, name))
                && !query.root_forbidden.iter().any(|name| has_trait(root, name))
        };
        if self.load(tree) && suits(self.members[ROOT].provider) { self.enumerate(visit) } else { SearchEnd::None }
    }

    pub fn enumerate(&mut self, visit: &mut Visit) -> SearchEnd {
        let mut depth_first = std::mem::take(&mut self.depth_first);
        let end = depth_first.run(self, visit);
        self.depth_first = depth_first;
        end
    }

    /// Replaces the members and their options with those of this tree. Returns false if there is no such tree.
    pub fn load(&mut self, id: TreeId) -> bool {
        let Some(tree) = self.providers.tree(id) else { return false };
        self.members.clear();
        self.members.extend(tree.providers.iter().map(|provider| TreeProvider { provider, tree: id }));
        if self.providers.index().sharing_aggregates().len() > 0 {
            tree.providers.iter().flat_map(|provider| &provider.aggregates).for_each(|it| self.add_sharers(*it));
        }
        self.count_headrooms();
        self.options.clear();
        self.options_of_part.clear();
        for part in &self.compiled.parts {
            let start = self.options.len();
            for member in 0..self.members.len() {
                let has_room = part.amounts.iter().all(|&(class, amount)| self.headroom(member, class).gives(amount));
                if has_room && self.mismatch(member, part).is_none() {
                    self.options.push(member);
                }
            }
            self.options_of_part.push(start..self.options.len());
        }
        true
    }

    /// The members that could serve a part if it were the only one, in order.
    pub fn options(&self, part: usize) -> &[usize] {
        &self.options[self.options_of_part[part].clone()]
    }

    pub fn headroom(&self, member: usize, class: usize) -> &Headroom {
        &self.headrooms[member * self.compiled.classes.len() + class]
    }

    pub fn inventory(&self, member: usize, class: usize) -> Option<&'a Inventory> {
        inventory_of(self.members[member].provider, self.compiled.classes[class])
    }

    /// A suffixed group looks at its provider alone. For the unsuffixed group the root's aggregates span its tree, and
    /// required traits may be on any of the providers used, which the search checks.
    pub fn mismatch(&self, member: usize, part: &Part<'a>) -> Option<Mismatch<'a>> {
        let (TreeProvider { provider, tree }, root, group) = (self.members[member], self.members[ROOT], part.group);
        let is_unsuffixed = !part.is_suffixed();
        if part.in_tree.is_some_and(|wanted| wanted != tree || (is_unsuffixed && wanted != root.tree)) {
            return Some(Mismatch::OtherTree);
        }
        if let Some(missed) = missed_aggregates(provider, group) {
            let inherits = is_unsuffixed && tree == root.tree && missed_aggregates(root.provider, group).is_none();
            if !inherits {
                return Some(Mismatch::Outside(missed));
            }
        }
        let is_inside =
            |aggregate: &&Uuid| is_in(provider, aggregate) || (is_unsuffixed && is_in(root.provider, aggregate));
        if let Some(aggregate) = group.forbidden_aggregates.iter().find(is_inside) {
            return Some(Mismatch::Inside(*aggregate));
        }
        if let Some(name) = group.forbidden_traits.iter().find(|name| has_trait(provider, name)) {
            return Some(Mismatch::Has(name));
        }
        group.required_traits.iter().find(|name| !is_unsuffixed && !has_trait(provider, name)).map(Mismatch::Lacks)
    }

    /// Whether `member` is `top` or descends from it.
    pub fn is_under(&self, member: usize, top: usize) -> bool {
        let (TreeProvider { mut provider, tree }, top) = (self.members[member], self.members[top]);
        let Some(family) = self.providers.tree(tree).filter(|_| tree == top.tree) else { return false };
        // Bounded, since parents that form a cycle must not hang the search.
        for _ in &family.providers {
            if provider.uuid == top.provider.uuid {
                return true;
            }
            let parent = provider.parent.and_then(|uuid| family.providers.iter().find(|it| it.uuid == uuid));
            let Some(parent) = parent else { break };
            provider = parent;
        }
        false
    }

    /// The room for a class on all the providers that may serve it.
    pub fn pooled_room(&self, class: usize) -> i64 {
        let members = self.members_for(|part| part.amount(class) > 0);
        members.map(|member| self.headroom(member, class).room).fold(0, i64::saturating_add)
    }

    /// The members that are an option for any of some parts.
    pub fn members_for(&self, wanted: impl Fn(&Part) -> bool) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(move |member| {
            let mut parts = self.compiled.parts.iter().enumerate();
            parts.any(|(at, part)| wanted(part) && self.options(at).binary_search(member).is_ok())
        })
    }

    pub fn allocation(&self, picks: &[Pick]) -> Allocation {
        let mut allocation = Allocation::default();
        for pick in picks {
            let (part, uuid) = (&self.compiled.parts[pick.part], self.members[pick.member].provider.uuid);
            for &(class, amount) in &part.amounts {
                let resources = &mut allocation.by_provider.entry(uuid).or_default().resources;
                *resources.entry(self.compiled.classes[class].clone()).or_default() +=
                    amount * pick.groups.len() as i64;
            }
            for suffix in &part.suffixes[pick.groups.clone()] {
                let providers = allocation.mappings.entry((*suffix).to_owned()).or_default();
                if let Err(position) = providers.binary_search(&uuid) {
                    providers.insert(position, uuid);
                }
            }
        }
        allocation
    }

    fn add_sharers(&mut self, aggregate: Uuid) {
        for &(tree, position) in self.providers.index().sharers_in(aggregate) {
            let Some(provider) = self.providers.tree(tree).and_then(|it| it.providers.get(position)) else { continue };
            if !self.members.iter().any(|member| member.provider.uuid == provider.uuid) {
                self.members.push(TreeProvider { provider, tree });
            }
        }
    }

    fn count_headrooms(&mut self) {
        let classes = &self.compiled.classes;
        self.headrooms.clear();
        self.headrooms.resize(self.members.len() * classes.len(), Headroom::default());
        for (member, headrooms) in self.members.iter().zip(self.headrooms.chunks_mut(classes.len())) {
            for inventory in &member.provider.inventories {
                let Some(class) = classes.iter().position(|class| **class == inventory.class) else { continue };
                headrooms[class] = match self.usage {
                    Usage::Real => Headroom::of(inventory),
                    Usage::Empty => Headroom::of(&inventory.emptied()),
                };
            }
        }
    }
}
