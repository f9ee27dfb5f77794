//! Every step's verdict on single hosts, where the report has only the first step that removes each.

use serde::Serialize;

use crate::engine::{Inspection, pci};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::suggest::unknown;
use crate::model::{AggregateRef, Cause, Fault, Misfit, Name, Reason, Request, Score, Verdict, same_in_any_case};
use crate::scheduler::sandbox::Sandbox;

const NEAREST_MISSES: usize = 3;
/// The most nodes of one bare-metal host that are shown.
const MOST_NODES: usize = 20;
const MOST_OUT_OF_SERVICE: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct HostAccount {
    pub host: Name,
    pub node: Name,
    /// In the order of the steps.
    pub verdicts: Vec<Verdict>,
    /// For a host that passes them all.
    pub standing: Option<Standing>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    /// 1 for the best. Hosts that weigh the same share a rank.
    pub rank: usize,
    pub weight: f64,
    pub scores: Vec<Score>,
}

impl HostAccount {
    pub fn objections(&self) -> impl Iterator<Item = &Reason> {
        self.verdicts.iter().filter_map(|verdict| verdict.objection.as_ref())
    }

    fn could_fit_later(&self) -> bool {
        !self.objections().any(|reason| reason.permanent)
    }

    /// How far the host is from fitting. Each objection counts 1, less the fraction of a short amount that it has.
    fn distance(&self) -> f64 {
        let met = |reason: &Reason| {
            let part = reason.shortfall.filter(|short| short.asked > short.available);
            part.map_or(0.0, |short| short.available.max(0) as f64 / short.asked.max(1) as f64)
        };
        // Placement's verdict names one objection, and a host outside the aggregates may well have more.
        let extra = |reason: &Reason| match reason.permanent {
            true if is_about_aggregates(&reason.cause) => 0.5,
            // A lack of devices has its own objection, and should not count twice.
            true if reason.cause == Cause::Numa(Misfit::PciAffinity) => 0.0,
            true => 0.01,
            false => 0.0,
        };
        self.objections().map(|reason| 1.0 - met(reason) + extra(reason)).sum()
    }
}

#[derive(Default)]
pub(super) struct HostReview {
    pub wanted: Vec<HostAccount>,
    pub nearest_misses: Vec<HostAccount>,
    /// The hosts that have no permanent objection, nearest first.
    pub could_fit: Vec<NodeIndex>,
    /// Those among them whose service is disabled or down, nearest first.
    pub out_of_service: Vec<NodeIndex>,
    /// How many hosts Placement does not have in a requested aggregate, though Nova does.
    pub unsynced: usize,
    /// Whether a host that lacks free devices counts as full only because it is not known what its instances hold.
    pub doubts_devices: bool,
}

impl HostReview {
    /// Gives the verdicts on the `wanted` hosts. For a refusal, it also goes through all to find the nearest misses.
    pub fn of(sandbox: &Sandbox, request: &Request, wanted: &[NodeIndex], is_refused: bool) -> Result<Self, Fault> {
        sandbox.inspect(request, None, |inspection| {
            let mut review = if is_refused { Self::of_misses(sandbox, inspection)? } else { Self::default() };
            let survivors = inspection.survivors(sandbox.all_hosts())?;
            let weights = inspection.weights(&survivors)?;
            for &id in wanted {
                let mut account = account(&sandbox.fleet, inspection, id)?;
                if let Ok(position) = survivors.binary_search(&id) {
                    let (weight, scores) = (weights[position], inspection.scores(&survivors, position)?);
                    let rank = 1 + weights.iter().filter(|&&other| other > weight).count();
                    account.standing = Some(Standing { rank, weight, scores });
                }
                review.wanted.push(account);
            }
            Ok(review)
        })
    }

    fn of_misses(sandbox: &Sandbox, inspection: &Inspection) -> Result<Self, Fault> {
        let fleet = &sandbox.fleet;
        // A filter may raise a fault on a host that a real decision would have removed before it. Skip such hosts.
        let accounts =
            sandbox.all_hosts().into_iter().filter_map(|id| Some((id, account(fleet, inspection, id).ok()?)));
        let mut misses: Vec<_> = accounts.map(|(id, account)| (account.distance(), id, account)).collect();
        misses.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.2.host.cmp(&b.2.host)));
        let could_fit = || misses.iter().filter(|(_, _, account)| account.could_fit_later());
        let is_out = |id: NodeIndex, account: &HostAccount| {
            !fleet.summaries()[id as usize].enabled
                || account.objections().any(|reason| matches!(reason.cause, Cause::Service(_)))
        };
        let out_of_service = could_fit().filter(|(_, id, account)| is_out(*id, account)).map(|miss| miss.1);
        Ok(Self {
            could_fit: could_fit().map(|miss| miss.1).collect(),
            doubts_devices: could_fit().any(|(_, id, account)| {
                pci::all_devices(fleet.host(*id)).is_none()
                    && account.objections().any(|it| is_about_devices(&it.cause))
            }),
            out_of_service: out_of_service.take(MOST_OUT_OF_SERVICE).collect(),
            unsynced: misses.iter().filter(|(_, id, account)| is_unsynced(fleet, *id, account)).count(),
            nearest_misses: misses.into_iter().take(NEAREST_MISSES).map(|miss| miss.2).collect(),
            wanted: Vec::new(),
        })
    }
}

fn account(fleet: &Fleet, inspection: &Inspection, id: NodeIndex) -> Result<HostAccount, Fault> {
    let (node, verdicts) = (&fleet.host(id).node, inspection.verdicts(id)?);
    Ok(HostAccount { host: node.host.clone(), node: node.name.clone(), verdicts, standing: None })
}

fn is_about_devices(cause: &Cause) -> bool {
    matches!(cause, Cause::TooFewDevicesForAlias { .. } | Cause::TooFewDevicesForPort)
}

fn is_about_aggregates(cause: &Cause) -> bool {
    matches!(
        cause,
        Cause::NotMemberOf(_)
            | Cause::ProviderNotMemberOf { .. }
            | Cause::ForbiddenAggregate(_)
            | Cause::MetadataMissing { .. }
            | Cause::MetadataUnmet { .. }
            | Cause::WrongAggregates
    )
}

/// Whether Placement has the host outside a requested aggregate that Nova has it in.
fn is_unsynced(fleet: &Fleet, id: NodeIndex, account: &HostAccount) -> bool {
    let is_member = |wanted: &AggregateRef| fleet.membership(id).aggregates.iter().any(|own| own.uuid == wanted.uuid);
    account.objections().any(|reason| matches!(&reason.cause, Cause::NotMemberOf(any) if any.0.iter().any(is_member)))
}

/// The nodes that a host's name, a node's name or a node's UUID stands for.
pub(super) fn named(fleet: &Fleet, name: &str) -> Result<Vec<NodeIndex>, Fault> {
    let nodes = || (0..).zip(fleet.hosts().iter().map(|host| &host.node));
    let (uuid, is_it) = (name.parse().ok(), |other: &str| same_in_any_case(other, name));
    let found = nodes().filter(|(_, node)| is_it(&node.host) || is_it(&node.name) || Some(node.uuid) == uuid);
    let found: Vec<NodeIndex> = found.map(|(id, _)| id).take(MOST_NODES).collect();
    match found.is_empty() {
        true => Err(Fault::invalid(unknown("host", name, nodes().map(|(_, node)| &*node.host)))),
        false => Ok(found),
    }
}
