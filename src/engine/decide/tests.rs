use super::*;
use crate::engine::fixtures::{Cloud, NOW, in_group, node, uuid};
use crate::model::{GroupRule, Node};

fn nodes_chosen(mut fleet: Fleet, request: &Request) -> Vec<Vec<Uuid>> {
    let input = DecisionInput {
        request,
        policy: &Policy::default(),
        candidates: Candidates::Unneeded,
        named_node: None,
        members: &[],
        avoid: &HashSet::default(),
        prefer: None,
        shuffle_ties: false,
        detail: Detail::Counts,
        now: NOW,
        seed: 0,
    };
    let decision = decide(&mut fleet, &input).0.unwrap();
    decision.selections.iter().map(|row| row.iter().map(|selection| selection.node_uuid).collect()).collect()
}

fn two_apart() -> Request {
    Request {
        instance_uuids: Some(vec![uuid("one"), uuid("two")]),
        num_instances: 2,
        wants_alternates: true,
        ..in_group(GroupRule::AntiAffinity { max_per_host: 1 }, &["one", "two"])
    }
}

fn sized(name: &str, vcpus: i64, free_gib: i64) -> Node {
    Node { vcpus, memory_mb: 1 << 20, free_ram_mb: free_gib * 1024, ..node(name) }
}

#[test]
fn the_last_instances_host_still_sets_the_scale_for_an_anti_affine_requests_alternates() {
    // Between themselves `memory` wins; beside `second`, its lead in memory is next to nothing.
    let hosts = [sized("first", 64, 1000), sized("second", 16, 900), sized("memory", 12, 40), sized("cores", 16, 10)];
    let expected = [["first", "cores", "memory"], ["second", "cores", "memory"]].map(|row| row.map(uuid));
    assert_eq!(nodes_chosen(Cloud::of(hosts).fleet(), &two_apart()), expected);
}

#[test]
fn another_node_of_the_last_instances_host_is_no_alternate_for_an_anti_affine_request() {
    let sibling = Node { host: "second".into(), ..sized("sibling", 16, 800) };
    let hosts = [sized("first", 64, 1000), sized("second", 16, 900), sibling, sized("spare", 16, 10)];
    let expected = [["first", "spare"], ["second", "spare"]].map(|row| row.map(uuid));
    assert_eq!(nodes_chosen(Cloud::of(hosts).fleet(), &two_apart()), expected);
}
