//! Why Placement offers a host nothing, as far as Nova's own rows tell. Its answer gives no reasons.

use crate::fleet::{Fleet, NodeIndex};
use crate::model::{CandidateQuery, Cause, Reason};

/// Names only what rules the host out for certain. A node's row counts what is reserved without the allocation ratio,
/// so it shows no less room than Placement has. Its disk may be shared, and is left out.
pub fn evident_objection(fleet: &Fleet, id: NodeIndex, query: &CandidateQuery) -> Option<Reason> {
    let (host, group) = (fleet.host(id), query.groups.get("")?);
    let node = &host.node;
    let is_in = |uuid: &_| fleet.membership(id).aggregates.iter().any(|own| own.uuid == *uuid);
    if group.in_tree.is_some_and(|wanted| wanted != node.uuid) {
        return Some(Reason::never(Cause::NotInTree));
    } else if let Some(any) = group.member_of.iter().find(|any| !any.iter().any(is_in)) {
        return Some(Reason::never(Cause::NotMemberOf(any[..].into())));
    } else if let Some(&aggregate) = group.forbidden_aggregates.iter().find(|uuid| is_in(uuid)) {
        return Some(Reason::never(Cause::ForbiddenAggregate(aggregate.into())));
    }
    let classes = [
        ("MEMORY_MB", node.memory_mb, node.ram_allocation_ratio, node.memory_mb.saturating_sub(node.free_ram_mb)),
        ("VCPU", node.vcpus, node.cpu_allocation_ratio, node.vcpus_used),
    ];
    let short = classes.into_iter().filter_map(|(class, total, ratio, used)| {
        let (class, &asked) = group.resources.get_key_value(class)?;
        let free = ((total as f64 * ratio.max(1.0)) as i64).saturating_sub(used).max(0);
        // A compute sets `max_unit` to what it has.
        let (permanent, available) = if asked > total { (true, total) } else { (false, free) };
        (asked > available)
            .then(|| Reason { permanent, ..Reason::never(Cause::NotEnough(class.clone())).short(asked, available) })
    });
    let is_disabled = host.service.as_ref().is_some_and(|service| service.disabled);
    let disabled = is_disabled.then(|| Reason::for_now(Cause::ProviderDisabled));
    disabled.into_iter().chain(short).min_by_key(|reason| !reason.permanent)
}
