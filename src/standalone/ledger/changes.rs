//! What releases and casts do to the ledger.

use foldhash::HashSet;
use uuid::Uuid;

use super::Draft;
use super::index::LedgerAllocation;
use crate::model::{Cast, Released};
use crate::standalone::cloud::Cloud;

/// The most instances that casts may list on one node.
const MAX_ANNOUNCED: usize = 10_000;

pub(super) fn release(draft: &mut Draft<'_>, instances: &[Uuid]) -> Released {
    let mut seen = HashSet::default();
    let distinct = instances.iter().copied().filter(|instance| seen.insert(*instance));
    let (released, unknown) = distinct.partition(|instance| draft.end_allocations(*instance, |_| true));
    Released { released, unknown }
}

/// Every worker gets a fanout cast, so applying one again must change nothing.
pub(super) fn apply_cast(draft: &mut Draft<'_>, cloud: &Cloud, cast: &Cast) {
    match cast {
        Cast::DeleteInstance { host, instance } => {
            draft.end_allocations(*instance, |allocation| allocation.host == *host);
        }
        Cast::UpdateInstances { host, instances } => {
            announce(draft, cloud, host, instances.iter().map(|instance| (instance.uuid, instance.node.as_deref())));
        }
        // As in a cloud, a list that lacks an instance does not free its claim: it may be on its way.
        Cast::SyncInstances { host, instances } => {
            let listed: HashSet<_> = instances.iter().collect();
            let nodes = cloud.hosts.get(host).into_iter().flat_map(|host| &host.nodes);
            let here: Vec<_> =
                nodes.flat_map(|node| draft.index.allocations_on(*node)).map(|(instance, _)| instance).collect();
            for instance in here.into_iter().filter(|instance| !listed.contains(instance)) {
                draft.end_allocations(instance, |allocation| allocation.host == *host && !allocation.claimed);
            }
            announce(draft, cloud, host, instances.iter().map(|instance| (*instance, None)));
        }
        // The cloud file is where aggregates are kept.
        Cast::UpdateAggregates(_) | Cast::DeleteAggregate(_) => {}
    }
}

/// Records the instances that a cast lists on a host, unless they are there already. Each may name its node.
fn announce<'a>(
    draft: &mut Draft<'_>,
    cloud: &Cloud,
    host: &str,
    instances: impl Iterator<Item = (Uuid, Option<&'a str>)>,
) {
    let Some((name, host)) = cloud.hosts.get_key_value(host) else { return };
    let mut room = (MAX_ANNOUNCED * host.nodes.len())
        .saturating_sub(host.nodes.iter().flat_map(|node| draft.index.allocations_on(*node)).count());
    for (instance, node_name) in instances {
        if host.facts.instances.contains(instance)
            || draft.index.allocations(instance).iter().any(|allocation| allocation.host == *name)
        {
            continue;
        }
        if room == 0 {
            tracing::warn!(host = &**name, "ignoring announced instances beyond {MAX_ANNOUNCED} a node");
            return;
        }
        room -= 1;
        let named = host.nodes.iter().find(|node| Some(&*cloud.nodes[*node].pattern.node.name) == node_name);
        let allocation = LedgerAllocation {
            host: name.clone(),
            node: *named.unwrap_or(&host.nodes[0]),
            ..LedgerAllocation::default()
        };
        let mut record = draft.index.record(instance).cloned().unwrap_or_default();
        record.allocations.push(allocation.clone());
        record.before.push(allocation);
        draft.put(instance, record);
    }
}
