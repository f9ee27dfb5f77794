use serde_json::json;

use super::*;
use crate::wire::object::primitive;

#[test]
fn every_form_of_the_column_gives_the_same_pool() {
    let plain =
        json!({"vendor_id": "8086", "product_id": 1520, "numa_node": 1, "count": 2, "trusted": true, "x": null});
    let data =
        json!({"vendor_id": "8086", "product_id": "1520", "numa_node": 1, "count": 2, "tags": {"trusted": "True"}});
    let list = primitive("PciDevicePoolList", "1.1", json!({"objects": [primitive("PciDevicePool", "1.1", data)]}));
    let tags = [("vendor_id", "8086"), ("product_id", "1520"), ("trusted", "True")];
    let pools =
        [PciPool { count: 2, numa_node: Some(1), tags: tags.map(|(key, tag)| (key.into(), tag.into())).into() }];
    for column in [json!([plain]), plain, list] {
        assert_eq!(pci_pools(&column.to_string()).unwrap(), pools, "{column}");
    }
    for empty in ["", "null", "[]", "{}"] {
        assert_eq!(pci_pools(empty).unwrap(), []);
    }
}

#[test]
fn a_corrupt_column_is_an_error_that_names_the_cause() {
    let message = pci_pools(r#"[{"vendor_id": "8086", "product_id": "1520"}]"#).unwrap_err().to_string();
    assert!(message.starts_with("the pci_stats column cannot be read: missing field `count`"), "{message}");
}

#[test]
fn too_many_requests_are_refused() {
    let read = |count| {
        let request = primitive("InstancePCIRequest", "1.4", json!({"count": 1, "spec": [{"physical_network": null}]}));
        let object = primitive("InstancePCIRequests", "1.1", json!({"requests": vec![request; count]}));
        let requests = serde_json::from_value::<Primitive<InstancePciRequests>>(object);
        requests.map(|requests| Vec::from(requests.data).len()).map_err(|error| error.to_string())
    };
    assert_eq!(read(256), Ok(256));
    assert_eq!(read(257), Err("a guest may have up to 256 PCI requests, not 257".into()));
}
