//! The search against trying every provider for every group.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::engine::candidates::scarcest_needs;
use crate::model::Need;

const CLASSES: [&str; 3] = ["A", "B", "C"];
const TRAITS: [&str; 2] = ["X", "Y"];
const SHARING: &str = "MISC_SHARES_VIA_AGGREGATE";

fn some<T, C: FromIterator<T>>(rng: &mut Rng, items: impl IntoIterator<Item = T>, chance: f32) -> C {
    items.into_iter().filter(|_| rng.f32() < chance).collect()
}

fn any_tree(rng: &mut Rng, root: u128) -> Vec<Provider> {
    let any_provider = |number: u128| {
        let mut traits: Vec<_> = some(rng, TRAITS, 0.5);
        traits.extend((rng.f32() < 0.2).then_some(SHARING));
        let mut made = provider(number, (number > root).then(|| rng.u128(root..number)), &[], &traits);
        made.aggregates = some(rng, [id(7), id(8)], 0.4);
        for class in some::<_, Vec<_>>(rng, CLASSES, 0.7) {
            let mut unit = || if rng.f32() < 0.07 { 2 } else { 1 };
            let (min_unit, step_size, max_unit) = (unit(), unit(), rng.i64(1..9));
            let headroom = inventory(class, rng.i64(1..7));
            made.inventories.push(Inventory { min_unit, step_size, max_unit, used: rng.i64(0..3), ..headroom });
        }
        made
    };
    (root..=root + root % 4).map(any_provider).collect()
}

fn any_group(rng: &mut Rng, roots: &[u128]) -> RequestGroup {
    let classes: Vec<_> = (0..rng.usize(1..3)).map(|_| (CLASSES[rng.usize(..3)], rng.i64(1..3))).collect();
    let mut made = group(&classes, &some::<_, Vec<_>>(rng, ["X"], 0.15));
    made.forbidden_traits = some(rng, ["Y".into()], 0.1);
    made.member_of = some(rng, [vec![id(7)], vec![id(7), id(8)]], 0.08);
    made.forbidden_aggregates = some(rng, [id(8)], 0.07);
    made.in_tree = (rng.f32() < 0.07).then(|| id(roots[rng.usize(..roots.len())]));
    made
}

fn any_query(rng: &mut Rng, roots: &[u128]) -> CandidateQuery {
    let mut query = CandidateQuery::default();
    for suffix in some::<_, Vec<_>>(rng, ["1", "", "2", "3"], 0.55) {
        let like = query.groups.get("1").filter(|_| rng.bool()).cloned();
        query.groups.insert(suffix.into(), like.unwrap_or_else(|| any_group(rng, roots)));
    }
    if rng.f32() < 0.15 {
        query.groups.insert("_top".into(), group(&[], &["X"]));
        query.same_subtree.push(vec!["_top".into()]);
    }
    query.same_subtree.extend((rng.f32() < 0.3).then(Vec::new));
    for rule in &mut query.same_subtree {
        rule.extend(some::<_, Vec<_>>(rng, query.groups.keys().filter(|it| it.len() == 1).cloned(), 0.7));
    }
    query.same_subtree.retain(|rule| !rule.is_empty());
    query.group_policy = Some(if rng.f32() < 0.3 { GroupPolicy::Isolate } else { GroupPolicy::None });
    query.root_required = some(rng, ["X".into()], 0.1);
    query.root_forbidden = some(rng, ["Y".into()], 0.1);
    query
}

/// A provider, and the root of its tree.
type Placed<'a> = (&'a Provider, &'a Provider);

fn can_give(provider: &Provider, class: &str, amount: i64) -> bool {
    provider.inventories.iter().filter(|it| &*it.class == class).any(|it| {
        (it.min_unit..=it.max_unit).contains(&amount) && amount % it.step_size == 0 && it.used + amount <= it.total
    })
}

