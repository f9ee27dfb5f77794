//! The `translation` oracle compares the newest release with Nova. These cover what it cannot: other
//! releases, MySQL's comparisons, and our departures.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::*;
use crate::model::{Aggregate, Cell, Flavor, FleetUpdate, Node, RequestedGroup, Versions};

fn id(number: u128) -> Uuid {
    Uuid::from_u128(number)
}

fn fleet(release: u32) -> Fleet {
    let metadata = [("Availability_Zone", "Öst"), ("filter_tenant_id", "RED "), ("TRAIT:custom_a", "Required")];
    let aggregates = metadata.iter().zip(1..).map(|(&(key, value), number)| Aggregate {
        id: number,
        uuid: id(number as u128),
        name: String::new(),
        metadata: [(key.into(), value.into())].into(),
    });
    let nodes = [(10, "a", "a.example"), (11, "metal", "m1"), (12, "metal", "m2")].map(|(number, host, name)| {
        (id(number), Some(Node { uuid: id(number), host: host.into(), name: name.into(), ..Node::default() }))
    });
    let update = FleetUpdate {
        versions: Some(Versions { release, oldest_compute: 73 }),
        cells: Some(vec![Cell::default()]),
        aggregates: Some(Arc::new(aggregates.collect())),
        nodes: nodes.into(),
        ..FleetUpdate::default()
    };
    let mut fleet = Fleet::new(Arc::new(|_, _| {}));
    fleet.apply(update, Instant::now());
    fleet
}

fn request(specs: &[(&str, &str)], properties: Value) -> Request {
    let extra_specs = specs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let flavor = Flavor { vcpus: 2, memory_mb: 512, root_gb: 10, swap_mb: 1, extra_specs, ..Flavor::default() };
    let mut request = Request { flavor, project_id: "red".into(), ..Request::default() };
    request.image.properties = serde_json::from_value(properties).unwrap();
    request
}

fn queries(request: &Request, release: u32) -> Result<Queries, Fault> {
    translate(request, &fleet(release), &Policy::default(), &NetworkNeeds::default())
}

fn query(query: &CandidateQuery) -> String {
    query.query_pairs().iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("&")
}

#[test]
fn a_pinned_instance_has_a_fallback() {
    let specs = [("hw:cpu_policy", "dedicated"), ("hw:emulator_threads_policy", "isolate")];
    let Queries { primary, fallback, .. } = queries(&request(&specs, json!({})), 34).unwrap();
    let root = "root_required=OWNER_NOVA,!COMPUTE_STATUS_DISABLED";
    assert_eq!(query(&primary), format!("limit=1000&resources=DISK_GB:11,MEMORY_MB:512,PCPU:3&{root}"));
    assert_eq!(query(&fallback.unwrap()), format!("limit=1000&resources=DISK_GB:11,MEMORY_MB:512,VCPU:2&{root}"));
}

#[test]
fn the_fallback_stands_in_for_a_query_that_placement_would_reject() {
    let specs = [
        ("hw:cpu_policy", "dedicated"),
        ("hw:cpu_thread_policy", "isolate"),
        ("trait:HW_CPU_HYPERTHREADING", "required"),
    ];
    let Queries { primary, fallback, .. } = queries(&request(&specs, json!({})), 34).unwrap();
    assert_eq!((primary.groups[""].resources.get("VCPU"), fallback), (Some(&2), None));
}

#[test]
fn a_trait_is_asked_for_from_the_release_that_reports_it() {
    let specs = [
        ("hw:virtio_packed_ring", "true"),
        ("hw:maxphysaddr_mode", "emulate"),
        ("hw:tpm_version", "2.0"),
        ("hw:mem_encryption", "true"),
        ("hw:sound_model", "virtio"),
    ];
    let request = request(&specs, json!({"hw_firmware_type": "uefi", "hw_firmware_stateless": true}));
    for (name, since) in [
        ("COMPUTE_SECURITY_TPM_2_0", 26),
        ("MEM_ENCRYPTION_CONTEXT", 26),
        ("COMPUTE_NET_VIRTIO_PACKED", 29),
        ("COMPUTE_ADDRESS_SPACE_EMULATED", 29),
        ("COMPUTE_SECURITY_TPM_TIS", 30),
        ("COMPUTE_SECURITY_STATELESS_FIRMWARE", 30),
        ("HW_CPU_X86_AMD_SEV", 32),
        ("COMPUTE_SOUND_MODEL_VIRTIO", 32),
        ("COMPUTE_SECURITY_TPM_SECRET_SECURITY_USER", 33),
        ("OWNER_NOVA", 34),
    ] {
        for release in 26..=34 {
            let query = query(&queries(&request, release).unwrap().primary);
            assert_eq!(query.contains(name), release >= since, "{name} in {release}");
        }
    }
}

#[test]
fn stateless_firmware_without_uefi_is_an_error_only_in_some_releases() {
    let request = request(&[], json!({"hw_firmware_stateless": true}));
    assert_eq!((26..=34).filter(|&release| queries(&request, release).is_err()).collect::<Vec<_>>(), [30, 31, 32, 33]);
}

