//! What [`Source`] and [`Ledger`] promise, as one suite that runs on every backend. `cargo test` runs it on the
//! simulation and on an SQLite ledger, `tests/standalone/test_database.py` on a ledger in MariaDB or MySQL, and
//! `tests/control_plane/test_contract.py` on real Nova and Placement.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use uuid::Uuid;

use crate::config;
use crate::config::oslo::{Conf, ConfSource};
use crate::engine::Policy;
use crate::environment::Environment;
use crate::fleet::Fleet;
use crate::model::{
    Allocation, Caller, CandidateQuery, Claim, Flavor, FleetUpdate, Footprint, GroupRule, NodeRef, ProviderAllocation,
    Request, RequestGroup, Resources, ServerGroup,
};
use crate::openstack::{Cloud, Needs};
use crate::scheduler::{
    ClaimError, Intent, Ledger, NodeQuery, Receipt, Refresh, Scheduler, Settings, Source, Written, empty_fleet,
};
use crate::standalone::{Access, LedgerAddress, Location, Standalone};

/// The cloud must have just these hosts, each with one empty node of [`VCPUS`] and an allocation ratio of 1.
pub const HOSTS: [&str; 3] = ["h0", "h1", "h2"];
pub const VCPUS: i64 = 4;
/// The cloud must have this server group on record, with one member that has not been placed yet.
pub const GROUP: Uuid = Uuid::from_u128(0x6000);
pub const MEMBER: Uuid = Uuid::from_u128(0x6001);

/// Runs the suite on the cloud of a `nova.conf`. Prints the mode, and later waits for a line while a host is removed.
pub async fn check_openstack(file: &Path) -> Result<(), Box<dyn Error>> {
    let options = config::openstack::read(&Conf::load(&[ConfSource::File(file.into())], false)?)?;
    let needs = Needs {
        image_properties: true,
        routed_networks: false,
        flavors: false,
        claim_timeout: Settings::default().claim_timeout,
    };
    let open = async || Cloud::connect(options.clone(), needs).await.unwrap();
    println!("{}", if open().await.mirrors_providers() { "mirror" } else { "ask" });
    let remove_last_host = || {
        println!("remove {}", HOSTS[2]);
        io::stdin().read_line(&mut String::new()).unwrap();
    };
    check(open, remove_last_host, Environment::real()).await;
    Ok(())
}

/// Runs the suite on an empty ledger, and on a cloud file that it writes.
pub async fn check_standalone(cloud_file: &Path, ledger: &OsStr) -> Result<(), Box<dyn Error>> {
    let write = |hosts: &[&str]| {
        let size = format!("vcpus: {VCPUS}, memory: 8GiB, disk: 0, allocation_ratios: {{vcpus: 1}}");
        let entries: String = hosts.iter().map(|name| format!("  - {{name: {name}, {size}}}\n")).collect();
        std::fs::write(cloud_file, format!("hosts:\n{entries}")).unwrap();
    };
    write(&HOSTS);
    let location = Location { ledger: LedgerAddress::parse(ledger)?, ..Location::beside(cloud_file.into()) };
    let open = async || Standalone::open(&location, Access::ReadWrite, false).unwrap();
    check(open, || write(&HOSTS[..2]), Environment::real()).await;
    Ok(())
}

/// Panics at the first broken promise. `open` gives one more worker's backend on the same cloud.
pub async fn check<B: Source + Ledger + 'static>(
    open: impl AsyncFn() -> Arc<B>,
    remove_last_host: impl FnOnce(),
    environment: Environment,
) {
    let reader = open().await;
    let mut fleet = empty_fleet(&Policy::default());
    let nodes = the_first_refresh_gives_everything(&*reader, &mut fleet).await;
    let suite = Suite { writer: open().await, reader, fleet: fleet.into(), nodes };
    suite.a_revoked_request_leaves_nothing(open().await, environment).await;
    suite.what_read_nodes_covered_is_reported_again().await;
    suite.a_claim_and_its_undo_show_in_the_next_refresh().await;
    suite.a_claim_shows_in_the_next_read_of_its_node().await;
    suite.a_claim_is_all_or_nothing().await;
    suite.a_claimed_member_is_located().await;
    // These two leave the cloud changed.
    suite.an_evacuation_keeps_its_source_and_undo_spares_what_was_rewritten().await;
    remove_last_host();
    suite.a_node_that_is_gone_is_reported_gone().await;
}

