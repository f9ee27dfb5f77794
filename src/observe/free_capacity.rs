//! What the hosts that are in service have free, by zone and resource class.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::fleet::{Fleet, NodeIndex};
use crate::model::Name;
use crate::scheduler::Scheduler;

/// Metrics must come even while a decision hangs, as in a plugin.
const PATIENCE: Duration = Duration::from_secs(2);

/// By zone and class, what is free and the capacity. Both count reserved amounts and allocation ratios.
pub type FreeCapacity = BTreeMap<Name, BTreeMap<Name, [i64; 2]>>;

/// Empty until every host's providers have been read, since a part would look like a cloud that is running out.
pub async fn of(scheduler: &Scheduler) -> FreeCapacity {
    if !scheduler.has_providers() {
        return FreeCapacity::new();
    }
    let (policy, now) = (scheduler.whole_policy(), scheduler.clock().date());
    let sum = move |fleet: &Fleet| {
        let mut zones = BTreeMap::<&str, BTreeMap<&str, [i64; 2]>>::new();
        for id in 0..fleet.hosts().len() as NodeIndex {
            let classes =
                zones.entry(fleet.membership(id).zone().unwrap_or(&policy.default_availability_zone)).or_default();
            let counts = i64::from(fleet.is_in_service(id, now, policy.service_down_time));
            for inventory in fleet.tree_of(id).iter().flat_map(|tree| &tree.providers).flat_map(|it| &it.inventories) {
                let [free, capacity] = classes.entry(&inventory.class).or_default();
                *free = free.saturating_add(counts * inventory.capacity().saturating_sub(inventory.used).max(0));
                *capacity = capacity.saturating_add(counts * inventory.capacity());
            }
        }
        let owned =
            |classes: BTreeMap<&str, _>| classes.into_iter().map(|(class, sums)| (class.into(), sums)).collect();
        zones.into_iter().map(|(zone, classes)| (zone.into(), owned(classes))).collect()
    };
    tokio::time::timeout(PATIENCE, scheduler.with_fleet(sum)).await.unwrap_or_default()
}
