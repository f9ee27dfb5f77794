//! Nova's `InstanceGroup`.

use std::collections::BTreeMap;
use std::num::IntErrorKind;

use serde::Deserialize;
use uuid::Uuid;

use crate::model::lenient::{Text, or_default};
use crate::model::{Fault, GroupRule, Name, ServerGroup};
use crate::wire::object::{Field, Object};
use crate::wire::read;

pub const MAX_PER_HOST_RULE: &str = "max_server_per_host";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InstanceGroup {
    pub uuid: Option<String>,
    pub name: Option<Text>,
    pub policy: Field<String>,
    /// The older form of `policy`.
    pub policies: Option<Vec<String>>,
    pub members: Option<Vec<String>>,
    pub hosts: Option<Vec<Name>>,
    #[serde(rename = "_rules", deserialize_with = "or_default")]
    pub rules: BTreeMap<String, Text>,
}

impl Object for InstanceGroup {
    const NAME: &'static str = "InstanceGroup";
}

impl InstanceGroup {
    /// `None` for a group that says it has no policy.
    pub fn into_model(self) -> Result<Option<ServerGroup>, Fault> {
        let policy = match (&self.policy, self.policies.as_deref()) {
            (Field::Value(policy), _) | (_, Some([policy])) => policy.as_str(),
            (Field::Null, None) | (_, Some([])) => return Ok(None),
            _ => return Err(unreadable("it must have exactly one policy")),
        };
        let max_per_host = self.max_per_host()?;
        let policy = match policy {
            "affinity" => GroupRule::Affinity,
            "anti-affinity" => GroupRule::AntiAffinity { max_per_host },
            "soft-affinity" => GroupRule::SoftAffinity,
            "soft-anti-affinity" => GroupRule::SoftAntiAffinity,
            _ => return Err(unreadable("its policy is unknown")),
        };
        let uuid = self.uuid.map(|uuid| read::uuid("The server group's uuid", &uuid)).transpose()?;
        if uuid.is_none() && self.members.is_none() && self.hosts.is_none() {
            return Err(unreadable("it has neither a UUID, members nor hosts"));
        }
        // Nova accepts any string as a member. One that is no UUID names no instance, so it is left out.
        let members = self.members.iter().flatten().filter_map(|member| Uuid::try_parse(member).ok()).collect();
        Ok(Some(ServerGroup { uuid, policy, members, hosts: self.hosts.unwrap_or_default() }))
    }

    fn max_per_host(&self) -> Result<u32, Fault> {
        if self.rules.keys().any(|rule| rule != MAX_PER_HOST_RULE) {
            return Err(unreadable("it has an unknown rule"));
        }
        match self.rules.get(MAX_PER_HOST_RULE).map_or(Ok(1), |Text(limit)| limit.trim().parse::<u32>()) {
            Ok(limit) => Ok(limit),
            Err(error) if *error.kind() == IntErrorKind::PosOverflow => Ok(u32::MAX),
            Err(_) => Err(unreadable("max_server_per_host is not a whole number")),
        }
    }
}

fn unreadable(cause: &str) -> Fault {
    read::malformed("server group", cause)
}
