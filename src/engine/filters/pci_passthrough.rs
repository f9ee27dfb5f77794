//! PciPassthroughFilter: the host has free devices for all the instance's PCI requests together.

use std::sync::LazyLock;

use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::engine::pci::{self, Shortage};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::pci::PciRequest;
use crate::model::{Cause, Fault, Mappings, Reason};

struct PciPassthrough<'a> {
    fleet: &'a Fleet,
    requests: &'a [PciRequest],
    reads_mappings: bool,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let requests = &context.request.pci_requests;
    if requests.is_empty() {
        return Ok(None);
    }
    ready(PciPassthrough { fleet: context.fleet, requests, reads_mappings: placement_allots_devices(context) })
}

/// Whether an allocation candidate may say which pools a request is to draw on.
pub(super) fn placement_allots_devices(RuleContext { request, shared, .. }: RuleContext) -> bool {
    let suffixes = || request.requested_resources.iter().filter_map(|group| group.requester_id.as_deref());
    let from_aliases = request.pci_requests.iter().filter(|wanted| wanted.alias_name.is_some());
    (from_aliases.filter_map(|wanted| wanted.request_id.as_deref()))
        .any(|id| shared.pci_in_placement || suffixes().any(|suffix| suffix.starts_with(id)))
}

/// The candidate's mappings, or else mappings that allot no devices. Without any, fitting would take the providers
/// from the request's `rp_uuids`, which for an instance that is moving are those of its old host.
pub(super) fn or_any_candidate(mappings: Option<&Mappings>) -> &Mappings {
    static PLAIN: LazyLock<Mappings> = LazyLock::new(|| Mappings::from([(String::new(), Vec::new())]));
    mappings.filter(|mappings| !mappings.is_empty()).unwrap_or(&PLAIN)
}

impl PciPassthrough<'_> {
    fn check(&self, id: NodeIndex, mappings: Option<&Mappings>) -> Result<(), Shortage> {
        pci::supports(&self.fleet.host(id).node.pci_pools, self.requests, Some(or_any_candidate(mappings)))
    }
}

impl Filter for PciPassthrough<'_> {
    fn passes(&self, id: NodeIndex, mappings: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(self.check(id, mappings).is_ok())
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        match self.check(id, None) {
            Ok(()) => Reason::for_now(Cause::OfferedDevicesNotFree),
            Err(Shortage::Devices { request, wanted, free }) => {
                let cause = match self.requests.get(request).and_then(|request| request.alias_name.as_deref()) {
                    Some(alias) => Cause::TooFewDevicesForAlias { alias: alias.into() },
                    None => Cause::TooFewDevicesForPort,
                };
                // A host reports only its free devices, so a lack is known to be permanent only if it is empty.
                let permanent = self.fleet.host(id).node.num_instances == 0;
                Reason { permanent, ..Reason::for_now(cause) }.short(wanted.into(), free.try_into().unwrap_or(i64::MAX))
            }
            Err(Shortage::SplitProvider) => Reason::never(Cause::SplitPciProvider),
        }
    }

    fn reads_mappings(&self) -> bool {
        self.reads_mappings
    }
}
