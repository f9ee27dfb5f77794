//! What Nova's API knows and a scheduler is only ever told: flavors, server groups and stored requests.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::model::{Fault, Flavor, GroupRule, Request, ServerGroup};
use crate::openstack::Cloud;
use crate::openstack::database::Query;
use crate::wire::select::stored_request;

impl Cloud {
    /// Every flavor, after its ID.
    pub async fn flavors(&self) -> Result<Vec<(String, Flavor)>, Fault> {
        let text = "SELECT f.id, f.flavorid, f.name, f.vcpus, f.memory_mb, f.root_gb, f.ephemeral_gb, f.swap, \
                    x.`key`, x.value FROM flavors f LEFT JOIN flavor_extra_specs x ON x.flavor_id = f.id \
                    ORDER BY f.id, x.id";
        let mut flavors = BTreeMap::new();
        for mut row in self.api.rows(Query::new(text, [])).await? {
            let (key, id) = (row.sum(), row.text().unwrap_or_default());
            let flavor = Flavor {
                name: row.text().unwrap_or_default(),
                vcpus: row.sum(),
                memory_mb: row.sum(),
                root_gb: row.sum(),
                ephemeral_gb: row.sum(),
                swap_mb: row.sum(),
                ..Flavor::default()
            };
            flavors.entry(key).or_insert((id, flavor)).1.extra_specs.extend(row.text().zip(row.text()));
        }
        Ok(flavors.into_values().collect())
    }

    /// The server groups with this name or UUID, or all of them, each after its name.
    pub async fn server_groups(&self, called: Option<&str>) -> Result<Vec<(String, ServerGroup)>, Fault> {
        let text = "SELECT g.id, g.uuid, g.name, p.policy, p.rules, m.instance_uuid FROM instance_groups g \
                    JOIN instance_group_policy p ON p.group_id = g.id \
                    LEFT JOIN instance_group_member m ON m.group_id = g.id";
        let query = match called {
            // As bytes, since a name may hold characters that the column's character set lacks.
            Some(name) => Query::new(
                format!("{text} WHERE CAST(g.name AS BINARY) = ? OR CAST(g.uuid AS BINARY) = ?"),
                [name.into(), name.to_ascii_lowercase().into()],
            ),
            None => Query::new(text, []),
        };
        let mut groups = BTreeMap::new();
        for mut row in self.api.rows(query).await? {
            let (key, uuid, name) = (row.sum(), row.uuid(), row.text().unwrap_or_default());
            if let Some(policy) = rule(&row.text().unwrap_or_default(), &row.text().unwrap_or_default()) {
                let group = ServerGroup { uuid, policy, members: Vec::new(), hosts: Vec::new() };
                groups.entry(key).or_insert((name, group)).1.members.extend(row.uuid());
            }
        }
        Ok(groups.into_values().collect())
    }

    /// The request that Nova keeps for an instance.
    pub async fn request_of(&self, instance: Uuid) -> Result<Option<Request>, Fault> {
        let query = Query::new("SELECT spec FROM request_specs WHERE instance_uuid = ?", [instance.to_string().into()]);
        self.api.rows(query).await?.pop().and_then(|mut row| row.text()).map(|spec| stored_request(&spec)).transpose()
    }

    /// Whether the conductor has put an instance in cell0, as it does with a build that got no host.
    pub async fn is_buried(&self, instance: Uuid) -> Result<bool, Fault> {
        let text = "SELECT c.uuid FROM instance_mappings m JOIN cell_mappings c ON c.id = m.cell_id \
                    WHERE m.instance_uuid = ?";
        let row = self.api.rows(Query::new(text, [instance.to_string().into()])).await?.pop();
        Ok(row.and_then(|mut row| row.uuid()).is_some_and(|cell| cell.is_nil()))
    }

    /// `[pci] alias`, as written.
    pub fn pci_aliases(&self) -> &[String] {
        &self.options.pci_aliases
    }
}

fn rule(policy: &str, rules: &str) -> Option<GroupRule> {
    let rules: serde_json::Value = serde_json::from_str(rules).unwrap_or_default();
    let most = &rules["max_server_per_host"];
    let most = most.as_str().map_or_else(|| most.to_string(), str::to_owned).trim().parse().unwrap_or(1);
    match policy {
        "affinity" => Some(GroupRule::Affinity),
        "anti-affinity" => Some(GroupRule::AntiAffinity { max_per_host: most }),
        "soft-affinity" => Some(GroupRule::SoftAffinity),
        "soft-anti-affinity" => Some(GroupRule::SoftAntiAffinity),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_groups_limit_may_be_a_number_a_string_or_absent() {
        for (rules, most) in [(r#"{"max_server_per_host": 3}"#, 3), (r#"{"max_server_per_host": "2"}"#, 2), ("", 1)] {
            assert_eq!(rule("anti-affinity", rules), Some(GroupRule::AntiAffinity { max_per_host: most }));
        }
    }
}
