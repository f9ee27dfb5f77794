//! The loop that serves one request: decide from memory, verify against the source, claim in the ledger; and on
//! any surprise, learn from it and decide again.

mod claim;
mod decide;
mod verify;

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use self::decide::Asked;
use super::claims::ClaimGuard;
use super::{Outcome, Placed, Scheduler, Timings};
use crate::engine::Detail;
use crate::engine::query::Queries;
use crate::model::{Caller, Fault, GroupRule, Member, NetworkNeeds, Report, Request, Selection};

/// The most decisions for one request. Every one after the first follows a conflict or a change in the cloud.
const MOST_DECISIONS: u32 = 200;
/// How often a refusal is put off because claims of the server group's members may yet be undone.
const MOST_WAITS_FOR_MEMBERS: u32 = 2;
/// How often a request waits for an affinity group's claims to agree on a host: about 15 s in all.
const MOST_WAITS_WHILE_TORN: u32 = 15;
/// A soft group may have spread for good reason, so it gets about 2 s.
const MOST_SOFT_WAITS: u32 = 6;

/// A decision, its claims assumed.
struct Proposal {
    selections: Vec<Vec<Selection>>,
    held: ClaimGuard,
    /// The server group's members that it reckoned with.
    members: Vec<Member>,
    /// The fleet's revision at the time.
    revision: u64,
}

pub(super) struct Attempt<'a> {
    scheduler: &'a Arc<Scheduler>,
    request: Arc<Request>,
    caller: Arc<Caller>,
    /// A refusal needs a refresh begun after this: the request's arrival, or its latest conflict.
    doubts_since: Option<Instant>,
    network: NetworkNeeds,
    /// `None` until the server group's members are located, and whenever they must be again.
    members: Option<Vec<Member>>,
    /// `None` for a rebuild.
    queries: Option<Queries>,
    /// Placement's answer to `queries`.
    asked: Option<Asked>,
    ask_without_limit: bool,
    /// Nodes read since the request arrived, and whether with their claims.
    verified: HashMap<Uuid, bool>,
    /// Proposals that verification overturned.
    surprises: u32,
    /// By node, claims that the ledger refused.
    refusals: HashMap<Uuid, u32>,
    avoid: HashSet<Uuid>,
    /// Races lost to other members of the server group, and waits for theirs to end.
    clashes: u32,
    waits_for_members: u32,
    report: Report,
    outage: Option<String>,
    timings: Timings,
    conflicts: u32,
}

impl<'a> Attempt<'a> {
    pub fn new(scheduler: &'a Arc<Scheduler>, request: Arc<Request>, caller: Arc<Caller>) -> Self {
        Self {
            scheduler,
            request,
            caller,
            doubts_since: Some(Instant::now()),
            network: NetworkNeeds::default(),
            members: None,
            queries: None,
            asked: None,
            ask_without_limit: false,
            verified: HashMap::default(),
            surprises: 0,
            refusals: HashMap::default(),
            avoid: HashSet::default(),
            clashes: 0,
            waits_for_members: 0,
            report: Report::default(),
            outage: None,
            timings: Timings::default(),
            conflicts: 0,
        }
    }

    pub async fn select(mut self) -> Outcome {
        let result = self.place().await;
        self.conclude(result)
    }

    pub async fn preview(mut self) -> Outcome {
        self.ask_without_limit = true;
        let result = async {
            self.look_up_networks().await;
            self.refresh().await?;
            self.locate_members().await?;
            self.decide_on_a_copy().await
        };
        let result = result.await.map(|selections| Placed { selections, held: None });
        self.conclude(result)
    }

    async fn place(&mut self) -> Result<Placed, Fault> {
        self.look_up_networks().await;
        let mut waits_while_torn = 0;
        for _ in 0..MOST_DECISIONS {
            self.locate_members().await?;
            let torn = self.torn_group();
            if torn == Some(GroupRule::Affinity) && waits_while_torn == MOST_WAITS_WHILE_TORN {
                self.outage = Some("members of the affinity group hold claims on different hosts".into());
                return Err(Fault::not_enough_hosts());
            }
            if torn.is_some_and(|policy| policy == GroupRule::Affinity || waits_while_torn < MOST_SOFT_WAITS) {
                waits_while_torn += 1;
                self.give_way().await;
                continue;
            }
            // Only a decision on fresh data can end in a refusal, so only that one needs its reasons.
            let detail = if self.doubts_since.is_some() { Detail::Counts } else { Detail::Reasons };
            let proposal = match self.decide(detail).await {
                Ok(proposal) => proposal,
                Err(refusal @ Fault::NoValidHost(_)) if self.outage.is_none() => match self.look_harder().await? {
                    true => continue,
                    false => return Err(refusal),
                },
                Err(fault) => return Err(fault),
            };
            if self.verify(&proposal).await?
                && let Some(placed) = self.claim(proposal).await?
            {
                return Ok(placed);
            }
        }
        self.outage = Some(format!("no decision of {MOST_DECISIONS} could be verified and claimed"));
        Err(Fault::not_enough_hosts())
    }

    /// Does the next thing that could turn a refusal into a host. Returns false when there is none.
    async fn look_harder(&mut self) -> Result<bool, Fault> {
        if self.asked.as_ref().is_some_and(Asked::is_truncated) && !self.ask_without_limit {
            self.ask_without_limit = true;
            self.asked = None;
        } else if self.doubts_since.is_some() {
            self.refresh().await?;
        } else if self.waits_for_members < MOST_WAITS_FOR_MEMBERS && self.members_are_racing() {
            self.waits_for_members += 1;
            self.give_way().await;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    async fn refresh(&mut self) -> Result<(), Fault> {
        if let Some(moment) = self.doubts_since.take() {
            timed(&mut self.timings.refresh, self.scheduler.refresh_after(moment)).await?;
            self.members = None;
            self.asked.take_if(|asked| asked.is_outdated());
        }
        Ok(())
    }

    async fn look_up_networks(&mut self) {
        if !self.request.networks.is_empty() && !self.request.is_rebuild() {
            let needs = self.scheduler.source.network_needs(&self.request, &self.caller);
            let needs = timed(&mut self.timings.ask, needs).await;
            self.network = needs.unwrap_or_else(|fault| NetworkNeeds { fault: Some(fault), ..NetworkNeeds::default() });
        }
    }

    /// Turns the ledger's outage into the refusal that Nova gives for it, and keeps the truth for the operator.
    fn in_outage(&mut self, fault: Fault) -> Fault {
        match fault {
            Fault::Internal(cause) if self.scheduler.settings.outage_is_refusal => {
                self.outage = Some(cause);
                Fault::no_candidates()
            }
            fault => fault,
        }
    }

    fn conclude(self, result: Result<Placed, Fault>) -> Outcome {
        let Self { report, queries, outage, timings, conflicts, .. } = self;
        Outcome { result, report, queries, outage, timings, conflicts }
    }
}

async fn timed<T>(total: &mut Duration, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let output = work.await;
    *total += began.elapsed();
    output
}
