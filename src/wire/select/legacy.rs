//! The two loose dictionaries that RPC 4.0 sends in place of a `RequestSpec`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::group::InstanceGroup;
use super::legacy_image;
use super::spec::{DestinationData, FlavorData, ImageMeta, ImageMetaProps, Spec};
use crate::model::lenient::{Text, or_default};
use crate::model::{Fault, Name};
use crate::wire::object::{Field, Object, Primitive};
use crate::wire::pci;
use crate::wire::read;

#[derive(Deserialize)]
#[serde(expecting = "a dictionary")]
struct RequestSpec<'a> {
    num_instances: Option<usize>,
    #[serde(borrow)]
    image: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "or_default")]
    instance_properties: InstanceProperties<'a>,
    #[serde(borrow)]
    instance_type: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "a dictionary")]
struct InstanceProperties<'a> {
    uuid: Option<String>,
    project_id: Option<String>,
    user_id: Option<String>,
    availability_zone: Option<String>,
    /// An object, or the same as JSON in a string.
    #[serde(borrow)]
    numa_topology: Option<&'a RawValue>,
    pci_requests: Option<Primitive<pci::InstancePciRequests>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a dictionary")]
struct PlainImage {
    id: Option<String>,
    name: Option<String>,
    disk_format: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    properties: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(expecting = "a dictionary")]
struct FilterProperties {
    ignore_hosts: Option<Vec<String>>,
    force_hosts: Option<Vec<String>>,
    force_nodes: Option<Vec<String>>,
    requested_destination: Option<Primitive<DestinationData>>,
    scheduler_hints: Option<BTreeMap<String, Hint>>,
    instance_group: Option<Primitive<InstanceGroup>>,
    group_updated: Option<bool>,
    group_uuid: Option<String>,
    group_policies: Option<Vec<Option<String>>>,
    group_members: Option<Vec<String>>,
    group_hosts: Option<Vec<Name>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a hint must be a string or a list of strings")]
enum Hint {
    One(Text),
    Many(Vec<Text>),
}

pub fn spec(request_spec: &RawValue, filter_properties: &RawValue) -> Result<Spec, Fault> {
    let request: RequestSpec = read::parse("request_spec", request_spec.get())?;
    let filters: FilterProperties = read::parse("filter_properties", filter_properties.get())?;
    let instance = request.instance_properties;

    let loose_group = (filters.group_updated == Some(true)).then(|| InstanceGroup {
        uuid: filters.group_uuid.filter(|uuid| !uuid.is_empty()),
        policy: match filters.group_policies.into_iter().flatten().next() {
            Some(policy) => policy.map_or(Field::Null, Field::Value),
            None => Field::Unset,
        },
        members: filters.group_members,
        hosts: filters.group_hosts,
        ..InstanceGroup::default()
    });
    let hints = filters.scheduler_hints.into_iter().flatten().map(|(name, hint)| match hint {
        Hint::One(value) => (name, vec![value]),
        Hint::Many(values) => (name, values),
    });
    let numa_topology = instance.numa_topology.map(|raw| match serde_json::from_str::<String>(raw.get()) {
        Ok(inner) => read::parse("numa_topology", &inner),
        Err(_) => read::parse("numa_topology", raw.get()),
    });

    Ok(Spec {
        num_instances: request.num_instances,
        instance_uuid: instance.uuid,
        project_id: instance.project_id,
        user_id: instance.user_id,
        flavor: Some(object_or("instance_type", request.instance_type, Ok::<FlavorData, _>)?),
        image: request.image.map(|image| object_or("image", image, PlainImage::into_object)).transpose()?,
        availability_zone: instance.availability_zone,
        numa_topology: numa_topology.transpose()?,
        pci_requests: instance.pci_requests,
        ignore_hosts: filters.ignore_hosts,
        force_hosts: filters.force_hosts,
        force_nodes: filters.force_nodes,
        requested_destination: filters.requested_destination,
        instance_group: filters.instance_group.or(loose_group.map(|data| Primitive { data })),
        scheduler_hints: Some(hints.collect()),
        ..Spec::default()
    })
}

/// Reads what may be an object, or a plain dictionary to be converted into one.
fn object_or<'a, T: Object + Deserialize<'a>, Plain: Deserialize<'a>>(
    what: &str,
    raw: &'a RawValue,
    convert: impl FnOnce(Plain) -> Result<T, Fault>,
) -> Result<Primitive<T>, Fault> {
    if read::parse::<BTreeMap<String, &RawValue>>(what, raw.get())?.contains_key("nova_object.name") {
        read::parse(what, raw.get())
    } else {
        convert(read::parse(what, raw.get())?).map(|data| Primitive { data })
    }
}

impl PlainImage {
    fn into_object(self) -> Result<ImageMeta, Fault> {
        let properties = Some(Primitive { data: ImageMetaProps(legacy_image::properties(&self.properties)?) });
        Ok(ImageMeta { id: self.id, name: self.name, disk_format: self.disk_format, properties })
    }
}
