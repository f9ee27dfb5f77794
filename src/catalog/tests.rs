use serde_json::{Value, json};

use super::*;
use crate::model::{GroupRule, Request};

const LEGACY: Uuid = Uuid::from_u128(0xb1);

fn catalog() -> Catalog {
    let web = Group::named("web", ServerGroupPolicy::AntiAffinity, None);
    let legacy = Group { uuid: LEGACY, ..Group::named("legacy", ServerGroupPolicy::Affinity, None) };
    let listed = Group { members: vec![Uuid::max()], ..Group::named("listed", ServerGroupPolicy::Affinity, None) };
    Catalog {
        server_groups: [("web".into(), web), ("legacy".into(), legacy), ("listed".into(), listed)].into(),
        pci_aliases: parse_aliases(&[r#"{"name": "t4", "vendor_id": "10de", "product_id": "1eb8"}"#.into()]).unwrap(),
        zones: ["east".into()].into(),
        ..Catalog::default()
    }
}

fn order(mut fields: Value) -> Order {
    (fields["vcpus"], fields["memory"]) = (json!(1), json!("1GiB"));
    serde_json::from_value(fields).unwrap()
}

fn request(fields: Value) -> Result<Request, String> {
    catalog().build_request(&order(fields), false).map_err(|fault| fault.to_string())
}

#[test]
fn the_group_hint_names_a_server_group_by_name_or_by_uuid() {
    let hinted = |name: &str| request(json!({"hints": {"group": name}})).map(|request| request.group.unwrap());
    assert_eq!(hinted("web").unwrap().policy, GroupRule::AntiAffinity { max_per_host: 1 });
    assert_eq!(hinted(&LEGACY.to_string()), hinted("legacy"));
    assert_eq!(hinted("legacy").unwrap().uuid, Some(LEGACY));
    assert!(hinted("webs").unwrap_err().contains(r#"did you mean "web"?"#));
    assert!(order(json!({"hints": {"group": "web"}})).needs_catalog());
}

#[test]
fn with_pci_in_placement_each_device_is_a_request_group() {
    let order = order(json!({"extra_specs": {ALIAS_SPEC: "t4:2"}}));
    assert_eq!(catalog().build_request(&order, false).unwrap().requested_resources, []);
    let groups = catalog().build_request(&order, true).unwrap().requested_resources;
    let resources: Vec<_> = groups.iter().map(|requested| json!(requested.group.resources)).collect();
    assert_eq!(resources, [json!({"CUSTOM_PCI_10DE_1EB8": 1}), json!({"CUSTOM_PCI_10DE_1EB8": 1})]);
}

#[test]
fn a_group_made_without_the_catalog_is_refused_if_it_differs_from_the_catalogs() {
    for (fields, complaint) in [
        (json!({"group": "own", "policy": "affinity"}), None),
        (json!({"group": "web", "policy": "anti-affinity"}), None),
        (json!({"group": "web", "policy": "affinity"}), Some("another policy")),
        (json!({"group": "web", "policy": "anti-affinity", "max_server_per_host": 2}), Some("another policy")),
        (json!({"group": "legacy", "policy": "affinity"}), Some("name it without a policy")),
        (json!({"group": "listed", "policy": "affinity"}), Some("name it without a policy")),
    ] {
        let made_up = Catalog::default().build_request(&order(fields.clone()), false).unwrap().group.unwrap();
        match (catalog().check_group(&made_up), complaint) {
            (Ok(()), None) => assert_eq!(request(fields).unwrap().group, Some(made_up)),
            (Err(fault), Some(complaint)) => assert!(fault.to_string().contains(complaint), "{fault}"),
            (checked, _) => panic!("{fields}: {checked:?}"),
        }
    }
    for name in catalog().server_groups.keys() {
        assert!(catalog().check_group(&request(json!({"group": name})).unwrap().group.unwrap()).is_ok(), "{name}");
    }
}

#[test]
fn a_zone_must_be_an_aggregates_or_the_default() {
    for zone in [None, Some(""), Some("EAST"), Some("nova")] {
        assert!(catalog().check_zone(zone, "nova").is_ok(), "{zone:?}");
    }
    let refusal = catalog().check_zone(Some("moon"), "nova").unwrap_err();
    assert_eq!(refusal.to_string(), r#"unknown zone "moon"; expected one of east, nova"#);
}
