//! The parts of a query that are cheap to check in Placement.

use std::collections::BTreeSet;

use crate::fleet::{Providers, TreeSet};
use crate::model::{CandidateQuery, Name, Need};

/// A query may have hundreds, and the scarcest few rule out nearly all that the rest would.
const MOST_NEEDS: usize = 8;

/// Those that the fewest trees meet come first. A tree that meets them all may still have no candidate.
pub fn scarcest_needs(providers: &Providers, query: &CandidateQuery) -> Vec<Need> {
    let mut needs: BTreeSet<_> = query.root_required.iter().cloned().map(Need::Trait).collect();
    for group in query.groups.values().filter(|group| !group.resources.is_empty()) {
        needs.extend(group.resources.iter().map(|(class, &amount)| Need::Room { class: class.clone(), amount }));
        needs.extend(group.required_traits.iter().cloned().map(Need::Trait));
        needs.extend(group.member_of.iter().cloned().map(Need::MemberOf));
    }
    let index = providers.index();
    let count = |trees: Option<&TreeSet>| trees.map_or(0, |trees| trees.anywhere.count_ones(..));
    let mut needs: Vec<_> = needs.into_iter().collect();
    needs.sort_by_cached_key(|need| match need {
        Need::Room { class, amount } => trees_with_room(providers, class, *amount),
        Need::Trait(name) => count(index.with_trait(name)),
        Need::MemberOf(any) => any.iter().map(|aggregate| count(index.in_aggregate(*aggregate))).sum(),
    });
    needs.truncate(MOST_NEEDS);
    needs
}

/// A class and an amount of it that the query needs from one provider, and that none has free.
pub fn lacking_amount(providers: &Providers, query: &CandidateQuery) -> Option<(Name, i64)> {
    let mut amounts = query.groups.values().flat_map(|group| &group.resources);
    let (class, amount) = amounts.find(|(class, amount)| trees_with_room(providers, class, **amount) == 0)?;
    Some((class.clone(), *amount))
}

fn trees_with_room(providers: &Providers, class: &Name, amount: i64) -> usize {
    providers.index().rooms(class).iter().filter(|room| i64::from(room.at_most) >= amount).count()
}
