//! Instances and hosts, as callers are shown them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use uuid::Uuid;

use super::cloud::spelling_in;
use super::ledger::{About, Record, Usage};
use crate::model::{
    Aggregate, ClassUsage, HostFilter, HostPage, HostView, InstanceFilter, InstancePage, InstanceState, InstanceView,
    LONGEST_PAGE, Name, Size, same_in_any_case, unmet_label,
};

/// `None` for a record without allocations.
pub fn view_of(instance: Uuid, record: &Record, about: Option<&About>) -> Option<InstanceView> {
    let state = record.state(about);
    let latest = record.claims().next_back().or(record.allocations.last())?;
    let size = about.and_then(|about| about.resized.as_ref()).unwrap_or(latest);
    let source = record.claims().rev().nth(1).unwrap_or(latest);
    let request = about.and_then(|about| about.request.as_ref());
    Some(InstanceView {
        instance,
        host: latest.host.clone(),
        state,
        from: matches!(state, InstanceState::Moving | InstanceState::Resizing).then(|| source.host.clone()),
        name: about.and_then(|about| about.name.clone()),
        project: about.map(|about| about.project.clone()),
        labels: about.map(|about| about.labels.clone()).unwrap_or_default(),
        flavor: request.map(|request| request.flavor.clone()),
        vcpus: size.vcpus,
        memory: Size::from_mib(size.memory_mb),
        disk: Size::from_mib(size.disk_gb.saturating_mul(1024)),
        group: request.and_then(|request| request.group.clone()),
        created: about.and_then(|about| about.created),
        updated: about.map(|about| about.updated),
        request: None,
    })
}

/// With the request, in the keys that an order has.
pub fn show(instance: Uuid, record: &Record) -> Option<InstanceView> {
    let about = record.about();
    let view = view_of(instance, record, about.as_ref())?;
    let request = about.and_then(|about| about.request).map(|mut request| {
        *request.spec = Default::default();
        json!(request)
    });
    Some(InstanceView { request, ..view })
}

/// The part of a listing that needs the ledger. It is cheap, since claims wait for it.
pub fn candidates(usage: Usage<'_>, filter: &InstanceFilter) -> Vec<(Uuid, Arc<Record>)> {
    let host = filter.host.as_ref().map(|host| spelling_in(&[usage.cloud], host));
    let is_on_host = |record: &Record| host.is_none_or(|host| record.allocations.iter().any(|it| it.host == *host));
    let records = usage.index.records().filter(|(uuid, record)| Some(**uuid) > filter.marker && is_on_host(record));
    records.map(|(uuid, record)| (*uuid, record.clone())).collect()
}

pub fn instances(mut candidates: Vec<(Uuid, Arc<Record>)>, filter: &InstanceFilter) -> InstancePage {
    candidates.sort_unstable_by_key(|(uuid, _)| *uuid);
    let is_wanted = |view: &InstanceView| {
        let names = [(&filter.project, &view.project), (&filter.name, &view.name), (&filter.group, &view.group)];
        names.iter().all(|(wanted, name)| wanted.is_none() || wanted == name)
            && filter.state.is_none_or(|state| state == view.state)
            && unmet_label(&filter.labels, &view.labels).is_none()
    };
    let views = candidates.iter().filter_map(|(uuid, record)| view_of(*uuid, record, record.about().as_ref()));
    let (instances, has_more) = page(views.filter(is_wanted), filter.limit);
    InstancePage { next_marker: instances.last().filter(|_| has_more).map(|last| last.instance), instances }
}

pub fn hosts(usage: Usage<'_>, filter: &HostFilter, default_zone: &str) -> HostPage {
    let Usage { cloud, index, .. } = usage;
    let zone = |host: &str| cloud.aggregates_of(host).find_map(Aggregate::zone).unwrap_or(default_zone);
    let wanted = filter.host.as_ref().map(|host| spelling_in(&[cloud], host));
    let mut found: Vec<_> = (cloud.hosts.iter())
        .filter(|(name, _)| Some(*name) > filter.marker.as_ref() && wanted.is_none_or(|host| host == *name))
        .filter(|(name, _)| filter.zone.as_ref().is_none_or(|wanted| same_in_any_case(wanted, zone(name))))
        .filter(|(name, host)| filter.state.is_none_or(|state| state == usage.status(name, &host.facts)))
        .filter(|(name, _)| cloud.labels_of(name).is_some_and(|labels| unmet_label(&filter.labels, labels).is_none()))
        .collect();
    found.sort_unstable_by_key(|(name, _)| *name);
    let views = found.into_iter().map(|(name, host)| {
        let mut by_class = BTreeMap::<Name, ClassUsage>::new();
        let providers = host.nodes.iter().filter_map(|node| usage.tree(*node)).flat_map(|tree| tree.providers);
        for inventory in providers.flat_map(|provider| provider.inventories) {
            let sum = by_class.entry(inventory.class.clone()).or_default();
            (sum.used, sum.capacity) =
                (sum.used.saturating_add(inventory.used), sum.capacity.saturating_add(inventory.capacity()));
        }
        let report = index.host(name).and_then(|record| record.report.as_ref());
        let placed: usize = host.nodes.iter().map(|node| index.instances_on(*node).len()).sum();
        HostView {
            host: name.clone(),
            state: usage.status(name, &host.facts),
            reason: usage.service(name, &host.facts).disabled_reason,
            zone: zone(name).to_owned(),
            labels: cloud.labels_of(name).cloned().unwrap_or_default(),
            instances: placed + host.facts.instances.uuids.len(),
            usage: by_class,
            reported: report.map(|report| report.at),
            expires: report.and_then(|report| report.expires),
        }
    });
    let (hosts, has_more) = page(views, filter.limit);
    HostPage { next_marker: hosts.last().filter(|_| has_more).map(|last| last.host.clone()), hosts }
}

/// The first items, and whether there are more.
fn page<T>(mut items: impl Iterator<Item = T>, limit: Option<u32>) -> (Vec<T>, bool) {
    (items.by_ref().take(limit.unwrap_or(LONGEST_PAGE) as usize).collect(), items.next().is_some())
}
