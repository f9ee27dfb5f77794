//! Claims that a node's own report does not include yet.
//!
//! A claim is *assumed* when a decision makes it, and *written* once the ledger has it; another worker's claim is
//! *adopted* as written. It counts until it is withdrawn, its node reports it, its allocation is seen to be gone,
//! or it times out. Ending it twice does no harm.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::Fleet;
use crate::model::{Claim, Member, NodeRef};

/// A compute saves its usage moments after it takes an instance. After this long, a claim ends even if the compute's
/// count of instances still seems to lack it.
const REPORTING_GRACE: Duration = Duration::from_secs(5);

/// Names one claim to the request that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    node: Uuid,
    serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Own,
    /// Another worker said that it has answered with it.
    Peer,
    /// Found in the ledger, so possibly an attempt that has since been undone.
    Ledger,
}

#[derive(Clone, Debug)]
struct Entry {
    claim: Claim,
    serial: u64,
    /// False for a claim that holds capacity but that filters and weighers are not to see.
    weighs: bool,
    origin: Origin,
    /// Whether its worker is known to have answered with it. Until then it may be undone.
    is_answered: bool,
    written_at: Option<Instant>,
    /// When an update begun after the write last showed the allocation.
    confirmed_at: Option<Instant>,
    /// When the instance was first seen on the host.
    landed_at: Option<Instant>,
    /// True for a resize in place, where finding the instance on the host does not show that the claim has landed.
    was_here: bool,
    /// Used vCPUs and free memory as the node reported them when the claim began.
    usage_then: (i64, i64),
}

#[derive(Clone, Debug, Default)]
pub(super) struct InFlight {
    /// Each list is in order of serial.
    by_node: HashMap<Uuid, Vec<Entry>>,
    /// By node and instance, how many entries there are.
    counts: HashMap<(Uuid, Uuid), usize>,
    total: usize,
    serials: u64,
}

impl InFlight {
    fn on(&self, node: Uuid) -> &[Entry] {
        self.by_node.get(&node).map_or(&[], Vec::as_slice)
    }

    pub(super) fn weighing_on(&self, node: Uuid) -> impl Iterator<Item = &Claim> {
        self.on(node).iter().filter(|entry| entry.weighs).map(|entry| &entry.claim)
    }

    fn entry(&mut self, ticket: Ticket) -> Option<&mut Entry> {
        let entries = self.by_node.get_mut(&ticket.node)?;
        let position = entries.binary_search_by_key(&ticket.serial, |entry| entry.serial).ok()?;
        entries.get_mut(position)
    }
}

impl Fleet {
    pub fn assume(&mut self, claim: Claim) -> Ticket {
        let ticket = self.begin(claim.clone(), None, Origin::Own);
        self.add_claim(&claim);
        ticket
    }

    pub fn mark_written(&mut self, tickets: &[Ticket], now: Instant) {
        self.edit_entries(tickets, |entry| entry.written_at = Some(now));
    }

    pub fn mark_answered(&mut self, tickets: &[Ticket]) {
        self.edit_entries(tickets, |entry| entry.is_answered = true);
    }

    /// Hides claims from filters and weighers. They still hold capacity.
    pub fn stop_weighing(&mut self, tickets: &[Ticket]) {
        self.edit_entries(tickets, |entry| entry.weighs = false);
        nodes_of(tickets).into_iter().for_each(|node| self.derive_node(node));
    }

    /// Takes a request's tickets together, since each node has to be derived again from its remaining claims.
    pub fn withdraw(&mut self, tickets: &[Ticket]) {
        let serials: HashSet<u64> = tickets.iter().map(|ticket| ticket.serial).collect();
        for node in nodes_of(tickets) {
            self.retire(node, |entry| serials.contains(&entry.serial));
            self.derive_node(node);
        }
    }

