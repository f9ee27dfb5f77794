//! Reads the arguments of Nova's fanout casts.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::object::{List, Listed, Object, Primitive};
use super::read;
use crate::model::lenient::{Text, or_default};
use crate::model::{Aggregate, Cast, CastInstance, Fault, Name};

impl Cast {
    /// `None` if the method is not one of the casts.
    pub fn parse(method: &str, args: &RawValue) -> Result<Option<Self>, Fault> {
        let args = args.get();
        Ok(Some(match method {
            "update_instance_info" => {
                let UpdateInstanceInfo { host_name, instance_info } = read::parse(method, args)?;
                let instances = instance_info.into_items().map(CastInstance::from).collect();
                Self::UpdateInstances { host: host_name, instances }
            }
            "delete_instance_info" => {
                let DeleteInstanceInfo { host_name, instance_uuid } = read::parse(method, args)?;
                Self::DeleteInstance { host: host_name, instance: instance_uuid }
            }
            "sync_instance_info" => {
                let SyncInstanceInfo { host_name, instance_uuids } = read::parse(method, args)?;
                Self::SyncInstances { host: host_name, instances: instance_uuids }
            }
            "update_aggregates" => {
                let UpdateAggregates { aggregates } = read::parse(method, args)?;
                let aggregates = one_or_many(method, aggregates.get())?.into_iter().map(AggregateData::with_hosts);
                Self::UpdateAggregates(aggregates.collect::<Result<_, _>>()?)
            }
            "delete_aggregate" => {
                let DeleteAggregate { aggregate } = read::parse(method, args)?;
                Self::DeleteAggregate(aggregate.data.into())
            }
            _ => return Ok(None),
        }))
    }
}

/// Aggregates come as a plain list, as an `AggregateList`, or singly.
fn one_or_many(method: &str, text: &str) -> Result<Vec<AggregateData>, Fault> {
    #[derive(Deserialize)]
    struct Class {
        #[serde(rename = "nova_object.name")]
        name: String,
    }

    Ok(if text.starts_with('[') {
        read::parse::<Vec<Primitive<_>>>(method, text)?.into_iter().map(|object| object.data).collect()
    } else if read::parse::<Class>(method, text)?.name == AggregateData::LIST_NAME {
        read::parse::<Primitive<List<_>>>(method, text)?.into_items().collect()
    } else {
        vec![read::parse::<Primitive<_>>(method, text)?.data]
    })
}

#[derive(Deserialize)]
struct UpdateInstanceInfo {
    host_name: Name,
    instance_info: Primitive<List<InstanceData>>,
}

#[derive(Deserialize)]
struct DeleteInstanceInfo {
    host_name: Name,
    instance_uuid: Uuid,
}

#[derive(Deserialize)]
struct SyncInstanceInfo {
    host_name: Name,
    instance_uuids: Vec<Uuid>,
}

#[derive(Deserialize)]
struct UpdateAggregates<'a> {
    #[serde(borrow)]
    aggregates: &'a RawValue,
}

#[derive(Deserialize)]
struct DeleteAggregate {
    aggregate: Primitive<AggregateData>,
}

/// The other fields, user data among them, are skipped without being copied.
#[derive(Deserialize)]
struct InstanceData {
    uuid: Uuid,
    node: Option<Name>,
    vcpus: Option<u32>,
    memory_mb: Option<u32>,
    root_gb: Option<u32>,
    ephemeral_gb: Option<u32>,
}

impl Object for InstanceData {
    const NAME: &'static str = "Instance";
    const MAJOR: u32 = 2;
}

impl Listed for InstanceData {
    const LIST_NAME: &'static str = "InstanceList";
    const LIST_MAJOR: u32 = 2;
}

impl From<InstanceData> for CastInstance {
    fn from(data: InstanceData) -> Self {
        let size = |field: Option<u32>| field.map_or(0, i64::from);
        Self {
            uuid: data.uuid,
            node: data.node,
            vcpus: size(data.vcpus),
            memory_mb: size(data.memory_mb),
            disk_gb: size(data.root_gb) + size(data.ephemeral_gb),
        }
    }
}

#[derive(Deserialize)]
struct AggregateData {
    id: i64,
    #[serde(default)]
    uuid: Uuid,
    #[serde(default, deserialize_with = "or_default")]
    name: String,
    hosts: Option<Vec<Name>>,
    metadata: Option<BTreeMap<String, Text>>,
}

impl Object for AggregateData {
    const NAME: &'static str = "Aggregate";
}

