//! The one cause to give for a refusal.
//!
//! The steps' counts mislead: when a zone, a tenant's hosts or a cell is full, most hosts are removed for lying outside
//! it, and often by the last step.

use foldhash::HashMap;

use super::funnel::{Funnel, Removal};
use super::instance_cycle::InstanceCycle;
use crate::fleet::NodeIndex;
use crate::model::{Cause, MainCause, Request, StepKind};

/// How many hosts of one cause are put through the later steps, in search of one that could take the request later.
const MOST_TRIED: usize = 64;

/// `cycle` must have all the filters. `None` if the funnel has no reasons.
pub(super) fn find(cycle: &InstanceCycle, funnel: &Funnel, request: &Request) -> Option<MainCause> {
    let mut hosts: Vec<NodeIndex> = funnel.removed.iter().map(|removal| removal.id).collect();
    hosts.sort_unstable();
    let (step, cause) = if hosts.is_empty() {
        let step = funnel.steps.iter().rfind(|step| !step.reasons.is_empty())?;
        (step.kind.clone(), step.reasons[0].reason.cause.clone())
    } else if let Some(empty_scope) = cycle.keep_in_scope(&mut hosts) {
        empty_scope
    } else {
        among(cycle, funnel, &hosts)?
    };
    let is_inside = !cause.is_out_of_scope() && !matches!(cause, Cause::NotInZone(_));
    Some(MainCause { step, cause, zone: request.availability_zone.clone().filter(|_| is_inside) })
}

/// The commonest cause of the last step, of those that stop a host only for now if there are any.
fn among(cycle: &InstanceCycle, funnel: &Funnel, hosts: &[NodeIndex]) -> Option<(StepKind, Cause)> {
    let mut by_cause: HashMap<(usize, &Cause, bool), Vec<NodeIndex>> = HashMap::default();
    for Removal { id, step, reason } in funnel.removed.iter().filter(|it| hosts.binary_search(&it.id).is_ok()) {
        by_cause.entry((*step, &reason.cause, reason.permanent)).or_default().push(*id);
    }
    let mut causes: Vec<_> = by_cause.into_iter().collect();
    causes.sort_by_cached_key(|&((step, cause, _), ref hosts)| {
        // Nearly every cloud has a host that is out of service, so that counts only by its numbers.
        let is_out = matches!(cause, Cause::Service(_) | Cause::NoCell | Cause::CellDisabled | Cause::CellDown);
        (std::cmp::Reverse((if is_out { 0 } else { step }, hosts.len())), cause.to_string())
    });
    let could_fit = |&id: &NodeIndex| {
        let verdicts = cycle.verdicts(id);
        verdicts.is_ok_and(|all| all.iter().flat_map(|verdict| &verdict.objection).all(|reason| !reason.permanent))
    };
    let for_now =
        causes.iter().find(|((.., permanent), hosts)| !permanent && hosts.iter().take(MOST_TRIED).any(could_fit));
    let always = || causes.iter().find(|((.., permanent), _)| *permanent);
    let &((step, cause, _), _) = for_now.or_else(always).or(causes.first())?;
    Some((funnel.steps[step].kind.clone(), cause.clone()))
}
