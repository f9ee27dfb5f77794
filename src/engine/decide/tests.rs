use super::*;
use crate::engine::filters::{self, Filter, FilterFlags, FilterRule, Preparation, Rerun};
use crate::engine::fixtures::{Cloud, NOW, in_group, node, request, uuid};
use crate::engine::weighers::{Measured, Origin, Weigher, Weighing};
use crate::model::{Cause, GroupRule, Mappings, Name, Node, Reason};

fn decided(mut fleet: Fleet, request: &Request, policy: &Policy) -> (Vec<Vec<Uuid>>, Report) {
    let input = DecisionInput { detail: Detail::Reasons, ..DecisionInput::new(request, policy, None, None, NOW) };
    let (decision, report) = decide(&mut fleet, &input);
    let rows = decision.unwrap().selections;
    (rows.iter().map(|row| row.iter().map(|selection| selection.node_uuid).collect()).collect(), report)
}

fn nodes_chosen(fleet: Fleet, request: &Request) -> Vec<Vec<Uuid>> {
    decided(fleet, request, &Policy::default()).0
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

/// A filter from outside the engine, with an option of its own.
#[derive(Debug)]
struct NamePrefix {
    name: Name,
    prefix: String,
}

struct PreparedNamePrefix<'a> {
    fleet: &'a Fleet,
    prefix: &'a str,
}

impl FilterRule for NamePrefix {
    fn name(&self) -> &Name {
        &self.name
    }

    fn flags(&self) -> FilterFlags {
        FilterFlags { rerun: Rerun::Never, on_rebuild: false, essential: false }
    }

    fn prepare<'a>(&'a self, context: RuleContext<'a>) -> Preparation<'a> {
        filters::ready(PreparedNamePrefix { fleet: context.fleet, prefix: &self.prefix })
    }
}

impl Filter for PreparedNamePrefix<'_> {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(self.fleet.host(id).node.host.starts_with(self.prefix))
    }

    fn why_not(&self, _: NodeIndex) -> Reason {
        Reason::never(Cause::Custom(format!("is not in {}", self.prefix).into()))
    }
}

/// A weigher from outside the engine.
#[derive(Debug)]
struct Fullest(Name);

impl Weigher for Fullest {
    fn name(&self) -> &Name {
        &self.0
    }

    fn multiplier(&self) -> f64 {
        50.0
    }

    fn measure(&self, weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Measured {
        Ok(weighing.each(figures, Origin::Lowest, |id| -(weighing.context.fleet.host(id).node.free_ram_mb as f64)))
    }
}

#[test]
fn rules_that_are_not_built_in_take_part_in_a_decision_and_in_its_report() {
    let cloud = Cloud::of([sized("rack7-empty", 16, 900), sized("rack7-busy", 16, 100), sized("rack8-full", 16, 10)]);
    let mut policy = Policy::default();
    assert_eq!(decided(cloud.clone().fleet(), &request(), &policy).0, [[uuid("rack7-empty")]]);

    let prefix = format!("rack{}", 7);
    policy.weighers.push(Arc::new(Fullest(format!("fill_{prefix}").into())));
    assert_eq!(decided(cloud.clone().fleet(), &request(), &policy).0, [[uuid("rack8-full")]]);

    policy.filters.push(Arc::new(NamePrefix { name: format!("only_{prefix}").into(), prefix }));
    let (chosen, report) = decided(cloud.fleet(), &request(), &policy);
    assert_eq!(chosen, [[uuid("rack7-busy")]]);
    let tally = serde_json::json!({
        "hosts": 1, "nearest": "rack8-full", "cause": "is not in rack7", "permanent": true, "shortfall": null
    });
    let step = serde_json::json!({"name": "only_rack7", "before": 3, "after": 2, "reasons": [tally]});
    assert_eq!(serde_json::json!(report.steps.last()), step);
    let score = report.leaders[0].scores.last().unwrap();
    assert_eq!((&*score.weigher, score.score), ("fill_rack7", 50.0));
}

#[test]
fn a_group_policy_is_enforced_only_by_its_own_rule() {
    use GroupRule::*;
    let rules = [Affinity, AntiAffinity { max_per_host: 2 }, SoftAffinity, SoftAntiAffinity];
    for (without, expected) in [
        ("ComputeFilter", [true; 4]),
        ("ServerGroupAffinityFilter", [false, true, true, true]),
        ("ServerGroupAntiAffinityFilter", [true, false, true, true]),
        ("ServerGroupSoftAffinityWeigher", [true, true, false, true]),
        ("ServerGroupSoftAntiAffinityWeigher", [true, true, true, false]),
    ] {
        let mut policy = Policy::default();
        policy.filters.retain(|filter| &**filter.name() != without);
        policy.weighers.retain(|weigher| &**weigher.name() != without);
        assert_eq!(rules.map(|rule| policy.enforces(rule)), expected, "{without}");
    }
}
