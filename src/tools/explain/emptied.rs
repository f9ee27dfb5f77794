//! Whether a batch would fit the cloud with every host empty and in service, on which its "ever" is judged.

use crate::engine::{Detail, pci};
use crate::model::{Fault, GroupRule, Request};
use crate::scheduler::sandbox::Sandbox;
use crate::tools::emptied::emptied;

/// The most of a request's instances that the emptied cloud would take, unless it may take them all. Whatever is not
/// known is settled in the request's favour.
pub(super) fn room(sandbox: &Sandbox, request: &Request) -> Option<usize> {
    let (fleet, mut request) = (&sandbox.fleet, Request { wants_alternates: false, ..request.clone() });
    // The instances of this hint could come to be anywhere.
    request.hints.remove("same_host");
    // Devices that are in use do not tell their providers.
    if sandbox.policy.pci_in_placement || fleet.hosts().iter().any(|host| pci::all_devices(host).is_none()) {
        request.pci_requests.clear();
    }
    // An affinity group might have begun on any host.
    let homes = match request.group.as_ref().map(|group| group.policy) {
        Some(GroupRule::Affinity) => fleet.hosts().iter().map(|host| vec![host.node.host.clone()]).collect(),
        _ => vec![Vec::new()],
    };
    let (policy, network) = (sandbox.policy.clone(), sandbox.network.clone());
    let fleet = emptied(fleet, &policy);
    let mut sandbox = Sandbox { fleet, policy, network, members: Vec::new(), now: sandbox.now };
    homes.into_iter().try_fold(0, |most: usize, hosts| {
        if let Some(group) = &mut request.group {
            group.hosts = hosts;
        }
        let (result, report) = sandbox.decide(&request, None, Detail::Counts);
        matches!(result, Err(Fault::NoValidHost(_))).then_some(most.max(report.instance_index))
    })
}
