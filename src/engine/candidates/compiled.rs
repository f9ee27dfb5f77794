//! A query, compiled for the search.

use smallvec::{SmallVec, smallvec};
use uuid::Uuid;

use crate::engine::query::stated_groups;
use crate::fleet::{Providers, TreeId};
use crate::model::{CandidateQuery, Cause, GroupPolicy, Inventory, Name, Provider, Reason, RequestGroup};

#[derive(Clone)]
pub struct CompiledQuery<'a> {
    pub query: &'a CandidateQuery,
    /// Every resource class that is asked for.
    pub classes: Vec<&'a Name>,
    /// Those of the unsuffixed group come first.
    pub parts: Vec<Part<'a>>,
    /// How many parts the unsuffixed group has.
    pub unsuffixed_parts: usize,
    /// `group_policy=isolate`: each suffixed group needs its own provider. False if there are fewer than two.
    pub isolate: bool,
}

/// What must come from a single provider: one resource class of the unsuffixed group, or one suffixed group.
/// Identical suffixed groups share a part, though each may get a different provider.
#[derive(Clone)]
pub struct Part<'a> {
    pub group: &'a RequestGroup,
    pub suffixes: Vec<&'a str>,
    /// Each class, as a position in [`CompiledQuery::classes`], with its amount.
    pub amounts: SmallVec<[(usize, i64); 2]>,
    pub in_tree: Option<TreeId>,
    /// The `same_subtree` rules that name it, by position.
    pub subtrees: SmallVec<[usize; 2]>,
}

impl<'a> CompiledQuery<'a> {
    /// The query must be valid.
    pub fn new(providers: &Providers, query: &'a CandidateQuery) -> Result<Self, Reason> {
        let mut compiled = Self { query, classes: Vec::new(), parts: Vec::new(), unsuffixed_parts: 0, isolate: false };
        for (suffix, group) in stated_groups(query) {
            let part = compiled.part(providers, suffix, group)?;
            if suffix.is_empty() {
                let by_class = part.amounts.iter().map(|&amount| Part { amounts: smallvec![amount], ..part.clone() });
                compiled.parts.splice(0..0, by_class);
                compiled.unsuffixed_parts = part.amounts.len();
            } else if let Some(like) =
                compiled.parts[compiled.unsuffixed_parts..].iter_mut().find(|other| other.is_like(&part))
            {
                like.suffixes.push(suffix);
            } else {
                compiled.parts.push(part);
            }
        }
        compiled.isolate = query.group_policy == Some(GroupPolicy::Isolate) && compiled.suffixed_groups() > 1;
        Ok(compiled)
    }

    pub fn unsuffixed(&self) -> Option<&Part<'a>> {
        self.parts[..self.unsuffixed_parts].first()
    }

    pub fn suffixed_groups(&self) -> usize {
        self.parts[self.unsuffixed_parts..].iter().map(Part::count).sum()
    }

    /// How much of a class all groups ask for together.
    pub fn total(&self, class: usize) -> i64 {
        let totals = self.parts.iter().map(|part| part.amount(class).saturating_mul(part.count() as i64));
        totals.fold(0, i64::saturating_add)
    }

    fn part(&mut self, providers: &Providers, suffix: &'a str, group: &'a RequestGroup) -> Result<Part<'a>, Reason> {
        let unknown = |provider| Reason::never(Cause::UnknownProvider(provider));
        let in_tree = group.in_tree.map(|uuid| providers.tree_of(uuid).ok_or_else(|| unknown(uuid))).transpose()?;
        // Two quirks of Placement's `get_provider_ids_matching`, kept so that asking it gives the same hosts: a group
        // without resources matches only through what it requires, and its `in_tree` need only exist.
        if group.resources.is_empty() && group.required_traits.is_empty() && group.member_of.is_empty() {
            return Err(Reason::never(Cause::GroupRequiresNothing { suffix: suffix.into() }));
        }
        let rules = self.query.same_subtree.iter().enumerate();
        let subtrees = rules.filter(|(_, rule)| rule.iter().any(|named| named == suffix)).map(|(at, _)| at).collect();
        Ok(Part {
            group,
            suffixes: vec![suffix],
            amounts: group.resources.iter().map(|(class, amount)| (self.class(class), *amount)).collect(),
            in_tree: in_tree.filter(|_| !group.resources.is_empty()),
            subtrees,
        })
    }

    fn class(&mut self, name: &'a Name) -> usize {
        self.classes.iter().position(|known| *known == name).unwrap_or_else(|| {
            self.classes.push(name);
            self.classes.len() - 1
        })
    }
}

impl Part<'_> {
    pub fn count(&self) -> usize {
        self.suffixes.len()
    }

    pub fn is_suffixed(&self) -> bool {
        !self.suffixes[0].is_empty()
    }

    pub fn amount(&self, class: usize) -> i64 {
        self.amounts.iter().find(|amount| amount.0 == class).map_or(0, |amount| amount.1)
    }

    /// Whether swapping the two groups' providers could change nothing, for Placement or for a filter.
    fn is_like(&self, other: &Self) -> bool {
        self.group == other.group
            && self.subtrees == other.subtrees
            && pci_request(self.suffixes[0]) == pci_request(other.suffixes[0])
    }
}

/// The groups of a PCI request are called `<its id>-<n>`. Two requests can ask Placement for the same and still
/// differ, for example in their NUMA policy.
fn pci_request(suffix: &str) -> Option<Uuid> {
    Uuid::try_parse(suffix.rsplit_once('-')?.0).ok()
}

pub fn inventory_of<'a>(provider: &'a Provider, class: &Name) -> Option<&'a Inventory> {
    provider.inventories.iter().find(|inventory| inventory.class == *class)
}

pub fn has_trait(provider: &Provider, name: &Name) -> bool {
    provider.traits.binary_search(name).is_ok()
}

pub fn is_in(provider: &Provider, aggregate: &Uuid) -> bool {
    provider.aggregates.binary_search(aggregate).is_ok()
}

/// The first of a group's `member_of` lists that the provider does not satisfy.
pub fn missed_aggregates<'a>(provider: &Provider, group: &'a RequestGroup) -> Option<&'a [Uuid]> {
    group.member_of.iter().map(Vec::as_slice).find(|any| !any.iter().any(|aggregate| is_in(provider, aggregate)))
}
