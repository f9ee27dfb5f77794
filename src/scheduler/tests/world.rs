//! A cloud in memory whose every answer comes after a random delay, and whose ledger fails on demand. It stands in
//! for the services only to force interleavings and faults that real ones produce too rarely.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::engine::occupy;
use crate::environment::Environment;
use crate::model::*;
use crate::scheduler::*;

pub const VCPU: &str = "VCPU";
const CELL: Uuid = Uuid::from_u128(0xCE11);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Mirror,
    /// With a mirror filled from the API.
    Filled,
    Ask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Down,
    /// As when another has just taken the room.
    Refused,
    /// The write happens, but its answer is lost.
    AnswerLost,
    /// The answer is lost, and the write happens seconds later.
    Late,
}

#[derive(Default)]
pub struct State {
    /// Empty, by name.
    pub nodes: BTreeMap<Name, Node>,
    pub disabled: BTreeSet<Name>,
    pub aggregates: Vec<(Aggregate, Vec<Name>)>,
    pub claims: BTreeMap<Uuid, Claim>,
    /// What the instances that are being evacuated hold on their source nodes.
    sources: BTreeMap<Uuid, Claim>,
    /// The instances whose last claim got no answer. What such a claim wrote is not the source of an evacuation.
    unanswered: BTreeSet<Uuid>,
    generations: BTreeMap<Uuid, i64>,
    /// By node. As in Placement, a claim moves it and a deletion does not.
    provider_generations: BTreeMap<Uuid, i64>,
    removed_nodes: Vec<Uuid>,
    /// The instances that their computes have reported.
    pub landed: BTreeSet<Uuid>,
    pub groups: BTreeMap<Uuid, Vec<Uuid>>,
    /// For the next claims, last first.
    pub mishaps: Vec<Mishap>,
    pub failing_undos: u32,
    pub failing_looks_back: u32,
    /// For how many more looks an inherited claim's host is overfilled by another worker's claim.
    pub raced_looks: u32,
    pub full_refreshes: u32,
    pub node_reads: u32,
    pub asks: u32,
    pub tree_reads: usize,
    /// Happens just before each `read_nodes`.
    pub churn: Option<fn(&mut State)>,
    /// Makes every call take this much longer.
    pub delay: Duration,
    /// When each call took effect.
    pub history: Vec<tokio::time::Instant>,
}

pub struct World {
    pub mode: Mode,
    state: Arc<Mutex<State>>,
    rng: Mutex<Rng>,
    life: Arc<Life>,
}

/// How many more steps a worker takes before it is killed.
pub struct Life {
    steps: AtomicI64,
    pub ended: CancellationToken,
}

impl Life {
    pub fn endless() -> Arc<Self> {
        Arc::new(Self { steps: i64::MAX.into(), ended: CancellationToken::new() })
    }

    pub fn end_after(&self, steps: i64) {
        self.steps.store(steps, Ordering::Relaxed);
    }

    /// Returns whether the worker lives to take the step.
    pub fn step(&self) -> bool {
        if self.steps.fetch_sub(1, Ordering::Relaxed) <= 0 {
            self.ended.cancel();
        }
        !self.ended.is_cancelled()
    }

    async fn step_or_hang(&self) {
        if !self.step() {
            std::future::pending().await
        }
    }
}

impl World {
    /// Hosts `h0`, `h1` and so on, with this many vCPUs each.
    pub fn new(mode: Mode, seed: u64, vcpus: &[i64]) -> Arc<Self> {
        let world = Self { mode, state: Arc::default(), rng: Mutex::new(Rng::with_seed(seed)), life: Life::endless() };
        vcpus.iter().for_each(|&vcpus| world.state().add_host(vcpus));
        Arc::new(world)
    }

    /// The same world, for a worker that can be killed. A call that has left the worker by then still takes effect.
    pub fn seen_during(&self, life: &Arc<Life>) -> Arc<Self> {
        let rng = Mutex::new(self.rng.lock().fork());
        Arc::new(Self { mode: self.mode, state: self.state.clone(), rng, life: life.clone() })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// For one more worker.
    pub fn environment(&self) -> Environment {
        Environment::simulated(self.rng.lock().u64(..), Timestamp::UNIX_EPOCH)
    }

    /// Does something at a random moment of a call that takes a random time.
    async fn call<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let pause = || tokio::time::sleep(Duration::from_millis(self.rng.lock().u64(..15)));
        let delay = self.state().delay;
        self.life.step_or_hang().await;
        tokio::time::sleep(delay).await;
        pause().await;
        self.state().history.push(tokio::time::Instant::now());
        let result = action(&mut self.state());
        pause().await;
        self.life.step_or_hang().await;
        result
    }
}

