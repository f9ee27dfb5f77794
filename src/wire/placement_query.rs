//! Writes a `CandidateQuery` as the query string of `GET /allocation_candidates` 1.36.

use std::collections::BTreeSet;

use crate::model::{CandidateQuery, GroupPolicy, Name};

impl CandidateQuery {
    /// Keys and values in Nova's order, not yet percent-encoded. The translation has already refused any name that
    /// holds one of the query's separators.
    pub fn query_pairs(&self) -> Vec<(String, String)> {
        let mut pairs = Vec::new();
        let mut add = |key: &str, suffix: &str, value: String| {
            if !value.is_empty() {
                pairs.push((format!("{key}{suffix}"), value));
            }
        };

        if let Some(limit) = self.limit {
            add("limit", "", limit.to_string());
        }
        match self.group_policy {
            Some(GroupPolicy::None) => add("group_policy", "", "none".into()),
            Some(GroupPolicy::Isolate) => add("group_policy", "", "isolate".into()),
            None => {}
        }
        add("root_required", "", traits(&self.root_required, &self.root_forbidden));
        for suffixes in &self.same_subtree {
            add("same_subtree", "", sorted_list(suffixes));
        }
        for (suffix, group) in &self.groups {
            let amounts = group.resources.iter().map(|(class, amount)| format!("{class}:{amount}"));
            add("resources", suffix, sorted_list(amounts));
            add("required", suffix, traits(&group.required_traits, &group.forbidden_traits));
            for alternatives in &group.member_of {
                add("member_of", suffix, format!("in:{}", sorted_list(alternatives)));
            }
            if !group.forbidden_aggregates.is_empty() {
                add("member_of", suffix, format!("!in:{}", sorted_list(&group.forbidden_aggregates)));
            }
            if let Some(root) = group.in_tree {
                add("in_tree", suffix, root.to_string());
            }
        }
        pairs.sort_unstable();
        pairs
    }
}

fn sorted_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.sort_unstable();
    items.join(",")
}

fn traits(required: &BTreeSet<Name>, forbidden: &BTreeSet<Name>) -> String {
    let forbidden = forbidden.iter().map(|name| format!("!{name}"));
    required.iter().map(Name::to_string).chain(forbidden).collect::<Vec<_>>().join(",")
}
