//! The in-memory candidate search in JSON, for the comparison with Placement.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::engine::candidates::Search;
use crate::fleet::{NodeIndex, NodeSummary, Providers};
use crate::model::{
    Allocation, CandidateQuery, GroupPolicy, Inventory, Name, Provider, Reason, RequestGroup, Resources, Tree,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    /// Each with its root first.
    trees: Vec<Vec<ProviderForm>>,
    query: QueryForm,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProviderForm {
    uuid: Uuid,
    parent: Option<Uuid>,
    inventories: BTreeMap<Name, InventoryForm>,
    traits: BTreeSet<Name>,
    aggregates: BTreeSet<Uuid>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InventoryForm {
    total: i64,
    reserved: i64,
    min_unit: i64,
    max_unit: i64,
    step_size: i64,
    allocation_ratio: f64,
    used: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QueryForm {
    groups: IndexMap<String, GroupForm>,
    group_policy: Option<PolicyForm>,
    root_required: BTreeSet<Name>,
    root_forbidden: BTreeSet<Name>,
    same_subtree: Vec<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum PolicyForm {
    None,
    Isolate,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupForm {
    resources: Resources,
    required_traits: BTreeSet<Name>,
    forbidden_traits: BTreeSet<Name>,
    member_of: Vec<Vec<Uuid>>,
    forbidden_aggregates: BTreeSet<Uuid>,
    in_tree: Option<Uuid>,
}

#[derive(Serialize)]
struct TreeAnswer {
    retained: bool,
    candidates: Vec<Allocation>,
    why_not: Option<Reason>,
}

/// Answers a case, `{"trees": ..., "query": ...}`, with all that the search says of each tree, by its root.
pub fn answer(case: &str) -> serde_json::Result<serde_json::Value> {
    let Case { trees, query } = serde_json::from_str(case)?;
    let roots: Vec<Uuid> = trees.iter().filter_map(|tree| Some(tree.first()?.uuid)).collect();
    let mut providers = Providers::default();
    for (root, tree) in roots.iter().zip(trees.into_iter().filter(|tree| !tree.is_empty())) {
        providers.put(*root, Some(Tree { providers: tree.into_iter().map(Provider::from).collect() }));
    }
    let query = CandidateQuery::from(query);
    let search = Search::new(&providers, &query);
    let summaries: Vec<_> =
        roots.iter().map(|root| NodeSummary { tree: providers.tree_of(*root), ..NodeSummary::default() }).collect();
    let mut retained: Vec<NodeIndex> = (0..summaries.len() as NodeIndex).collect();
    search.retain(&mut retained, &summaries);

    let answer_for = |host: usize| {
        let candidates = all_candidates(&search, &providers, roots[host]);
        let retained = retained.contains(&(host as NodeIndex));
        (
            roots[host],
            TreeAnswer { retained, candidates, why_not: (!retained).then(|| search.why_not(summaries[host].tree)) },
        )
    };
    serde_json::to_value((0..roots.len()).map(answer_for).collect::<BTreeMap<_, _>>())
}

pub(crate) fn all_candidates(search: &Search, providers: &Providers, root: Uuid) -> Vec<Allocation> {
    let mut candidates = Vec::new();
    if let Some(tree) = providers.tree_of(root) {
        search.find(tree, &mut |candidate| {
            candidates.push(candidate.clone());
            false
        });
    }
    candidates
}

impl From<ProviderForm> for Provider {
    fn from(form: ProviderForm) -> Self {
        let inventory = |(class, form)| {
            let InventoryForm { total, reserved, min_unit, max_unit, step_size, allocation_ratio, used } = form;
            Inventory { class, total, reserved, min_unit, max_unit, step_size, allocation_ratio, used }
        };
        Self {
            uuid: form.uuid,
            parent: form.parent,
            inventories: form.inventories.into_iter().map(inventory).collect(),
            traits: form.traits.into_iter().collect(),
            aggregates: form.aggregates.into_iter().collect(),
            ..Self::default()
        }
    }
}

impl From<QueryForm> for CandidateQuery {
    fn from(form: QueryForm) -> Self {
        let group = |(suffix, form)| {
            let GroupForm { resources, required_traits, forbidden_traits, member_of, forbidden_aggregates, in_tree } =
                form;
            (
                suffix,
                RequestGroup { resources, required_traits, forbidden_traits, member_of, forbidden_aggregates, in_tree },
            )
        };
        Self {
            groups: form.groups.into_iter().map(group).collect(),
            group_policy: form.group_policy.map(|policy| match policy {
                PolicyForm::None => GroupPolicy::None,
                PolicyForm::Isolate => GroupPolicy::Isolate,
            }),
            root_required: form.root_required,
            root_forbidden: form.root_forbidden,
            same_subtree: form.same_subtree,
            limit: None,
        }
    }
}
