//! What messages other than requests do to the ledger.

use foldhash::HashSet;
use serde_json::{Value, json};
use uuid::Uuid;

use super::record::{LedgerAllocation, Record};
use super::{Answer, Draft, Found};
use crate::model::{CallId, Cast, Change, Fault, Released, Timestamp};
use crate::standalone::cloud::{Cloud, spelling_in};
use crate::standalone::listing::view_of;

/// The most instances that casts may list on one node.
const MAX_ANNOUNCED: usize = 10_000;

impl Draft<'_> {
    /// Makes a change, unless it is asked for by a call that has made it before, and returns the reply. `call` comes
    /// with whether an earlier call with its id is the same call.
    pub fn apply(&mut self, change: &Change, call: Option<(CallId, bool)>) -> Result<Value, Fault> {
        if let Some((call, heeds_earlier)) = &call {
            match self.find(call, *heeds_earlier)? {
                Found::Nothing => {}
                Found::Answer(Answer::Done(reply)) => return Ok(reply),
                Found::Answer(_) | Found::OtherContent => return Err(Fault::key_reused()),
            }
        }
        let reply = match change {
            Change::Release(instances) => json!(self.release(instances)),
            Change::Cast(cast) => {
                apply_cast(self, self.cloud, cast);
                json!({})
            }
            Change::Confirm(instance) => self.end_migration(*instance, Record::confirmed)?,
            Change::Revert(instance) => self.end_migration(*instance, Record::reverted)?,
            Change::ReportHost { host, description, ttl } => json!(self.report_host(host, description, *ttl)?),
            Change::Cordon { host, reason } => json!(self.cordon(host, true, reason.clone())?),
            Change::Uncordon(host) => json!(self.cordon(host, false, None)?),
            Change::RemoveHost(host) => json!(self.remove_host(host)?),
        };
        if let Some((call, heeds_earlier)) = call {
            self.store_answer(&call, heeds_earlier, &<Answer>::Done(reply.clone()).stored());
        }
        Ok(reply)
    }

    fn release(&mut self, instances: &[Uuid]) -> Released {
        let mut seen = HashSet::default();
        let distinct = instances.iter().copied().filter(|instance| seen.insert(*instance));
        let (released, unknown) = distinct.partition(|instance| self.end_allocations(*instance, |_| true));
        Released { released, unknown }
    }

    fn end_migration(&mut self, instance: Uuid, end: fn(&Record, Timestamp) -> Record) -> Result<Value, Fault> {
        let record = self.index.record(instance).ok_or_else(|| Fault::no_instance(instance))?;
        if !record.is_migrating() {
            return Err(Fault::nova(
                "InstanceInvalidState",
                format!("Instance {instance} is not being moved or resized."),
            ));
        }
        let ended = end(record, self.now);
        let view = json!(view_of(instance, &ended, ended.about().as_ref()));
        self.put_instance(instance, ended);
        Ok(view)
    }

    /// Returns whether any allocation ended.
    fn end_allocations(&mut self, instance: Uuid, ends: impl Fn(&LedgerAllocation) -> bool) -> bool {
        let Some(record) = self.index.record(instance).filter(|record| record.allocations.iter().any(&ends)) else {
            return false;
        };
        self.put_instance(instance, record.without(ends, self.now));
        true
    }
}

/// Every worker gets a fanout cast, so applying one again must change nothing.
fn apply_cast(draft: &mut Draft<'_>, cloud: &Cloud, cast: &Cast) {
    match cast {
        Cast::DeleteInstance { host, instance } => {
            let host = spelling_in(&[cloud], host);
            draft.end_allocations(*instance, |allocation| allocation.host == *host);
        }
        Cast::UpdateInstances { host, instances } => {
            let host = spelling_in(&[cloud], host);
            announce(draft, cloud, host, instances.iter().map(|instance| (instance.uuid, instance.node.as_deref())));
        }
        // As in a cloud, a list that lacks an instance does not free its claim: it may be on its way.
        Cast::SyncInstances { host, instances } => {
            let host = spelling_in(&[cloud], host);
            let listed: HashSet<_> = instances.iter().collect();
            let nodes = cloud.hosts.get(host).into_iter().flat_map(|host| &host.nodes);
            let here: Vec<_> = nodes.flat_map(|node| draft.index.instances_on(*node)).copied().collect();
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
        .saturating_sub(host.nodes.iter().map(|node| draft.index.instances_on(*node).len()).sum());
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
        let mut record = draft.index.record(instance).map(|record| Record::clone(record)).unwrap_or_default();
        record.allocations.push(allocation.clone());
        record.before.push(allocation);
        draft.put_instance(instance, record);
    }
}
