//! Reads all about a few nodes, from every database at once.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{OptionFuture, join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::foreign_claims::Consumer;
use super::http::HttpError;
use super::nova::cells::CellMapping;
use super::nova::hosts::Details;
use super::placement::{PARALLEL_READS, Usage};
use super::{Cloud, outage};
use crate::model::{Fault, FleetUpdate, NodeRef, ProviderAllocation, Tree};
use crate::scheduler::NodeQuery;

#[derive(Default)]
struct FromApi {
    trees: Vec<(Uuid, Option<Tree>)>,
    usages: Vec<(Uuid, Usage)>,
}

pub async fn read_nodes(cloud: &Cloud, query: &NodeQuery) -> Result<FleetUpdate, Fault> {
    let recent = cloud.oldest_claim_time();
    let cells = cloud.cells();
    let mut hosts: Vec<_> = query.nodes.iter().map(|node| node.host.clone()).collect();
    hosts.sort_unstable();
    hosts.dedup();
    let providers: Vec<_> = query.nodes.iter().map(|node| node.uuid).chain(query.also_providers.clone()).collect();
    let mirror = cloud.mirror.as_ref().filter(|_| !query.without_providers);
    let (aggregates, details, trees, from_api) = tokio::join!(
        cloud.aggregates.of_hosts(&cloud.api, &hosts),
        join_all(cells.iter().map(|cell| cloud.read_cell(cell, query))),
        OptionFuture::from(mirror.map(|it| it.trees_of(&providers, recent, &cloud.parser.names))),
        cloud.read_from_api(query),
    );
    let (aggregates, memberships) = aggregates?;
    let mut update = FleetUpdate { aggregates: Some(aggregates), ..FleetUpdate::default() };
    update.memberships.extend(memberships);

    let mut consumers = Vec::new();
    if let Some(trees) = trees.transpose()? {
        let roots: foldhash::HashSet<_> = trees.iter().map(|tree| tree.root).collect();
        update.trees.extend(providers.iter().filter(|uuid| !roots.contains(*uuid)).map(|uuid| (*uuid, None)));
        for tree in trees {
            consumers.extend(tree.recent.into_iter().map(|(consumer, it)| Consumer::recent(consumer, tree.root, it)));
            update.trees.push((tree.root, Some(tree.tree)));
        }
    }
    let FromApi { trees, usages } = from_api.map_err(|error| outage(error.into()))?;
    for (node, usage) in usages {
        update.consumers.push((node, usage.consumers.keys().copied().collect()));
        if usage.last_written.is_none_or(|written| written >= recent) {
            consumers.extend(usage.consumers.into_iter().map(|(consumer, used)| {
                let by_provider = BTreeMap::from([(node, ProviderAllocation { resources: used.resources })]);
                Consumer::of_unknown_age(consumer, node, by_provider, used.consumer_generation.unwrap_or(0))
            }));
        }
    }
    let (answered, details): (Vec<_>, Vec<_>) =
        cells.iter().zip(details).filter_map(|(cell, details)| Some((cell, details?))).unzip();
    consumers.retain(|consumer| details.iter().any(|(_, details)| consumer.is_unknown_to(details)));
    update.unreported = cloud.unreported(consumers, &answered).await?;

    let mut resend = cloud.resend.lock();
    resend.trees.extend(update.trees.iter().map(|(root, _)| *root));
    // These need no resending. Each has the generations at which it was read, so the next listing mends an older one.
    update.trees.extend(trees);
    resend.nodes.extend(query.nodes.iter().cloned());
    for (nodes, mut details) in details {
        for uuid in nodes {
            let node = details.nodes.remove(&uuid).and_then(|row| row.node);
            resend.nodes.extend(node.as_ref().map(NodeRef::from));
            update.nodes.push((uuid, node));
        }
        for (host, rows) in details.hosts {
            update.services.push((host.clone(), rows.service));
            update.instances.push((host, rows.instances));
        }
    }
    Ok(update)
}

impl Cloud {
    /// The nodes that were asked for in this cell, and what it says of them.
    async fn read_cell(&self, cell: &CellMapping, query: &NodeQuery) -> Option<(Vec<Uuid>, Details)> {
        let here = query.nodes.iter().filter(|node| node.cell == cell.uuid);
        let (mut nodes, hosts): (Vec<_>, Vec<_>) = here.map(|node| (node.uuid, node.host.clone())).unzip();
        nodes.sort_unstable();
        nodes.dedup();
        if nodes.is_empty() {
            return None;
        }
        let reader = self.host_reader(cell);
        let details = cell.reach(query.insist, || reader.read(&nodes, hosts.clone())).await?;
        Some((nodes, details))
    }

    /// Without Placement's database, only its API can tell who uses a node.
    async fn read_from_api(&self, query: &NodeQuery) -> Result<FromApi, HttpError> {
        let with_claims = query.nodes.iter().take(if self.mirror.is_some() { 0 } else { query.with_claims });
        let mut wanted: BTreeSet<Uuid> = with_claims.map(|node| node.uuid).collect();
        let mut read = FromApi::default();
        for tree in self.placement.read_trees(&query.trees, PARALLEL_READS).await? {
            read.usages.extend(tree.usage.filter(|_| wanted.remove(&tree.root)).map(|usage| (tree.root, usage)));
            read.trees.push((tree.root, tree.tree));
        }
        let usage = async |node: Uuid| Ok::<_, HttpError>((node, self.placement.usage(node).await?));
        let reads: Vec<_> = wanted.into_iter().map(usage).collect();
        read.usages.extend(stream::iter(reads).buffer_unordered(PARALLEL_READS).try_collect::<Vec<_>>().await?);
        Ok(read)
    }
}
