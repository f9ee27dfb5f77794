use uuid::Uuid;

use super::*;
use crate::engine::numa::tests::{guest, host, host_cell, shared};
use crate::model::pci::PciNumaPolicy::{self, Legacy, Preferred, Required, Socket};

type Tags<'a> = &'a [(&'a str, &'a str)];

pub fn pool(numa_node: Option<u32>, count: u32, tags: Tags<'_>) -> PciPool {
    PciPool { count, numa_node, tags: tags.iter().map(|&(key, value)| (key.into(), value.into())).collect() }
}

pub fn alias(count: u32, numa_policy: PciNumaPolicy, tags: Tags<'_>) -> PciRequest {
    let spec = tags.iter().map(|&(key, value)| (key.into(), Some(value.into()))).collect();
    PciRequest { count, specs: vec![spec], alias_name: Some("alias".into()), numa_policy, ..PciRequest::default() }
}

#[test]
fn two_aliases_are_not_satisfied_by_one_device() {
    let requests = [alias(1, Legacy, &[("vendor_id", "8086")]), alias(1, Legacy, &[("product_id", "1520")])];
    let tags = [("vendor_id", "8086"), ("product_id", "1520")];
    let mut one = vec![pool(None, 1, &tags)];
    let shortage = Err(Shortage::Devices { request: 1, wanted: 1, free: 0 });
    assert_eq!(supports(&one, &requests, None), shortage);
    assert_eq!(consume(&mut one, &requests, None, None), shortage);
    assert_eq!(one, [pool(None, 1, &tags)]);
    assert_eq!(supports(&[pool(None, 2, &tags)], &requests, None), Ok(()));
}

#[test]
fn special_devices_go_only_to_requests_that_name_them() {
    let rows: [(Tags, Tags, bool); 10] = [
        (&[("vendor_id", "10DE")], &[("vendor_id", "10de"), ("traits", "CUSTOM_X")], true),
        (&[("vendor_id", "10de")], &[("vendor_id", "8086")], false),
        (&[("dev_type", "type-VF")], &[], true),
        (&[("dev_type", "type-PF")], &[], false),
        (&[("dev_type", "type-PF")], &[("dev_type", "type-PF")], true),
        (&[("dev_type", "vdpa")], &[], false),
        (&[("remote_managed", "true")], &[], false),
        (&[("remote_managed", "true")], &[("remote_managed", "True")], true),
        (&[("live_migratable", "true")], &[("live_migratable", "true")], true),
        (&[], &[("live_migratable", "false")], false),
    ];
    for (has, wants, served) in rows {
        let verdict = supports(&[pool(None, 1, has)], &[alias(1, Legacy, wants)], None);
        assert_eq!(verdict.is_ok(), served, "{has:?} for {wants:?}");
    }
}

#[test]
fn each_policy_reaches_as_far_as_it_should() {
    // Cells 0 and 1 share a socket, and the guest is on cell 0.
    let (host, guest) = (host((0..3).map(host_cell)), guest([shared(1, 1024)]));
    let nodes = [Some(2), Some(1), None, Some(0)];
    for (policy, count, left) in [
        (Required, 1, Some(vec![Some(2), Some(1), None])),
        (Required, 2, None),
        (Legacy, 2, Some(vec![Some(2), Some(1)])),
        (Legacy, 3, None),
        (Socket, 2, Some(vec![Some(2), None])),
        (Socket, 3, None),
        (Preferred, 3, Some(vec![Some(1)])),
        (Preferred, 5, None),
    ] {
        let mut pools: Vec<_> = nodes.iter().map(|&node| pool(node, 1, &[])).collect();
        let drawn = consume(&mut pools, &[alias(count, policy, &[])], None, Some((&host, &guest)));
        assert_eq!(drawn.ok().map(|()| pools.iter().map(|pool| pool.numa_node).collect()), left, "{policy:?} {count}");
    }
}

#[test]
fn devices_come_from_the_providers_that_placement_chose() {
    let [first, second] = [1, 2].map(Uuid::from_u128);
    let of = |provider: Uuid, count| pool(None, count, &[("rp_uuid", &provider.to_string())]);
    let request = [PciRequest { request_id: Some("req".into()), ..alias(2, Legacy, &[]) }];
    let mappings = Mappings::from([("req-0".into(), vec![second]), ("req-1".into(), vec![second])]);

    let mut pools = vec![of(first, 2), of(second, 3)];
    assert_eq!(consume(&mut pools, &request, Some(&mappings), None), Ok(()));
    assert_eq!(pools, [of(first, 2), of(second, 1)]);
    assert_eq!(supports(&pools, &request, Some(&mappings)), Err(Shortage::Devices { request: 0, wanted: 2, free: 0 }));
    assert_eq!(supports(&[of(second, 2), of(second, 3)], &request, Some(&mappings)), Err(Shortage::SplitProvider));

    let port = [PciRequest { alias_name: None, ..request[0].clone() }];
    assert_eq!(supports(&pools, &port, Some(&mappings)), Ok(()));
}
