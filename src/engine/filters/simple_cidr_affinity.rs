//! SimpleCIDRAffinityFilter: the host's address is in the network that `build_near_host_ip` and `cidr` give.

use std::net::IpAddr;

use super::support::faulty::Faulty;
use super::support::hints;
use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Fault, Mappings, Reason, Request, python};

struct NearAddress<'a> {
    fleet: &'a Fleet,
    network: Network,
}

struct Network {
    address: IpAddr,
    prefix: u32,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    match requested_network(context.request) {
        Ok(None) => Ok(None),
        Ok(Some(network)) => ready(NearAddress { fleet: context.fleet, network }),
        Err(faulty) => ready(faulty),
    }
}

fn requested_network(request: &Request) -> Result<Option<Network>, Faulty> {
    let Some(address) = hints::single(request, "build_near_host_ip")?.filter(|address| !address.is_empty()) else {
        return Ok(None);
    };
    let cidr = hints::single(request, "cidr")?.unwrap_or("/24");
    let message = "The scheduler hints build_near_host_ip and cidr must make a network, such as 192.0.2.1 and /24.";
    Network::parse(&format!("{address}{cidr}")).map(Some).ok_or_else(|| Faulty(message.into()))
}

impl Network {
    /// After the slash comes a length, a netmask or a host mask.
    fn parse(text: &str) -> Option<Self> {
        let (address, mask) = text.split_once('/').map_or((text, None), |(address, mask)| (address, Some(mask)));
        let address: IpAddr = address.parse().ok()?;
        let width = if address.is_ipv4() { 32 } else { 128 };
        let Some(mask) = mask else { return Some(Self { address, prefix: width }) };
        let prefix = match python::int(mask) {
            Some(length) => u32::try_from(length).ok().filter(|&length| length <= width)?,
            None => {
                let mask = leading_bits(mask.parse().ok().filter(|mask: &IpAddr| mask.is_ipv4() == address.is_ipv4())?);
                let zeros = mask.leading_zeros();
                if mask.leading_ones() == mask.count_ones() {
                    mask.count_ones()
                } else {
                    Some(zeros).filter(|zeros| zeros + mask.count_ones() == width)?
                }
            }
        };
        Some(Self { address, prefix })
    }

    fn contains(&self, other: IpAddr) -> bool {
        let shared_bits = (leading_bits(other) ^ leading_bits(self.address)).leading_zeros();
        other.is_ipv4() == self.address.is_ipv4() && shared_bits >= self.prefix
    }
}

/// The address, at the top of the word.
fn leading_bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl Filter for NearAddress<'_> {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(self.fleet.host(id).node.address.is_some_and(|address| self.network.contains(address)))
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        Reason::never(match self.fleet.host(id).node.address {
            Some(_) => Cause::OutsideNetwork { address: self.network.address, prefix: self.network.prefix },
            None => Cause::NoAddress,
        })
    }
}
