//! Finds hosts that would never be chosen because the cloud is set up wrongly.

use crate::engine::Policy;
use crate::fleet::{Fleet, HostState};
use crate::model::{Finding, Provider, Timestamp};
use crate::tools::snapshot::is_up;

const SUBJECT: &str = "hosts";
const MOST_NAMED: usize = 3;

/// `mirrored` says whether the fleet knows Placement's providers.
pub fn examine(fleet: &Fleet, policy: &Policy, mirrored: bool, now: Timestamp) -> Vec<Finding> {
    let (hosts, release) = (fleet.hosts(), fleet.versions().release);
    let is_usable = |host: &&HostState| host.service.as_ref().is_some_and(|it| !it.disabled && is_up(it, policy, now));
    let usable = hosts.iter().filter(is_usable).count();
    let summary = format!("{usable} of {} compute nodes are enabled and up; Nova {release}", hosts.len());
    let mut findings = vec![match usable {
        0 => Finding::warning(SUBJECT, summary)
            .fixed_by("check the computes, this machine's clock and service_down_time"),
        _ => Finding::ok(SUBJECT, summary),
    }];
    let mut warn = |what: &str, fix: &str, is_affected: &dyn Fn(&HostState) -> bool| {
        let names: Vec<&str> = hosts.iter().filter(|host| is_affected(host)).map(|host| &*host.node.name).collect();
        if !names.is_empty() {
            let more = if names.len() > MOST_NAMED { ", ..." } else { "" };
            let named = names[..names.len().min(MOST_NAMED)].join(", ");
            findings.push(Finding::warning(SUBJECT, format!("{what}: {} ({named}{more})", names.len())).fixed_by(fix));
        }
    };
    warn("nodes without a nova-compute service", "delete the stale nodes", &|host| host.service.is_none());
    if mirrored {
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
    findings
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
