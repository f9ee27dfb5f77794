//! Placement's checks of a query. Making them here means that candidates worked out in memory obey them too, and that
//! no name with a comma, colon or `!` in it ever reaches a query string.

use std::collections::BTreeSet;

use crate::model::{CandidateQuery, MAX_AMOUNT, Name, RequestGroup};

/// The query as Placement would read it, or `None` if Placement would reject it.
pub fn well_formed(mut query: CandidateQuery) -> Option<CandidateQuery> {
    trim(&mut query.root_required);
    trim(&mut query.root_forbidden);
    for group in query.groups.values_mut() {
        trim(&mut group.required_traits);
        trim(&mut group.forbidden_traits);
    }

    let is_group = |suffix: &String| !suffix.is_empty() && query.groups.contains_key(suffix);
    let sound = !query.groups.is_empty()
        && query.groups.iter().all(|(suffix, group)| is_suffix(suffix) && is_sound(group))
        && are_consistent(&query.root_required, &query.root_forbidden)
        && query.same_subtree.iter().all(|suffixes| !suffixes.is_empty() && suffixes.iter().all(is_group))
        && (query.group_policy.is_some() || query.groups.keys().filter(|suffix| !suffix.is_empty()).count() <= 1);
    sound.then_some(query)
}

pub fn is_suffix(text: &str) -> bool {
    text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
}

/// Nova sends `resources` for every group, and Placement rejects an empty one.
fn is_sound(group: &RequestGroup) -> bool {
    !group.resources.is_empty()
        && group.resources.iter().all(|(class, amount)| is_symbol(class) && (1..=MAX_AMOUNT).contains(amount))
        && are_consistent(&group.required_traits, &group.forbidden_traits)
        && group.member_of.iter().all(|alternatives| !alternatives.is_empty())
}

fn are_consistent(required: &BTreeSet<Name>, forbidden: &BTreeSet<Name>) -> bool {
    required.iter().chain(forbidden).all(|name| is_symbol(name)) && required.is_disjoint(forbidden)
}

/// Whether a trait or a resource class could have this name.
fn is_symbol(name: &str) -> bool {
    (1..=255).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

fn trim(traits: &mut BTreeSet<Name>) {
    if traits.iter().any(|name| name.trim().len() < name.len()) {
        *traits = traits.iter().map(|name| name.trim().into()).collect();
    }
}
