use super::compare::{Difference, Moment, Theirs, disturbance, judge};
use crate::engine::Policy;
use crate::engine::fixtures::{Cloud, NOW, request, uuid};
use crate::model::{Allocation, AllocationCandidates, ProviderAllocation, Request};
use crate::scheduler::sandbox::Sandbox;
use crate::tools::fixtures::{sandbox, with_free_memory, with_providers};

fn claim(instance: &str, host: &str) -> Theirs {
    let resources = [("MEMORY_MB".into(), 2048)].into();
    Theirs {
        instance: uuid(instance),
        node: uuid(host),
        by_provider: [(uuid(host), ProviderAllocation { resources })].into(),
    }
}

fn moment(cloud: Cloud) -> Moment {
    Moment { sandbox: sandbox(cloud), candidates: None }
}

fn judged(moment: Moment, theirs: &[Theirs], subset: usize) -> Result<String, String> {
    let instances = theirs.iter().map(|claim| claim.instance).collect();
    let request = if theirs.is_empty() { request() } else { Request { instance_uuids: Some(instances), ..request() } };
    judge(moment, &request, theirs, subset).unwrap().map_err(|difference| difference.reason)
}

#[test]
fn ties_and_the_subset_are_accepted_and_nothing_else() {
    let moment = moment(with_free_memory(&[("a", 8192), ("b", 8192), ("c", 4096), ("full", 0)]));
    let verdict = |host, subset| judged(moment.clone(), &[claim("new", host)], subset);
    assert_eq!(verdict("b", 1).unwrap(), "it chose one of several equally good hosts");
    assert_eq!(verdict("c", 3).unwrap(), "it chose one of the best 3, as host_subset_size allows");
    let ranked = "it chose c, which we rank 3 of 3 at 2.500; a weighs 3.000, mostly by RAMWeigher";
    assert_eq!(verdict("c", 2).unwrap_err(), ranked);
    assert_eq!(verdict("full", 9).unwrap_err(), "it chose full, which Placement rules out: not enough MEMORY_MB");
    assert_eq!(judged(moment, &[], 1).unwrap_err(), "it refused, but a fits");
}

#[test]
fn later_instances_are_judged_after_the_other_schedulers_earlier_choices() {
    let moment = moment(with_free_memory(&[("a", 8192), ("b", 8192)]));
    assert!(judged(moment.clone(), &[claim("1", "b"), claim("2", "a")], 1).is_ok());
    let stacked = judged(moment, &[claim("1", "b"), claim("2", "b")], 1).unwrap_err();
    assert!(stacked.starts_with("instance 2: it chose b, which we rank 2"), "{stacked}");
}

#[test]
fn the_requests_own_claim_and_landing_are_left_out() {
    let (theirs, earlier) = ([claim("new", "a")], sandbox(with_free_memory(&[("a", 3000), ("b", 2500)])).fleet);
    let mut later = with_providers(with_free_memory(&[("a", 952), ("b", 2500)]).instances("a", &["new"]));
    later.0.trees[0].1.as_mut().unwrap().providers[0].consumers.push(uuid("new"));
    let sandbox = Sandbox::new(later.fleet(), &Policy::default(), NOW);
    let b = Allocation { by_provider: claim("new", "b").by_provider, ..Allocation::default() };
    let only_b = AllocationCandidates { allocations: vec![b], ..AllocationCandidates::default() };
    for candidates in [None, Some(only_b)] {
        let moment = Moment { sandbox: sandbox.clone(), candidates };
        assert_eq!(judged(moment.without(&theirs, &earlier), &theirs, 1).unwrap(), "it chose our best host");
    }
    assert!(judged(Moment { sandbox, candidates: None }, &theirs, 1).is_err());
}

#[test]
fn only_other_work_on_the_hosts_at_issue_is_a_disturbance() {
    let hosts = |a, b, c| with_free_memory(&[("a", a), ("b", b), ("c", c)]);
    let (before, difference) =
        (sandbox(hosts(8192, 9000, 8192)), Difference { reason: String::new(), ours: Some(uuid("b")) });
    let disturbed = |after| disturbance(&before.fleet, &sandbox(after).fleet, &[claim("new", "a")], &difference);
    assert_eq!(disturbed(hosts(6144, 9000, 0).instances("a", &["new"])), None);
    assert_eq!(disturbed(hosts(4096, 9000, 8192).instances("a", &["new", "other"])), Some("a".into()));
    assert_eq!(disturbed(hosts(8192, 5000, 8192)), Some("b".into()));
}
