use super::*;
use crate::driver::contract;

const HOSTS: &str = "
pci_aliases: [{name: gpu, vendor_id: 10de, product_id: 20b5}]
hosts:
  - {name: h, count: 3, vcpus: 4, memory: 8GiB, disk: 0, allocation_ratios: {vcpus: 1.5}}
  - name: numa
    vcpus: 8
    memory: 8GiB
    disk: 0
    numa: {nodes: 2, dedicated_cpus: 4}
    devices: [{alias: gpu}]
server_groups:
  - {name: apart, policy: anti-affinity, max_server_per_host: 2}
  - {name: together, policy: affinity}
";
const ONE_CPU: &str = r#"{"vcpus": 1, "memory": "1MiB"}"#;

async fn is_granted(worker: &Standalone, order: &str, host: &str) -> bool {
    match claim(worker, &request(worker, order), &[host]).await {
        Ok(_) => true,
        Err(ClaimError::Refused { providers }) => {
            assert_eq!(providers, [node_of(host)]);
            false
        }
        Err(other) => panic!("{other:?}"),
    }
}

async fn cast(worker: &Standalone, message: serde_json::Value) {
    let Ok(Message::Change(change)) = Parsed::parse(&message.to_string()).map(|it| it.message) else {
        panic!("not a change: {message}")
    };
    worker.apply(change, None).await.unwrap();
}

async fn instances(worker: &Standalone) -> [i64; 2] {
    [node(worker, "h-1").await.num_instances, node(worker, "h-2").await.num_instances]
}

