use super::*;
use crate::engine::filters::Rerun;
use crate::engine::weighers::weigh;
use crate::model::{GroupRule, Member};

fn rule(source: &str) -> std::sync::Arc<dyn crate::engine::filters::FilterRule> {
    filter("rule", condition(source), FilterSettings { reason: "no".into(), only_audits: false, on_rebuild: false })
}

#[test]
fn a_filter_runs_again_where_an_earlier_instance_can_change_its_verdict() {
    for (source, expected) in [
        ("host.total_vcpus > 1 && 'A' in host.traits && host.zone == ''", Rerun::Never),
        ("host.num_instances < 2", Rerun::OnChosenHost),
        ("host.inventory_free.exists(class, class == 'VGPU')", Rerun::OnChosenHost),
        ("group.members < 2", Rerun::OnAllHosts),
        ("group.sharing_label('row') == 0", Rerun::OnAllHosts),
    ] {
        assert_eq!(rule(source).flags().rerun, expected, "{source}");
    }
}

#[test]
fn a_filter_that_the_request_alone_satisfies_looks_at_no_host() {
    let (fleet, request, group) = (fleet(), request(), GroupView::default());
    let rule = rule("!('AVX' in host.traits) || request.vcpus >= 2");
    assert!(rule.prepare(context(&fleet, &request, &group)).unwrap().is_none());
}

#[test]
fn a_rejection_is_permanent_only_if_the_empty_host_would_fail_too() {
    let (fleet, request) = (fleet(), in_group(GroupRule::SoftAffinity, &["other"]));
    let group = GroupView::of(&fleet, &request, &[Member::settled(uuid("other"), "a".into())], None);
    for (source, host, cause, permanent) in [
        ("host.zone == 'west'", 0, "no", true),
        ("host.free_ram_mb > 20000", 0, "no", false),
        ("host.free_ram_mb > 90000", 0, "no", true),
        ("host.inventory_free.VGPU >= 16", 0, "no", false),
        ("host.inventory_free.VGPU >= 17", 0, "no", true),
        ("group.in_zone == 0", 1, "no", false),
        ("group.in_zone == 0 && host.name == 'a'", 1, "no", true),
        ("host.metrics['cpu.percent'] < 50", 1, "no", false),
        ("host.labels.tier == ''", 0, "the rule failed: no such key or index (column 1, at `host.labels.tier", true),
        ("'A' in host.traits", 2, "the rule failed: the host's provider has not been read", false),
    ] {
        let rule = rule(source);
        let filter = rule.prepare(context(&fleet, &request, &group)).unwrap().unwrap();
        let reason = filter.why_not(host);
        assert_eq!((filter.passes(host, None), reason.permanent), (Ok(false), permanent), "{source}");
        assert!(reason.cause.to_string().starts_with(cause), "{source}: {}", reason.cause);
    }
}

#[test]
fn members_count_by_host_zone_key_and_label_but_not_the_one_that_moves() {
    let (fleet, mut request) = (fleet(), in_group(GroupRule::SoftAffinity, &["new", "1", "2", "3"]));
    request.destination.cell = Some(uuid("cell1"));
    let places = [("new", "a"), ("1", "a"), ("2", "b"), ("3", "b")];
    let members = places.map(|(instance, host)| Member::settled(uuid(instance), host.into()));
    let group = GroupView::of(&fleet, &request, &members, request.instance_uuid);
    let source = "request.operation == 'move' && request.source_host == 'a' && group.members == 3
        && [group.on_host, group.in_zone, group.sharing_metadata('rack'), group.sharing_label('row')]
            == {'a': [1, 3, 3, 1], 'b': [2, 3, 3, 0], 'c': [0, 0, 0, 1]}[host.name]";
    assert_eq!(verdicts(&condition(source), &fleet, &request, &group), [Ok(true); 3]);
}

#[test]
fn a_weigher_is_normalised_and_gives_zero_where_it_fails() {
    let (fleet, request, group) = (fleet(), request(), GroupView::default());
    for (source, expected) in [
        ("1.0 - host.free_ram_mb / host.total_ram_mb", [50.0, 0.0, 0.0]),
        ("{'a': -1, 'b': 3}[host.name]", [0.0, 50.0, 12.5]),
        ("request.vcpus", [0.0; 3]),
    ] {
        let weighers = [weigher("rule", roomily(|| Expression::figure(source)).unwrap(), 50.0)];
        let (weights, _) = weigh(context(&fleet, &request, &group), &weighers, &[0, 1, 2]).unwrap();
        assert_eq!(weights, expected, "{source}");
    }
}
