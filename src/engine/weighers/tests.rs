use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::engine::fixtures::*;
use crate::engine::{GroupView, Policy};
use crate::model::pci::PciPool;
use crate::model::{Fault, GroupRule, HostInstances, Node, Platform, Request};

const HOSTS: [&str; 3] = ["a", "b", "c"];

type Weighers = Vec<Arc<dyn Weigher>>;

fn only(weigher: &str, multiplier: f64) -> Weighers {
    with_options(weigher, multiplier, WeigherOptions::default())
}

fn with_options(weigher: &str, multiplier: f64, options: WeigherOptions) -> Weighers {
    vec![ALL.iter().find(|class| class.name == weigher).unwrap().build(multiplier, options.into())]
}

/// Three hosts that differ in one figure.
fn varied(set: fn(&mut Node, i64), figures: [i64; 3]) -> Cloud {
    let mut nodes = HOSTS.map(node);
    nodes.iter_mut().zip(figures).for_each(|(node, figure)| set(node, figure));
    Cloud::of(nodes)
}

fn with_ram(free: [i64; 3]) -> Cloud {
    varied(|node, free| node.free_ram_mb = free, free)
}

/// Every host's weight, checked against the sum of its breakdown.
fn weights_in(cloud: Cloud, weighers: &Weighers, request: &Request, group: &GroupView) -> Result<Vec<f64>, Fault> {
    let fleet = cloud.fleet();
    let (context, ids) = (context(&fleet, request, group), all_ids(&fleet));
    let (weights, scales) = weigh(context, weighers, &ids)?;
    let scores = scales.scores(context, &ids)?;
    assert_eq!(scores.iter().map(|scores| scores.iter().map(|one| one.score).sum()).collect::<Vec<f64>>(), weights);
    Ok(weights)
}

fn weights(cloud: Cloud, weighers: &Weighers, request: &Request) -> Vec<f64> {
    weights_in(cloud, weighers, request, &GroupView::default()).unwrap()
}

#[test]
fn each_input_is_scaled_from_zero_or_from_its_lowest() {
    type Set = fn(&mut Node, i64);
    let version: Set = |node, figure| node.platform = Arc::new(Platform { hypervisor_version: figure, ..platform() });
    let devices: Set = |node, figure| node.pci_pools = vec![PciPool { count: figure as u32, ..PciPool::default() }];
    let cases: [(&str, Set, [i64; 3], [f64; 3]); 12] = [
        ("RAMWeigher", |node, figure| node.free_ram_mb = figure, [2, 4, 8], [0.5, 1.0, 2.0]),
        ("RAMWeigher", |node, figure| node.free_ram_mb = figure, [-9, 4, 8], [0.0, 1.0, 2.0]),
        ("RAMWeigher", |node, figure| node.free_ram_mb = figure, [-9, -1, 0], [0.0; 3]),
        ("RAMWeigher", |node, figure| node.free_ram_mb = figure, [7; 3], [2.0; 3]),
        ("DiskWeigher", |node, figure| node.free_disk_mb = figure, [2, 4, 8], [0.5, 1.0, 2.0]),
        ("CPUWeigher", |node, figure| node.vcpus_used = figure, [0, 16, 70], [2.0, 1.5, 0.0]),
        ("IoOpsWeigher", |node, figure| node.io_ops = figure, [2, 4, 8], [0.5, 1.0, 2.0]),
        ("NumInstancesWeigher", |node, figure| node.num_instances = figure, [2, 4, 10], [0.0, 0.5, 2.0]),
        ("NumInstancesWeigher", |node, figure| node.num_instances = figure, [7; 3], [0.0; 3]),
        ("BuildFailureWeigher", |node, figure| node.failed_builds = figure, [2, 4, 10], [0.0, -0.5, -2.0]),
        ("HypervisorVersionWeigher", version, [2, 4, 10], [0.0, 0.5, 2.0]),
        ("PCIWeigher", devices, [3, 75, 500], [2.0, 0.5, 0.0]),
    ];
    for (weigher, set, figures, expected) in cases {
        assert_eq!(weights(varied(set, figures), &only(weigher, 2.0), &request()), expected, "{weigher} {figures:?}");
    }
}

#[test]
fn the_defaults_add_up_and_follow_the_release() {
    let platform = Arc::new(Platform { hypervisor_version: 9_000_000, ..platform() });
    let busy = Node { io_ops: 3, free_ram_mb: 16_384, ..node("b") };
    let cloud = Cloud::of([Node { platform, ..node("a") }, busy, Node { failed_builds: 1, ..node("c") }]);
    for (release, first) in [(27, 3.0), (28, 4.0)] {
        assert_eq!(
            weights(cloud.clone().release(release), &Policy::default().weighers, &request()),
            [first, 1.25, -999_997.0]
        );
    }
}

#[test]
fn weights_depend_on_the_survivors_and_on_no_earlier_request() {
    // Enough hosts for whole lanes and a remainder.
    let fleet = Cloud::of((0..20).map(|free| Node { free_ram_mb: free, ..node(&free.to_string()) })).fleet();
    let (weighers, request, group) = (only("RAMWeigher", 1.0), request(), GroupView::default());
    for most in (1..20).rev() {
        let ids: Vec<_> = (0..=most).collect();
        let expected: Vec<_> = ids.iter().map(|&id| f64::from(id) / f64::from(most)).collect();
        assert_eq!(weigh(context(&fleet, &request, &group), &weighers, &ids).unwrap().0, expected);
    }
    assert_eq!(weigh(context(&fleet, &request, &group), &weighers, &[7]).unwrap().0, [0.0]);
}

