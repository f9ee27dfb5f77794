//! A private copy of all that a decision rests on, to try requests against.

use std::collections::BTreeMap;

use foldhash::HashSet;
use uuid::Uuid;

use crate::engine::demand::{self, Demands};
use crate::engine::{self, Candidates, Detail, Inspection, Offered, Policy, Question};
use crate::fleet::{Fleet, HostId};
use crate::model::{
    Caller, Demand, Fault, Member, Name, NetworkNeeds, Offers, Provider, Report, Request, Selection, Share, Timestamp,
    Tree,
};
use crate::scheduler::{Scheduler, Source};

/// Wherever a method takes `offered`, `None` means that the fleet's own providers give the candidates.
#[derive(Clone)]
pub struct Bench {
    pub fleet: Fleet,
    /// With chance taken out, so that the best host comes first.
    pub policy: Policy,
    pub network: NetworkNeeds,
    pub members: Vec<Member>,
    pub now: Timestamp,
}

impl Bench {
    pub fn new(fleet: Fleet, policy: &Policy, now: Timestamp) -> Self {
        let policy = Policy { host_subset_size: 1, shuffle_best_same_weighed_hosts: false, ..policy.clone() };
        Self { fleet, policy, network: NetworkNeeds::default(), members: Vec::new(), now }
    }

    /// The scheduler's fleet as it is, and what else the request needs to have looked up.
    pub async fn of(scheduler: &Scheduler, request: &Request, caller: &Caller) -> Result<Self, Fault> {
        let fleet = scheduler.fleet().clone();
        let mut bench = Self::new(fleet, scheduler.policy(), chrono::Utc::now());
        if !request.networks.is_empty() && !request.is_rebuild() {
            bench.network = scheduler.source().network_needs(request, caller).await?;
        }
        if let Some(group) = &request.group {
            bench.members = scheduler.source().locate_members(group).await?;
        }
        Ok(bench)
    }

    pub fn all_hosts(&self) -> Vec<HostId> {
        (0..self.fleet.hosts().len() as HostId).collect()
    }

    /// `None` for a rebuild.
    pub fn demands(&self, request: &Request) -> Result<Option<Demands>, Fault> {
        let translate = || demand::translate(request, &self.fleet, &self.policy, &self.network);
        (!request.is_rebuild()).then(translate).transpose()
    }

    /// Gives each instance's host, then its alternates. Leaves the fleet as it was.
    pub fn decide(
        &mut self,
        request: &Request,
        offered: Option<&Offered>,
        detail: Detail,
    ) -> (Result<Vec<Vec<Selection>>, Fault>, Report) {
        let demands = match self.demands(request) {
            Ok(demands) => demands,
            Err(fault) => return (Err(fault), Report { hosts: self.fleet.hosts().len(), ..Report::default() }),
        };
        let (avoid, Self { fleet, policy, members, now, .. }) = (HashSet::default(), self);
        let question = question(request, policy, demands.as_ref(), offered, members, &avoid, *now);
        let (result, report) = engine::decide(fleet, &Question { detail, ..question });
        result.iter().flat_map(|plan| &plan.tickets).for_each(|&ticket| fleet.withdraw(ticket));
        (result.map(|plan| plan.selections), report)
    }

    pub fn inspect<T>(
        &self,
        request: &Request,
        offered: Option<&Offered>,
        look: impl FnOnce(&Inspection) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (demands, avoid) = (self.demands(request)?, HashSet::default());
        let question = question(request, &self.policy, demands.as_ref(), offered, &self.members, &avoid, self.now);
        engine::inspect(&self.fleet, &question, look)
    }
}

