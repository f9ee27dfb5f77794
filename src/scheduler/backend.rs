//! What the scheduler needs of the world. A cloud and a cloud file each provide all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use uuid::Uuid;

use crate::model::why::GivenRefusal;
use crate::model::{
    AllocationCandidates, Caller, CandidateQuery, Claim, Fault, FleetUpdate, Holding, Member, Need, NetworkNeeds,
    NodeRef, ProviderAllocation, Report, Request, Selection, ServerGroup, Timestamp, Tree,
};

/// How hard a refresh looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refresh {
    /// Cheap enough for every few seconds; sees every change that Nova and Placement ordinarily make.
    Incremental,
    /// Misses nothing that was committed before it began.
    Full,
}

/// What [`Source::read_nodes`] is to read.
#[derive(Clone, Debug, Default)]
pub struct NodeQuery {
    pub nodes: Vec<NodeRef>,
    /// The first this many nodes need their consumers and unreported claims too, which may be slow to get.
    pub with_claims: usize,
    /// Sharing providers whose trees are wanted.
    pub also_providers: Vec<Uuid>,
    /// For a source that does not mirror the providers itself: the trees to read again along with the nodes.
    pub trees: Vec<TreeQuery>,
    /// For a rebuild, which Nova schedules even while Placement is down.
    pub without_providers: bool,
    /// Whether to wait even for a cell that is known to be unreachable.
    pub insist: bool,
}

/// A tree to be read through Placement's API, where every part of every provider costs a call.
#[derive(Clone, Debug)]
pub struct TreeQuery {
    /// What is known of it. For [`Depth::Everything`] its providers' UUIDs will do.
    pub known: Arc<Tree>,
    pub depth: Depth,
}

impl TreeQuery {
    pub fn whole(outline: Tree) -> Self {
        Self { known: Arc::new(outline), depth: Depth::Everything }
    }

    pub fn root(&self) -> Uuid {
        self.known.root()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// The providers whose generations have moved, and the root's aggregates, which can change without that.
    Generations,
    /// Those providers, and the usage, which can fall without that.
    Usage,
    UsageAndAggregates,
    Everything,
}

/// Trees, by their roots, outside which a query has no candidate.
#[derive(Debug, Default)]
pub struct PossibleTrees {
    pub roots: BTreeSet<Uuid>,
    /// Those with a sharing provider, on which the others may draw.
    pub sharing: BTreeSet<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Nothing is known, as of a build that has no host yet.
    Open,
    /// In a cell, where a build is put as soon as it has its answer.
    Mapped,
    /// In cell0, so they will never run.
    Buried,
    /// Deleted, or back where they were after a move that failed. They may still need what they hold.
    Ended,
}

/// Where the fleet's facts come from. Every method gives up in bounded time.
#[async_trait]
pub trait Source: Send + Sync {
    /// What has changed since the last successful refresh; everything, the first time. Calls never overlap and are
    /// never cancelled. A cell that does not answer is marked unreachable and fails nothing.
    ///
    /// Of two overlapping reads the fleet keeps the one that began later, although the other may have seen newer
    /// data. To mend that, whatever `read_nodes` has read must be reported again by the next refresh that begins
    /// after it has ended.
    async fn refresh(&self, kind: Refresh) -> Result<FleetUpdate, Fault>;

    /// Whether every refresh misses nothing and costs next to nothing. Each decision then has one of its own, no
    /// read overlaps a refresh, and so a refresh may have [`FleetUpdate::arrivals`].
    fn refreshes_cheaply(&self) -> bool {
        false
    }

    /// Whether an unreachable cell is an outage. In a cloud file it is a stated fact, like a disabled host.
    fn cells_can_fail(&self) -> bool {
        true
    }

    /// Reads the aggregates and all about some nodes, changed or not. A node that is gone is reported as gone; one
    /// whose cell does not answer is left out.
    async fn read_nodes(&self, query: &NodeQuery) -> Result<FleetUpdate, Fault>;

    /// Where a group's members count now: those that it lists, and those on record under its UUID.
    async fn locate_members(&self, group: &ServerGroup) -> Result<Vec<Member>, Fault>;

    /// A whole fleet of only the hosts that an instance is on, as they would be without it. `None` if it is on none,
    /// or if the ledger counts an instance twice when it claims its own host again.
    async fn vacated(&self, _instance: Uuid) -> Result<Option<FleetUpdate>, Fault> {
        Ok(None)
    }

    async fn network_needs(&self, request: &Request, caller: &Caller) -> Result<NetworkNeeds, Fault>;

    /// Whether updates carry Placement's providers. If not, the scheduler asks for candidates, or fills a mirror with
    /// `list_trees` and `read_trees`.
    fn mirrors_providers(&self) -> bool;

    /// For a source that mirrors the providers: the trees that meet all these needs now, of which the first is the
    /// scarcest. It may name others too. `None` if there are more than `most`, or it cannot tell.
    async fn trees_that_meet(&self, _needs: &[Need], _most: usize) -> Result<Option<PossibleTrees>, Fault> {
        Ok(None)
    }

    /// Whether a compute that is not forced down has an older service version. As in Nova, a cell that does not answer
    /// has none.
    async fn has_compute_before(&self, _version: u32) -> bool {
        false
    }

    async fn ask(&self, query: &CandidateQuery, caller: &Caller) -> Result<AllocationCandidates, Fault>;

    /// The tree that has this provider, or all trees. Each provider has only its UUID, name, parent and generation.
    async fn list_trees(&self, _with: Option<Uuid>) -> Result<Vec<Tree>, Fault> {
        Ok(Vec::new())
    }

