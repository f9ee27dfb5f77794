//! From a request to its query for allocation candidates.

mod flavor_image;
mod groups;
mod hardware;
mod memory_encryption;
mod named_host;
mod prefilters;
#[cfg(test)]
mod tests;
mod validate;

use std::sync::Arc;

use uuid::Uuid;

use self::flavor_image::FlavorImage;
pub use self::groups::STANDARD_CLASSES;
use self::groups::{Groups, Pinning};
use self::prefilters::Constraints;
pub use self::prefilters::assumed_compute_version;
pub(super) use self::validate::{stated_groups, validate};
use super::Policy;
use crate::fleet::Fleet;
use crate::model::{CandidateQuery, Fault, GroupPolicy, InvalidQuery, MAX_REQUEST_GROUPS, NetworkNeeds, Request};

/// Hints whose few acceptable hosts a limit might cut from Placement's answer.
const UNLIMITED_HINTS: [&str; 3] = ["group", "same_host", "different_host"];

#[derive(Clone, Debug, PartialEq)]
pub struct Queries {
    pub primary: CandidateQuery,
    /// For a pinned instance, the same with VCPU in place of PCPU, which hosts that report no PCPU can serve.
    pub fallback: Option<CandidateQuery>,
    /// The one node that the request asks for or forces, if the names match exactly one.
    pub named_node: Option<Uuid>,
}

impl Queries {
    /// The primary query, then its fallback if it has one.
    pub fn iter(&self) -> impl Iterator<Item = &CandidateQuery> {
        std::iter::once(&self.primary).chain(&self.fallback)
    }
}

/// All that a translation reads.
struct Inputs<'a> {
    request: &'a Request,
    fleet: &'a Fleet,
    policy: &'a Policy,
    network: &'a NetworkNeeds,
    flavor_image: FlavorImage<'a>,
}

/// Every query that comes back is one that Placement finds well-formed. A rebuild needs none.
pub fn translate(request: &Request, fleet: &Fleet, policy: &Policy, network: &NetworkNeeds) -> Result<Queries, Fault> {
    // Nova takes Placement's rejection of a query for an answer without candidates.
    build(request, fleet, policy, network)?.map_err(|_| Fault::no_candidates())
}

/// The query that follows from a request's flavor and image alone, in any cloud.
pub fn of_flavor(request: &Request) -> Result<CandidateQuery, Fault> {
    let nowhere = Fleet::new(Arc::new(|_, _| {}));
    let (request, policy) = (Request { image: request.image.clone(), ..request.of_flavor() }, Policy::default());
    Ok(translate(&request, &nowhere, &policy, &NetworkNeeds::default())?.primary)
}

/// Why Placement would reject the request's query, if it would. [`translate`] keeps that from the caller, as Nova does.
pub fn why_invalid(request: &Request, fleet: &Fleet, policy: &Policy, network: &NetworkNeeds) -> Option<InvalidQuery> {
    build(request, fleet, policy, network).ok()?.err()
}

fn build(
    request: &Request,
    fleet: &Fleet,
    policy: &Policy,
    network: &NetworkNeeds,
) -> Result<Result<Queries, InvalidQuery>, Fault> {
    let flavor_image =
        FlavorImage { flavor: &request.flavor, image: &request.image, release: fleet.versions().release };
    let inputs = Inputs { request, fleet, policy, network, flavor_image };
    let constraints = prefilters::run(&inputs)?;
    let groups = Groups::read(&inputs, &constraints, Pinning::AsPcpus)?;
    let named = named_host::nodes(request, fleet)?;

    let wants_fallback = groups.all_pinned && !policy.disable_fallback_pcpu_query;
    let fallback = wants_fallback.then(|| Groups::read(&inputs, &constraints, Pinning::AsVcpus)).transpose()?;
    if groups.suffixed() > MAX_REQUEST_GROUPS {
        return Err(Fault::too_many_request_groups());
    }

    let query = |groups| validate::as_sent_by_nova(assemble(&inputs, &constraints, groups, &named));
    let (primary, mut fallback) = (query(groups), fallback.and_then(|groups| query(groups).ok()));
    // Nova makes the fallback query even if Placement rejects the first.
    let primary = primary.or_else(|invalid| fallback.take().ok_or(invalid));
    Ok(primary.map(|primary| Queries { primary, fallback, named_node: sole(&named) }))
}

fn sole(nodes: &[Uuid]) -> Option<Uuid> {
    if let &[node] = nodes { Some(node) } else { None }
}

fn assemble(inputs: &Inputs, constraints: &Constraints, mut groups: Groups, named: &[Uuid]) -> CandidateQuery {
    let in_tree = sole(named);
    if in_tree.is_some() || !constraints.member_of.is_empty() || !constraints.forbidden_aggregates.is_empty() {
        let group = groups.unsuffixed();
        group.in_tree = in_tree;
        group.member_of.clone_from(&constraints.member_of);
        group.forbidden_aggregates.clone_from(&constraints.forbidden_aggregates);
    }

    // A flavor with several groups must say how they relate; it cannot know about ports and devices.
    let policy_is_implied = groups.suffixed() >= 2 && groups.suffixed_in_flavor <= 1;
    let unlimited = named.len() > 1 || UNLIMITED_HINTS.iter().any(|&hint| inputs.request.hints.contains_key(hint));
    CandidateQuery {
        group_policy: groups.policy.or(policy_is_implied.then_some(GroupPolicy::None)),
        groups: groups.by_suffix,
        root_required: constraints.root_required.clone(),
        root_forbidden: constraints.root_forbidden.clone(),
        same_subtree: inputs.request.same_subtree.clone(),
        limit: (!unlimited).then_some(inputs.policy.max_placement_results),
    }
}