impl State {
    pub fn add_host(&mut self, vcpus: i64) {
        let name: Name = format!("h{}", self.nodes.len()).into();
        let node = Node {
            uuid: Uuid::from_u128(0x1000 + self.nodes.len() as u128),
            cell: CELL,
            host: name.clone(),
            name: name.clone(),
            vcpus,
            cpu_allocation_ratio: 1.0,
            ..Node::default()
        };
        self.nodes.insert(name, node);
    }

    pub fn remove_host(&mut self, name: &str) {
        self.removed_nodes.extend(self.nodes.remove(name).map(|node| node.uuid));
    }

    pub fn host_of(&self, instance: Uuid) -> Option<Name> {
        let claim = self.claims.get(&instance)?;
        self.nodes.values().find(|node| node.uuid == claim.node).map(|node| node.host.clone())
    }

    pub fn delete(&mut self, instance: Uuid) {
        self.claims.remove(&instance);
        self.sources.remove(&instance);
        self.landed.remove(&instance);
        self.generations.remove(&instance);
    }

    pub fn reported(&self, empty: &Node) -> Node {
        let mut node = empty.clone();
        self.on(empty)
            .filter(|claim| self.landed.contains(&claim.instance))
            .for_each(|claim| occupy(&mut node, claim, false));
        Node { io_ops: 0, ..node }
    }

    pub fn free(&self, node: &Node) -> i64 {
        node.vcpus - self.on(node).map(|claim| claim.footprint.vcpus).sum::<i64>()
    }

    fn on(&self, node: &Node) -> impl Iterator<Item = &Claim> {
        self.claims.values().chain(self.sources.values()).filter(|claim| claim.node == node.uuid)
    }

    pub fn held_by(&self, instance: Uuid) -> BTreeMap<Uuid, ProviderAllocation> {
        let claims = self.claims.get(&instance).into_iter().chain(self.sources.get(&instance));
        claims.flat_map(|claim| claim.allocation.by_provider.clone()).collect()
    }

    fn holding(&self, instance: Uuid) -> Holding {
        let generation = self.generations.get(&instance).copied();
        Holding { by_provider: self.held_by(instance), generation, ..Holding::default() }
    }

    fn is_preceded(&self, claims: &[Claim], sources: &[Holding]) -> bool {
        claims
            .iter()
            .map(|claim| self.held_by(claim.instance))
            .enumerate()
            .any(|(index, held)| !held.is_empty() && sources.get(index).is_none_or(|source| source.by_provider != held))
    }

    fn rewrite(&mut self, instance: Uuid) -> i64 {
        *self.generations.entry(instance).and_modify(|generation| *generation += 1).or_insert(1)
    }

    /// What the instance holds on another node, which this claim leaves it.
    fn source_of(&self, claim: &Claim) -> Option<&Claim> {
        let last = self.claims.get(&claim.instance).filter(|_| !self.unanswered.contains(&claim.instance));
        self.sources.get(&claim.instance).or(last).filter(|source| source.node != claim.node)
    }

    fn receipt_for(&self, claims: &[Claim]) -> Receipt {
        let written = |claim: &Claim| {
            let before = self.source_of(claim).map(|source| source.allocation.by_provider.clone()).unwrap_or_default();
            let after = before.clone().into_iter().chain(claim.allocation.by_provider.clone()).collect();
            let generation = Some(self.generations.get(&claim.instance).map_or(1, |generation| generation + 1));
            Written { consumer: claim.instance, before, after, generation }
        };
        Receipt { entries: claims.iter().map(written).collect(), ..Receipt::default() }
    }

    fn aggregates_of(&self, node: &Node) -> impl Iterator<Item = &Aggregate> {
        self.aggregates.iter().filter(|(_, hosts)| hosts.contains(&node.host)).map(|(aggregate, _)| aggregate)
    }

