//! Server groups, by name.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Catalog, Order, derive_uuid, lookup};
use crate::model::{Fault, GroupRule, ServerGroup};

/// A server group's policy, by Nova's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ServerGroupPolicy {
    Affinity,
    AntiAffinity,
    SoftAffinity,
    SoftAntiAffinity,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub uuid: Uuid,
    pub policy: ServerGroupPolicy,
    pub max_server_per_host: Option<u32>,
    /// Those that Nova or the cloud file lists. A standalone ledger knows of more.
    pub members: Vec<Uuid>,
}

impl Group {
    /// An empty group whose UUID follows from its name.
    pub fn named(name: &str, policy: ServerGroupPolicy, max_server_per_host: Option<u32>) -> Self {
        Self { uuid: uuid_for(name), policy, max_server_per_host, members: Vec::new() }
    }

    pub fn rule(&self) -> Result<GroupRule, &'static str> {
        use ServerGroupPolicy as Policy;
        match (self.policy, self.max_server_per_host) {
            (Policy::AntiAffinity, Some(0)) => Err("`max_server_per_host` must be at least 1"),
            (Policy::AntiAffinity, most) => Ok(GroupRule::AntiAffinity { max_per_host: most.unwrap_or(1) }),
            (_, Some(_)) => Err("`max_server_per_host` goes only with the policy anti-affinity"),
            (Policy::Affinity, None) => Ok(GroupRule::Affinity),
            (Policy::SoftAffinity, None) => Ok(GroupRule::SoftAffinity),
            (Policy::SoftAntiAffinity, None) => Ok(GroupRule::SoftAntiAffinity),
        }
    }
}

impl From<&ServerGroup> for Group {
    fn from(group: &ServerGroup) -> Self {
        use ServerGroupPolicy as Policy;
        let (policy, max_server_per_host) = match group.policy {
            GroupRule::Affinity => (Policy::Affinity, None),
            GroupRule::AntiAffinity { max_per_host: most } => (Policy::AntiAffinity, (most > 1).then_some(most)),
            GroupRule::SoftAffinity => (Policy::SoftAffinity, None),
            GroupRule::SoftAntiAffinity => (Policy::SoftAntiAffinity, None),
        };
        Self { uuid: group.uuid.unwrap_or_default(), policy, max_server_per_host, members: group.members.clone() }
    }
}

impl Catalog {
    pub(super) fn group(&self, order: &Order) -> Result<Option<ServerGroup>, String> {
        let Some(name) = order.group_name() else {
            return match order.policy.is_some() || order.max_server_per_host.is_some() {
                true => Err("`policy` and `max_server_per_host` need a `group`".into()),
                false => Ok(None),
            };
        };
        let by_uuid = || self.group_with_uuid(Uuid::try_parse(name).ok()?);
        let found = lookup("server group", name, &self.server_groups).or_else(|why| by_uuid().ok_or(why));
        let group = match (found, order.policy) {
            (Ok(group), _) => group.clone(),
            (Err(_), Some(policy)) => Group::named(name, policy, order.max_server_per_host),
            (Err(_), None) if order.spread.is_some() => Group::named(name, ServerGroupPolicy::SoftAntiAffinity, None),
            (Err(why), None) => return Err(format!("{why} (with a `policy`, any name makes a group)")),
        };
        let agrees = order.policy.is_none_or(|policy| policy == group.policy)
            && order.max_server_per_host.is_none_or(|most| most == group.max_server_per_host.unwrap_or(1));
        if !agrees {
            return Err(another_policy(name));
        }
        let policy = group.rule()?;
        Ok(Some(ServerGroup { uuid: Some(group.uuid), policy, members: group.members, hosts: Vec::new() }))
    }

    /// The UUID that follows from the name of the order's group, if neither the catalog nor the order gives its policy.
    pub fn undefined_group(&self, order: &Order) -> Option<Uuid> {
        let name = order.group_name().filter(|_| order.policy.is_none())?;
        let is_defined = self.server_groups.contains_key(name)
            || Uuid::try_parse(name).is_ok_and(|it| self.group_with_uuid(it).is_some());
        (!is_defined).then(|| uuid_for(name))
    }

    pub fn group_with_uuid(&self, uuid: Uuid) -> Option<&Group> {
        self.server_groups.values().find(|group| group.uuid == uuid)
    }

    /// Refuses a group that a client made up from a name and a policy, if the catalog defines that name differently.
    ///
    /// `novasched request` does not ask for the catalog when it is given a policy, because Python's scheduler would
    /// never answer. Only the worker can therefore see the clash.
    pub fn check_group(&self, asked: &ServerGroup) -> Result<(), Fault> {
        match self.server_groups.iter().find(|(name, _)| asked.uuid == Some(uuid_for(name))) {
            Some((name, group)) if group.rule().as_ref() != Ok(&asked.policy) => {
                Err(Fault::invalid(another_policy(name)))
            }
            Some((name, group)) if asked.uuid != Some(group.uuid) || asked.members.len() < group.members.len() => {
                Err(Fault::invalid(format!("the cloud file defines server group {name:?}; name it without a policy")))
            }
            _ => Ok(()),
        }
    }
}

fn uuid_for(name: &str) -> Uuid {
    derive_uuid("server group", name)
}

fn another_policy(name: &str) -> String {
    format!("the cloud file gives server group {name:?} another policy")
}
