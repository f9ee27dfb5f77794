//! A request for hosts, in a person's terms.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

use super::{ALIAS_SPEC, ServerGroupPolicy};
use crate::model::Size;
use crate::model::lenient::Text;

/// Also the body of a plain message, so its field names are a format. Sizes and extra specs override the flavor's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Order {
    pub flavor: Option<String>,
    pub vcpus: Option<u32>,
    pub memory: Option<Size>,
    pub disk: Option<Size>,
    pub count: Option<usize>,
    /// Made up if there are none.
    pub instances: Vec<Uuid>,
    pub zone: Option<String>,
    pub group: Option<String>,
    /// With a policy, `group` need not be in the catalog.
    pub policy: Option<ServerGroupPolicy>,
    pub max_server_per_host: Option<u32>,
    #[serde(deserialize_with = "texts")]
    pub extra_specs: IndexMap<String, String>,
    #[serde(deserialize_with = "hints")]
    pub hints: BTreeMap<String, Vec<String>>,
    pub project: Option<String>,
    pub user: Option<String>,
    /// Chooses hosts, and claims nothing.
    pub dry_run: bool,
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

    /// Whether it names anything that must be looked up in a catalog.
    pub fn needs_catalog(&self) -> bool {
        self.flavor.is_some()
            || self.extra_specs.contains_key(ALIAS_SPEC)
            || (self.group_name().is_some() && self.policy.is_none())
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
