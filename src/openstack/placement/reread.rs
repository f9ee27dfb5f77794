//! Reads provider trees through the API, with as few calls as what is known of them allows.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use uuid::Uuid;

use super::{InventoryRecord, Placement, Usage, is_gone, last_modified};
use crate::model::{Inventory, Name, Provider, Resources, Timestamp, Tree};
use crate::openstack::http::HttpError;
use crate::scheduler::{Depth, TreeQuery};

/// Shared storage can have as many consumers as the cloud has guests. Beyond this many, only their sums are read again.
const MOST_CONSUMERS_OF_A_POOL: usize = 1000;

/// A tree as it is now, and who uses its root if that was read.
pub struct Reread {
    pub root: Uuid,
    pub tree: Option<Tree>,
    pub usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Aggregates {
    resource_provider_generation: i64,
    aggregates: BTreeSet<Uuid>,
}

#[derive(Deserialize)]
struct Traits {
    traits: BTreeSet<Name>,
}

#[derive(Deserialize)]
pub(super) struct Inventories {
    pub inventories: BTreeMap<Name, InventoryRecord>,
}

#[derive(Deserialize)]
pub(super) struct Sums {
    resource_provider_generation: i64,
    pub usages: Resources,
}

/// What is allocated of one provider.
struct Used {
    generation: i64,
    sums: Resources,
    usage: Option<Usage>,
}

impl Placement {
    pub async fn read_trees(&self, trees: &[TreeQuery], at_once: usize) -> Result<Vec<Reread>, HttpError> {
        let reads: Vec<_> = trees.iter().map(|tree| self.read_tree(tree)).collect();
        stream::iter(reads).buffer_unordered(at_once).try_collect().await
    }

    /// A lone provider is not listed: a new child takes no candidate away, and the next listing of all finds it.
    async fn read_tree(&self, query: &TreeQuery) -> Result<Reread, HttpError> {
        let (root, known) = (query.root(), &query.known.providers);
        let listing = only_if(known.len() > 1, self.list_trees(Some(root)));
        let (read, listed) = tokio::try_join!(self.read_provider(&known[0], query.depth), listing)?;
        let outline = match listed {
            Some(mut listed) => listed.pop().map(|tree| tree.providers).filter(|providers| providers[0].uuid == root),
            None => Some(Vec::new()),
        };
        let Some(((first, usage), outline)) = read.zip(outline) else {
            return Ok(Reread { root, tree: None, usage: Some(Usage::default()) });
        };
        let mut providers = vec![first];
        for listed in outline.into_iter().skip(1) {
            let before = known.iter().find(|child| child.uuid == listed.uuid);
            // A guest that has left the root has most likely left its devices too, and that moves no generation.
            let is_current = |child: &&Provider| {
                let has_stayed = |consumer| providers[0].consumers.binary_search(consumer).is_ok();
                child.generation == listed.generation && child.consumers.iter().all(has_stayed)
            };
            let child = match before.filter(|_| query.depth != Depth::Everything) {
                Some(child) if is_current(&child) && !child.is_sharing() => Some(child.clone()),
                Some(child) => self.read_provider(child, Depth::UsageAndAggregates).await?.map(|(child, _)| child),
                None => self.read_provider(before.unwrap_or(&listed), Depth::Everything).await?.map(|(child, _)| child),
            };
            providers.extend(child.map(|child| Provider { name: listed.name, parent: listed.parent, ..child }));
        }
        Ok(Reread { root, tree: Some(Tree { providers }), usage })
    }

