//! Finds hosts that would never be chosen because the cloud is set up wrongly.

use std::collections::BTreeSet;

use crate::engine::Policy;
use crate::fleet::{Fleet, HostState, NodeIndex};
use crate::model::{COMPUTE_STATUS_DISABLED, Finding, Name, Provider, Timestamp, first_few};
use crate::tools::MOST_NAMED;
use crate::tools::mappings::{DISCOVER, REDISCOVER, Unmapped};

const SUBJECT: &str = "hosts";

/// `mirrored` says whether the fleet knows Placement's providers.
pub fn examine(fleet: &Fleet, policy: &Policy, mirrored: bool, now: Timestamp) -> Vec<Finding> {
    let (hosts, release) = (fleet.hosts(), fleet.versions().release);
    let usable =
        (0..hosts.len() as NodeIndex).filter(|&id| fleet.is_in_service(id, now, policy.service_down_time)).count();
    let summary = format!("{usable} of {} compute nodes are enabled and up; Nova {release}", hosts.len());
    let mut findings = vec![match usable {
        0 => Finding::warning(SUBJECT, summary)
            .fixed_by("check the computes, this machine's clock and service_down_time"),
        _ => Finding::ok(SUBJECT, summary),
    }];
    let mut warn = |what: &str, fix: &str, is_affected: &dyn Fn(&HostState) -> bool| {
        let names: Vec<&str> = hosts.iter().filter(|host| is_affected(host)).map(|host| &*host.node.name).collect();
        if !names.is_empty() {
            findings.push(Finding::warning(SUBJECT, format!("{what}: {}", count(&names))).fixed_by(fix));
        }
    };
    warn("nodes without a nova-compute service", "delete the stale nodes", &|host| host.service.is_none());
    let is_in_a_disabled_cell =
        |host: &HostState| fleet.cells().iter().any(|it| it.uuid == host.node.cell && it.disabled);
    if hosts.iter().all(is_in_a_disabled_cell) {
        let fix = "run `nova-manage cell_v2 update_cell --enable`";
        warn("no server can be built, since all nodes are in disabled cells", fix, &is_in_a_disabled_cell);
    }
    warn("nodes whose host has nodes in another cell too", "delete the old cell's service", &|host| {
        fleet.nodes_of(&host.node.host).next().is_some_and(|first| fleet.host(first).node.cell != host.node.cell)
    });
    if mirrored {
        let what = "nodes whose service is enabled, and whose provider still has COMPUTE_STATUS_DISABLED";
        warn(what, "disable the service and enable it again, while it is up", &|host| {
            let has_trait = |root: &Provider| root.traits.iter().any(|name| &**name == COMPUTE_STATUS_DISABLED);
            host.service.as_ref().is_some_and(|it| !it.disabled) && root(fleet, host).is_some_and(has_trait)
        });
        let fix = "look for Placement's errors in the log of nova-compute";
        warn("nodes without a provider in Placement", fix, &|host| root(fleet, host).is_none());
        warn(
            "nodes that Placement lacks in their aggregates",
            "run `nova-manage placement sync_aggregates`",
            &|host| {
                // Nova mirrors no aggregates for bare metal, whose hosts have many nodes.
                let root = root(fleet, host).filter(|_| fleet.nodes_of(&host.node.host).nth(1).is_none());
                root.is_some_and(|root| {
                    fleet.aggregates_of(&host.node.host).any(|it| !root.aggregates.contains(&it.uuid))
                })
            },
        );
    }
    let strangers: BTreeSet<&str> = fleet.members_without_nodes().map(|host| &**host).collect();
    if !strangers.is_empty() && fleet.cells().iter().all(|cell| cell.reachable) {
        let detail = format!("members that are no compute's host: {}", count(&Vec::from_iter(strangers)));
        findings.push(
            Finding::warning("aggregates", detail).fixed_by("remove them, or add them as their services spell them"),
        );
    }
    for ratio in crate::tools::IGNORED_RATIOS {
        let aggregates = fleet.aggregates().all().iter().filter(|it| it.metadata.contains_key(ratio));
        let names: Vec<&str> = aggregates.map(|it| it.name.as_str()).collect();
        if !names.is_empty() {
            let detail = format!("aggregates whose {ratio} is ignored, as it is by Nova: {}", count(&names));
            findings.push(Finding::warning("aggregates", detail).fixed_by("set the ratio on their computes instead"));
        }
    }
    findings
}

/// A build that is sent to a host without the right mapping fails, under Nova's scheduler too.
pub(super) fn unmapped(
    fleet: &Fleet,
    unmapped: &Unmapped,
    discovers: bool,
    policy: &Policy,
    now: Timestamp,
) -> Vec<Finding> {
    let finding = |hosts: &BTreeSet<Name>, what: &str, fix: String, mends_itself: bool| {
        let is_chosen = hosts
            .iter()
            .flat_map(|host| fleet.nodes_of(host))
            .any(|id| fleet.is_in_service(id, now, policy.service_down_time));
        let names: Vec<&str> = hosts.iter().map(|host| &**host).collect();
        let detail = format!("hosts that are {what}, so builds on them fail: {}", count(&names));
        let finding = if is_chosen && !mends_itself { Finding::problem } else { Finding::warning };
        (!names.is_empty()).then(|| finding(SUBJECT, detail).fixed_by(fix))
    };
    let wait = if discovers { "wait for a worker to map them, or " } else { "" };
    let undiscovered =
        finding(&unmapped.undiscovered, "not mapped to a cell", format!("{wait}run {DISCOVER}"), discovers);
    let elsewhere = finding(&unmapped.elsewhere, "mapped to another cell", format!("run {REDISCOVER}"), false);
    undiscovered.into_iter().chain(elsewhere).collect()
}

fn count(names: &[&str]) -> String {
    format!("{} ({})", names.len(), first_few(names, MOST_NAMED))
}

fn root<'a>(fleet: &'a Fleet, host: &HostState) -> Option<&'a Provider> {
    fleet.providers().tree(fleet.providers().tree_of(host.node.uuid)?)?.providers.first()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{Cloud, NOW};
    use crate::tools::fixtures::with_providers;

    #[test]
    fn hosts_that_placement_lacks_or_has_outside_their_aggregate_are_named() {
        let mut cloud = with_providers(Cloud::named(&["a", "b", "c"])).aggregate("ssd", &[], &["b"]);
        cloud.0.trees.pop();
        let fleet = cloud.fleet();
        let details = |mirrored| {
            examine(&fleet, &Policy::default(), mirrored, NOW).into_iter().map(|it| it.detail).collect::<Vec<_>>()
        };
        let expected = [
            "3 of 3 compute nodes are enabled and up; Nova 34",
            "nodes without a provider in Placement: 1 (c)",
            "nodes that Placement lacks in their aggregates: 1 (b)",
        ];
        assert_eq!(details(true), expected);
        assert_eq!(details(false), expected[..1]);
    }
}