    fn read(&self, mode: Mode, query: Option<&NodeQuery>) -> FleetUpdate {
        let mut update = FleetUpdate {
            cells: Some(vec![Cell { uuid: CELL, reachable: true, ..Cell::default() }]),
            aggregates: Some(Arc::new(self.aggregates.iter().map(|(aggregate, _)| aggregate.clone()).collect())),
            ..FleetUpdate::default()
        };
        let is_wanted = |uuid: &&Uuid| query.is_none_or(|query| query.nodes.iter().any(|node| node.uuid == **uuid));
        update.nodes.extend(self.removed_nodes.iter().filter(is_wanted).map(|uuid| (*uuid, None)));
        for node in self.nodes.values() {
            let position = query.map(|query| query.nodes.iter().position(|wanted| wanted.uuid == node.uuid));
            if position == Some(None) {
                continue;
            }
            let consumers: Vec<Uuid> = self.on(node).map(|claim| claim.instance).collect();
            let instances = consumers.iter().copied().filter(|instance| self.landed.contains(instance)).collect();
            let service = Service { disabled: self.disabled.contains(&node.host), ..Service::default() };
            update.nodes.push((node.uuid, Some(self.reported(node))));
            update.services.push((node.host.clone(), Some(service)));
            update.instances.push((node.host.clone(), HostInstances { uuids: instances, ..HostInstances::default() }));
            update.memberships.push((node.host.clone(), self.aggregates_of(node).map(|one| one.id).collect()));
            let with_claims =
                query.zip(position.flatten()).is_some_and(|(query, at)| mode == Mode::Mirror || at < query.with_claims);
            if with_claims {
                update.unreported.extend(self.on(node).filter(|claim| !self.landed.contains(&claim.instance)).cloned());
            }
            if mode == Mode::Mirror {
                update.trees.push((node.uuid, Some(self.tree(node))));
            } else if with_claims {
                update.consumers.push((node.uuid, consumers));
            }
        }
        update.trees.extend(query.into_iter().flat_map(|query| &query.trees).map(|tree| self.reread(tree)));
        update
    }

    fn reread(&self, query: &TreeQuery) -> (Uuid, Option<Tree>) {
        let read = |node| {
            let (mut tree, known) = (self.tree(node), &query.known.providers[0]);
            let root = &mut tree.providers[0];
            if query.depth == Depth::Generations && root.generation == known.generation {
                (root.inventories, root.consumers) = (known.inventories.clone(), known.consumers.clone());
            }
            tree
        };
        (query.root(), self.nodes.values().find(|node| node.uuid == query.root()).map(read))
    }

    fn tree(&self, node: &Node) -> Tree {
        let inventory = Inventory {
            class: VCPU.into(),
            total: node.vcpus,
            reserved: 0,
            min_unit: 1,
            max_unit: node.vcpus,
            step_size: 1,
            allocation_ratio: 1.0,
            used: node.vcpus - self.free(node),
        };
        let aggregates = self.aggregates_of(node).map(|aggregate| aggregate.uuid).collect();
        let consumers = self.on(node).map(|claim| claim.instance).collect::<BTreeSet<_>>().into_iter().collect();
        let generation = self.provider_generations.get(&node.uuid).copied().unwrap_or(0);
        let inventories = vec![inventory];
        let root = Provider { uuid: node.uuid, inventories, aggregates, consumers, generation, ..Provider::default() };
        Tree { providers: vec![root] }
    }

    /// All or nothing; returns the node that is unknown or has no room.
    fn write(&mut self, claims: &[Claim], is_answered: bool) -> Result<(), Uuid> {
        if let Some(claim) = claims.iter().find(|claim| self.nodes.values().all(|node| node.uuid != claim.node)) {
            return Err(claim.node);
        }
        let before = (self.claims.clone(), self.sources.clone());
        for claim in claims {
            match self.source_of(claim).cloned() {
                Some(source) => self.sources.insert(claim.instance, source),
                None => self.sources.remove(&claim.instance),
            };
            self.claims.insert(claim.instance, claim.clone());
        }
        if let Some(overfull) = self.nodes.values().find(|node| self.free(node) < 0) {
            (self.claims, self.sources) = before;
            return Err(overfull.uuid);
        }
        for claim in claims {
            self.rewrite(claim.instance);
            *self.provider_generations.entry(claim.node).or_default() += 1;
            if is_answered {
                self.unanswered.remove(&claim.instance)
            } else {
                self.unanswered.insert(claim.instance)
            };
        }
        Ok(())
    }