    /// `None` if the provider is gone.
    async fn read_provider(
        &self,
        known: &Provider,
        depth: Depth,
    ) -> Result<Option<(Provider, Option<Usage>)>, HttpError> {
        let (uuid, expected) = (known.uuid, self.generations.expected(known.uuid));
        // A provider without allocations can be deleted and made again, and then goes through the same generations.
        let may_be_another = known.consumers.is_empty() && depth != Depth::Everything;
        let (saved, aggregates, used) = tokio::try_join!(
            only_if(may_be_another, self.saved(uuid)),
            only_if(depth != Depth::Usage, self.part::<Aggregates>(uuid, "aggregates")),
            only_if(depth != Depth::Generations, self.used(known)),
        )?;
        let of_aggregates = aggregates.iter().flatten().map(|it| it.resource_provider_generation);
        let generations = of_aggregates.chain(used.iter().flatten().map(|it| it.generation));
        let Some(generation) = generations.min() else { return Ok(None) };
        self.generations.note_seen(uuid, generation);

        let is_another = generation == known.generation && saved.is_some_and(|saved| saved != known.saved);
        let is_stale = depth == Depth::Everything || is_another || !expected.explains(known.generation, generation);
        let (inventories, traits, late_aggregates, late_used) = tokio::try_join!(
            only_if(is_stale, self.part::<Inventories>(uuid, "inventories")),
            only_if(is_stale, self.part::<Traits>(uuid, "traits")),
            only_if(is_stale && aggregates.is_none(), self.part::<Aggregates>(uuid, "aggregates")),
            only_if((is_stale || generation != known.generation) && used.is_none(), self.used(known)),
        )?;
        let (Some(inventories), Some(traits), Some(aggregates), Some(used)) = (
            unless_gone(inventories),
            unless_gone(traits),
            unless_gone(aggregates.or(late_aggregates)),
            unless_gone(used.or(late_used)),
        ) else {
            return Ok(None);
        };

        let mut provider = Provider { generation, saved: saved.unwrap_or(known.saved), ..known.clone() };
        if let Some(Inventories { inventories }) = inventories {
            provider.inventories = inventories.into_iter().map(|(class, it)| it.into_inventory(class, 0)).collect();
        }
        if let Some(Traits { traits }) = traits {
            provider.traits = traits.into_iter().collect();
        }
        if let Some(Aggregates { aggregates, .. }) = aggregates {
            provider.aggregates = aggregates.into_iter().collect();
        }
        let Some(Used { sums, usage, .. }) = used else { return Ok(Some((provider, None))) };
        for Inventory { class, used, .. } in &mut provider.inventories {
            *used = sums.get(class).copied().unwrap_or(0);
        }
        if let Some(usage) = &usage {
            provider.consumers = usage.consumers.keys().copied().collect();
        }
        Ok(Some((provider, usage)))
    }

    async fn used(&self, known: &Provider) -> Result<Option<Used>, HttpError> {
        if known.is_sharing() && known.consumers.len() > MOST_CONSUMERS_OF_A_POOL {
            let sums = self.part::<Sums>(known.uuid, "usages").await?;
            return Ok(sums.map(|it| Used {
                generation: it.resource_provider_generation,
                sums: it.usages,
                usage: None,
            }));
        }
        let Some(usage) = self.usage_unless_gone(known.uuid).await? else { return Ok(None) };
        let mut sums = Resources::new();
        for (class, amount) in usage.consumers.values().flat_map(|consumer| &consumer.resources) {
            *sums.entry(class.clone()).or_default() += amount;
        }
        Ok(Some(Used { generation: usage.generation, sums, usage: Some(usage) }))
    }

    async fn saved(&self, provider: Uuid) -> Result<Option<Timestamp>, HttpError> {
        let reply = self.get(&["resource_providers", &provider.to_string()], &[], None).await?;
        if is_gone(&reply) { Ok(None) } else { reply.json::<IgnoredAny>().map(|_| last_modified(&reply)) }
    }

    async fn part<T: DeserializeOwned>(&self, provider: Uuid, part: &str) -> Result<Option<T>, HttpError> {
        let reply = self.get(&["resource_providers", &provider.to_string(), part], &[], None).await?;
        if is_gone(&reply) { Ok(None) } else { reply.json().map(Some) }
    }
}

async fn only_if<T>(is_wanted: bool, read: impl Future<Output = Result<T, HttpError>>) -> Result<Option<T>, HttpError> {
    if is_wanted { read.await.map(Some) } else { Ok(None) }
}

/// `None` if the part was read and its provider is gone; `Some(None)` if it was not read.
fn unless_gone<T>(part: Option<Option<T>>) -> Option<Option<T>> {
    part.map_or(Some(None), |read| read.map(Some))
}
