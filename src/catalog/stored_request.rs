//! The part of a request that still holds when its instance is moved. The field names are a part of the format.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Group, ServerGroupPolicy};
use crate::model::lenient::is_default;
use crate::model::numa::{GuestNuma, NetworkMetadata};
use crate::model::pci::PciRequest;
use crate::model::{Extras, Flavor, GroupRule, Image, Name, Request, RequestedGroup, Selector, ServerGroup, Size};

/// In the keys of an order, as far as an order can say it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredRequest {
    pub flavor: String,
    vcpus: i64,
    memory: Size,
    disk: Size,
    #[serde(skip_serializing_if = "is_default")]
    ephemeral: Size,
    #[serde(skip_serializing_if = "is_default")]
    swap: Size,
    #[serde(skip_serializing_if = "is_default")]
    extra_specs: IndexMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    zone: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    group_uuid: Option<Uuid>,
    #[serde(skip_serializing_if = "is_default")]
    policy: Option<ServerGroupPolicy>,
    #[serde(skip_serializing_if = "is_default")]
    max_server_per_host: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    spread: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    host_labels: Selector,
    #[serde(skip_serializing_if = "is_default")]
    hints: BTreeMap<String, Vec<String>>,
    user: String,
    #[serde(skip_serializing_if = "is_default")]
    pub spec: Box<Spec>,
}

/// What follows from the extra specs, or comes from a caller's `RequestSpec`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    image: Image,
    boots_from_volume: bool,
    numa: Option<GuestNuma>,
    network_metadata: Option<NetworkMetadata>,
    pci_requests: Vec<PciRequest>,
    requested_resources: Vec<RequestedGroup>,
    root_required: BTreeSet<Name>,
    root_forbidden: BTreeSet<Name>,
    same_subtree: Vec<Vec<String>>,
}

impl From<&Request> for StoredRequest {
    fn from(request: &Request) -> Self {
        let Request { flavor, extras, .. } = request;
        let group = request.group.as_ref().map(Group::from);
        let gib = |gib: i64| Size::from_mib(gib.saturating_mul(1024));
        // The request groups of an alias are made again with each request.
        let of_aliases = request.pci_requests.iter().filter(|it| it.alias_name.is_some());
        let is_of_alias =
            |id: &str| of_aliases.clone().filter_map(|it| it.request_id.as_ref()).any(|start| id.starts_with(start));
        let mut requested_resources = request.requested_resources.clone();
        requested_resources.retain(|group| !group.requester_id.as_deref().is_some_and(is_of_alias));
        Self {
            flavor: flavor.name.clone(),
            vcpus: flavor.vcpus,
            memory: Size::from_mib(flavor.memory_mb),
            disk: gib(flavor.root_gb),
            ephemeral: gib(flavor.ephemeral_gb),
            swap: Size::from_mib(flavor.swap_mb),
            extra_specs: flavor.extra_specs.clone(),
            zone: request.availability_zone.clone(),
            group: extras.group_name.clone(),
            group_uuid: extras.named_group.or(request.group.as_ref().and_then(|group| group.uuid)),
            policy: group.as_ref().map(|group| group.policy),
            max_server_per_host: group.and_then(|group| group.max_server_per_host),
            spread: extras.spread.clone(),
            host_labels: extras.host_labels.clone(),
            hints: request.hints.clone(),
            user: request.user_id.clone(),
            spec: Box::new(Spec {
                image: request.image.clone(),
                boots_from_volume: request.boots_from_volume,
                numa: request.numa.clone(),
                network_metadata: request.network_metadata.clone(),
                pci_requests: request.pci_requests.clone(),
                requested_resources,
                root_required: request.root_required.clone(),
                root_forbidden: request.root_forbidden.clone(),
                same_subtree: request.same_subtree.clone(),
            }),
        }
    }
}

impl StoredRequest {
    pub fn group_rule(&self) -> Option<GroupRule> {
        Group::named("", self.policy?, self.max_server_per_host).rule().ok()
    }

    /// It names no instance yet.
    pub fn into_request(self, project: &str) -> Request {
        let group = |policy| ServerGroup { uuid: self.group_uuid, policy, members: Vec::new(), hosts: Vec::new() };
        let (group, spec) = (self.group_rule().map(group), *self.spec);
        Request {
            num_instances: 1,
            project_id: project.to_owned(),
            user_id: self.user,
            flavor: Flavor {
                name: self.flavor,
                vcpus: self.vcpus,
                memory_mb: self.memory.mib(),
                root_gb: self.disk.gib(),
                ephemeral_gb: self.ephemeral.gib(),
                swap_mb: self.swap.mib(),
                extra_specs: self.extra_specs,
            },
            image: spec.image,
            boots_from_volume: spec.boots_from_volume,
            availability_zone: self.zone,
            numa: spec.numa,
            network_metadata: spec.network_metadata,
            pci_requests: spec.pci_requests,
            group,
            hints: self.hints,
            requested_resources: spec.requested_resources,
            root_required: spec.root_required,
            root_forbidden: spec.root_forbidden,
            same_subtree: spec.same_subtree,
            extras: Extras {
                host_labels: self.host_labels,
                spread: self.spread,
                group_name: self.group,
                ..Extras::default()
            },
            ..Request::default()
        }
    }
}
