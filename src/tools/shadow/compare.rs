//! Whether another scheduler's answer is one that we could have given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use uuid::Uuid;

use crate::engine::{Detail, Inspection};
use crate::fleet::{Fleet, HostState, NodeIndex};
use crate::model::{
    Allocation, AllocationCandidates, Claim, Fault, FleetUpdate, Footprint, HostInstances, Member, Name, Node,
    ProviderAllocation, Request, StepKind,
};
use crate::scheduler::sandbox::{self, Sandbox};

/// Weights are sums of rounded parts, added in an order that differs from machine to machine.
const TIE: f64 = 1e-9;

/// The other scheduler's claim for one instance.
#[derive(Clone, Debug)]
pub struct Theirs {
    pub instance: Uuid,
    pub node: Uuid,
    pub by_provider: BTreeMap<Uuid, ProviderAllocation>,
}

/// The cloud at one time.
#[derive(Clone)]
pub struct Moment {
    pub sandbox: Sandbox,
    /// Placement's answer, if the fleet's own providers are not to give the candidates.
    pub candidates: Option<AllocationCandidates>,
}

#[derive(Debug, PartialEq)]
pub struct Difference {
    pub reason: String,
    /// The node that we would have chosen.
    pub ours: Option<Uuid>,
}

impl Theirs {
    fn allocation(&self) -> Allocation {
        Allocation { by_provider: self.by_provider.clone(), ..Allocation::default() }
    }

    /// Whether the host has come to report the instance since `earlier`.
    fn has_landed(&self, host: &HostState, earlier: &HostState) -> bool {
        let knows = |host: &HostState| {
            (host.instances.contains(self.instance), host.instances.arriving.contains(&self.instance))
        };
        knows(host) != knows(earlier)
    }
}

impl Moment {
    /// As it was before the request's own claims were written, and before their computes reported them.
    pub fn without(mut self, theirs: &[Theirs], earlier: &Fleet) -> Self {
        for claim in theirs {
            let fleet = &self.sandbox.fleet;
            let trees = sandbox::edited_trees(fleet, &claim.by_provider, |provider, share| {
                if let Ok(position) = provider.consumers.binary_search(&claim.instance) {
                    provider.consumers.remove(position);
                    provider.charge(&share.resources, -1);
                }
            });
            let mut update = FleetUpdate { trees, ..FleetUpdate::default() };
            if let Some((now, then)) = host(fleet, claim.node).zip(host(earlier, claim.node)) {
                if claim.has_landed(now, then) {
                    update.nodes.push((claim.node, Some(Node::clone(&then.node))));
                    update.instances.push((then.node.host.clone(), HostInstances::clone(&then.instances)));
                }
                let is_new = |it: &Member| it.instance == claim.instance && it.host == then.node.host;
                self.sandbox.members.retain(|member| then.instances.contains(claim.instance) || !is_new(member));
            }
            self.sandbox.fleet.apply(update, Instant::now());
            // Placement granted it, so it was a candidate.
            self.candidates.iter_mut().for_each(|candidates| candidates.allocations.push(claim.allocation()));
        }
        self
    }
}

fn host(fleet: &Fleet, node: Uuid) -> Option<&HostState> {
    fleet.id_of(node).map(|id| fleet.host(id))
}

/// How the answers agree, or how they differ. `theirs` is empty for a refusal. Each instance is judged with the
/// earlier ones where the other scheduler put them, since one tie broken otherwise changes all that follows.
pub fn judge(
    Moment { mut sandbox, mut candidates }: Moment,
    request: &Request,
    theirs: &[Theirs],
    subset: usize,
) -> Result<Result<String, Difference>, Fault> {
    if theirs.is_empty() {
        let candidate_index = candidates.map(sandbox::indexed);
        return Ok(match sandbox.decide(request, candidate_index.as_ref(), Detail::Counts).0 {
            Ok(selections) => {
                let ours = &selections[0][0];
                Err(Difference { reason: format!("it refused, but {} fits", ours.host), ours: Some(ours.node_uuid) })
            }
            Err(_) => Ok("neither found a host".into()),
        });
    }
    let (footprint, mut filled, mut worst) = (Arc::new(Footprint::from(request)), Vec::new(), Standing::Best);
    for (index, claim) in theirs.iter().enumerate() {
        let Some(id) = sandbox.fleet.id_of(claim.node) else {
            return Ok(Err(Difference { reason: format!("we do not know its node {}", claim.node), ours: None }));
        };
        let one = Request { instance_uuids: Some(vec![claim.instance]), ..request.clone() };
        let candidate_index = candidates.as_ref().map(|candidates| {
            let allocations = candidates.allocations.iter().cloned().chain([claim.allocation()]).collect();
            sandbox::indexed(AllocationCandidates { allocations, ..AllocationCandidates::default() })
        });
        let weighed =
            sandbox.inspect(&one, candidate_index.as_ref(), |it| weigh_choice(&sandbox, it, id, &filled, subset));
        match weighed {
            Ok(Ok(standing)) => worst = worst.max(standing),
            Ok(Err(Difference { reason, ours })) if theirs.len() > 1 => {
                return Ok(Err(Difference { reason: format!("instance {}: {reason}", index + 1), ours }));
            }
            Ok(Err(difference)) => return Ok(Err(difference)),
            Err(fault) => return Ok(Err(Difference { reason: format!("we would answer: {fault}"), ours: None })),
        }
        let Theirs { instance, node, .. } = *claim;
        sandbox.fleet.assume(Claim {
            instance,
            node,
            allocation: claim.allocation().into(),
            footprint: footprint.clone(),
        });
        candidates.iter_mut().for_each(|candidates| sandbox::spend(candidates, &claim.by_provider));
        filled.extend(Some(id).filter(|id| !filled.contains(id)));
    }
    Ok(Ok(match worst {
        Standing::Best => "it chose our best host".into(),
        Standing::Tied => "it chose one of several equally good hosts".into(),
        Standing::InSubset => format!("it chose one of the best {subset}, as host_subset_size allows"),
    }))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Best,
    Tied,
    InSubset,
}