    fn undo(&mut self, entry: &Written) {
        let Holding { by_provider, generation, .. } = self.holding(entry.consumer);
        if by_provider == entry.after && generation <= entry.generation {
            self.rewrite(entry.consumer);
            match self.sources.remove(&entry.consumer) {
                Some(source) => self.claims.extend([(entry.consumer, source)]),
                None => self.delete(entry.consumer),
            }
        }
    }
}

#[async_trait]
impl Source for World {
    async fn refresh(&self, kind: Refresh) -> Result<FleetUpdate, Fault> {
        self.state().full_refreshes += u32::from(kind == Refresh::Full);
        Ok(self.call(|state| state.read(self.mode, None)).await)
    }

    async fn read_nodes(&self, query: &NodeQuery) -> Result<FleetUpdate, Fault> {
        let read = |state: &mut State| {
            state.node_reads += 1;
            state.churn.into_iter().for_each(|churn| churn(state));
            state.read(self.mode, Some(query))
        };
        Ok(self.call(read).await)
    }

    async fn locate_members(&self, group: &ServerGroup) -> Result<Vec<Member>, Fault> {
        let locate = |state: &mut State| {
            let on_record = group.uuid.and_then(|uuid| state.groups.get(&uuid)).into_iter().flatten();
            let members: BTreeSet<_> = on_record.chain(&group.members).collect();
            let member = |&instance| {
                Some(Member {
                    settled: state.landed.contains(&instance),
                    ..Member::claimed(instance, state.host_of(instance)?)
                })
            };
            members.into_iter().filter_map(member).collect()
        };
        Ok(self.call(locate).await)
    }

    async fn network_needs(&self, _: &Request, _: &Caller) -> Result<NetworkNeeds, Fault> {
        Ok(NetworkNeeds::default())
    }

    fn mirrors_providers(&self) -> bool {
        self.mode == Mode::Mirror
    }

    async fn trees_that_meet(&self, needs: &[Need], most: usize) -> Result<Option<PossibleTrees>, Fault> {
        let find = |state: &mut State| {
            let meets = |node: &Node, need: &Need| match need {
                Need::Room { amount, .. } => state.free(node) >= *amount,
                Need::Trait(_) => false,
                Need::MemberOf(any) => state.aggregates_of(node).any(|one| any.contains(&one.uuid)),
            };
            let nodes = state.nodes.values().filter(|node| needs.iter().all(|need| meets(node, need)));
            let roots: BTreeSet<_> = nodes.map(|node| node.uuid).collect();
            (roots.len() <= most).then(|| PossibleTrees { roots, ..PossibleTrees::default() })
        };
        Ok(self.call(find).await)
    }

    async fn ask(&self, query: &CandidateQuery, _: &Caller) -> Result<AllocationCandidates, Fault> {
        let group = &query.groups[""];
        let answer = |state: &mut State| {
            state.asks += 1;
            let is_member = |node: &Node| {
                group.member_of.iter().all(|any| state.aggregates_of(node).any(|one| any.contains(&one.uuid)))
            };
            // Memory is not modelled, and so is never short.
            let vcpus = group.resources.get(VCPU).copied().unwrap_or(0);
            let fitting = state.nodes.values().filter(|node| state.free(node) >= vcpus && is_member(node));
            let mut candidates = AllocationCandidates::default();
            for node in fitting.take(query.limit.unwrap_or(usize::MAX)) {
                let by_provider =
                    BTreeMap::from([(node.uuid, ProviderAllocation { resources: group.resources.clone() })]);
                candidates.allocations.push(Allocation { by_provider, mappings: Mappings::new() });
                candidates.free.insert(node.uuid, Resources::from([(VCPU.into(), state.free(node))]));
            }
            AllocationCandidates { truncated: Some(candidates.allocations.len()) == query.limit, ..candidates }
        };
        Ok(self.call(answer).await)
    }

