//! PciPassthroughFilter: the host has free devices for all the instance's PCI requests together.

use std::sync::LazyLock;

use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::engine::pci::{self, Shortage};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::pci::{PciPool, PciRequest};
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

    /// `known` are all the devices that the host is known to have.
    fn reason(&self, shortage: Shortage, known: &[PciPool]) -> Reason {
        let Shortage::Devices { request, wanted, free } = shortage else {
            return Reason::never(Cause::SplitPciProvider);
        };
        let request = &self.requests[request];
        if let Some(mismatch) = pci::mismatch(request, known) {
            return Reason::never(Cause::OtherKindOfDevice(mismatch.into()));
        }
        let cause = match request.alias_name.as_deref() {
            Some(alias) => Cause::TooFewDevicesForAlias { alias: alias.into() },
            None => Cause::TooFewDevicesForPort,
        };
        Reason::for_now(cause).short(wanted.into(), free.try_into().unwrap_or(i64::MAX))
    }
}

impl Filter for PciPassthrough<'_> {
    fn passes(&self, id: NodeIndex, mappings: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(self.check(id, mappings).is_ok())
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        let host = self.fleet.host(id);
        let Err(now) = self.check(id, None) else { return Reason::for_now(Cause::OfferedDevicesNotFree) };
        match pci::all_devices(host).map(|all| (all, pci::supports(all, self.requests, Some(or_any_candidate(None))))) {
            Some((all, Err(always))) => Reason { permanent: true, ..self.reason(always, all) },
            Some((all, Ok(()))) => self.reason(now, all),
            None => self.reason(now, &host.node.pci_pools),
        }
    }

    fn reads_mappings(&self) -> bool {
        self.reads_mappings
    }
}