#[test]
fn aggregates_match_as_in_sql() {
    let policy = Policy {
        limit_tenants_to_placement_aggregate: true,
        enable_isolated_aggregate_filtering: true,
        query_placement_for_availability_zone: false,
        ..Policy::default()
    };
    let group = |specs, release| {
        let request = Request { availability_zone: Some("öST".into()), ..request(specs, json!({})) };
        translate(&request, &fleet(release), &policy, &NetworkNeeds::default()).unwrap().primary.groups[""].clone()
    };
    assert_eq!(group(&[], 28).member_of, [[id(2)], [id(1)]]);
    assert_eq!(group(&[], 27).member_of, [[id(2)]]);
    assert_eq!(group(&[], 34).forbidden_aggregates, [id(3)].into());
    assert_eq!(group(&[("trait:CUSTOM_A", "required")], 34).forbidden_aggregates, [].into());
}

#[test]
fn a_named_host_or_node_is_looked_up() {
    let no_such = |names: &str| Err(Fault::NoValidHost(format!("No such host - {names} ")));
    for (host, node, expected) in [
        (None, None, Ok((None, Some(1000)))),
        (Some("a"), None, Ok((Some(id(10)), Some(1000)))),
        (Some("A"), Some("A.Example"), Ok((Some(id(10)), Some(1000)))),
        (Some("metal"), None, Ok((None, None))),
        (None, Some("m2"), Ok((Some(id(12)), Some(1000)))),
        (Some("a"), Some("m2"), no_such("host: a node: m2")),
        (Some("b"), None, no_such("host: b node: None")),
    ] {
        let mut request = request(&[], json!({}));
        (request.destination.host, request.destination.node) = (host.map(Into::into), node.map(Into::into));
        assert_eq!(queries(&request, 34).map(|queries| (queries.named_node, queries.primary.limit)), expected);
    }
}

#[test]
fn text_cannot_change_the_structure_of_a_query() {
    for name in ["CUSTOM_A,CUSTOM_B", "!CUSTOM_A", "in:CUSTOM_A", "CUSTOM_A&limit=1", "CUSTOM_A:1,VGPU", "custom", ""] {
        let class = format!("resources:CUSTOM_A:1,{name}");
        let in_flavor = request(&[(&format!("trait:{name}"), "forbidden")], json!({}));
        let at_root = Request { root_required: [name.into()].into(), ..request(&[], json!({})) };
        let in_image = request(&[], json!({"traits_required": [name]}));
        for request in [in_flavor, at_root, in_image, request(&[(&class, "1")], json!({}))] {
            assert_eq!(queries(&request, 34), Err(Fault::no_candidates()), "{name}");
        }
    }
    let spaced = queries(&request(&[], json!({"traits_required": [" CUSTOM_A "]})), 34).unwrap();
    assert!(query(&spaced.primary).contains("&required=CUSTOM_A&"));
}

#[test]
fn a_flavors_groups_count_towards_the_limit() {
    let keys: Vec<String> = (0..=MAX_REQUEST_GROUPS).map(|number| format!("resources{number}:VGPU")).collect();
    let mut specs: Vec<(&str, &str)> = keys.iter().map(|key| (key.as_str(), "1")).collect();
    specs.push(("group_policy", "none"));
    assert!(queries(&request(&specs[1..], json!({})), 34).is_ok());
    assert_eq!(queries(&request(&specs, json!({})), 34), Err(Fault::too_many_request_groups()));
}

#[test]
fn a_constraint_that_cannot_be_read_is_an_error() {
    let with_group = |requester_id: Option<&str>| {
        let group = RequestedGroup { requester_id: requester_id.map(Into::into), ..RequestedGroup::default() };
        Request { requested_resources: vec![group], ..request(&[], json!({})) }
    };
    for (request, message) in [
        (with_group(None), "A request group has no requester_id."),
        (with_group(Some("port")), "The request group port asks for nothing."),
        (request(&[], json!({"traits_required": "CUSTOM_A"})), "The image's traits_required is not a list of strings."),
    ] {
        assert_eq!(queries(&request, 34), Err(Fault::invalid(message)));
    }
}

#[test]
fn odd_extra_specs_never_panic_nor_reach_the_query() {
    let keys = "resources: resources1:VGPU resources:PCPU resources:CUSTOM_é trait:A,B trait_é:A trait:CUSTOM_A : \
                group_policy hw:pmem hw:cpu_policy hw:cpu_dedicated_mask hw:cpu_realtime hw:tpm_version";
    let values = "1 0 -1 99999999999999999999 required forbidden none mixed dedicated 0-65535 ^0 é,,& true 2.0";
    let (keys, values): (Vec<_>, Vec<_>) = (keys.split_whitespace().collect(), values.split(' ').collect());
    let (fleet, mut rng, mut translated) = (fleet(34), fastrand::Rng::with_seed(3), 0);
    for _ in 0..3000 {
        let specs: Vec<_> = (0..5).map(|_| (*rng.choice(&keys).unwrap(), *rng.choice(&values).unwrap())).collect();
        let mut request = request(&specs, json!({}));
        request.flavor.vcpus = rng.choice([0, 2, i64::from(i32::MAX)]).unwrap();
        if let Ok(queries) = translate(&request, &fleet, &Policy::default(), &NetworkNeeds::default()) {
            translated += 1;
            let plain = |text: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || "_-,:!".contains(it));
            assert!(queries.primary.query_pairs().iter().all(|(key, value)| plain(key) && plain(value)), "{specs:?}");
        }
    }
    assert!(translated > 300, "{translated}");
}
