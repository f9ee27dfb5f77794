//! The queries that Placement answers with 400.
//!
//! Checking them here holds the search in memory to Placement's rules, and keeps any name with a comma, a colon or a
//! `!` in it out of a query string.

use std::collections::BTreeSet;

use crate::model::{CandidateQuery, InvalidQuery, MAX_AMOUNT, Name, RequestGroup};

const MAX_SUFFIX_LENGTH: usize = 64;
const MAX_NAME_LENGTH: usize = 255;

/// The groups that put anything in a query string.
pub fn stated_groups(query: &CandidateQuery) -> impl Iterator<Item = (&str, &RequestGroup)> {
    let nothing = RequestGroup::default();
    query.groups.iter().filter(move |(_, group)| **group != nothing).map(|(suffix, group)| (suffix.as_str(), group))
}

pub fn validate(query: &CandidateQuery) -> Result<(), InvalidQuery> {
    check_traits(&query.root_required, &query.root_forbidden)?;
    if stated_groups(query).all(|(_, group)| group.resources.is_empty()) {
        return Err(InvalidQuery::NoResources);
    }
    for suffixes in &query.same_subtree {
        let is_granular = |suffix: &String| {
            !suffix.is_empty() && query.groups.get(suffix).is_some_and(|group| *group != RequestGroup::default())
        };
        if suffixes.is_empty() || !suffixes.iter().all(is_granular) {
            return Err(InvalidQuery::SameSubtree(suffixes.clone()));
        }
    }
    for (suffix, group) in stated_groups(query) {
        if !is_suffix(suffix) {
            return Err(InvalidQuery::Suffix(suffix.into()));
        }
        if group.resources.is_empty() && !query.same_subtree.iter().flatten().any(|named| named == suffix) {
            return Err(InvalidQuery::GroupWithoutResources(suffix.into()));
        }
        check_resources(group, |class, amount| is_name(class) && amount >= 1)?;
        if group.member_of.iter().any(Vec::is_empty) {
            return Err(InvalidQuery::EmptyMemberOf);
        }
        check_traits(&group.required_traits, &group.forbidden_traits)?;
    }
    if query.group_policy.is_none() && stated_groups(query).filter(|(suffix, _)| !suffix.is_empty()).count() > 1 {
        return Err(InvalidQuery::NoGroupPolicy);
    }
    Ok(())
}

/// The query as Placement would read it if Nova sent it, or why Placement would reject it.
pub(super) fn as_sent_by_nova(mut query: CandidateQuery) -> Result<CandidateQuery, InvalidQuery> {
    trim(&mut query.root_required);
    trim(&mut query.root_forbidden);
    for (suffix, group) in &mut query.groups {
        trim(&mut group.required_traits);
        trim(&mut group.forbidden_traits);
        // Placement allows some groups without resources. But Nova sends them an empty `resources`, which it does not.
        if group.resources.is_empty() {
            return Err(InvalidQuery::GroupWithoutResources(suffix.as_str().into()));
        }
        check_resources(group, |_, amount| amount <= MAX_AMOUNT)?;
    }
    validate(&query)?;
    Ok(query)
}

pub(super) fn is_suffix(text: &str) -> bool {
    text.len() <= MAX_SUFFIX_LENGTH && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn check_resources(group: &RequestGroup, is_valid: impl Fn(&str, i64) -> bool) -> Result<(), InvalidQuery> {
    match group.resources.iter().find(|(class, amount)| !is_valid(class, **amount)) {
        Some((class, &amount)) => Err(InvalidQuery::Resource { class: class.clone(), amount }),
        None => Ok(()),
    }
}

fn check_traits(required: &BTreeSet<Name>, forbidden: &BTreeSet<Name>) -> Result<(), InvalidQuery> {
    if let Some(name) = required.iter().chain(forbidden).find(|name| !is_name(name)) {
        return Err(InvalidQuery::TraitName(name.clone()));
    }
    required.intersection(forbidden).next().map_or(Ok(()), |name| Err(InvalidQuery::TraitConflict(name.clone())))
}

/// Whether a trait or a resource class could have this name.
fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

fn trim(traits: &mut BTreeSet<Name>) {
    if traits.iter().any(|name| name.trim().len() < name.len()) {
        *traits = traits.iter().map(|name| name.trim().into()).collect();
    }
}