fn may_serve((provider, its_root): Placed, root: &Provider, suffix: &str, group: &RequestGroup) -> bool {
    let is_member = |it: &Provider| group.member_of.iter().all(|any| any.iter().any(|a| it.aggregates.contains(a)));
    let is_barred = |it: &Provider| group.forbidden_aggregates.iter().any(|a| it.aggregates.contains(a));
    let is_own = its_root.uuid == root.uuid;
    let by_kind = if suffix.is_empty() {
        (is_member(provider) || (is_own && is_member(root))) && !is_barred(root) && (is_own || group.in_tree.is_none())
    } else {
        is_member(provider)
    };
    by_kind
        && !is_barred(provider)
        && group.in_tree.is_none_or(|wanted| wanted == its_root.uuid)
        && group.forbidden_traits.iter().all(|name| !provider.traits.contains(name))
}

fn every_candidate(trees: &[Vec<Provider>], tree: &[Provider], query: &CandidateQuery) -> Vec<Allocation> {
    let all: Vec<Placed> = trees.iter().flat_map(|tree| tree.iter().map(|it| (it, &tree[0]))).collect();
    let find = |uuid: &Uuid| all.iter().find(|it| it.0.uuid == *uuid).unwrap().0;
    let is_shared = |it: &Provider| {
        it.traits.contains(&SHARING.into())
            && tree.iter().flat_map(|own| &own.aggregates).any(|aggregate| it.aggregates.contains(aggregate))
    };
    let root = &tree[0];
    let mut found = vec![Allocation::default()];
    for (suffix, group) in &query.groups {
        let amounts: Vec<_> = group.resources.iter().collect();
        for piece in if suffix.is_empty() { amounts.chunks(1).collect() } else { vec![&amounts[..]] } {
            let able = all.iter().filter(|it| {
                (it.1.uuid == root.uuid || is_shared(it.0))
                    && may_serve(**it, root, suffix, group)
                    && piece.iter().all(|(class, amount)| can_give(it.0, class, **amount))
            });
            let extend = |mut allocation: Allocation, uuid: Uuid| {
                for &(class, amount) in piece {
                    *allocation.by_provider.entry(uuid).or_default().resources.entry(class.clone()).or_default() +=
                        amount;
                }
                let mapped = allocation.mappings.entry(suffix.clone()).or_default();
                *mapped = mapped.iter().copied().chain([uuid]).collect::<BTreeSet<_>>().into_iter().collect();
                allocation
            };
            found = able.flat_map(|it| found.iter().map(|so_far| extend(so_far.clone(), it.0.uuid))).collect();
        }
    }
    let is_under = |low: &Uuid, top| std::iter::successors(Some(*low), |it| find(it).parent).any(|it| it == top);
    found.retain(|Allocation { by_provider, mappings }| {
        let suffixed: Vec<_> = mappings.iter().filter(|it| !it.0.is_empty()).map(|it| it.1[0]).collect();
        by_provider.contains_key(&root.uuid)
            && query.root_required.iter().all(|name| root.traits.contains(name))
            && query.root_forbidden.iter().all(|name| !root.traits.contains(name))
            && by_provider
                .iter()
                .all(|(uuid, it)| it.resources.iter().all(|(class, n)| can_give(find(uuid), class, *n)))
            && query.groups.iter().all(|(suffix, group)| {
                group
                    .required_traits
                    .iter()
                    .all(|name| mappings[suffix].iter().any(|it| find(it).traits.contains(name)))
            })
            && (query.group_policy != Some(GroupPolicy::Isolate)
                || BTreeSet::from_iter(&suffixed).len() == suffixed.len())
            && query
                .same_subtree
                .iter()
                .all(|rule| rule.iter().any(|top| rule.iter().all(|low| is_under(&mappings[low][0], mappings[top][0]))))
    });
    found
}

