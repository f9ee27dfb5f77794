//! The fleet as the page draws it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::fleet::HostState;
use crate::model::{Name, Node};
use crate::scheduler::Scheduler;

/// Sent as an array, since there are tens of thousands: the node's name, its state, the percentages of memory, vCPU
/// and disk in use, and its instances.
#[derive(Serialize)]
pub(super) struct Tile(Name, &'static str, u8, u8, u8, i64);

/// By zone, each in order of name.
pub(super) async fn of(scheduler: &Scheduler) -> BTreeMap<String, Vec<Tile>> {
    // Only pointers are copied while decisions wait.
    let (hosts, summaries, classes, cells) = scheduler
        .with_fleet(|fleet| {
            let is_forced_down = |host: &HostState| host.service.as_ref().is_some_and(|service| service.forced_down);
            let nodes: Vec<_> = fleet.hosts().iter().map(|host| (host.node.clone(), is_forced_down(host))).collect();
            (nodes, fleet.summaries().to_vec(), fleet.aggregates().classes().to_vec(), fleet.cells().to_vec())
        })
        .await;
    let policy = scheduler.policy();
    let (now_ms, down_time_ms) = (chrono::Utc::now().timestamp_millis(), policy.service_down_time.as_millis() as u64);
    let mut zones = BTreeMap::<String, Vec<Tile>>::new();
    for ((node, is_forced_down), summary) in hosts.iter().zip(summaries) {
        let state = match summary.cell.map(|cell| &cells[usize::from(cell)]) {
            _ if *is_forced_down => "down",
            Some(cell) if cell.disabled || !summary.enabled => "disabled",
            Some(cell) if cell.reachable && summary.is_up(now_ms, down_time_ms) => "up",
            _ => "down",
        };
        let zone = classes[summary.class as usize].zone().unwrap_or(&policy.default_availability_zone);
        zones.entry(zone.to_owned()).or_default().push(tile(node, state));
    }
    zones.values_mut().for_each(|tiles| tiles.sort_by(|a, b| (a.0.len(), &a.0).cmp(&(b.0.len(), &b.0))));
    zones
}

fn tile(node: &Node, state: &'static str) -> Tile {
    // A cast saturates, and turns the NaN of a node without capacity into zero.
    let percent = |used: f64, total: i64, ratio: f64| (100.0 * used / (total as f64 * ratio)).round() as u8;
    let disk_mb = node.disk_gb.saturating_mul(1024);
    Tile(
        node.name.clone(),
        state,
        percent(node.memory_mb as f64 - node.free_ram_mb as f64, node.memory_mb, node.ram_allocation_ratio),
        percent(node.vcpus_used as f64, node.vcpus, node.cpu_allocation_ratio),
        percent(disk_mb as f64 - node.free_disk_mb as f64, disk_mb, node.disk_allocation_ratio),
        node.num_instances,
    )
}
