//! Flavors, server groups and stored requests, from Nova's API database. A worker gets these with each request, so
//! only the operator's commands read them.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::database::{Query, Row};
use crate::model::{Fault, Flavor, GroupRule, Request, ServerGroup};
use crate::openstack::Cloud;
use crate::wire::select::stored_request;

impl Cloud {
    /// Every flavor, as a pair of its ID and itself.
    pub async fn flavors(&self) -> Result<Vec<(String, Flavor)>, Fault> {
        Ok(self.flavors_by_key().await?.into_values().collect())
    }

    /// By the key of its row, which is an instance's `instance_type_id`.
    pub(super) async fn flavors_by_key(&self) -> Result<BTreeMap<i64, (String, Flavor)>, Fault> {
        let text = "SELECT f.id, f.flavorid, f.name, f.vcpus, f.memory_mb, f.root_gb, f.ephemeral_gb, f.swap, \
                    x.`key`, x.value FROM flavors f LEFT JOIN flavor_extra_specs x ON x.flavor_id = f.id \
                    ORDER BY f.id, x.id";
        let mut flavors = BTreeMap::new();
        let add = |(), row: &Row| {
            let flavor = Flavor {
                name: row.text_or_empty("name")?.into(),
                vcpus: row.int("vcpus")?,
                memory_mb: row.int("memory_mb")?,
                root_gb: row.int_or_zero("root_gb")?,
                ephemeral_gb: row.int_or_zero("ephemeral_gb")?,
                swap_mb: row.int("swap")?,
                ..Flavor::default()
            };
            let (_, flavor) = flavors.entry(row.int("id")?).or_insert((row.text_or_empty("flavorid")?.into(), flavor));
            if let (Some(key), Some(value)) = (row.nullable_text("key")?, row.nullable_text("value")?) {
                flavor.extra_specs.insert(key.into(), value.into());
            }
            Ok(())
        };
        self.api.each(Query::new(text, []), add).await?;
        Ok(flavors)
    }

    /// The server groups with this name or UUID, or all of them, each as a pair of its name and itself.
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
        let add = |(), row: &Row| {
            if let Some(policy) = rule(&row.text_or_empty("policy")?, &row.text_or_empty("rules")?) {
                let group = ServerGroup { uuid: row.uuid("uuid")?, policy, members: Vec::new(), hosts: Vec::new() };
                let (_, group) = groups.entry(row.int("id")?).or_insert((row.text_or_empty("name")?.into(), group));
                group.members.extend(row.uuid("instance_uuid")?);
            }
            Ok(())
        };
        self.api.each(query, add).await?;
        Ok(groups.into_values().collect())
    }

    /// The request that Nova keeps for an instance.
    pub async fn request_of(&self, instance: Uuid) -> Result<Option<Request>, Fault> {
        let query = Query::new("SELECT spec FROM request_specs WHERE instance_uuid = ?", [instance.to_string().into()]);
        self.api.read(query, |row| Ok(stored_request(&row.text_or_empty("spec")?))).await?.pop().transpose()
    }

    /// Whether the conductor has put an instance in cell0, as it does with a build that got no host.
    pub async fn is_buried(&self, instance: Uuid) -> Result<bool, Fault> {
        let text = "SELECT c.uuid FROM instance_mappings m JOIN cell_mappings c ON c.id = m.cell_id \
                    WHERE m.instance_uuid = ?";
        let cells = self.api.read(Query::new(text, [instance.to_string().into()]), |row| row.uuid("uuid")).await?;
        Ok(cells.contains(&Some(Uuid::nil())))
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