async fn the_first_refresh_gives_everything(source: &impl Source, fleet: &mut Fleet) -> [NodeRef; 3] {
    let update = source.refresh(Refresh::Incremental).await.unwrap();
    fleet.apply(update.clone(), Instant::now());
    let nodes: Vec<_> = update.nodes.iter().filter_map(|(_, node)| node.as_ref()).collect();
    assert_eq!(nodes.len(), HOSTS.len());
    assert!(update.aggregates.is_some());
    HOSTS.map(|host| {
        let node = *nodes.iter().find(|node| &*node.host == host).expect(host);
        assert_eq!((node.vcpus, node.vcpus_used), (VCPUS, 0));
        assert!(update.cells.iter().flatten().any(|cell| cell.uuid == node.cell && cell.reachable));
        assert!(update.services.iter().any(|(name, service)| &**name == host && service.is_some()));
        assert_eq!(used_in_tree(&update, node.uuid), source.mirrors_providers().then_some(0));
        NodeRef::from(node)
    })
}

/// Two workers on one cloud, so that nothing passes merely because a worker remembers its own writes.
struct Suite<B> {
    writer: Arc<B>,
    reader: Arc<B>,
    /// Has all of the reader's refreshes, and nothing else.
    fleet: Mutex<Fleet>,
    nodes: [NodeRef; 3],
}