impl Listed for AggregateData {
    const LIST_NAME: &'static str = "AggregateList";
}

impl AggregateData {
    /// A deletion needs only the id, but an update that lacked the rest would lift the aggregate's constraints.
    fn with_hosts(mut self) -> Result<(Aggregate, Vec<Name>), Fault> {
        match self.hosts.take() {
            Some(hosts) if self.metadata.is_some() && !self.uuid.is_nil() => Ok((self.into(), hosts)),
            _ => Err(read::malformed("update_aggregates", "an aggregate lacks its UUID, hosts or metadata")),
        }
    }
}

impl From<AggregateData> for Aggregate {
    fn from(data: AggregateData) -> Self {
        let metadata = data.metadata.into_iter().flatten().map(|(key, Text(value))| (key, value)).collect();
        Self { id: data.id, uuid: data.uuid, name: data.name, metadata }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::wire::fixtures::{SECRET, id, mangled, raw};
    use crate::wire::object::primitive;

    fn instances(count: u128) -> Value {
        let instance = |number| {
            let data = json!({"uuid": id(number), "node": "node", "vcpus": 2, "memory_mb": 512, "root_gb": 10,
                              "ephemeral_gb": 1, "user_data": SECRET});
            primitive("Instance", "2.8", data)
        };
        let list = primitive("InstanceList", "2.6", json!({"objects": (0..count).map(instance).collect::<Value>()}));
        json!({"host_name": "a", "instance_info": list})
    }

    fn samples() -> Vec<(&'static str, Value, Cast)> {
        let data = json!({"id": 4, "uuid": id(4), "name": "rack", "hosts": ["a"], "metadata": {"ssd": "true"}});
        let object = primitive("Aggregate", "1.3", data);
        let list = primitive("AggregateList", "1.3", json!({"objects": [object]}));
        let aggregate =
            Aggregate { id: 4, uuid: id(4), name: "rack".into(), metadata: [("ssd".into(), "true".into())].into() };
        let updated = Cast::UpdateAggregates(vec![(aggregate.clone(), vec!["a".into()])]);
        let instance = CastInstance { uuid: id(0), node: Some("node".into()), vcpus: 2, memory_mb: 512, disk_gb: 11 };
        vec![
            (
                "update_instance_info",
                instances(1),
                Cast::UpdateInstances { host: "a".into(), instances: vec![instance] },
            ),
            (
                "delete_instance_info",
                json!({"host_name": "a", "instance_uuid": id(1)}),
                Cast::DeleteInstance { host: "a".into(), instance: id(1) },
            ),
            (
                "sync_instance_info",
                json!({"host_name": "a", "instance_uuids": [id(1)]}),
                Cast::SyncInstances { host: "a".into(), instances: vec![id(1)] },
            ),
            ("update_aggregates", json!({"aggregates": [object]}), updated.clone()),
            ("update_aggregates", json!({"aggregates": list}), updated.clone()),
            ("update_aggregates", json!({"aggregates": object}), updated),
            ("delete_aggregate", json!({"aggregate": object}), Cast::DeleteAggregate(aggregate)),
        ]
    }

    #[test]
    fn every_cast_is_read() {
        for (method, args, expected) in samples() {
            assert_eq!(Cast::parse(method, &raw(&args)), Ok(Some(expected)));
        }
        assert_eq!(Cast::parse("reboot", &raw(&json!({}))), Ok(None));
    }

    #[test]
    fn a_host_may_have_two_thousand_instances() {
        let cast = Cast::parse("update_instance_info", &raw(&instances(2000)));
        assert!(matches!(cast, Ok(Some(Cast::UpdateInstances { instances, .. })) if instances.len() == 2000));
    }

    #[test]
    fn an_aggregate_without_metadata_can_be_deleted_but_not_updated() {
        let bare = primitive("Aggregate", "1.3", json!({"id": 4, "uuid": id(4), "hosts": []}));
        assert!(Cast::parse("delete_aggregate", &raw(&json!({"aggregate": bare}))).is_ok());
        assert!(Cast::parse("update_aggregates", &raw(&json!({"aggregates": bare}))).is_err());
    }

    #[test]
    fn a_mangled_cast_never_panics_nor_is_quoted() {
        let mut rng = fastrand::Rng::with_seed(2);
        for (method, args, _) in samples().iter().cycle().take(3000) {
            if let Err(fault) = Cast::parse(method, &raw(&mangled(args, &mut rng))) {
                assert!(!fault.to_string().contains(SECRET), "{fault}");
            }
        }
    }
}
