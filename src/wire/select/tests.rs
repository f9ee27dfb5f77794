use serde_json::json;

use super::*;
use crate::model::{GroupRule, MAX_REQUEST_GROUPS, ServerGroup};
use crate::wire::fixtures::{SECRET, id, legacy_args, mangled, raw, select_args};
use crate::wire::notification::{Phase, Scheduling};
use crate::wire::object::primitive;

fn parse(args: &Value) -> Result<Call, Fault> {
    Call::parse(&raw(args), &Caller { user_id: Some("caller".into()), ..Caller::default() })
}

/// The full call with one field set. The path leaves out the envelopes.
fn with(path: &str, value: Value) -> Value {
    let mut args = select_args();
    let field = path.split('/').fold(&mut args, |parent, step| match step.parse::<usize>() {
        Ok(index) => &mut parent[index],
        Err(_) if parent.get("nova_object.data").is_some() => &mut parent["nova_object.data"][step],
        Err(_) => &mut parent[step],
    });
    *field = value;
    args
}

fn group(data: Value) -> Result<Option<ServerGroup>, Fault> {
    parse(&with("spec_obj/instance_group", primitive("InstanceGroup", "1.11", data))).map(|call| call.request.group)
}

#[test]
fn a_call_is_read_without_its_cells_urls() {
    let request = parse(&select_args()).unwrap().request;
    assert_eq!(request.claimants(), Some(&[id(1), id(2)][..]));
    assert_eq!((request.flavor.vcpus, request.flavor.swap_mb, &*request.user_id), (2, 64, "user"));
    assert_eq!(request.destination.aggregates, [vec![id(3), id(4)], vec![id(5)]]);
    assert_eq!(request.destination.only_cell(), Some(id(9)));
    let policy = GroupRule::AntiAffinity { max_per_host: 2 };
    let group = ServerGroup { uuid: Some(id(7)), policy, members: vec![id(8)], hosts: vec!["b".into()] };
    assert_eq!(request.group, Some(group));
    assert_eq!(request.requested_resources[0].group.in_tree, Some(id(10)));
    assert_eq!(request.networks[0].network_id.as_deref(), Some("auto"));
    assert!(request.wants_alternates && request.boots_from_volume && request.numa.is_some());
    assert!(!format!("{request:?}").contains(SECRET));
}

#[test]
fn newer_minor_versions_and_unknown_fields_change_nothing() {
    let mut args = with("spec_obj/flavor/novelty", json!({"deep": [1]}));
    args["spec_obj"]["nova_object.version"] = json!("1.99");
    args["novelty"] = json!(true);
    assert_eq!(parse(&args), Ok(parse(&select_args()).unwrap()));
}

#[test]
fn written_arguments_read_back_as_the_same_request() {
    for args in [select_args(), legacy_args()] {
        let request = parse(&args).unwrap().request;
        assert_eq!(parse(&to_args(&request)).unwrap().request, request);
    }
}

#[test]
fn legacy_dictionaries_are_read() {
    let request = parse(&legacy_args()).unwrap().request;
    assert_eq!(
        json!(request.image.properties),
        json!({"hw_architecture": "x86_64", "hw_pmu": true, "hw_video_ram": 16, "hw_disk_bus": "scsi",
               "hw_scsi_model": "vmpvscsi", "traits_required": ["CUSTOM_A"]})
    );
    assert_eq!(json!(request.hints), json!({"one": ["a"], "many": ["b", "3"]}));
    assert_eq!((request.count(), request.claimants(), &*request.user_id), (1, None, "caller"));
    assert_eq!(request.group.unwrap().policy, GroupRule::Affinity);

    let mut plain = legacy_args();
    plain["request_spec"]["instance_type"] = plain["request_spec"]["instance_type"]["nova_object.data"].take();
    assert_eq!(parse(&plain).unwrap().request.flavor, request.flavor);
}

#[test]
fn the_reply_has_the_form_that_was_asked_for() {
    let on = |host: &str| Selection { host: host.into(), node: "node".into(), ..Selection::default() };
    let selections = [vec![on("a"), on("b")]];

    let reply = parse(&select_args()).unwrap().reply(&selections);
    let alternate = &reply[0][1]["nova_object.data"];
    assert_eq!((&alternate["service_host"], &alternate["allocation_request"]), (&json!("b"), &json!("null")));

    let old = parse(&with("return_objects", json!(false))).unwrap();
    assert_eq!(old.reply(&selections), json!([{"host": "a", "nodename": "node", "limits": {}}]));
    assert!(!old.request.wants_alternates);
}

