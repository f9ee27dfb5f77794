//! Lists of providers, and the calls that only the operator's commands make.

use std::collections::BTreeMap;

use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::{ORDINARY_TIME, PARALLEL_READS, Placement, ProviderAllocations};
use crate::database::{CHUNK, List, Query, Row};
use crate::model::{Fault, Name, Provider, ProviderAllocation, Resources, Tree};
use crate::openstack::Cloud;
use crate::openstack::http::HttpError;

#[derive(Deserialize)]
pub(super) struct Listed {
    uuid: Uuid,
    name: Name,
    pub generation: i64,
    parent_provider_uuid: Option<Uuid>,
    root_provider_uuid: Uuid,
}

impl Placement {
    /// Placement checks the right to claim before it reads the body, and an empty body can write nothing.
    pub async fn may_claim(&self) -> Result<bool, HttpError> {
        let reply = self.send(Method::POST, &["allocations"], &[], Some(&json!({})), ORDINARY_TIME, None).await?;
        Ok(!matches!(reply.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))
    }

    pub(super) async fn list(&self, filter: Option<(&str, Uuid)>) -> Result<Vec<Listed>, HttpError> {
        #[derive(Deserialize)]
        struct Listing {
            resource_providers: Vec<Listed>,
        }
        let query: Vec<_> = filter.into_iter().map(|(key, uuid)| (key.to_owned(), uuid.to_string())).collect();
        Ok(self.get(&["resource_providers"], &query, None).await?.json::<Listing>()?.resource_providers)
    }

    /// See [`Source::list_trees`](crate::scheduler::Source::list_trees). Children are in order of UUID.
    pub async fn list_trees(&self, with: Option<Uuid>) -> Result<Vec<Tree>, HttpError> {
        let mut listed = self.list(with.map(|provider| ("in_tree", provider))).await?;
        listed.sort_unstable_by_key(|it| (it.root_provider_uuid, it.uuid != it.root_provider_uuid, it.uuid));
        if with.is_none() {
            self.generations.keep_only(&listed.iter().map(|provider| provider.uuid).collect());
        }
        let outline = |listed: &Listed| Provider {
            uuid: listed.uuid,
            name: listed.name.clone(),
            parent: listed.parent_provider_uuid,
            generation: listed.generation,
            ..Provider::default()
        };
        let trees = listed.chunk_by(|one, next| one.root_provider_uuid == next.root_provider_uuid);
        let rooted = trees.filter(|tree| tree[0].uuid == tree[0].root_provider_uuid);
        Ok(rooted.map(|tree| Tree { providers: tree.iter().map(outline).collect() }).collect())
    }
}

impl Cloud {
    /// What each consumer holds of a provider.
    pub async fn consumers_of(&self, provider: Uuid) -> Result<BTreeMap<Uuid, Resources>, Fault> {
        let consumers = self.placement.usage(provider).await?.consumers;
        Ok(consumers.into_iter().map(|(consumer, held)| (consumer, held.resources)).collect())
    }

    /// By consumer, what it holds of these providers.
    pub async fn allocations_on(&self, providers: Vec<Uuid>) -> Result<HashMap<Uuid, ProviderAllocations>, Fault> {
        let mut held = HashMap::<Uuid, ProviderAllocations>::default();
        let Some(mirror) = &self.mirror else {
            let read = |provider| async move { Ok::<_, Fault>((provider, self.consumers_of(provider).await?)) };
            let mut reads = stream::iter(providers).map(read).buffer_unordered(PARALLEL_READS);
            while let Some((provider, consumers)) = reads.try_next().await? {
                for (consumer, resources) in consumers {
                    held.entry(consumer).or_default().insert(provider, ProviderAllocation { resources });
                }
            }
            return Ok(held);
        };
        let columns = ["p.uuid", "x.consumer_id", "n.name", "x.used"];
        let from = "resource_providers p \
                    STRAIGHT_JOIN allocations x ON x.resource_provider_id = p.id \
                    STRAIGHT_JOIN resource_classes n ON n.id = x.resource_class_id WHERE p.uuid IN (?)";
        let mut add = |(), row: &Row| {
            if let (Some(consumer), Some(provider)) = (row.uuid("consumer_id")?, row.uuid("uuid")?) {
                let share = held.entry(consumer).or_default().entry(provider).or_default();
                share.resources.insert(self.parser.names.get(&row.text_or_empty("name")?), row.int("used")?);
            }
            Ok(())
        };
        for chunk in providers.chunks(CHUNK) {
            mirror.database.each(Query::select_in(&columns, from, &List::of(chunk)), &mut add).await?;
        }
        Ok(held)
    }

    /// What a consumer holds now.
    pub async fn shares_of(&self, consumer: Uuid) -> Result<ProviderAllocations, Fault> {
        Ok(self.placement.holding(consumer, None).await?.by_provider)
    }
}
