//! Builders, and the search on worked examples. Real Placement judges it in `tests/parity/test_candidates.py`.

mod brute_force;
mod reasons;

use uuid::Uuid;

use super::Search;
use crate::fleet::{NodeSummary, Providers};
use crate::model::{
    Allocation, CandidateQuery, Cause, GroupPolicy, Inventory, Provider, ProviderAllocation, Reason, RequestGroup, Tree,
};

const ROOT: u128 = 1;

fn id(number: u128) -> Uuid {
    Uuid::from_u128(number)
}

fn inventory(class: &str, total: i64) -> Inventory {
    let class = class.into();
    Inventory { class, total, reserved: 0, min_unit: 1, max_unit: total, step_size: 1, allocation_ratio: 1.0, used: 0 }
}

fn provider(number: u128, parent: Option<u128>, totals: &[(&str, i64)], traits: &[&str]) -> Provider {
    let mut traits: Vec<_> = traits.iter().map(|&name| name.into()).collect();
    traits.sort();
    let inventories = totals.iter().map(|&(class, total)| inventory(class, total)).collect();
    Provider { uuid: id(number), parent: parent.map(id), inventories, traits, ..Provider::default() }
}

/// A root with 8 VCPU, and children with one PGPU each, numbered from 100.
fn host(devices: u128) -> Vec<Provider> {
    let children = (0..devices).map(|number| provider(100 + number, Some(ROOT), &[("PGPU", 1)], &[]));
    [provider(ROOT, None, &[("VCPU", 8)], &[])].into_iter().chain(children).collect()
}

fn group(amounts: &[(&str, i64)], traits: &[&str]) -> RequestGroup {
    RequestGroup {
        resources: amounts.iter().map(|&(class, amount)| (class.into(), amount)).collect(),
        required_traits: traits.iter().map(|&name| name.into()).collect(),
        ..RequestGroup::default()
    }
}

/// One VCPU, and for each count a PCI request for that many PGPU.
fn query(counts: &[usize]) -> CandidateQuery {
    let devices = counts.iter().zip(1..).flat_map(|(&count, request)| {
        (0..count).map(move |number| (format!("{}-{number}", id(request)), group(&[("PGPU", 1)], &[])))
    });
    let groups = [(String::new(), group(&[("VCPU", 1)], &[]))].into_iter().chain(devices).collect();
    CandidateQuery { groups, group_policy: Some(GroupPolicy::None), ..CandidateQuery::default() }
}

/// The trees get their positions as ids.
fn providers(trees: &[Vec<Provider>]) -> Providers {
    let mut providers = Providers::default();
    for tree in trees {
        providers.put(tree[0].uuid, Some(Tree { providers: tree.clone() }));
    }
    providers
}

fn is_retained(search: &Search, tree: u32) -> bool {
    let mut hosts = vec![0, 1];
    search.retain(&mut hosts, &[NodeSummary::default(), NodeSummary { tree: Some(tree), ..NodeSummary::default() }]);
    assert!(!hosts.contains(&0), "a host without a tree was kept");
    hosts == [1]
}

fn all_candidates(search: &Search, tree: u32) -> Vec<Allocation> {
    let mut seen = Vec::new();
    let found = search.find(tree, &mut |candidate| {
        seen.push(candidate.clone());
        false
    });
    assert_eq!(found, None);
    seen
}

/// How many candidates a tree has, or why it has none.
fn count(tree: Vec<Provider>, query: &CandidateQuery) -> Result<usize, Reason> {
    let providers = providers(&[tree]);
    let search = Search::new(&providers, query);
    let count = all_candidates(&search, 0).len();
    assert_eq!(is_retained(&search, 0), count > 0);
    if count > 0 { Ok(count) } else { Err(search.why_not(Some(0))) }
}

fn not_enough(class: &str, asked: i64, available: i64) -> Reason {
    Reason::never(Cause::NotEnough(class.into())).short(asked, available)
}

#[test]
fn like_groups_are_not_permuted() {
    assert_eq!(count(host(8), &query(&[8])), Ok(1));
    assert_eq!(count(host(255), &query(&[255])), Ok(1));
    assert_eq!(count(host(8), &query(&[4])), Ok(70));
    assert_eq!(count(host(16), &query(&[8])), Ok(12_870));
}

#[test]
fn groups_of_different_pci_requests_are_told_apart() {
    assert_eq!(count(host(4), &query(&[2, 2])), Ok(6));
}

#[test]
fn one_device_too_many_is_seen_without_trying_all_ways() {
    assert_eq!(count(host(8), &query(&[9])), Err(not_enough("PGPU", 9, 8)));
    assert_eq!(count(host(64), &query(&[33, 32])), Err(not_enough("PGPU", 65, 64)));
    assert_eq!(count(host(32), &query(&[1; 33])), Err(not_enough("PGPU", 33, 32)));
}