impl<B: Source + Ledger + 'static> Suite<B> {
    async fn a_revoked_request_leaves_nothing(&self, backend: Arc<B>, environment: Environment) {
        let scheduler = Scheduler::new(Policy::default(), Settings::default(), backend.clone(), backend, environment);
        scheduler.refresh(Refresh::Full).await.unwrap();
        let instances = [1, 2, 3].map(Uuid::from_u128);
        let request = Request { instance_uuids: Some(instances.into()), ..request(VCPUS) };
        let mut placed = scheduler.select(Arc::new(request), Arc::default(), &()).await.result.unwrap();
        placed.keep();
        assert_eq!(self.consumers().await.map(|consumers| consumers.len()), [1, 1, 1]);
        // A source may now list the instances on their hosts, which must not be mistaken for their running there.
        scheduler.refresh(Refresh::Full).await.unwrap();
        placed.revoke("the reply was returned");
        scheduler.finish_writes().await;
        self.assert_consumers([&[], &[], &[]]).await;
    }

    async fn what_read_nodes_covered_is_reported_again(&self) {
        self.settle().await;
        let node = &self.nodes[1];
        for update in [self.read(std::slice::from_ref(node)).await, self.refresh().await] {
            assert!(update.nodes.iter().any(|(uuid, found)| *uuid == node.uuid && found.is_some()));
            assert!(update.services.iter().any(|(host, service)| *host == node.host && service.is_some()));
            assert!(update.instances.iter().any(|(host, _)| *host == node.host));
            assert!(update.memberships.iter().any(|(host, _)| *host == node.host));
            assert_eq!(used_in_tree(&update, node.uuid), self.reader.mirrors_providers().then_some(0));
        }
    }

    async fn a_claim_and_its_undo_show_in_the_next_refresh(&self) {
        self.settle().await;
        let receipt = self.claim(&[self.claim_on(0, 10, 3)]).await.unwrap();
        assert_eq!(self.used_after_refresh(0).await, Some(3));
        self.undo(&receipt).await;
        assert_eq!(self.used_after_refresh(0).await, Some(0));
    }

    async fn a_claim_shows_in_the_next_read_of_its_node(&self) {
        let claim = self.claim_on(1, 20, 2);
        let receipt = self.claim(std::slice::from_ref(&claim)).await.unwrap();
        self.assert_consumers([&[], &[20], &[]]).await;
        let update = self.read(&self.nodes[1..2]).await;
        let is_listed = update.instances.iter().any(|(_, instances)| instances.contains(claim.instance));
        assert_eq!(is_listed, self.reader.claims_are_instances());
        let unreported: Vec<_> =
            update.unreported.iter().map(|it| (it.instance, it.node, it.footprint.vcpus)).collect();
        assert_eq!(unreported, Vec::from_iter((!is_listed).then_some((claim.instance, claim.node, 2))));
        self.undo(&receipt).await;
    }

    async fn a_claim_is_all_or_nothing(&self) {
        let unknown = Uuid::from_u128(0xDEAD);
        let on_unknown = Claim { node: unknown, allocation: allocation(unknown, 1).into(), ..self.claim_on(0, 33, 1) };
        let too_much = vec![self.claim_on(0, 30, 1), self.claim_on(1, 31, 3), self.claim_on(1, 32, 2)];
        for (claims, at_fault) in [(too_much, self.nodes[1].uuid), (vec![self.claim_on(0, 34, 1), on_unknown], unknown)]
        {
            match self.claim(&claims).await {
                Err(ClaimError::Refused { providers }) => assert_eq!(providers, [at_fault]),
                other => panic!("not refused: {other:?}"),
            }
            self.assert_consumers([&[], &[], &[]]).await;
        }
        let exactly_full = [self.claim_on(0, 35, 1), self.claim_on(1, 36, 3), self.claim_on(1, 37, 1)];
        let receipt = self.claim(&exactly_full).await.unwrap();
        self.assert_consumers([&[35], &[36, 37], &[]]).await;
        assert_eq!(self.writer.is_overfilled_by(&exactly_full, &Caller::default()).await, Ok(false));
        assert!(matches!(self.claim(&[self.claim_on(1, 38, 1)]).await, Err(ClaimError::Refused { .. })));
        let never_written = Written { consumer: Uuid::from_u128(38), ..receipt.entries[2].clone() };
        self.undo(&Receipt { entries: vec![never_written], ..receipt.clone() }).await;
        self.assert_consumers([&[35], &[36, 37], &[]]).await;
        for _ in 0..2 {
            self.undo(&receipt).await;
            self.assert_consumers([&[], &[], &[]]).await;
        }
    }

    async fn a_claimed_member_is_located(&self) {
        let listed = self.claim_on(0, 40, 1);
        let mut on_record = self.claim_on(2, MEMBER.as_u128(), 1);
        Arc::make_mut(&mut on_record.footprint).server_group = Some(GROUP);
        let members = vec![listed.instance];
        let group = ServerGroup { uuid: Some(GROUP), policy: GroupRule::SoftAffinity, members, hosts: Vec::new() };
        let locate = async || {
            let members = self.reader.locate_members(&group).await.unwrap();
            members.into_iter().map(|member| (member.instance, member.host)).collect::<BTreeMap<_, _>>()
        };
        let expected = BTreeMap::from([(listed.instance, HOSTS[0].into()), (MEMBER, HOSTS[2].into())]);
        let receipt = self.claim(&[listed, on_record]).await.unwrap();
        assert_eq!(locate().await, expected);
        self.undo(&receipt).await;
        assert_eq!(locate().await, BTreeMap::new());
    }

    async fn an_evacuation_keeps_its_source_and_undo_spares_what_was_rewritten(&self) {
        let boot = self.claim(&[self.claim_on(0, 50, 1)]).await.unwrap();
        let evacuation = self.claim(&[self.claim_on(1, 50, 1)]).await.unwrap();
        self.assert_consumers([&[50], &[50], &[]]).await;
        self.undo(&boot).await;
        self.assert_consumers([&[50], &[50], &[]]).await;
        for _ in 0..2 {
            self.undo(&evacuation).await;
            self.assert_consumers([&[50], &[], &[]]).await;
        }
    }

    async fn a_node_that_is_gone_is_reported_gone(&self) {
        let gone = (self.nodes[2].uuid, None);
        self.reader.reload().await.unwrap();
        assert!(self.refresh().await.nodes.contains(&gone));
        assert!(self.read(&self.nodes).await.nodes.contains(&gone));
    }

    fn claim_on(&self, host: usize, instance: u128, vcpus: i64) -> Claim {
        let (node, footprint) = (self.nodes[host].uuid, Arc::new(Footprint::from(&request(vcpus))));
        Claim { instance: Uuid::from_u128(instance), node, allocation: allocation(node, vcpus).into(), footprint }
    }

    async fn claim(&self, claims: &[Claim]) -> Result<Receipt, ClaimError> {
        self.writer.claim(claims, &request(1), &Caller::default(), &Intent::default()).await
    }

    async fn undo(&self, receipt: &Receipt) {
        self.writer.undo(receipt, &Caller::default()).await.unwrap();
    }

    async fn refresh(&self) -> FleetUpdate {
        let update = self.reader.refresh(Refresh::Incremental).await.unwrap();
        self.fleet.lock().apply(update.clone(), Instant::now());
        update
    }

    /// Refreshes until no earlier read or change is left to report, so that none can make a check pass.
    async fn settle(&self) {
        for _ in 0..3 {
            self.refresh().await;
        }
    }

    async fn read(&self, nodes: &[NodeRef]) -> FleetUpdate {
        let query = NodeQuery { nodes: nodes.into(), with_claims: nodes.len(), ..NodeQuery::default() };
        self.reader.read_nodes(&query).await.unwrap()
    }

    /// For each host, who has an allocation there.
    async fn consumers(&self) -> [Vec<Uuid>; 3] {
        let update = self.read(&self.nodes).await;
        self.nodes.each_ref().map(|node| {
            let tree = update.trees.iter().find(|(root, _)| *root == node.uuid).and_then(|(_, tree)| tree.as_ref());
            let listed = update.consumers.iter().find(|(uuid, _)| *uuid == node.uuid).map(|(_, consumers)| consumers);
            let mut consumers = tree.map(|tree| &tree.providers[0].consumers).or(listed).expect("no consumers").clone();
            consumers.sort_unstable();
            consumers
        })
    }

    async fn assert_consumers(&self, expected: [&[u128]; 3]) {
        let found = self.consumers().await.map(|consumers| consumers.iter().map(Uuid::as_u128).collect::<Vec<_>>());
        assert_eq!(found, expected);
    }

    /// The vCPUs in use on a host, as a decision that is made after the next refresh sees them.
    async fn used_after_refresh(&self, host: usize) -> Option<i64> {
        self.refresh().await;
        let node = self.nodes[host].uuid;
        if self.reader.mirrors_providers() {
            let fleet = self.fleet.lock();
            return Some(fleet.tree_of(fleet.id_of(node)?)?.providers[0].inventory("VCPU")?.used);
        }
        let group = RequestGroup { resources: vcpus(1), ..RequestGroup::default() };
        let query = CandidateQuery { groups: [(String::new(), group)].into(), ..CandidateQuery::default() };
        let candidates = self.reader.ask(&query, &Caller::default()).await.unwrap();
        Some(VCPUS - candidates.free.get(&node)?.get("VCPU")?)
    }
}

fn used_in_tree(update: &FleetUpdate, root: Uuid) -> Option<i64> {
    let tree = update.trees.iter().find(|(uuid, _)| *uuid == root)?.1.as_ref()?;
    tree.providers[0].inventories.iter().find(|inventory| &*inventory.class == "VCPU").map(|inventory| inventory.used)
}

fn vcpus(amount: i64) -> Resources {
    Resources::from([("VCPU".into(), amount)])
}

fn allocation(provider: Uuid, amount: i64) -> Allocation {
    let by_provider = BTreeMap::from([(provider, ProviderAllocation { resources: vcpus(amount) })]);
    Allocation { by_provider, ..Allocation::default() }
}

fn request(vcpus: i64) -> Request {
    let flavor = Flavor { vcpus, ..Flavor::default() };
    Request { project_id: "project".into(), user_id: "user".into(), flavor, ..Request::default() }
}