#[tokio::test]
async fn a_cloud_file_and_its_ledger_keep_the_contract() {
    let site = Site::new("");
    contract::check_standalone(&site.cloud_file(), site.ledger_file().as_os_str()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_that_create_one_ledger_at_once_fill_a_host_exactly() {
    let site = Arc::new(Site::new(HOSTS));
    let gate = Arc::new(std::sync::Barrier::new(8));
    let race = |_| {
        let (site, gate) = (site.clone(), gate.clone());
        tokio::spawn(async move {
            let opened = tokio::task::spawn_blocking(move || (gate.wait(), site.open()).1);
            let worker = opened.await.unwrap().unwrap();
            usize::from(is_granted(&worker, ONE_CPU, "h-1").await)
                + usize::from(is_granted(&worker, ONE_CPU, "h-1").await)
        })
    };
    let granted = futures_util::future::try_join_all((0..8).map(race)).await.unwrap();
    assert_eq!(granted.iter().sum::<usize>(), 6, "4 CPUs at a ratio of 1.5");
    assert_eq!(node(&*site.worker().await, "h-1").await.vcpus_used, 6);
}

#[tokio::test]
async fn a_refused_request_leaves_none_of_its_claims() {
    let site = Site::new(HOSTS);
    let worker = site.worker().await;
    let three = request(&worker, r#"{"vcpus": 1, "memory": "5GiB", "count": 3}"#);
    let refused = claim(&worker, &three, &["h-1", "h-2", "h-2"]).await;
    assert!(matches!(refused, Err(ClaimError::Refused { providers }) if providers == [node_of("h-2")]));
    assert_eq!((instances(&worker).await, instances(&*site.worker().await).await), ([0, 0], [0, 0]));
}

#[tokio::test]
async fn no_one_claim_may_exceed_the_real_cpus() {
    let site = Site::new(HOSTS);
    assert!(!is_granted(&*site.worker().await, r#"{"vcpus": 5, "memory": "1MiB"}"#, "h-1").await);
}

#[tokio::test]
async fn pinned_cpus_and_devices_are_given_once() {
    let site = Site::new(HOSTS);
    let (one, other) = (site.worker().await, site.worker().await);
    let pinned = r#"{"vcpus": 2, "memory": "1GiB", "extra_specs": {"hw:cpu_policy": "dedicated"}}"#;
    let gpu = r#"{"vcpus": 1, "memory": "1GiB", "extra_specs": {"pci_passthrough:alias": "gpu:1"}}"#;
    assert!(is_granted(&one, pinned, "numa").await && is_granted(&other, pinned, "numa").await);
    assert!(!is_granted(&one, pinned, "numa").await);
    assert!(is_granted(&other, gpu, "numa").await && !is_granted(&one, gpu, "numa").await);

    let node = node(&*site.worker().await, "numa").await;
    let pinned: Vec<u16> = node.numa.unwrap().cells.iter().flat_map(|cell| cell.pinned_cpus.iter()).collect();
    assert_eq!((pinned, node.pci_pools), (vec![2, 3, 6, 7], vec![]));
}

#[tokio::test]
async fn one_requests_instances_get_cpus_of_their_own_even_when_it_is_repeated() {
    let site = Site::new(HOSTS);
    let worker = site.worker().await;
    let pinned = |count: usize| {
        let specs = serde_json::json!({"hw:cpu_policy": "dedicated"});
        request(
            &worker,
            &serde_json::json!({"vcpus": 2, "memory": "1GiB", "count": count, "extra_specs": specs}).to_string(),
        )
    };
    assert!(claim(&worker, &pinned(3), &["numa"; 3]).await.is_err());
    let two = pinned(2);
    for _ in 0..2 {
        claim(&worker, &two, &["numa"; 2]).await.unwrap();
        let cells = node(&worker, "numa").await.numa.unwrap().cells.clone();
        assert_eq!(cells.iter().flat_map(|cell| cell.pinned_cpus.iter()).collect::<Vec<u16>>(), [2, 3, 6, 7]);
    }
}

#[tokio::test]
async fn hard_policies_hold_across_workers() {
    let site = Site::new(HOSTS);
    let (one, other) = (site.worker().await, site.worker().await);
    let apart = r#"{"vcpus": 1, "memory": "1MiB", "group": "apart"}"#;
    assert!(is_granted(&one, apart, "h-1").await && is_granted(&other, apart, "h-1").await);
    assert!(!is_granted(&one, apart, "h-1").await && is_granted(&one, apart, "h-2").await);

    let together = r#"{"vcpus": 1, "memory": "1MiB", "group": "together"}"#;
    assert!(is_granted(&one, together, "h-2").await);
    assert!(!is_granted(&other, together, "h-1").await && is_granted(&other, together, "h-2").await);
}

#[tokio::test]
async fn a_claim_that_was_decided_before_its_host_went_out_of_service_is_refused() {
    use serde_json::json;
    let site = Site::new(HOSTS);
    let (stale, other) = (site.worker().await, site.worker().await);
    cast(&other, json!({"action": "cordon", "host": "h-1"})).await;
    cast(&other, json!({"action": "remove_host", "host": "h-2"})).await;
    assert!(!is_granted(&stale, ONE_CPU, "h-1").await && !is_granted(&stale, ONE_CPU, "h-2").await);
    for host in ["h-1", "h-2"] {
        cast(&other, json!({"action": "uncordon", "host": host})).await;
        assert!(is_granted(&stale, ONE_CPU, host).await);
    }
}

#[tokio::test]
async fn undoing_a_move_keeps_its_source_and_is_safe_to_repeat() {
    let site = Site::new(HOSTS);
    let (worker, caller) = (site.worker().await, Caller::default());
    let instance = request(&worker, ONE_CPU);
    let boot = claim(&worker, &instance, &["h-1"]).await.unwrap();
    let evacuation = claim(&worker, &instance, &["h-2"]).await.unwrap();
    worker.undo(&boot, &caller).await.unwrap();
    assert_eq!(instances(&worker).await, [1, 1], "the boot's claim is no longer what it wrote");
    for _ in 0..2 {
        worker.undo(&evacuation, &caller).await.unwrap();
        assert_eq!(instances(&worker).await, [1, 0]);
    }
    worker.undo(&boot, &caller).await.unwrap();
    assert_eq!(instances(&worker).await, [0, 0]);
}

#[tokio::test]
async fn only_a_deletion_on_its_own_host_frees_a_claim() {
    use serde_json::json;
    let site = Site::new(HOSTS);
    let worker = site.worker().await;
    let claimed = claim(&worker, &request(&worker, ONE_CPU), &["h-1"]).await.unwrap().entries[0].consumer;
    let announced = Uuid::new_v4();
    for _ in 0..2 {
        cast(&worker, json!({"action": "update_instance_info", "host": "h-1", "instances": [claimed, announced]}))
            .await;
    }
    assert_eq!((instances(&worker).await, node(&worker, "h-1").await.vcpus_used), ([2, 0], 1));
    cast(&worker, json!({"action": "sync_instance_info", "host": "h-1", "instances": []})).await;
    cast(&worker, json!({"action": "delete_instance_info", "host": "h-2", "instance": claimed})).await;
    assert_eq!((instances(&worker).await, node(&worker, "h-1").await.vcpus_used), ([1, 0], 1));
    cast(&worker, json!({"action": "delete_instance_info", "host": "h-1", "instance": claimed})).await;
    assert_eq!((instances(&worker).await, node(&worker, "h-1").await.vcpus_used), ([0, 0], 0));
}

#[tokio::test]
async fn read_nodes_shows_other_workers_claims_and_the_next_refresh_reports_them_again() {
    let site = Site::new(HOSTS);
    let (reader, writer) = (site.worker().await, site.worker().await);
    let instance = claim(&writer, &request(&writer, ONE_CPU), &["h-2"]).await.unwrap().entries[0].consumer;

    let query = NodeQuery { nodes: vec![(&node(&writer, "h-2").await).into()], ..NodeQuery::default() };
    let update = reader.read_nodes(&query).await.unwrap();
    let provider = &update.trees[0].1.as_ref().unwrap().providers[0];
    assert_eq!((&provider.consumers[..], provider.inventories[0].used), (&[instance][..], 1));
    assert_eq!((&*update.instances[0].0, &update.instances[0].1.uuids[..]), ("h-2", &[instance][..]));
    assert_eq!(reader.read_nodes(&NodeQuery::default()).await.unwrap().nodes, []);
    for repeated in [1, 0] {
        assert_eq!(reader.refresh(Refresh::Incremental).await.unwrap().nodes.len(), repeated);
    }
}

#[tokio::test]
async fn a_worker_that_the_journal_has_left_behind_reads_everything_again() {
    let site = Site::new(HOSTS);
    let (slow, busy) = (site.worker().await, site.worker().await);
    let gone = claim(&slow, &request(&slow, ONE_CPU), &["h-1"]).await.unwrap().entries[0].consumer;
    busy.apply(Change::Release(vec![gone]), None).await.unwrap();
    assert!(is_granted(&busy, ONE_CPU, "h-2").await);
    rusqlite::Connection::open(site.ledger_file())
        .unwrap()
        .execute("DELETE FROM journal WHERE position < 3", [])
        .unwrap();
    assert_eq!(instances(&slow).await, [0, 1]);
}

#[tokio::test]
async fn a_reload_keeps_claims_and_a_bad_one_keeps_the_cloud() {
    let site = Site::new(HOSTS);
    let worker = site.worker().await;
    assert!(is_granted(&worker, ONE_CPU, "h-1").await);
    site.write("hosts: [{name: h}]");
    assert!(worker.reload().await.unwrap_err().to_string().contains("cloud.yaml:1: host \"h\" needs `vcpus`"));
    assert!(is_granted(&worker, ONE_CPU, "h-3").await);

    site.write("hosts: [{name: h, count: 2, vcpus: 16, memory: 8GiB, disk: 0}]");
    worker.reload().await.unwrap();
    let nodes: foldhash::HashMap<_, _> =
        worker.refresh(Refresh::Incremental).await.unwrap().nodes.into_iter().collect();
    let sizes = ["h-1", "h-2", "h-3", "numa"]
        .map(|host| nodes[&node_of(host)].as_ref().map(|node| (node.vcpus, node.vcpus_used)));
    assert_eq!(sizes, [Some((16, 1)), Some((16, 0)), None, None]);
    assert!(!is_granted(&worker, ONE_CPU, "h-3").await);
}

#[tokio::test]
async fn a_read_only_ledger_counts_claims_and_takes_none() {
    let site = Site::new(HOSTS);
    assert!(is_granted(&*site.worker().await, ONE_CPU, "h-1").await);
    let reader = Standalone::open(&site.location(), Access::ReadOnly, false).unwrap();
    assert!(matches!(claim(&reader, &request(&reader, ONE_CPU), &["h-2"]).await, Err(ClaimError::Failed(_))));
    assert_eq!(instances(&reader).await, [1, 0]);
    let lacking = Standalone::open(&Location::beside(site.cloud_file()), Access::ReadOnly, false).unwrap();
    assert_eq!(instances(&lacking).await, [0, 0]);
    assert!(reader.missing_ledger().is_none() && lacking.missing_ledger().is_some());
}

#[test]
fn a_file_that_is_not_our_ledger_is_refused_and_left_alone() {
    for (is_ours, change, complaint) in [
        (true, "PRAGMA user_version = 2", "its format is 2, and this novasched reads format 1"),
        (true, "INSERT INTO instances VALUES ('x', '{')", "the record of instance x cannot be read"),
        (false, "CREATE TABLE songs (title)", "some other program's database"),
    ] {
        let site = Site::new(HOSTS);
        if is_ours {
            site.open().unwrap();
        }
        rusqlite::Connection::open(site.ledger_file()).unwrap().execute_batch(change).unwrap();
        let before = std::fs::read(site.ledger_file()).unwrap();
        let error = site.open().err().unwrap().to_string();
        assert!(error.contains(complaint) && error.contains("ledger.db"), "{error}");
        assert!(std::fs::read(site.ledger_file()).unwrap() == before, "{change}");
    }
}

#[tokio::test]
async fn a_record_of_format_1_is_still_understood() {
    let site = Site::new(HOSTS);
    site.open().unwrap();
    let record = r#"{"stays": [{"host": "h-1", "node": "NODE", "claimed": true, "vcpus": 4, "memory_mb": 8192,
        "disk_gb": 0, "allocations": {"NODE": {"resources": {"VCPU": 4, "MEMORY_MB": 8192}}}}]}"#;
    let row = [Uuid::new_v4().to_string(), record.replace("NODE", "6cc5a161-b223-567a-a069-06e3295d6d47")];
    rusqlite::Connection::open(site.ledger_file())
        .unwrap()
        .execute("INSERT INTO instances VALUES (?, ?)", row)
        .unwrap();
    assert!(!is_granted(&*site.worker().await, ONE_CPU, "h-1").await);
}
