//! Providers as Placement's API describes them, and the other calls that only the operator's commands make.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::{Capacity, InventoryRecord, ORDINARY_TIME, PARALLEL_READS, Placement, Problem, ProviderAllocations};
use crate::model::{
    Allocation, AllocationCandidates, CandidateQuery, Fault, Inventory, MAX_AMOUNT, MISC_SHARES_VIA_AGGREGATE, Name,
    Provider, Resources, Tree,
};
use crate::openstack::Cloud;
use crate::openstack::http::HttpError;

#[derive(Deserialize)]
struct Answer {
    allocation_requests: Vec<Allocation>,
    provider_summaries: BTreeMap<Uuid, Summary>,
}

#[derive(Deserialize)]
struct Summary {
    resources: BTreeMap<Name, Capacity>,
    traits: Vec<Name>,
    parent_provider_uuid: Option<Uuid>,
    root_provider_uuid: Uuid,
}

#[derive(Deserialize)]
struct Listing {
    resource_providers: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    uuid: Uuid,
    name: Name,
    parent_provider_uuid: Option<Uuid>,
    root_provider_uuid: Uuid,
}

/// Any of the replies about one provider.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Part {
    inventories: BTreeMap<Name, InventoryRecord>,
    traits: Vec<Name>,
    aggregates: Vec<Uuid>,
}

impl Placement {
    pub async fn probe(&self, query: &CandidateQuery) -> Result<(AllocationCandidates, Vec<Tree>), Fault> {
        let reply = self.get(&["allocation_candidates"], &query.query_pairs(), None).await?;
        // A class that Placement has never heard of is one that no provider has.
        if reply.status == StatusCode::BAD_REQUEST && Problem::of(&reply).is_some() {
            return Ok(Default::default());
        }
        let Answer { allocation_requests: allocations, provider_summaries } = reply.json()?;
        // No inventory has a total of 0, so one without capacity is wholly reserved. Its size does not show.
        let inventory = |(class, Capacity { capacity, used })| Inventory {
            class,
            total: if capacity == 0 { MAX_AMOUNT } else { capacity },
            reserved: if capacity == 0 { MAX_AMOUNT } else { 0 },
            min_unit: 1,
            max_unit: MAX_AMOUNT,
            step_size: 1,
            allocation_ratio: 1.0,
            used,
        };
        let providers = provider_summaries.into_iter().map(|(uuid, summary)| {
            let inventories = summary.resources.into_iter().map(inventory).collect();
            let (parent, traits) = (summary.parent_provider_uuid, summary.traits);
            (summary.root_provider_uuid, Provider { uuid, parent, inventories, traits, ..Provider::default() })
        });
        Ok((AllocationCandidates { allocations, ..AllocationCandidates::default() }, into_trees(providers)))
    }

    /// Placement checks the right to claim before it reads the body, and an empty body can write nothing.
    pub async fn may_claim(&self) -> Result<bool, HttpError> {
        let reply = self.send(Method::POST, &["allocations"], &[], Some(&json!({})), ORDINARY_TIME, None).await?;
        Ok(!matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))
    }

    async fn list(&self, filter: Option<(&str, String)>) -> Result<Vec<Listed>, Fault> {
        let query: Vec<_> = filter.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        Ok(self.get(&["resource_providers"], &query, None).await?.json::<Listing>()?.resource_providers)
    }

    async fn describe(&self, listed: Listed) -> Result<(Uuid, Provider), Fault> {
        let uuid = listed.uuid.to_string();
        let part = async |part: &'static str| -> Result<Part, Fault> {
            let reply = self.get(&["resource_providers", &uuid, part], &[], None).await?;
            // The provider may have gone since it was listed.
            let is_gone = reply.status == StatusCode::NOT_FOUND && Problem::of(&reply).is_some();
            Ok(if is_gone { Part::default() } else { reply.json()? })
        };
        let consumers = self.usage(listed.uuid).await?.consumers;
        let inventory = |(class, record): (Name, InventoryRecord)| {
            let used = consumers.values().filter_map(|consumer| consumer.resources.get(&class)).sum();
            record.into_inventory(class, used)
        };
        let provider = Provider {
            uuid: listed.uuid,
            name: listed.name,
            parent: listed.parent_provider_uuid,
            inventories: part("inventories").await?.inventories.into_iter().map(inventory).collect(),
            traits: part("traits").await?.traits,
            aggregates: part("aggregates").await?.aggregates,
            consumers: consumers.into_keys().collect(),
        };
        Ok((listed.root_provider_uuid, provider))
    }
}

