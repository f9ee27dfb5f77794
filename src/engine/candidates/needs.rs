//! The parts of a query that are cheap to check in Placement's tables.

use std::collections::BTreeSet;

use crate::fleet::{Providers, TreeSet};
use crate::model::{CandidateQuery, Need};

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
        Need::Room { class, amount } => index.rooms(class).iter().filter(|it| i64::from(it.at_most) >= *amount).count(),
        Need::Trait(name) => count(index.with_trait(name)),
        Need::MemberOf(any) => any.iter().map(|aggregate| count(index.in_aggregate(*aggregate))).sum(),
    });
    needs.truncate(MOST_NEEDS);
    needs
}
