//! The queries that Placement answers with 400.

use std::collections::BTreeSet;

use crate::model::{CandidateQuery, Name, Reason, RequestGroup};

const MAX_SUFFIX_LENGTH: usize = 64;

/// The groups that put anything in a query string.
pub fn stated_groups(query: &CandidateQuery) -> impl Iterator<Item = (&str, &RequestGroup)> {
    let nothing = RequestGroup::default();
    query.groups.iter().filter(move |(_, group)| **group != nothing).map(|(suffix, group)| (suffix.as_str(), group))
}

pub fn validate(query: &CandidateQuery) -> Result<(), Reason> {
    find_fault(query).map_err(|fault| Reason::never(format!("Placement refuses a query that {fault}")))
}

fn find_fault(query: &CandidateQuery) -> Result<(), String> {
    check_traits(&query.root_required, &query.root_forbidden)?;
    if stated_groups(query).all(|(_, group)| group.resources.is_empty()) {
        return Err("asks for no resources".into());
    }
    for suffixes in &query.same_subtree {
        let is_granular = |suffix: &String| {
            !suffix.is_empty() && query.groups.get(suffix).is_some_and(|group| *group != RequestGroup::default())
        };
        if suffixes.is_empty() || !suffixes.iter().all(is_granular) {
            return Err(format!("has same_subtree={suffixes:?}, which must name suffixed groups"));
        }
    }
    for (suffix, group) in stated_groups(query) {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if suffix.len() > MAX_SUFFIX_LENGTH || !suffix.bytes().all(is_allowed) {
            return Err(format!("has the group suffix {suffix:?}"));
        }
        if group.resources.is_empty() && !query.same_subtree.iter().flatten().any(|named| named == suffix) {
            return Err(format!("has a group {suffix:?} with no resources and no same_subtree"));
        }
        if let Some((class, amount)) = group.resources.iter().find(|(class, amount)| **amount < 1 || !is_name(class)) {
            return Err(format!("asks for {amount} of {class:?}"));
        }
        if group.member_of.iter().any(Vec::is_empty) {
            return Err("has an empty member_of".into());
        }
        check_traits(&group.required_traits, &group.forbidden_traits)?;
    }
    if query.group_policy.is_none() && stated_groups(query).filter(|(suffix, _)| !suffix.is_empty()).count() > 1 {
        return Err("has several suffixed groups and no group_policy".into());
    }
    Ok(())
}

fn check_traits(required: &BTreeSet<Name>, forbidden: &BTreeSet<Name>) -> Result<(), String> {
    if let Some(name) = required.iter().chain(forbidden).find(|name| !is_name(name)) {
        return Err(format!("names the trait {name:?}"));
    }
    required.intersection(forbidden).next().map_or(Ok(()), |name| Err(format!("both requires and forbids {name}")))
}

/// Whether a trait or resource class could be called so.
fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
}
