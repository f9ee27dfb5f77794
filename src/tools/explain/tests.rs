use super::*;
use crate::engine::fixtures::{Cloud, NOW, node, request, uuid, with_specs};
use crate::engine::{Policy, filters};
use crate::model::pci::{PciRequest, PciSpec};
use crate::model::{Node, Service, Shortfall};
use crate::tools::fixtures::{sandbox, with_free_memory, with_providers};

fn explained(sandbox: &mut Sandbox, request: &Request, host: Option<&str>) -> Explanation {
    let Draft { mut explanation, changes, .. } = draft(sandbox, request, host).unwrap();
    explanation.remedies = changes.into_iter().map(|(_, remedy)| remedy).collect();
    assert_eq!(sandbox.fleet.claims_in_flight(), 0);
    explanation
}

fn advice(explanation: &Explanation) -> Vec<(&str, &str)> {
    explanation.remedies.iter().map(|remedy| (&*remedy.change, &*remedy.host)).collect()
}

#[test]
fn full_hosts_are_told_from_small_ones_and_the_largest_size_that_fits_is_found() {
    let mut sandbox = sandbox(with_free_memory(&[("a", 700), ("b", 1500)]));
    let full = explained(&mut sandbox, &request(), None);
    assert_eq!((full.outlook, &*full.nearest_misses[0].host), (Outlook::NotNow, "b"));
    assert_eq!(full.report.steps[0].reasons[0].reason.shortfall, Some(Shortfall { asked: 2048, available: 1500 }));
    assert_eq!(advice(&full), [("ask for 1500MiB instead of 2GiB of memory", "b")]);

    let mut vast = request();
    vast.flavor.memory_mb = 65_537;
    assert_eq!(explained(&mut sandbox, &vast, None).outlook, Outlook::Never);
}

#[test]
fn a_host_that_is_full_now_and_could_never_pass_a_later_filter_gives_no_hope() {
    let request = with_specs(&[("capabilities:hypervisor_type", "Xen")]);
    let explanation = explained(&mut sandbox(with_free_memory(&[("a", 0)])), &request, None);
    assert!(!explanation.report.steps[0].reasons[0].reason.permanent);
    assert_eq!((explanation.outlook, explanation.nearest_misses[0].objections().count()), (Outlook::Never, 2));
    assert_eq!(advice(&explanation), [], "no single change is enough");
}

#[test]
fn a_device_that_a_busy_host_may_never_have_had_comes_with_a_caveat() {
    let wanted = PciRequest { count: 1, specs: vec![PciSpec::new()], ..PciRequest::default() };
    let request = Request { pci_requests: vec![wanted], ..request() };
    for (num_instances, outlook, notes) in [(0, Outlook::Never, 0), (1, Outlook::NotNow, 1)] {
        let mut sandbox = sandbox(Cloud::of([Node { num_instances, ..node("a") }]));
        sandbox.policy.filters.extend(filters::named("PciPassthroughFilter"));
        let explanation = explained(&mut sandbox, &request, None);
        assert_eq!((explanation.outlook, explanation.notes.len()), (outlook, notes));
    }
}

#[test]
fn remedies_come_smallest_first() {
    let cloud = with_free_memory(&[("off", 4096), ("tight", 1024), ("elsewhere", 4096)])
        .service("off", Service { disabled: true, ..Service::default() })
        .aggregate("rack", &[("availability_zone", "east")], &["off", "tight"]);
    let request = Request { availability_zone: Some("east".into()), ..request() };
    let explanation = explained(&mut sandbox(cloud), &request, None);
    let expected = [
        ("enable nova-compute on off", "off"),
        ("ask for 1GiB instead of 2GiB of memory", "tight"),
        ("do not ask for zone east", "elsewhere"),
    ];
    assert_eq!(advice(&explanation), expected);
    let causes: Vec<_> =
        explanation.report.steps[0].reasons.iter().map(|tally| tally.reason.cause.to_string()).collect();
    assert!(causes.contains(&"is not in aggregate rack (zone east)".to_owned()), "{causes:?}");
}

#[test]
fn a_batch_is_told_how_many_fit() {
    let request = Request { instance_uuids: Some(["1", "2", "3"].map(uuid).into()), ..request() };
    let explanation = explained(&mut sandbox(with_free_memory(&[("a", 4096)])), &request, None);
    assert_eq!(explanation.summary, "No valid host: there is room for only 2 of the 3 instances.");
    assert_eq!(advice(&explanation)[0], ("ask for 2 instead of 3 instances", "a"));
}

#[test]
fn an_optional_filter_is_the_last_resort() {
    let mut sandbox = sandbox(Cloud::named(&["a"]));
    let options = filters::FilterOptions { max_instances_per_host: 0, ..Default::default() };
    sandbox.policy.filters.push(filters::class("NumInstancesFilter").unwrap().build(options.into()));
    let explanation = explained(&mut sandbox, &request(), None);
    assert_eq!(advice(&explanation), [("take NumInstancesFilter out of enabled_filters", "a")]);
}

#[test]
fn a_host_gets_its_rank_and_scores_and_an_unknown_one_an_error() {
    let mut sandbox = sandbox(with_free_memory(&[("alpha", 4096), ("beta", 8192)]));
    let explanation = explained(&mut sandbox, &request(), Some("ALPHA"));
    let standing = explanation.host[0].standing.as_ref().unwrap();
    assert_eq!((explanation.outlook, &*explanation.chosen[0], standing.rank), (Outlook::Fits, "beta", 2));
    assert_eq!(standing.scores, explanation.report.leaders[1].scores);
    let error = draft(&mut sandbox, &request(), Some("alpah")).err().unwrap();
    assert_eq!(error.to_string(), r#"unknown host "alpah"; did you mean "alpha"?"#);
}

#[test]
fn a_refusal_before_any_host_is_looked_at_is_explained_too() {
    let request = Request { force_hosts: vec!["gone".into()], ..request() };
    let explanation = explained(&mut sandbox(Cloud::named(&["a"])), &request, None);
    assert!(explanation.summary.contains("No such host - host: gone"), "{}", explanation.summary);
    assert_eq!(advice(&explanation), [("do not name a destination", "a")]);
}

#[test]
fn a_query_that_placement_would_reject_names_the_mistake_to_the_operator_alone() {
    for (spec, mistake) in [
        (("trait:custom_foo", "required"), r#"which names the trait "custom_foo"."#),
        (("trait1:CUSTOM_FOO", "required"), r#"which has a group "1" with no resources."#),
        (("resources:VGPU", "2147483648"), r#"which asks for 2147483648 of "VGPU"."#),
    ] {
        let explanation = explained(&mut sandbox(Cloud::named(&["a"])), &with_specs(&[spec]), None);
        assert!(explanation.summary.ends_with(mistake), "{}", explanation.summary);
        assert_eq!(explanation.refusal.as_deref(), Some("No valid host was found."));
    }
}

#[test]
fn a_host_that_is_in_an_aggregate_in_nova_but_not_in_placement_is_noted() {
    let mut cloud = with_free_memory(&[("a", 4096), ("b", 4096)]);
    cloud = with_providers(cloud).aggregate("rack", &[("availability_zone", "east")], &["a"]);
    let request = Request { availability_zone: Some("east".into()), ..request() };
    let notes = explained(&mut Sandbox::new(cloud.fleet(), &Policy::default(), NOW), &request, None).notes;
    assert!(notes[0].starts_with("1 host is in a requested aggregate in Nova but not in Placement"), "{notes:?}");
}
