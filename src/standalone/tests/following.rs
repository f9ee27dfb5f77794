//! A fleet that is kept up to date refresh by refresh must equal one that is read afresh.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use fastrand::Rng;
use tokio::sync::{Notify, Semaphore};

use super::*;
use crate::engine::Policy;
use crate::environment::Environment;
use crate::fleet::Fleet;
use crate::model::{AllocationCandidates, CandidateQuery, Fault, HostInstances, NetworkNeeds, Tree};
use crate::scheduler::{Scheduler, Settings, empty_fleet};

const LISTED: Uuid = Uuid::from_u128(7);
/// Each is its host's only node, but for the last two, which share the host `pair`.
const NODES: [&str; 6] = ["h-1", "h-2", "used", "numa", "left", "right"];
const CLOUD: &str = "
hosts:
  - {name: h, count: 2, vcpus: 4096, memory: 1TiB, disk: 1TiB}
  - name: used
    vcpus: 8
    memory: 8GiB
    disk: 1TiB
    instances: [{uuid: 00000000-0000-0000-0000-000000000007, vcpus: 1, memory: 1GiB}]
  - {name: numa, vcpus: 8, memory: 8GiB, disk: 1TiB, numa: {nodes: 2, dedicated_cpus: 4}}
";
const PLAIN: &str = r#"{"vcpus": 1, "memory": "1GiB", "disk": "2GiB"}"#;
const PINNED: &str = r#"{"vcpus": 2, "memory": "1GiB", "extra_specs": {"hw:cpu_policy": "dedicated"}}"#;

fn cloud() -> String {
    let node = |name| {
        let sizes = "vcpus: 64, vcpus_used: 0, memory_mb: 65536, free_ram_mb: 65536, num_instances: 0";
        let disk = "disk_gb: 1024, disk_used_mb: 0, free_disk_mb: 1048576";
        let ratios = "cpu_allocation_ratio: 1, ram_allocation_ratio: 1, disk_allocation_ratio: 1";
        format!("{{uuid: {}, name: {name}, {sizes}, {disk}, {ratios}}}", node_of(name))
    };
    let provider = |name| {
        let sizes =
            "total: 65536, reserved: 0, min_unit: 1, max_unit: 65536, step_size: 1, allocation_ratio: 1, used: 0";
        let inventories = format!("[{{class: VCPU, {sizes}}}, {{class: MEMORY_MB, {sizes}}}]");
        format!("{{uuid: {}, name: {name}, inventories: {inventories}}}", node_of(name))
    };
    let (nodes, providers) = (["left", "right"].map(node).join(", "), ["left", "right"].map(provider).join(", "));
    format!("{CLOUD}  - {{name: pair, nodes: [{nodes}]}}\nproviders: [{providers}]\n")
}

fn usage(fleet: &Fleet) -> Vec<Option<(Node, HostInstances, Option<Tree>)>> {
    let of = |id| (Node::clone(&fleet.host(id).node), (*fleet.host(id).instances).clone(), fleet.tree_of(id).cloned());
    NODES.iter().map(|host| fleet.id_of(node_of(host)).map(of)).collect()
}

/// Returns how many arrivals the refresh had.
async fn refresh(worker: &Standalone, fleet: &mut Fleet) -> usize {
    let update = worker.refresh(Refresh::Incremental).await.unwrap();
    let arrivals = update.arrivals.len();
    fleet.apply(update, Instant::now());
    arrivals
}

async fn usage_afresh(site: &Site) -> Vec<Option<(Node, HostInstances, Option<Tree>)>> {
    let mut fleet = empty_fleet(&Policy::default());
    refresh(&site.open().unwrap(), &mut fleet).await;
    usage(&fleet)
}

/// Many of these changes are refused, which must leave no trace either.
async fn change_something(worker: &Standalone, placed: &mut Vec<Receipt>, rng: &mut Rng) {
    let (host, earlier) = (NODES[rng.usize(..NODES.len())], rng.choice(&*placed).cloned());
    let known = earlier.as_ref().map_or(LISTED, |receipt| receipt.entries[0].consumer);
    let for_instances = |instances: &[Uuid]| request(worker, PLAIN).for_instances(instances.into());
    let apply = async |change| drop(worker.apply(change, None).await);
    match rng.u8(..12) {
        0 => placed.extend(claim(worker, &request(worker, PINNED), &["numa"]).await),
        1 => placed.extend(claim(worker, &for_instances(&[known]), &[host]).await),
        2 => placed.extend(claim(worker, &for_instances(&[LISTED]), &[host]).await),
        3 => placed.extend(claim(worker, &for_instances(&[Uuid::new_v4(), Uuid::new_v4()]), &[host, "used"]).await),
        4 => apply(Change::Release(vec![known, LISTED])).await,
        5 => drop(worker.undo(&earlier.unwrap_or_default(), &Caller::default()).await.unwrap()),
        6 => apply(Change::RemoveHost(host.into())).await,
        7 => apply(Change::Uncordon(host.into())).await,
        _ => placed.extend(claim(worker, &request(worker, PLAIN), &[host]).await),
    }
}

