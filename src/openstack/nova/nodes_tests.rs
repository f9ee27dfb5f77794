use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A sound row, with some columns replaced.
fn row(changes: &[(&str, Option<&str>)]) -> Row {
    let value = |column: &str| match changes.iter().find(|(name, _)| *name == column) {
        Some((_, value)) => *value,
        None => match column {
            "host" => Some("host1"),
            "hypervisor_hostname" => Some("node1"),
            "host_ip" => Some("192.0.2.1"),
            "free_disk_gb" => Some("90"),
            "disk_available_least" => Some("-3"),
            "vcpus" => Some("32"),
            "vcpus_used" => Some("5"),
            "memory_mb" => Some("4096"),
            "free_ram_mb" => Some("-512"),
            "local_gb" => Some("100"),
            "local_gb_used" => Some("10"),
            "cpu_allocation_ratio" => Some("1.1"),
            "ram_allocation_ratio" => Some("0"),
            "hypervisor_type" => Some("QEMU"),
            "hypervisor_version" => Some("8002000"),
            "stats" => Some(r#"{"num_instances": "3", "io_workload": 2, "flag": true, "none": null}"#),
            "metrics" => Some(r#"[{"name": "cpu.percent", "value": 0.29}, {"name": "cpu.frequency", "value": 800}]"#),
            "cpu_info" => Some(r#"{"arch": "x86_64"}"#),
            "supported_instances" => Some(r#"[["x86_64", "kvm", "hvm"]]"#),
            _ => None,
        },
    };
    Row::of(SMALL_COLUMNS.iter().chain(LARGE_COLUMNS).map(|&column| (column, value(column))))
}

fn parse(parser: &NodeParser, release: u32, changes: &[(&str, Option<&str>)]) -> Result<Option<Node>, String> {
    parser.parse(Uuid::max(), Uuid::nil(), release, &row(changes)).map_err(|error| error.to_string())
}

#[test]
fn a_row_becomes_the_figures_that_nova_weighs() {
    let node = parse(&NodeParser::new([None; 3]), 34, &[]).unwrap().unwrap();
    assert_eq!((&*node.host, &*node.name, node.address), ("host1", "node1", "192.0.2.1".parse().ok()));
    assert_eq!((node.vcpus, node.vcpus_used, node.memory_mb, node.free_ram_mb), (32, 5, 4096, -512));
    assert_eq!((node.disk_gb, node.disk_used_mb, node.free_disk_mb), (100, 10_240, -3072));
    assert_eq!((node.num_instances, node.io_ops, node.failed_builds), (3, 2, 0));
    assert!(node.stats.contains(&("flag".into(), "True".into())) && node.stats.len() == 3);
    assert_eq!(node.metrics, [("cpu.percent".into(), 28), ("cpu.frequency".into(), 800)]);
    assert_eq!((node.platform.hypervisor_version, &node.platform.cpu_info["arch"]), (8_002_000, &"x86_64".into()));
    assert_eq!(node.platform.supported_instances, [["x86_64", "kvm", "hvm"].map(String::from)]);
    assert!(node.numa.is_none() && node.pci_pools.is_empty());
}

#[test]
fn a_missing_ratio_is_the_configured_one_or_else_the_releases() {
    let ratios = |configured, release| {
        let node = parse(&NodeParser::new(configured), release, &[]).unwrap().unwrap();
        [node.cpu_allocation_ratio, node.ram_allocation_ratio, node.disk_allocation_ratio]
    };
    assert_eq!(ratios([None; 3], 34), [1.1, 1.0, 1.0]);
    assert_eq!(ratios([None; 3], 26), [1.1, 1.5, 1.0]);
    assert_eq!(ratios([Some(9.0), Some(2.0), Some(3.0)], 26), [1.1, 2.0, 3.0]);
}

#[test]
fn alike_nodes_share_their_platform() {
    let parser = NodeParser::new([None; 3]);
    let platform = |changes| parse(&parser, 34, changes).unwrap().unwrap().platform;
    let (first, alike, other) =
        (platform(&[]), platform(&[("vcpus", Some("8"))]), platform(&[("cpu_info", Some("?"))]));
    assert!(Arc::ptr_eq(&first, &alike));
    assert_eq!(other.cpu_info, "?");
}

#[test]
fn a_corrupt_column_is_named_and_a_node_that_has_not_reported_is_passed_over() {
    let parser = NodeParser::new([None; 3]);
    for column in ["vcpus", "stats", "metrics", "pci_stats", "supported_instances", "numa_topology"] {
        let fault = parse(&parser, 34, &[(column, Some("{oops"))]).unwrap_err();
        assert!(fault.contains(column), "{fault}");
    }
    assert_eq!(parse(&parser, 34, &[("free_disk_gb", None)]), Ok(None));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_value_in_any_column_gives_a_ratio_that_is_not_a_number(
        column in proptest::sample::select([SMALL_COLUMNS, LARGE_COLUMNS].concat()),
        value in proptest::option::of(r#"-?9223372036854775807|NaN|inf|1e999|null|[\[\]{}",:0a]{0,8}"#),
    ) {
        if let Ok(Some(node)) = parse(&NodeParser::new([None; 3]), 34, &[(column, value.as_deref())]) {
            let ratios = [node.cpu_allocation_ratio, node.ram_allocation_ratio, node.disk_allocation_ratio];
            prop_assert!(ratios.iter().all(|ratio| ratio.is_finite() && *ratio != 0.0));
        }
    }
}