/// The same for candidates that differ only by swapping identical groups.
fn canonical(query: &CandidateQuery, candidate: &Allocation) -> impl Ord + std::fmt::Debug + use<> {
    let traits_of = |suffix: &String| {
        let rules: Vec<_> = query.same_subtree.iter().map(|rule| rule.contains(suffix)).collect();
        (suffix.is_empty(), &query.groups[suffix], rules)
    };
    let first_like = |suffix| query.groups.keys().position(|other| traits_of(other) == traits_of(suffix));
    let mut mappings: Vec<_> = candidate.mappings.iter().map(|(suffix, it)| (first_like(suffix), it.clone())).collect();
    mappings.sort();
    (candidate.by_provider.iter().map(|(uuid, share)| (*uuid, share.resources.clone())).collect::<Vec<_>>(), mappings)
}

#[test]
fn the_search_finds_what_brute_force_finds() {
    let (mut served, mut full, mut unfit) = (0, 0, 0);
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let roots = [100, 202, 303];
        let mut trees = roots.map(|root| any_tree(rng, root));
        // As in real clouds, where hosts keep their CPUs to themselves.
        if rng.bool() {
            let sharers = trees.iter_mut().flatten().filter(|it| it.traits.contains(&SHARING.into()));
            sharers.for_each(|it| it.inventories.retain(|inventory| &*inventory.class != CLASSES[0]));
        }
        let mut emptied = trees.clone();
        emptied.iter_mut().flatten().flat_map(|it| &mut it.inventories).for_each(|it| it.used = 0);
        let (providers, query) = (providers(&trees), any_query(rng, &roots));
        let search = Search::new(&providers, &query);
        for (tree, id) in trees.iter().zip(0..) {
            let expected: BTreeSet<_> =
                every_candidate(&trees, tree, &query).iter().map(|it| canonical(&query, it)).collect();
            let mut found: Vec<_> = all_candidates(&search, id).iter().map(|it| canonical(&query, it)).collect();
            found.sort();
            assert_eq!(found, Vec::from_iter(expected), "seed {seed}, tree {id}");
            assert_eq!(is_retained(&search, id), !found.is_empty(), "seed {seed}, tree {id}");
            if found.is_empty() {
                let can_never_fit = every_candidate(&emptied, &emptied[id as usize], &query).is_empty();
                assert_eq!(search.why_not(Some(id)).permanent, can_never_fit, "seed {seed}, tree {id}");
                *(if can_never_fit { &mut unfit } else { &mut full }) += 1;
            } else {
                served += 1;
            }
        }
    }
    assert!(served.min(full).min(unfit) > 200, "{served} served, {full} full, {unfit} unfit");
}

fn meets(tree: &[Provider], need: &Need) -> bool {
    tree.iter().any(|provider| match need {
        Need::Room { class, amount } => can_give(provider, class, *amount),
        Need::Trait(name) => provider.traits.contains(name),
        Need::MemberOf(any) => any.iter().any(|aggregate| provider.aggregates.contains(aggregate)),
    })
}

#[test]
fn a_tree_with_a_candidate_meets_every_need_that_no_sharing_tree_meets() {
    let (mut served, mut ruled_out) = (0, 0);
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let roots = [100, 202, 303];
        let trees = roots.map(|root| any_tree(rng, root));
        let query = any_query(rng, &roots);
        let sharing: Vec<_> = trees.iter().filter(|tree| meets(tree, &Need::Trait(SHARING.into()))).collect();
        let mut needs = scarcest_needs(&providers(&trees), &query);
        needs.retain(|need| !sharing.iter().any(|tree| meets(tree, need)));
        for tree in &trees {
            let is_possible = needs.iter().all(|need| meets(tree, need));
            let has_candidate = !every_candidate(&trees, tree, &query).is_empty();
            assert!(is_possible || !has_candidate, "seed {seed}");
            served += usize::from(has_candidate && !needs.is_empty());
            ruled_out += usize::from(!is_possible);
        }
    }
    assert!(served.min(ruled_out) > 100, "{served} served, {ruled_out} ruled out");
}
