//! The NUMA and PCI filters. The fitting itself is tested where it is defined.

use std::sync::Arc;

use super::*;
use crate::model::Node;
use crate::model::numa::{CpuPolicy, GuestCell, GuestNuma, HostCell, HostNuma, NetworkMetadata, NumaLimits};
use crate::model::pci::{PciPool, PciRequest};

/// One cell with four dedicated CPUs.
fn numa_node(host: &str, cores: &[&str], pinned: &str) -> Node {
    let cell = HostCell {
        dedicated_cpus: "0-3".parse().unwrap(),
        pinned_cpus: pinned.parse().unwrap(),
        cores: cores.iter().map(|core| core.parse().unwrap()).collect(),
        memory_mb: 8192,
        ..HostCell::default()
    };
    Node { numa: Some(Arc::new(HostNuma { cells: vec![cell] })), ..node(host) }
}

fn numa_trial() -> Trial {
    let (threaded, single) = (["0,1", "2,3"], ["0", "1", "2", "3"]);
    let nodes = [
        numa_node("smt", &threaded, ""),
        numa_node("single", &single, ""),
        numa_node("full", &threaded, "0-3"),
        node("flat"),
    ];
    Trial::new("NUMATopologyFilter", Cloud::of(nodes))
}

fn pinned(vcpus: &str) -> Request {
    let dedicated_cpus = vcpus.parse().unwrap();
    let cell =
        GuestCell { dedicated_cpus, memory_mb: 1024, cpu_policy: Some(CpuPolicy::Dedicated), ..GuestCell::default() };
    Request { numa: Some(GuestNuma { cells: vec![cell], emulator_policy: None }), ..request() }
}

#[test]
fn a_numa_instance_needs_room_in_a_topology() {
    let trial = numa_trial();
    assert_eq!(trial.passing(&request()), "smt single full flat");
    assert_eq!(trial.passing(&pinned("0-1")), "smt single");
    for (vcpus, host, permanent) in [("0-1", "full", false), ("0-4", "full", true), ("0-1", "flat", true)] {
        assert_eq!(trial.why_not(&pinned(vcpus), host).permanent, permanent, "{vcpus} on {host}");
    }
}

#[test]
fn required_threads_may_be_asked_for_by_flavor_and_image_together() {
    let mut request = with_specs(&[("hw:cpu_policy", "dedicated")]);
    request.image.properties.insert("hw_cpu_thread_policy".into(), "require".into());
    assert_eq!(numa_trial().passing(&request), "smt full flat");
}

#[test]
fn a_numa_instance_may_be_rebuilt_on_its_own_full_host() {
    let rebuild = Request { hints: with_hints(&[("_nova_check_type", "rebuild")]).hints, ..pinned("0-3") };
    assert_eq!(numa_trial().passing(&rebuild), "smt single full flat");
}

#[test]
fn the_compute_is_told_the_ratios_and_networks() {
    let network_metadata = Some(NetworkMetadata { tunneled: true, ..NetworkMetadata::default() });
    let (trial, request) = (numa_trial(), Request { network_metadata: network_metadata.clone(), ..pinned("0") });
    let limits = NumaLimits { cpu_allocation_ratio: 4.0, ram_allocation_ratio: 1.0, network_metadata };
    assert_eq!(trial.prepare(&request).unwrap().unwrap().limits(0), Some(limits));
}

fn gpu_trial() -> Trial {
    let with_gpus = |host: &str, count| {
        let tags = [("vendor_id".into(), "10de".into()), ("rp_uuid".into(), uuid(&format!("{host} gpu")).to_string())];
        Node { pci_pools: vec![PciPool { count, numa_node: None, tags: tags.into() }], ..node(host) }
    };
    Trial::new("PciPassthroughFilter", Cloud::of([with_gpus("one", 1), with_gpus("two", 2), node("none")]))
}

fn gpus(aliases: &[&str]) -> Request {
    let wanted = |alias: &&str| PciRequest {
        count: 1,
        specs: vec![[("vendor_id".into(), Some("10de".into()))].into()],
        alias_name: Some((*alias).into()),
        request_id: Some((*alias).into()),
        ..PciRequest::default()
    };
    Request { pci_requests: aliases.iter().map(wanted).collect(), ..request() }
}

#[test]
fn two_aliases_are_not_satisfied_by_one_device() {
    let trial = gpu_trial();
    for (aliases, passing) in [(&[][..], "one two none"), (&["x"], "one two"), (&["x", "y"], "two")] {
        assert_eq!(trial.passing(&gpus(aliases)), passing, "{aliases:?}");
    }
    assert_eq!(
        trial.why_not(&gpus(&["x"]), "none"),
        Reason::never(Cause::TooFewDevicesForAlias { alias: "x".into() }).short(1, 0)
    );
}

#[test]
fn with_pci_in_placement_the_candidate_picks_the_pool() {
    let (mut trial, request) = (gpu_trial(), gpus(&["x"]));
    assert!(!trial.prepare(&request).unwrap().unwrap().reads_mappings());
    trial.policy.pci_in_placement = true;
    let filter = trial.prepare(&request).unwrap().unwrap();
    assert!(filter.reads_mappings());
    for (provider, passes) in [("one gpu", true), ("elsewhere", false)] {
        assert_eq!(filter.passes(0, Some(&[("x-0".into(), vec![uuid(provider)])].into())), Ok(passes));
    }
}

#[test]
fn a_moving_instance_is_not_held_to_the_providers_that_it_has_now() {
    let mut request = gpus(&["x"]);
    request.pci_requests[0].specs[0].insert("rp_uuids".into(), Some(uuid("one gpu").to_string()));
    assert_eq!(gpu_trial().passing(&request), "one two");
}