impl Cloud {
    /// Every tree in full, at four calls a provider. `progress` hears how many providers of how many are done.
    pub async fn list_trees(&self, progress: impl Fn(usize, usize)) -> Result<Vec<Tree>, Fault> {
        self.describe_all(self.placement.list(None).await?, progress).await
    }

    /// The trees that these providers are in, in full.
    pub async fn trees_of(&self, providers: &[Uuid]) -> Result<Vec<Tree>, Fault> {
        let mut listed = BTreeMap::new();
        for provider in providers {
            let tree = self.placement.list(Some(("in_tree", provider.to_string()))).await?;
            listed.extend(tree.into_iter().map(|provider| (provider.uuid, provider)));
        }
        self.describe_all(listed.into_values().collect(), |_, _| {}).await
    }

    pub async fn sharing_providers(&self) -> Result<Vec<Uuid>, Fault> {
        let listed = self.placement.list(Some(("required", MISC_SHARES_VIA_AGGREGATE.into()))).await?;
        Ok(listed.iter().map(|provider| provider.uuid).collect())
    }

    /// The providers in one of Placement's aggregates.
    pub async fn providers_in(&self, aggregate: Uuid) -> Result<Vec<Uuid>, Fault> {
        let listed = self.placement.list(Some(("member_of", aggregate.to_string()))).await?;
        Ok(listed.iter().map(|provider| provider.uuid).collect())
    }

    /// What each consumer holds of a provider.
    pub async fn consumers_of(&self, provider: Uuid) -> Result<BTreeMap<Uuid, Resources>, Fault> {
        let consumers = self.placement.usage(provider).await?.consumers;
        Ok(consumers.into_iter().map(|(consumer, held)| (consumer, held.resources)).collect())
    }

    async fn describe_all(&self, listed: Vec<Listed>, progress: impl Fn(usize, usize)) -> Result<Vec<Tree>, Fault> {
        let all = listed.len();
        let reads = stream::iter(listed).map(|listed| self.placement.describe(listed));
        // A snapshot reads for minutes and is in no hurry, so it leaves more of Placement to the cloud's users.
        let read = reads.buffered(PARALLEL_READS / 2).enumerate().map(|(position, provider)| {
            progress(position + 1, all);
            provider
        });
        Ok(into_trees(read.try_collect::<Vec<_>>().await?))
    }

    /// What a consumer holds now.
    pub async fn shares_of(&self, consumer: Uuid) -> Result<ProviderAllocations, Fault> {
        Ok(self.placement.holding(consumer, None).await?.by_provider)
    }
}

/// Sorts providers into trees. Each comes as a pair of its root's UUID and itself.
fn into_trees(providers: impl IntoIterator<Item = (Uuid, Provider)>) -> Vec<Tree> {
    let mut trees: BTreeMap<Uuid, Tree> = BTreeMap::new();
    for (root, mut provider) in providers {
        provider.traits.sort_unstable();
        provider.aggregates.sort_unstable();
        let tree = &mut trees.entry(root).or_default().providers;
        tree.insert(if provider.uuid == root { 0 } else { tree.len() }, provider);
    }
    trees.into_iter().filter(|(root, tree)| tree.providers[0].uuid == *root).map(|(_, tree)| tree).collect()
}