    /// By root, these trees as they are now, or `None` for one that is gone. Reads `at_once` of them at a time.
    async fn read_trees(&self, _trees: &[TreeQuery], _at_once: usize) -> Result<Vec<(Uuid, Option<Tree>)>, Fault> {
        Ok(Vec::new())
    }

    /// What Nova has done with all of these instances, as a sign of whether their caller still waits.
    async fn fate(&self, _instances: &[Uuid]) -> Result<Fate, Fault> {
        Ok(Fate::Open)
    }

    /// Takes in what SIGHUP announces, such as new cells; the next refresh reports it. On failure nothing changes.
    async fn reload(&self) -> Result<(), Fault>;
}

/// The authority on capacity. Every method gives up in bounded time, and `claim` is never cancelled. A ledger whose
/// outage Nova answers with `NoValidHost` fails with [`Fault::Unavailable`].
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Writes all of the claims or none. An instance that holds an allocation elsewhere (it is being evacuated)
    /// keeps that as well. For a caller with a [`CallId`](crate::model::CallId), nothing is written while there is
    /// something that may come from another delivery of its call.
    async fn claim(
        &self,
        claims: &[Claim],
        request: &Request,
        caller: &Caller,
        intent: &Intent,
    ) -> Result<Receipt, ClaimError>;

    /// What an earlier delivery of the caller's call has left.
    async fn earlier(&self, instances: &[Uuid], caller: &Caller) -> Result<Earlier, Fault>;

    /// Puts a refusal on record, where the ledger keeps answers. Returns false, and records nothing, if
    /// [`Self::earlier`] may have something that the refusal must give way to.
    async fn refuse(&self, refusal: Refused<'_>, caller: &Caller) -> Result<bool, Fault>;

    /// Writes these claims again until each has a later generation that [`is_confirmed`]. An undo that rests on an
    /// older generation then spares them. Returns false if they have changed meanwhile.
    async fn confirm(&self, _receipt: &mut Receipt, _caller: &Caller) -> Result<bool, Fault> {
        Ok(true)
    }

    /// Whether something that these written claims take is now over capacity, for a ledger that can let
    /// simultaneous claims take the same room.
    async fn is_overfilled_by(&self, _claims: &[Claim], _caller: &Caller) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Whether that is so because of other claims from the time at which these were `written`.
    async fn was_raced(&self, _claims: &[Claim], _written: Timestamp, _caller: &Caller) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Puts back what each consumer held before, unless it holds something other than what we wrote. Safe to
    /// repeat, and to call for a write that never happened. Returns false if the claims stay because another
    /// has taken them over.
    async fn undo(&self, receipt: &Receipt, caller: &Caller) -> Result<bool, Fault>;

    /// Whether claims could be written now, for a ledger whose outage no refresh would notice. Writes nothing.
    async fn check(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether a write can still happen after its worker has died.
    fn writes_may_land_late(&self) -> bool {
        true
    }

    /// Whether a claim that would break a hard policy, a spread or the failure domains of its group is refused.
    fn keeps_group_policies(&self) -> bool {
        false
    }

    /// Whether the source lists an instance on its host as soon as its claim is written. If not, an instance that
    /// is listed is really running there, and its claim must not be undone.
    fn claims_are_instances(&self) -> bool {
        false
    }
}

/// What a ledger needs to tell a repeated call's claims from new ones, and to see that a decision still holds.
#[derive(Clone, Debug, Default)]
pub struct Intent {
    /// The answer that the claims are for.
    pub selections: Vec<Vec<Selection>>,
    /// Whether a call with the same id is the same call.
    pub heeds_earlier: bool,
    /// By instance, what it was found to hold that is not this call's. Empty if nobody has looked.
    pub sources: Vec<Holding>,
    /// The members of the server group that the decision knew of.
    pub members: Vec<Member>,
    /// Whether each of them is to have a failure domain of its own.
    pub separates_domains: bool,
}

#[derive(Clone, Copy)]
pub struct Refused<'a> {
    pub first_instance: Uuid,
    pub reason: &'a str,
    pub report: &'a Report,
    pub heeds_earlier: bool,
}

pub enum Earlier {
    Nothing,
    /// From a ledger that keeps answers.
    Placed {
        instances: Vec<Uuid>,
        selections: Vec<Vec<Selection>>,
        /// To be undone if the answer is not delivered. The ledger knows whether an earlier one was.
        receipt: Receipt,
    },
    Refused(GivenRefusal),
    /// From a ledger that keeps only allocations: what each instance holds, whoever wrote it.
    Holdings(Vec<Holding>),
}

/// Placement stores no mark of ours, so the consumer's generation serves as one. A new consumer's is 1. A claim in a
/// server group is answered with only once its generation is even, so one with an odd generation may still be undone.
pub fn is_confirmed(generation: Option<i64>) -> bool {
    generation.is_none_or(|generation| generation % 2 == 0)
}

#[derive(Debug)]
pub enum ClaimError {
    /// Nothing was written, and [`Ledger::earlier`] tells why.
    Preceded,
    /// Nothing was written, for want of room or of a provider. Names the providers at fault, if they are known.
    Refused { providers: Vec<Uuid> },
    /// Nothing was written, since the server group has members that the decision did not know of.
    Outdated,
    /// Nothing was written, and another host would fare no better.
    Failed(Fault),
    /// Even after asking again it is not known whether the write happened, or will yet. It must be undone.
    Unknown { attempt: Receipt, cause: Fault },
}

/// All that is needed to undo a write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    pub project_id: String,
    pub user_id: String,
    pub entries: Vec<Written>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    pub consumer: Uuid,
    pub before: BTreeMap<Uuid, ProviderAllocation>,
    pub after: BTreeMap<Uuid, ProviderAllocation>,
    /// The consumer's generation after the write, if the ledger keeps one. A later one is someone else's doing.
    pub generation: Option<i64>,
}