    /// Counts a claim that another worker has written, unless it counts already.
    pub fn adopt(&mut self, claim: Claim, now: Instant) {
        if self.begin_adopted(claim.clone(), now, Origin::Peer) {
            self.add_claim(&claim);
            // A proposal for this node did not count the claim, and its verification will no longer find it new.
            if let Some(id) = self.id_of(claim.node) {
                self.revision += 1;
                self.hosts[id as usize].revised = self.revision;
            }
        } else {
            let entries = self.in_flight.by_node.get_mut(&claim.node).into_iter().flatten();
            entries.filter(|entry| entry.claim.instance == claim.instance).for_each(|entry| entry.is_answered = true);
        }
    }

    pub fn claims_in_flight(&self) -> usize {
        self.in_flight.total
    }

    /// The instances that this worker's claims in flight are for.
    pub fn own_claimants(&self) -> impl Iterator<Item = Uuid> {
        let own = self.in_flight.by_node.values().flatten().filter(|entry| entry.origin == Origin::Own);
        own.map(|entry| entry.claim.instance)
    }

    /// The instances whose claims in flight a worker has answered with.
    pub fn answered_claimants(&self) -> impl Iterator<Item = Uuid> {
        let answered = self.in_flight.by_node.values().flatten().filter(|entry| entry.is_answered);
        answered.map(|entry| entry.claim.instance)
    }

    /// The claims in flight that `belongs` picks out, as members of a server group. Those found in the ledger
    /// are left out, since the source finds them there again when it locates the members.
    pub fn members_in_flight(&self, belongs: impl Fn(&Claim) -> bool) -> impl Iterator<Item = Member> {
        let claims = self
            .in_flight
            .by_node
            .values()
            .flatten()
            .filter(|entry| entry.origin != Origin::Ledger)
            .map(|entry| &entry.claim);
        claims.filter(move |claim| belongs(claim)).filter_map(|claim| {
            let host = self.host(self.id_of(claim.node)?).node.host.clone();
            Some(Member::claimed(claim.instance, host))
        })
    }

    /// Nodes with written claims, those whose allocations were seen longest ago first.
    pub fn nodes_with_claims(&self, only_unconfirmed: bool, most: usize) -> Vec<NodeRef> {
        let mut nodes: Vec<_> = (self.in_flight.by_node.iter())
            .filter_map(|(node, entries)| {
                let written = entries.iter().filter(|entry| entry.written_at.is_some());
                Some((written.map(|entry| entry.confirmed_at).min()?, self.id_of(*node)?))
            })
            .filter(|(confirmed_at, _)| !only_unconfirmed || confirmed_at.is_none())
            .collect();
        nodes.sort_unstable();
        nodes.into_iter().take(most).map(|(_, id)| NodeRef::from(&*self.host(id).node)).collect()
    }

    /// Returns whether the claim is new. It is for the caller to bring the node's usage up to date.
    pub(super) fn begin_adopted(&mut self, claim: Claim, now: Instant, origin: Origin) -> bool {
        let Some(id) = self.id_of(claim.node) else { return false };
        let landed = self.facts.get(&self.host(id).reported.host).is_some_and(|facts| {
            facts.instances.contains(claim.instance) || facts.instances.arriving.contains(&claim.instance)
        });
        let is_new = !landed && !self.in_flight.counts.contains_key(&(claim.node, claim.instance));
        if is_new {
            self.begin(claim, Some(now), origin);
        }
        is_new
    }

    /// Ends the claims on a node whose allocations an update should have shown, but did not.
    pub(super) fn check_allocations(&mut self, node: Uuid, began: Instant, consumes: impl Fn(Uuid) -> bool) {
        self.retire(node, |entry| {
            if entry.written_at.is_none_or(|written_at| written_at > began) {
                return false;
            }
            entry.confirmed_at = Some(began);
            !consumes(entry.claim.instance)
        });
    }