#[test]
fn a_choosy_group_gets_its_devices_first() {
    let mut tree = host(64);
    tree[1..=32].iter_mut().for_each(|device| device.traits = vec!["CUSTOM_FAST".into()]);
    let mut query = query(&[32, 32]);
    query.groups.values_mut().skip(33).for_each(|it| *it = group(&[("PGPU", 1)], &["CUSTOM_FAST"]));
    assert_eq!(count(tree, &query), Ok(1));
}

#[test]
fn same_subtree_does_not_bring_permutations_back() {
    let mut tree = host(64);
    tree[1..].iter_mut().zip([2, 3].into_iter().cycle()).for_each(|(device, cell)| device.parent = Some(id(cell)));
    tree.extend([2, 3].map(|cell| provider(cell, Some(ROOT), &[], &["HW_NUMA_ROOT"])));
    let in_one_cell = |devices| {
        let mut query = query(&[devices]);
        query.groups.insert("_cell".into(), group(&[], &["HW_NUMA_ROOT"]));
        query.same_subtree = vec![query.groups.keys().skip(1).cloned().collect()];
        count(tree.clone(), &query)
    };
    assert_eq!(in_one_cell(32), Ok(2));
    assert_eq!(in_one_cell(33), Err(Reason::never(Cause::NoSubtree)));
}

#[test]
fn a_search_that_cannot_be_finished_ends() {
    let shown = count(host(32), &query(&[16])).unwrap();
    assert!((12_870..=20_000).contains(&shown), "{shown} of 601,080,390 were shown");
}

#[test]
fn find_returns_the_candidate_that_was_taken() {
    let (providers, query) = (providers(&[host(3)]), query(&[1]));
    let found = Search::new(&providers, &query).find(0, &mut |it| it.by_provider.contains_key(&id(101)));
    let share = |class: &str| ProviderAllocation { resources: [(class.into(), 1)].into() };
    let expected = Allocation {
        by_provider: [(id(ROOT), share("VCPU")), (id(101), share("PGPU"))].into(),
        mappings: [(String::new(), vec![id(ROOT)]), (format!("{}-0", id(1)), vec![id(101)])].into(),
    };
    assert_eq!(found, Some(expected));
}

#[test]
fn only_a_sharing_provider_that_meets_the_group_lends_its_disk() {
    let is_served = |change: fn(&mut Provider, &mut RequestGroup)| {
        let (mut tree, mut pool) = (host(0), provider(2, None, &[("DISK_GB", 5)], &["MISC_SHARES_VIA_AGGREGATE"]));
        (tree[0].aggregates, pool.aggregates) = (vec![id(7), id(8)], vec![id(7), id(9)]);
        let mut unsuffixed = group(&[("VCPU", 1), ("DISK_GB", 5)], &[]);
        change(&mut pool, &mut unsuffixed);
        let query = CandidateQuery { groups: [(String::new(), unsuffixed)].into(), ..CandidateQuery::default() };
        let providers = providers(&[tree, vec![pool]]);
        is_retained(&Search::new(&providers, &query), 0)
    };
    assert!(is_served(|_, _| ()));
    assert!(!is_served(|pool, _| pool.inventories[0].used = 1));
    assert!(!is_served(|pool, _| pool.aggregates = vec![id(9)]));
    assert!(!is_served(|pool, group| group.forbidden_traits.extend(pool.traits.clone())));
    assert!(!is_served(|_, group| group.member_of = vec![vec![id(8)]]));
    assert!(!is_served(|_, group| group.forbidden_aggregates = [id(9)].into()));
    assert!(!is_served(|_, group| group.in_tree = Some(id(ROOT))));
    assert!(!is_served(|_, group| _ = group.resources.remove("VCPU")));
}

#[test]
fn huge_amounts_do_not_overflow() {
    let tree = || vec![provider(ROOT, None, &[("VCPU", i64::MAX)], &[])];
    let twice = |amount| CandidateQuery {
        groups: ["1", "2"].map(|suffix| (suffix.into(), group(&[("VCPU", amount)], &[]))).into(),
        ..query(&[])
    };
    assert_eq!(count(tree(), &twice(1 << 40)), Ok(1));
    assert!(count(tree(), &twice(i64::MAX)).is_err());
}

#[test]
fn parents_that_form_a_cycle_do_not_hang_the_search() {
    let mut tree = host(3);
    (tree[1].parent, tree[2].parent) = (Some(id(101)), Some(id(100)));
    let mut query = query(&[3]);
    query.same_subtree = vec![query.groups.keys().skip(1).cloned().collect()];
    assert!(count(tree, &query).is_err());
}
