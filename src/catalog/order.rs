//! A request for hosts, in a person's terms.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

use super::{ALIAS_SPEC, ServerGroupPolicy};
use crate::model::lenient::{Text, labels, optional_whole, selector};
use crate::model::{Fault, Labels, MAX_INSTANCES, Name, Selector, Size};

/// Also the body of a plain message, so its field names are a format. Sizes and extra specs override the flavor's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Order {
    pub flavor: Option<String>,
    #[serde(deserialize_with = "optional_whole")]
    pub vcpus: Option<u32>,
    pub memory: Option<Size>,
    pub disk: Option<Size>,
    #[serde(deserialize_with = "count")]
    pub count: Option<usize>,
    /// Made up if there are none.
    pub instances: Vec<Uuid>,
    pub zone: Option<String>,
    pub group: Option<String>,
    /// With a policy, `group` need not be in the catalog.
    pub policy: Option<ServerGroupPolicy>,
    #[serde(deserialize_with = "optional_whole")]
    pub max_server_per_host: Option<u32>,
    #[serde(deserialize_with = "texts")]
    pub extra_specs: IndexMap<String, String>,
    #[serde(deserialize_with = "hints")]
    pub hints: BTreeMap<String, Vec<String>>,
    pub project: Option<String>,
    pub user: Option<String>,
    /// Chooses hosts, and claims nothing.
    pub dry_run: bool,
    // Released workers refuse the keys from here on, so those are sent only if they are set.
    /// The one host that may be chosen. It must still pass the filters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    #[serde(deserialize_with = "labels", skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(deserialize_with = "selector", skip_serializing_if = "Selector::is_empty")]
    pub host_labels: Selector,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<Name>,
}

impl Order {
    /// `group`, or else the hint of that name, which is how `openstack server create` names a server group.
    pub fn group_name(&self) -> Option<&str> {
        self.group.as_ref().or(self.hints.get("group").and_then(|groups| groups.first())).map(String::as_str)
    }

    pub fn says_anything_of_the_flavor(&self) -> bool {
        let has_size = self.vcpus.is_some() || self.memory.is_some() || self.disk.is_some();
        self.flavor.is_some() || has_size || !self.extra_specs.is_empty()
    }

    /// A key that is set, and that Nova has nothing like.
    pub fn standalone_key(&self) -> Option<&'static str> {
        let keys = [
            ("name", self.name.is_some()),
            ("labels", !self.labels.is_empty()),
            ("host_labels", !self.host_labels.is_empty()),
            ("spread", self.spread.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }

    pub fn check_for_openstack(&self) -> Result<(), Fault> {
        self.standalone_key()
            .map_or(Ok(()), |key| Err(Fault::invalid(format!("`{key}` means nothing in an OpenStack cloud."))))
    }

    /// Whether it names anything that must be looked up in a catalog.
    pub fn needs_catalog(&self) -> bool {
        self.flavor.is_some()
            || self.extra_specs.contains_key(ALIAS_SPEC)
            || (self.group_name().is_some() && self.policy.is_none())
    }
}

fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    let hint = |error| serde::de::Error::custom(format!("`count` must be from 1 to {MAX_INSTANCES}; {error}"));
    let value = serde_json::Value::deserialize(deserializer)?;
    // A number that is only too large gets its error with the others that are out of range.
    match value.as_u64().and_then(|count| usize::try_from(count).ok()) {
        Some(count) => Ok(Some(count)),
        None => Ok(optional_whole(value).map_err(hint)?.map(|count| count as usize)),
    }
}

fn texts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<IndexMap<String, String>, D::Error> {
    let texts = IndexMap::<String, Text>::deserialize(deserializer)?;
    Ok(texts.into_iter().map(|(key, Text(value))| (key, value)).collect())
}

fn hints<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a hint is a string or a list of strings")]
    enum Hint {
        One(Text),
        Many(Vec<Text>),
    }
    let values = |hint| match hint {
        Hint::One(Text(value)) => vec![value],
        Hint::Many(values) => values.into_iter().map(|Text(value)| value).collect(),
    };
    let hints = BTreeMap::<String, Hint>::deserialize(deserializer)?;
    Ok(hints.into_iter().map(|(key, hint)| (key, values(hint))).collect())
}