/// `filled` are the hosts of the request's earlier instances, which stay in the weighing even when they are full.
fn weigh_choice(
    sandbox: &Sandbox,
    inspection: &Inspection,
    chosen: NodeIndex,
    filled: &[NodeIndex],
    subset: usize,
) -> Result<Result<Standing, Difference>, Fault> {
    let usable = inspection.survivors(sandbox.all_hosts())?;
    let mut weighed = usable.clone();
    for &id in filled.iter().filter(|id| usable.binary_search(id).is_err()) {
        let verdicts = inspection.verdicts(id)?;
        weighed
            .extend(verdicts.iter().all(|it| it.step == StepKind::Placement || it.objection.is_none()).then_some(id));
    }
    let weights = inspection.weights(&weighed)?;
    let best = (0..usable.len()).min_by(|&a, &b| weights[b].total_cmp(&weights[a]));
    let node = |id: NodeIndex| &sandbox.fleet.host(id).node;
    let (name, ours) = (&node(chosen).host, best.map(|best| node(usable[best]).uuid));
    let (Ok(position), Some(best)) = (usable.binary_search(&chosen), best) else {
        let objection = inspection.verdicts(chosen)?.into_iter().find_map(|it| Some((it.step, it.objection?.cause)));
        let why = objection.map_or("we rule out".into(), |(step, mut cause)| {
            cause.name_aggregates(sandbox.fleet.aggregates().all());
            format!("{step} rules out: {cause}")
        });
        return Ok(Err(Difference { reason: format!("it chose {name}, which {why}"), ours }));
    };
    let (weight, rivals) = (weights[position], &weights[..usable.len()]);
    let margin = TIE * weight.abs().max(1.0);
    let better = rivals.iter().filter(|&&other| other > weight + margin).count();
    if better == 0 {
        let equals = rivals.iter().filter(|&&other| other >= weight - margin).count();
        return Ok(Ok(if equals > 1 { Standing::Tied } else { Standing::Best }));
    } else if better < subset {
        return Ok(Ok(Standing::InSubset));
    }
    let (ahead, behind) = (inspection.scores(&weighed, best)?, inspection.scores(&weighed, position)?);
    let leads = ahead.iter().zip(&behind).map(|(ahead, behind)| (&*ahead.weigher, ahead.score - behind.score));
    let (weigher, _) = leads.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
    let reason = format!(
        "it chose {name}, which we rank {} of {} at {weight:.3}; {} weighs {:.3}, mostly by {weigher}",
        better + 1,
        usable.len(),
        node(usable[best]).host,
        weights[best],
    );
    Ok(Err(Difference { reason, ours }))
}

/// A host at issue that other work changed between the two updates, so that it may have looked otherwise in between.
pub fn disturbance(before: &Fleet, after: &Fleet, theirs: &[Theirs], difference: &Difference) -> Option<Name> {
    let is_other = |instance: &&Uuid| theirs.iter().all(|claim| claim.instance != **instance);
    let others = |fleet: &Fleet, host: &HostState| -> Vec<Uuid> {
        let tree = fleet.providers().tree_of(host.node.uuid).and_then(|id| fleet.providers().tree(id));
        let consumers = tree.into_iter().flat_map(|tree| &tree.providers).flat_map(|provider| &provider.consumers);
        host.instances.uuids.iter().chain(&host.instances.arriving).chain(consumers).filter(is_other).copied().collect()
    };
    theirs.iter().map(|claim| claim.node).chain(difference.ours).find_map(|node| {
        let (then, now) = host(before, node).zip(host(after, node))?;
        let own = || theirs.iter().filter(|claim| claim.node == node);
        // Our own instance hides other changes of the row, such as the end of a build that was under way.
        let row_changed = match own().any(|claim| claim.has_landed(now, then)) {
            true => then.node.io_ops > 0,
            false => then.node != now.node,
        };
        let state = |host: &HostState| host.service.as_ref().map(|service| (service.disabled, service.forced_down));
        // If we lag so far that the first reading has the new instance already, there is no going back before it.
        let is_too_late = own().any(|claim| then.instances.contains(claim.instance) && then.node.io_ops > 0);
        let changed = row_changed || is_too_late || state(then) != state(now);
        (changed || others(before, then) != others(after, now)).then(|| then.node.host.clone())
    })
}