fn question<'a>(
    request: &'a Request,
    policy: &'a Policy,
    demands: Option<&'a Demands>,
    offered: Option<&'a Offered>,
    members: &'a [Member],
    avoid: &'a HashSet<Uuid>,
    now: Timestamp,
) -> Question<'a> {
    let candidates = match (demands, offered) {
        (None, _) => Candidates::Unneeded,
        (Some(_), Some(offered)) => Candidates::Asked(offered),
        (Some(demands), None) => Candidates::Mirror(demands),
    };
    let (named_node, detail) = (demands.and_then(|demands| demands.named_node), Detail::Counts);
    Question {
        request,
        policy,
        candidates,
        named_node,
        members,
        avoid,
        prefer: None,
        shuffle_ties: false,
        detail,
        now,
        seed: 0,
    }
}

/// The query, then its fallback if it has one.
pub fn queries(demands: &Demands) -> impl Iterator<Item = &Demand> {
    std::iter::once(&demands.primary).chain(&demands.fallback)
}

/// Placement's answers to a request's queries, as one. `edit` has its say on each query first.
pub async fn ask(source: &dyn Source, demands: &Demands, edit: fn(&mut Demand)) -> Result<Offers, Fault> {
    let mut all = Offers::default();
    for mut demand in queries(demands).cloned().collect::<Vec<_>>() {
        edit(&mut demand);
        let offers = source.ask(&demand, &Caller::default()).await?;
        all.allocations.extend(offers.allocations);
        all.free.extend(offers.free);
        all.truncated |= offers.truncated;
    }
    Ok(all)
}

pub fn without_limit(demand: &mut Demand) {
    demand.limit = None;
}

pub fn indexed(offers: Offers) -> Offered {
    let mut offered = Offered::default();
    offered.extend(offers);
    offered
}

/// Takes shares out of what Placement said was free, and withdraws the candidates that then no longer fit.
pub fn spend<'a>(offers: &mut Offers, shares: impl IntoIterator<Item = (&'a Uuid, &'a Share)>) {
    let Offers { allocations, free, .. } = offers;
    for (provider, class, amount) in amounts(shares) {
        if let Some(free) = free.get_mut(&provider).and_then(|free| free.get_mut(class)) {
            *free = free.saturating_sub(amount);
        }
    }
    let fits = |(provider, class, amount): (Uuid, &Name, i64)| {
        free.get(&provider).and_then(|free| free.get(class)).is_none_or(|&free| amount <= free)
    };
    allocations.retain(|allocation| amounts(&allocation.shares).all(fits));
}

pub fn amounts<'a>(
    shares: impl IntoIterator<Item = (&'a Uuid, &'a Share)>,
) -> impl Iterator<Item = (Uuid, &'a Name, i64)> {
    shares.into_iter().flat_map(|(provider, share)| share.resources.iter().map(|(class, n)| (*provider, class, *n)))
}

/// The trees that the shares draw on, by root, once `edit` has been given each provider with its share.
pub fn edited_trees<'a>(
    fleet: &Fleet,
    shares: impl IntoIterator<Item = (&'a Uuid, &'a Share)>,
    edit: impl Fn(&mut Provider, &Share),
) -> Vec<(Uuid, Option<Tree>)> {
    let mut trees: BTreeMap<Uuid, Tree> = BTreeMap::new();
    for (uuid, share) in shares {
        let Some(tree) = fleet.providers().tree_of(*uuid).and_then(|id| fleet.providers().tree(id)) else { continue };
        let tree = trees.entry(tree.providers[0].uuid).or_insert_with(|| tree.clone());
        tree.providers.iter_mut().filter(|provider| provider.uuid == *uuid).for_each(|provider| edit(provider, share));
    }
    trees.into_iter().map(|(root, tree)| (root, Some(tree))).collect()
}

/// Adds a share to a provider's usage `times` times, which may be -1.
pub fn charge(provider: &mut Provider, share: &Share, times: i64) {
    for inventory in &mut provider.inventories {
        let amount = share.resources.get(&inventory.class).map_or(0, |amount| amount.saturating_mul(times));
        inventory.used = inventory.used.saturating_add(amount);
    }
}