#[test]
fn the_lowest_aggregate_multiplier_wins_unless_one_is_junk() {
    for configured in [0.0, 1.0] {
        for (second, lowest) in
            [("-2", Some(-2.0)), (" 1e1", Some(3.0)), ("x", None), ("nan", None), ("-inf", None), ("-1e308", None)]
        {
            let cloud = with_ram([8; 3]).aggregate("x", &[("ram_weight_multiplier", "3")], &["a", "b"]).aggregate(
                "y",
                &[("ram_weight_multiplier", second)],
                &["b"],
            );
            let expected = [3.0, lowest.unwrap_or(configured), configured];
            assert_eq!(weights(cloud, &only("RAMWeigher", configured), &request()), expected, "{second}");
        }
    }
}

#[test]
fn a_corrupt_ratio_leaves_every_weight_finite() {
    for (ratio, expected) in [(f64::NAN, 0.0), (f64::INFINITY, 1.0)] {
        let cloud = Cloud::of([Node { cpu_allocation_ratio: ratio, ..node("a") }, node("b")]);
        let weights = weights(cloud, &only("CPUWeigher", 1.0), &request());
        assert!(weights[0] == expected && weights[1].is_finite(), "{weights:?}");
    }
}

#[test]
fn soft_groups_count_members() {
    let group = GroupView { members_by_node: vec![4, 1, 0], ..GroupView::default() };
    for (weigher, rule, expected) in [
        ("ServerGroupSoftAffinityWeigher", GroupRule::SoftAffinity, [1.0, 0.25, 0.0]),
        ("ServerGroupSoftAffinityWeigher", GroupRule::Affinity, [0.0; 3]),
        ("ServerGroupSoftAntiAffinityWeigher", GroupRule::SoftAntiAffinity, [0.0, 0.75, 1.0]),
        ("ServerGroupSoftAntiAffinityWeigher", GroupRule::SoftAffinity, [0.0; 3]),
    ] {
        let cloud = Cloud::named(&HOSTS).instances("b", &["new"]);
        let weights = weights_in(cloud, &only(weigher, 1.0), &in_group(rule, &["new"]), &group);
        assert_eq!(weights.unwrap(), expected, "{weigher} {rule:?}");
    }
}

#[test]
fn a_move_across_cells_prefers_its_own() {
    let cloud = Cloud::of([node("a"), Node { cell: uuid("cell2"), ..node("b") }]);
    for (allowed, expected) in [(true, [0.0, 5.0]), (false, [0.0; 2])] {
        let mut request = request();
        request.destination.cell = Some(uuid("cell2"));
        request.destination.allow_cross_cell_move = allowed;
        assert_eq!(weights(cloud.clone(), &only("CrossCellWeigher", 5.0), &request), expected);
    }
}

#[test]
fn a_missing_metric_is_a_fault_or_a_set_weight() {
    let mut nodes = HOSTS.map(node);
    nodes[0].metrics = vec![("x".into(), 10), ("y".into(), 6)];
    nodes[1].metrics = vec![("x".into(), 6), ("y".into(), 6)];
    nodes[2].metrics = vec![("x".into(), 2)];
    for (y, required, expected) in
        [(-1.0, false, Some(vec![1.0, 0.75, 0.0])), (0.0, false, Some(vec![1.0, 0.5, 0.0])), (0.0, true, None)]
    {
        let ratios = vec![("x".into(), 2.0), ("y".into(), y)];
        let metrics = MetricsOptions { ratios, required, weight_of_unavailable: -18.0 };
        let weighers = with_options("MetricsWeigher", 1.0, WeigherOptions { metrics, ..WeigherOptions::default() });
        let missing = Fault::nova("ComputeHostMetricNotFound", "Metric y could not be found on a compute host node.");
        let weights = weights_in(Cloud::of(nodes.clone()), &weighers, &request(), &GroupView::default());
        assert_eq!(weights, expected.ok_or(missing));
    }
}

#[test]
fn shared_image_properties_count_in_every_cell_whatever_their_spelling() {
    let mut cloud = Cloud::of([node("a"), Node { cell: uuid("cell2"), ..node("b") }, node("c")]);
    for (host, rows) in [
        ("a", &[("os_distro", "debian", 2), ("os_distro", "arch", 9), ("hw_pmu", "no", 9)][..]),
        (
            "b",
            &[("hw_pmu", "yes", 1), ("hw_pmu", "True", 1), ("hw_architecture", "amd64", 4), ("hw_cpu_cores", "04", 2)],
        ),
    ] {
        let image_properties = rows.iter().map(|&(name, value, count)| ((name.into(), value.into()), count)).collect();
        cloud.0.instances.push((host.into(), HostInstances { image_properties, ..HostInstances::default() }));
    }
    let request =
        with_image(json!({"os_distro": "debian", "hw_pmu": true, "hw_architecture": "x86_64", "hw_cpu_cores": 4}));
    let weighers = only("ImagePropertiesWeigher", 1.0);
    assert_eq!(weights(cloud.clone(), &weighers, &request), [0.25, 1.0, 0.0]);
    assert_eq!(weights(cloud.clone().release(30), &weighers, &request), [0.0; 3]);
    let image_property_weights = [("os_distro".into(), 3.0), ("hw_pmu".into(), -1.0)].into();
    let options = WeigherOptions { image_property_weights, ..WeigherOptions::default() };
    let weighers = with_options("ImagePropertiesWeigher", 1.0, options);
    assert_eq!(weights(cloud.clone(), &weighers, &request), [1.0, 0.0, 0.25]);
    let only_by_aggregate = cloud.aggregate("x", &[("image_props_weight_multiplier", "1")], &HOSTS);
    assert_eq!(weights(only_by_aggregate, &only("ImagePropertiesWeigher", 0.0), &request), [0.0; 3]);
}