#[test]
fn a_bad_call_is_refused_with_the_cause() {
    let instances = |count: usize| json!((0..count as u128).map(id).collect::<Vec<_>>());
    let groups = |count| json!(vec![primitive("RequestGroup", "1.3", json!({})); count]);
    assert!(parse(&with("instance_uuids", instances(MAX_INSTANCES))).is_ok());
    assert!(parse(&with("spec_obj/requested_resources", groups(MAX_REQUEST_GROUPS))).is_ok());

    for (path, value, cause) in [
        ("instance_uuids", instances(MAX_INSTANCES + 1), "1 to 10000 instances, not 10001"),
        ("instance_uuids", json!([id(1), id(1)]), "is listed twice"),
        ("instance_uuids", json!(["server"]), "UUID"),
        ("spec_obj", json!(null), "it needs spec_obj"),
        ("spec_obj/num_instances", json!(-1), "`num_instances`"),
        ("spec_obj/project_id", json!(null), "without a project_id"),
        ("spec_obj/flavor", json!(null), "it has no flavor"),
        ("spec_obj/flavor/vcpus", json!(-1), "vcpus must be from 0 to 2147483647, not -1"),
        ("spec_obj/flavor/swap", json!(1_i64 << 31), "swap must be from 0"),
        ("spec_obj/flavor/memory_mb", json!(SECRET), "expected i64 (at or after `memory_mb`)"),
        ("spec_obj/image", primitive("ImageMeta", "2.0", json!({})), r#"ImageMeta version "2.0" is not supported"#),
        ("spec_obj/requested_resources", groups(MAX_REQUEST_GROUPS + 1), "at most 256 request groups"),
        ("spec_obj/requested_resources/0/resources/VCPU", json!(-2), "amount must be from 0"),
        ("spec_obj/requested_resources/0/in_tree", json!("a"), "in_tree is not a UUID"),
        ("spec_obj/requested_resources/0/aggregates", json!([["a"]]), "aggregate is not a UUID"),
        ("spec_obj/requested_destination/aggregates", json!([""]), "aggregate is not a UUID"),
        ("spec_obj/requested_destination/forbidden_aggregates", json!(["a"]), "aggregate is not a UUID"),
        ("spec_obj/requested_destination/cell/uuid", json!("cell1"), "cell is not a UUID"),
        ("spec_obj/instance_group/uuid", json!("team"), "uuid is not a UUID"),
        ("spec_obj/instance_group/policy", json!("apart"), "its policy is unknown"),
        ("spec_obj/instance_group/_rules", json!({"max_server_per_host": "two"}), "not a whole number"),
        ("spec_obj/instance_group/_rules", json!({"max_server_per_rack": "2"}), "an unknown rule"),
    ] {
        let fault = parse(&with(path, value)).unwrap_err();
        assert!(
            matches!(&fault, Fault::Nova { class: "Invalid", message } if message.contains(cause)),
            "{path}: {fault}"
        );
    }
}

#[test]
fn a_call_for_no_instances_is_refused() {
    let mut args = with("spec_obj/num_instances", json!(0));
    args["instance_uuids"] = json!([]);
    assert_eq!(parse(&args), Err(Fault::invalid("A call may ask for 1 to 10000 instances, not 0.")));
}

#[test]
fn a_group_constrains_nothing_only_if_it_says_so() {
    assert_eq!(group(json!({"uuid": id(7), "policy": null, "policies": []})), Ok(None));
    assert!(group(json!({"uuid": id(7)})).is_err());
    assert!(group(json!({"policy": "affinity"})).is_err());
    let old = group(json!({"policies": ["anti-affinity"], "members": ["server", id(8)]})).unwrap().unwrap();
    assert_eq!((old.policy, old.members), (GroupRule::AntiAffinity { max_per_host: 1 }, vec![id(8)]));
}

#[test]
fn a_stored_request_keeps_only_what_lasts() {
    let mut args = with(
        "spec_obj/instance_group",
        primitive("InstanceGroup", "1.10", json!({"policies": ["affinity"], "members": null})),
    );
    let request = stored_request(&args["spec_obj"].take().to_string()).unwrap();
    assert_eq!((request.count(), request.flavor.memory_mb, request.pci_requests.len()), (2, 512, 1));
    assert_eq!(request.group.unwrap().uuid, Some(id(7)));
    assert_eq!(request.destination, Default::default());
    assert!(request.requested_resources.is_empty() && request.ignore_hosts.is_empty());
    assert!(stored_request("{").is_err());
}

#[test]
fn notifications_name_the_cell_without_its_urls() {
    let scheduling = Scheduling::new(&raw(&select_args()), &parse(&select_args()).unwrap().request);
    let both =
        json!([scheduling.legacy(Phase::Start, "host"), scheduling.versioned(Phase::End, "host", 29)]).to_string();
    assert!(both.contains(&id(9).to_string()) && !both.contains(SECRET), "{both}");
}

#[test]
fn a_mangled_call_never_panics_nor_is_quoted() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut outcomes = [0, 0];
    for whole in [select_args(), legacy_args()].iter().cycle().take(1500) {
        let args = mangled(whole, &mut rng);
        let call = parse(&args);
        outcomes[usize::from(call.is_ok())] += 1;
        match call {
            Err(fault) => assert!(!fault.to_string().contains(SECRET), "{fault}"),
            Ok(call) => {
                let scheduling = Scheduling::new(&raw(&args), &call.request);
                assert!(scheduling.legacy(Phase::Start, "host").payload.is_object());
                assert!(scheduling.versioned(Phase::End, "host", 34).payload.is_object());
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}