    /// Ends the claims that a node's report has come to include.
    pub(super) fn retire_reported_claims(&mut self, node: Uuid, now: Instant) {
        if self.in_flight.on(node).is_empty() {
            return;
        }
        let Some(reported) = self.id_of(node).map(|id| self.host(id).reported.clone()) else { return };
        let Some(facts) = self.facts.get(&reported.host) else { return };
        let instances = facts.instances.clone();
        let has_landed = |entry: &Entry| !entry.was_here && instances.contains(entry.claim.instance);
        // A build sets the instance's host just before the compute saves its usage, so its count of instances lags.
        let lag = match facts.nodes.len() {
            1 => (instances.uuids.len() as i64).saturating_sub(reported.num_instances).max(0) as usize,
            _ => 0,
        };
        let mut included = self.in_flight.on(node).iter().filter(|entry| has_landed(entry)).count().saturating_sub(lag);
        self.retire(node, |entry| {
            if has_landed(entry) {
                entry.landed_at.get_or_insert(now);
                return included.checked_sub(1).map(|left| included = left).is_some();
            }
            // A move saves its usage long before the instance's host changes.
            let (vcpus_used, free_ram_mb) = entry.usage_then;
            instances.arriving.contains(&entry.claim.instance)
                && (reported.vcpus_used > vcpus_used || reported.free_ram_mb < free_ram_mb)
        });
    }

    pub fn expire_claims(&mut self, now: Instant, timeout: Duration) {
        let older = |then: Option<Instant>, age| then.and_then(|then| now.checked_duration_since(then)) >= Some(age);
        for node in self.in_flight.by_node.keys().copied().collect::<Vec<_>>() {
            if self.retire(node, |entry| older(entry.written_at, timeout) || older(entry.landed_at, REPORTING_GRACE)) {
                self.derive_node(node);
            }
        }
    }

    fn begin(&mut self, claim: Claim, written_at: Option<Instant>, origin: Origin) -> Ticket {
        self.in_flight.serials += 1;
        let ticket = Ticket { node: claim.node, serial: self.in_flight.serials };
        let host = self.id_of(claim.node).map(|id| self.host(id));
        let entry = Entry {
            serial: ticket.serial,
            weighs: true,
            origin,
            is_answered: origin == Origin::Peer,
            written_at,
            confirmed_at: None,
            landed_at: None,
            was_here: origin == Origin::Own && host.is_some_and(|host| host.instances.contains(claim.instance)),
            usage_then: host.map_or((0, 0), |host| (host.reported.vcpus_used, host.reported.free_ram_mb)),
            claim,
        };
        self.providers.hold(entry.claim.instance, &entry.claim.allocation);
        *self.in_flight.counts.entry((ticket.node, entry.claim.instance)).or_default() += 1;
        self.in_flight.total += 1;
        self.in_flight.by_node.entry(ticket.node).or_default().push(entry);
        ticket
    }

    /// Returns whether any claim ended.
    fn retire(&mut self, node: Uuid, ends: impl FnMut(&mut Entry) -> bool) -> bool {
        let Some(entries) = self.in_flight.by_node.get_mut(&node) else { return false };
        let ended: Vec<_> = entries.extract_if(.., ends).collect();
        if entries.is_empty() {
            self.in_flight.by_node.remove(&node);
        }
        for entry in &ended {
            let key = (node, entry.claim.instance);
            if let Some(count @ 2..) = self.in_flight.counts.remove(&key) {
                self.in_flight.counts.insert(key, count - 1);
            }
        }
        self.in_flight.total -= ended.len();
        self.providers.release(ended.iter().map(|entry| (entry.claim.instance, &*entry.claim.allocation)));
        !ended.is_empty()
    }

    fn edit_entries(&mut self, tickets: &[Ticket], edit: impl Fn(&mut Entry)) {
        for &ticket in tickets {
            self.in_flight.entry(ticket).map(&edit);
        }
    }

    fn derive_node(&mut self, node: Uuid) {
        if let Some(id) = self.id_of(node) {
            self.derive(id);
        }
    }
}

fn nodes_of(tickets: &[Ticket]) -> HashSet<Uuid> {
    tickets.iter().map(|ticket| ticket.node).collect()
}