    async fn list_trees(&self, with: Option<Uuid>) -> Result<Vec<Tree>, Fault> {
        let is_wanted = |node: &&Node| with.is_none_or(|uuid| uuid == node.uuid);
        Ok(self.call(|state| state.nodes.values().filter(is_wanted).map(|node| state.tree(node)).collect()).await)
    }

    async fn read_trees(&self, trees: &[TreeQuery], _: usize) -> Result<Vec<(Uuid, Option<Tree>)>, Fault> {
        self.state().tree_reads += trees.len();
        Ok(self.call(|state| trees.iter().map(|tree| state.reread(tree)).collect()).await)
    }

    async fn reload(&self) -> Result<(), Fault> {
        Ok(())
    }
}

#[async_trait]
impl Ledger for World {
    async fn claim(
        &self,
        claims: &[Claim],
        _: &Request,
        caller: &Caller,
        intent: &Intent,
    ) -> Result<Receipt, ClaimError> {
        let cause = Fault::Unavailable("the ledger did not answer".into());
        let write = |state: &mut State, attempt| match state.mishaps.pop() {
            None => state
                .write(claims, true)
                .map(|()| attempt)
                .map_err(|node| ClaimError::Refused { providers: vec![node] }),
            Some(Mishap::Down) => Err(ClaimError::Failed(cause)),
            Some(Mishap::Refused) => Err(ClaimError::Refused { providers: Vec::new() }),
            Some(Mishap::AnswerLost) => {
                let _ = state.write(claims, false);
                Err(ClaimError::Unknown { attempt, cause })
            }
            Some(Mishap::Late) => {
                let (state, claims) = (self.state.clone(), claims.to_vec());
                tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_secs(5)).await;
                    state.lock().write(&claims, false)
                });
                Err(ClaimError::Unknown { attempt, cause })
            }
        };
        let claim = |state: &mut State| match caller.call.is_some() && state.is_preceded(claims, &intent.sources) {
            true => Err(ClaimError::Preceded),
            false => write(state, state.receipt_for(claims)),
        };
        self.call(claim).await
    }

    async fn earlier(&self, instances: &[Uuid], _: &Caller) -> Result<Earlier, Fault> {
        let look = |state: &mut State| match count_down(&mut state.failing_looks_back) {
            true => Err(Fault::Unavailable("the ledger is down".into())),
            false => Ok(instances.iter().map(|it| state.holding(*it)).collect()),
        };
        let holdings: Vec<_> = self.call(look).await?;
        let is_empty = holdings.iter().all(|held| held.by_provider.is_empty());
        Ok(if is_empty { Earlier::Nothing } else { Earlier::Holdings(holdings) })
    }

    async fn refuse(&self, refusal: Refused<'_>, caller: &Caller) -> Result<bool, Fault> {
        Ok(!refusal.heeds_earlier || matches!(self.earlier(&[refusal.first_instance], caller).await?, Earlier::Nothing))
    }

    async fn confirm(&self, receipt: &mut Receipt, _: &Caller) -> Result<bool, Fault> {
        let confirm = |state: &mut State| {
            if receipt.entries.iter().any(|entry| state.held_by(entry.consumer) != entry.after) {
                return false;
            }
            for entry in &mut receipt.entries {
                let (found, mut current) = (entry.generation, state.holding(entry.consumer).generation);
                while current == found || !is_confirmed(current) {
                    current = Some(state.rewrite(entry.consumer));
                    entry.generation = current;
                }
            }
            true
        };
        Ok(self.call(confirm).await)
    }

    async fn was_raced(&self, _: &[Claim], _: Timestamp, _: &Caller) -> Result<bool, Fault> {
        Ok(self.call(|state| count_down(&mut state.raced_looks)).await)
    }

    async fn undo(&self, receipt: &Receipt, _: &Caller) -> Result<bool, Fault> {
        let undo = |state: &mut State| {
            if count_down(&mut state.failing_undos) {
                return Err(Fault::Unavailable("the ledger is down".into()));
            }
            receipt.entries.iter().for_each(|entry| state.undo(entry));
            Ok(true)
        };
        self.call(undo).await
    }
}

/// Returns whether any were left.
fn count_down(left: &mut u32) -> bool {
    std::mem::replace(left, left.saturating_sub(1)) > 0
}