#[tokio::test]
async fn a_fleet_that_follows_the_ledger_equals_one_that_is_read_afresh() {
    let mut arrivals = 0;
    for seed in 0..12 {
        let (site, mut rng, mut placed) = (Site::new(&cloud()), Rng::with_seed(seed), Vec::new());
        let (workers, mut fleet) = ([site.open().unwrap(), site.open().unwrap()], empty_fleet(&Policy::default()));
        for round in 0..30 {
            for _ in 0..rng.usize(1..6) {
                change_something(&workers[rng.usize(..2)], &mut placed, &mut rng).await;
            }
            if let Some(host) = fleet.hosts().get(rng.usize(..3 * NODES.len())) {
                let query = NodeQuery { nodes: vec![(&*host.node).into()], ..NodeQuery::default() };
                fleet.apply(workers[0].read_nodes(&query).await.unwrap(), Instant::now());
            }
            let (snapshot, before) = (fleet.clone(), usage(&fleet));
            arrivals += refresh(&workers[0], &mut fleet).await;
            assert_eq!(usage(&fleet), usage_afresh(&site).await, "seed {seed}, round {round}");
            assert_eq!(usage(&snapshot), before, "a snapshot has changed");
        }
    }
    assert!(arrivals > 100, "only {arrivals} instances came as arrivals");
}

#[tokio::test]
async fn more_new_instances_than_are_told_one_by_one_all_count_once() {
    let site = Site::new(&CLOUD.replace("1TiB", "8TiB"));
    let (reader, writer, mut fleet) = (site.open().unwrap(), site.worker().await, empty_fleet(&Policy::default()));
    refresh(&reader, &mut fleet).await;
    for (host, count) in [("h-1", 4000), ("h-2", 200)] {
        let instances = std::iter::repeat_with(Uuid::new_v4).take(count).collect();
        claim(&writer, &request(&writer, PLAIN).for_instances(instances), &vec![host; count]).await.unwrap();
    }
    assert!(refresh(&reader, &mut fleet).await < 4200);
    assert_eq!(usage(&fleet), usage_afresh(&site).await);
}

/// Holds each refresh back after it has looked, until it gets a permit.
struct Slow {
    worker: Arc<Standalone>,
    has_looked: Notify,
    permits: Semaphore,
}

#[async_trait]
impl Source for Slow {
    async fn refresh(&self, kind: Refresh) -> Result<FleetUpdate, Fault> {
        let update = self.worker.refresh(kind).await;
        self.has_looked.notify_one();
        self.permits.acquire().await.unwrap().forget();
        update
    }

    fn refreshes_cheaply(&self) -> bool {
        self.worker.refreshes_cheaply()
    }

    async fn read_nodes(&self, query: &NodeQuery) -> Result<FleetUpdate, Fault> {
        self.worker.read_nodes(query).await
    }

    async fn locate_members(&self, group: &ServerGroup) -> Result<Vec<Member>, Fault> {
        self.worker.locate_members(group).await
    }

    async fn network_needs(&self, request: &Request, caller: &Caller) -> Result<NetworkNeeds, Fault> {
        self.worker.network_needs(request, caller).await
    }

    fn mirrors_providers(&self) -> bool {
        self.worker.mirrors_providers()
    }

    async fn ask(&self, query: &CandidateQuery, caller: &Caller) -> Result<AllocationCandidates, Fault> {
        self.worker.ask(query, caller).await
    }

    async fn reload(&self) -> Result<(), Fault> {
        self.worker.reload().await
    }
}

#[tokio::test]
async fn an_instance_counts_once_when_its_host_is_to_be_read_during_a_refresh() {
    let site = Site::new(CLOUD);
    let (worker, other) = (site.open().unwrap(), site.worker().await);
    let slow = Arc::new(Slow { worker: worker.clone(), has_looked: Notify::new(), permits: Semaphore::new(1) });
    let scheduler = Scheduler::new(Policy::default(), Settings::default(), slow.clone(), worker, Environment::real());
    scheduler.refresh(Refresh::Full).await.unwrap();
    slow.has_looked.notified().await;
    claim(&other, &request(&other, PLAIN), &["h-1"]).await.unwrap();

    let read_meanwhile = async {
        slow.has_looked.notified().await;
        scheduler.invalidate_host("h-1".into(), |_| true).await;
        let _ = tokio::time::timeout(Duration::from_millis(500), scheduler.clone().keep_fresh()).await;
        slow.permits.add_permits(1);
    };
    tokio::join!(scheduler.catch_up(scheduler.clock().now()), read_meanwhile).0.unwrap();
    assert_eq!(usage(&scheduler.snapshot().await), usage_afresh(&site).await);
}
