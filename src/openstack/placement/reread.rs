//! Reads provider trees through the API, with as few calls as what is known of them allows.

use std::collections::BTreeMap;

use futures_util::future::OptionFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{InventoryRecord, Placement, Usage, is_gone};
use crate::model::{Inventory, Name, Provider, Resources, Tree};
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
    aggregates: Vec<Uuid>,
}

#[derive(Deserialize)]
struct Traits {
    traits: Vec<Name>,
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
        let listing = OptionFuture::from((known.len() > 1).then(|| self.list_trees(Some(root))));
        let (read, listed) = tokio::join!(self.read_provider(&known[0], query.depth), listing);
        let outline = match listed.transpose()? {
            Some(mut listed) => listed.pop().map(|tree| tree.providers).filter(|providers| providers[0].uuid == root),
            None => Some(Vec::new()),
        };
        let Some(((first, usage), outline)) = read?.zip(outline) else {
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
                Some(child) => self.read_provider(child, Depth::Usage).await?.map(|(child, _)| child),
                None => self.read_provider(before.unwrap_or(&listed), Depth::Everything).await?.map(|(child, _)| child),
            };
            providers.extend(child.map(|child| Provider { name: listed.name, parent: listed.parent, ..child }));
        }
        Ok(Reread { root, tree: Some(Tree { providers }), usage })
    }

    /// `None` if the provider is gone. Its aggregates are always read, since the API's first microversions change
    /// them without moving the generation.
    async fn read_provider(
        &self,
        known: &Provider,
        depth: Depth,
    ) -> Result<Option<(Provider, Option<Usage>)>, HttpError> {
        let expected = self.generations.expected(known.uuid);
        let usage_if = |is_due: bool| OptionFuture::from(is_due.then(|| self.used(known)));
        let (first, used) = tokio::join!(self.part(known.uuid, "aggregates"), usage_if(depth >= Depth::Usage));
        let Some(Aggregates { resource_provider_generation: found, mut aggregates }) = first? else { return Ok(None) };
        let used = used.transpose()?;
        let generation = used.as_ref().map_or(found, |used| used.generation.min(found));
        self.generations.note_seen(known.uuid, generation);

        let is_stale = depth == Depth::Everything || !expected.explains(known.generation, generation);
        let rest = async {
            tokio::try_join!(
                self.part::<Inventories>(known.uuid, "inventories"),
                self.part::<Traits>(known.uuid, "traits")
            )
        };
        let (rest, late) = tokio::join!(
            OptionFuture::from(is_stale.then_some(rest)),
            usage_if(used.is_none() && generation != known.generation)
        );
        aggregates.sort_unstable();
        let mut provider = Provider { aggregates, generation, ..known.clone() };
        match rest.transpose()? {
            Some((Some(Inventories { inventories }), Some(Traits { mut traits }))) => {
                traits.sort_unstable();
                provider.traits = traits;
                provider.inventories = inventories.into_iter().map(|(class, it)| it.into_inventory(class, 0)).collect();
            }
            Some(_) => return Ok(None),
            None => {}
        }
        let Some(Used { sums, usage, .. }) = used.or(late.transpose()?) else { return Ok(Some((provider, None))) };
        for Inventory { class, used, .. } in &mut provider.inventories {
            *used = sums.get(class).copied().unwrap_or(0);
        }
        if let Some(usage) = &usage {
            provider.consumers = usage.consumers.keys().copied().collect();
        }
        Ok(Some((provider, usage)))
    }

    async fn used(&self, known: &Provider) -> Result<Used, HttpError> {
        if known.is_sharing()
            && known.consumers.len() > MOST_CONSUMERS_OF_A_POOL
            && let Some(Sums { resource_provider_generation, usages }) = self.part(known.uuid, "usages").await?
        {
            return Ok(Used { generation: resource_provider_generation, sums: usages, usage: None });
        }
        let (usage, mut sums) = (self.usage(known.uuid).await?, Resources::new());
        for (class, amount) in usage.consumers.values().flat_map(|consumer| &consumer.resources) {
            *sums.entry(class.clone()).or_default() += amount;
        }
        Ok(Used { generation: usage.generation, sums, usage: Some(usage) })
    }

    async fn part<T: DeserializeOwned>(&self, provider: Uuid, part: &str) -> Result<Option<T>, HttpError> {
        let reply = self.get(&["resource_providers", &provider.to_string(), part], &[], None).await?;
        if is_gone(&reply) { Ok(None) } else { reply.json().map(Some) }
    }
}
