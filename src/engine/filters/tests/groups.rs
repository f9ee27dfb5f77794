//! Filters that keep instances together or apart.

use super::*;
use crate::model::{Claim, GroupRule, Node};

const APART: GroupRule = GroupRule::AntiAffinity { max_per_host: 1 };

fn claim(instance: &str, host: &str) -> Claim {
    Claim { instance: uuid(instance), node: uuid(host), ..Claim::default() }
}

#[test]
fn anti_affinity_counts_by_host_and_lets_an_instance_stay() {
    let cloud = Cloud::of([node("a"), Node { host: "a".into(), ..node("a2") }, node("b"), node("own"), node("c")]);
    let mut trial = Trial::new("ServerGroupAntiAffinityFilter", cloud.instances("own", &["new"]));
    trial.group.members_on = [("a".into(), 1), ("b".into(), 2), ("own".into(), 2)].into();
    trial.group.index_by_node(&trial.fleet);
    for (policy, passing) in [
        (GroupRule::AntiAffinity { max_per_host: 0 }, "own"),
        (APART, "own c"),
        (GroupRule::AntiAffinity { max_per_host: 2 }, "a a2 own c"),
        (GroupRule::SoftAntiAffinity, "a a2 b own c"),
    ] {
        assert_eq!(trial.passing(&in_group(policy, &[])), passing, "{policy:?}");
    }
}

#[test]
fn two_anti_affine_instances_of_one_request_never_share_a_host() {
    let request = Request { instance_uuids: Some(vec![uuid("first"), uuid("new")]), ..in_group(APART, &[]) };
    let mut trial = Trial::new("ServerGroupAntiAffinityFilter", Cloud::named(&["a", "b"]));
    // Not even once the second has a claim there too, as it has while it is being verified.
    for instance in ["first", "new"] {
        trial.fleet.assume(claim(instance, "a"));
        trial.group = GroupView::of(&trial.fleet, &request, &[], Some(uuid("new")));
        assert_eq!(trial.passing(&request), "b");
    }
}

#[test]
fn affinity_binds_once_the_group_has_a_home() {
    let mut trial = Trial::new("ServerGroupAffinityFilter", Cloud::named(&["a", "b"]));
    for (home, policy, passing) in [
        (None, GroupRule::Affinity, "a b"),
        (Some("b"), GroupRule::Affinity, "b"),
        (Some("unknown"), GroupRule::Affinity, ""),
        (Some("b"), GroupRule::SoftAffinity, "a b"),
    ] {
        trial.group.homes = home.map(Into::into).into_iter().collect();
        assert_eq!(trial.passing(&in_group(policy, &[])), passing, "{home:?} {policy:?}");
    }
}

#[test]
fn failure_domains_are_taken_even_by_hosts_without_a_known_node() {
    let cloud = Cloud::named(&["a", "b", "c", "none"])
        .aggregate("x", &[("failure_domain", "1")], &["a", "unknown"])
        .aggregate("y", &[("failure_domain", "2")], &["b"])
        .aggregate("z", &[("failure_domain", "3")], &["c"]);
    let mut trial = Trial::new("FailureDomainFilter", cloud);
    let hinted = |flag| with_hints(&[("different_failure_domain", flag)]);
    let grouped = |flag| Request { hints: hinted(flag).hints, ..in_group(GroupRule::SoftAntiAffinity, &[]) };
    assert_eq!(trial.passing(&grouped("true")), "a b c");
    trial.group.homes.insert("unknown".into());
    trial.group.members_on.insert("b".into(), 1);
    for (request, passing) in [(grouped("true"), "c"), (grouped("no"), "a b c none"), (hinted("true"), "a b c none")] {
        assert_eq!(trial.passing(&request), passing);
    }
    trial.group.soft_deleted_on.insert("b".into(), 1);
    assert_eq!(trial.passing(&grouped("true")), "b c");
}

#[test]
fn instance_hints_see_instances_and_claims_in_flight() {
    let [x, y, z] = ["x", "y", "z"].map(|name| uuid(name).to_string());
    for (values, same, different) in [
        (vec![""], "a b c", "a b c"),
        (vec![&x], "a", "b c"),
        (vec![&x, &y, &z], "a b", "c"),
        (vec!["junk", &x.to_uppercase()], "", "a b c"),
    ] {
        for (filter, hint, passing) in
            [("SameHostFilter", "same_host", same), ("DifferentHostFilter", "different_host", different)]
        {
            let mut trial = Trial::new(filter, Cloud::named(&["a", "b", "c"]).instances("a", &["w", "x"]));
            trial.fleet.assume(claim("y", "b"));
            let hints: Vec<_> = values.iter().map(|&value| (hint, value)).collect();
            assert_eq!(trial.passing(&with_hints(&hints)), passing, "{hints:?}");
        }
    }
}
