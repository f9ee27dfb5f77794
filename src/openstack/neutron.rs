//! What a request's ports and networks need of a host.

use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use url::Url;
use uuid::Uuid;

use super::Auth;
use super::http::{self, HttpError, HttpErrorKind, Reply};
use super::keystone::{Session, with_request_id};
use super::placement::Placement;
use crate::model::{Caller, Fault, NetworkNeeds, Request};

const NEUTRON: &str = "Neutron";
const ATTEMPTS: u32 = 3;
/// Ends a list whose pages link to each other in a ring.
const MOST_PAGES: usize = 1000;

pub struct Neutron {
    pub session: Session,
    pub service_user: Option<Session>,
    pub routed_networks: bool,
}

#[derive(Deserialize)]
struct Port {
    network_id: Option<String>,
    #[serde(default)]
    fixed_ips: Vec<FixedIp>,
    #[serde(rename = "binding:vnic_type")]
    vnic_type: Option<String>,
}

#[derive(Deserialize)]
struct FixedIp {
    subnet_id: String,
}

#[derive(Deserialize)]
struct Subnet {
    /// Absent where Neutron lacks the segment extension.
    segment_id: Option<Uuid>,
}

#[derive(Deserialize)]
struct Answer {
    port: Option<Port>,
    subnet: Option<Subnet>,
    subnets: Option<Vec<Subnet>>,
    #[serde(default)]
    subnets_links: Vec<Link>,
}

#[derive(Deserialize)]
struct Link {
    rel: String,
    href: String,
}

/// One request's look-ups.
struct Lookup<'a> {
    neutron: &'a Neutron,
    placement: &'a Placement,
    caller: &'a Caller,
}

impl Neutron {
    pub async fn needs(
        &self,
        request: &Request,
        placement: &Placement,
        caller: &Caller,
    ) -> Result<NetworkNeeds, Fault> {
        let lookup = Lookup { neutron: self, placement, caller };
        let mut needs = NetworkNeeds::default();
        for network in &request.networks {
            let mut network_id = network.network_id.clone();
            let mut subnet_id = None;
            if let Some(id) = network.port_id.as_deref().filter(|id| !id.is_empty()) {
                let port = lookup.port(id).await?;
                needs.remote_managed_port |= port.vnic_type.as_deref() == Some("remote-managed");
                network_id = port.network_id;
                subnet_id = port.fixed_ips.into_iter().next().map(|ip| ip.subnet_id);
            }
            // Nova's API puts these two words where it has no network's id.
            let network_id = network_id.filter(|id| !matches!(id.as_str(), "" | "auto" | "none"));
            let aggregates = match (subnet_id, network_id) {
                (Some(id), _) if self.routed_networks => {
                    lookup.aggregates("subnet", &id, &["subnets", &id], &[]).await?
                }
                (None, Some(id)) if self.routed_networks => {
                    let query = [("network_id", id.as_str()), ("fields", "segment_id")];
                    lookup.aggregates("network", &id, &["subnets"], &query).await?
                }
                _ => Vec::new(),
            };
            if !aggregates.is_empty() {
                needs.segment_aggregates.push(aggregates);
            }
        }
        Ok(needs)
    }
}

impl Lookup<'_> {
    async fn port(&self, id: &str) -> Result<Port, Fault> {
        let as_service = self.caller.token.is_none();
        if as_service && !self.caller.is_admin {
            return Err(Fault::nova("Unauthorized", "Not authorized."));
        }
        let reply = self.get(&["ports", id], &[], as_service).await?;
        match reply.status {
            StatusCode::OK => reply.json::<Answer>()?.port.ok_or_else(|| reply.unexpected().into()),
            StatusCode::NOT_FOUND => Err(Fault::nova("PortNotFound", format!("Port id {id} could not be found."))),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if as_service => Err(refused_us(&reply)),
            StatusCode::UNAUTHORIZED if self.caller.is_admin => Err(credentials_invalid()),
            StatusCode::UNAUTHORIZED => Err(Fault::nova("Unauthorized", "Not authorized.")),
            StatusCode::FORBIDDEN => Err(Fault::nova("Forbidden", "Forbidden")),
            status if is_outage(status) => Err(reply.unexpected().into()),
            status => Err(Fault::nova("NovaException", format!("Failed to access port {id}: {status}"))),
        }
    }

    /// The aggregates of the segments of the subnets at `path`; none if the network is not routed.
    async fn aggregates(
        &self,
        kind: &str,
        id: &str,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Vec<Uuid>, Fault> {
        let not_found = || Fault::NoValidHost(format!("Scheduling failed: Aggregates not found for the {kind} {id}"));
        let subnets = self.subnets(path, query).await?.ok_or_else(not_found)?;
        let mut aggregates = Vec::new();
        for segment in subnets.into_iter().filter_map(|subnet| subnet.segment_id) {
            let of_segment = self.placement.aggregates_of(segment, self.caller).await?;
            if of_segment.is_empty() {
                return Err(not_found());
            }
            aggregates.extend(of_segment);
        }
        aggregates.sort_unstable();
        aggregates.dedup();
        Ok(aggregates)
    }

    /// Reads every page. `None` if Neutron has no such subnet or network.
    async fn subnets(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<Vec<Subnet>>, Fault> {
        let mut subnets = Vec::new();
        let mut reply = self.get(path, query, true).await?;
        for _ in 0..MOST_PAGES {
            let answer: Answer = match reply.status {
                StatusCode::OK => reply.json()?,
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => return Err(refused_us(&reply)),
                status if is_outage(status) => return Err(reply.unexpected().into()),
                _ => return Ok(None),
            };
            let page = answer.subnets.or(answer.subnet.map(|subnet| vec![subnet]));
            subnets.extend(page.ok_or_else(|| reply.unexpected())?);
            let Some(next) = answer.subnets_links.iter().find(|link| link.rel == "next") else {
                return Ok(Some(subnets));
            };
            // Only the link's query is used. Behind a proxy its address is often wrong, and it would get our token.
            let (_, query) = next.href.split_once('?').ok_or_else(|| reply.unexpected())?;
            let pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
            let query: Vec<_> = pairs.iter().map(|(key, value)| (&**key, &**value)).collect();
            reply = self.get(path, &query, true).await?;
        }
        Err(Fault::Internal(format!("Neutron lists a network's subnets on over {MOST_PAGES} pages")))
    }

    async fn get(&self, path: &[&str], query: &[(&str, &str)], as_service: bool) -> Result<Reply, HttpError> {
        let mut attempts = 1;
        loop {
            match self.get_once(path, query, as_service).await {
                Err(error)
                    if attempts < ATTEMPTS
                        && matches!(error.kind, HttpErrorKind::Unreachable | HttpErrorKind::Lost) =>
                {
                    tokio::time::sleep(Duration::from_millis(100) * attempts).await;
                    attempts += 1;
                }
                outcome => return outcome,
            }
        }
    }

    async fn get_once(&self, path: &[&str], query: &[(&str, &str)], as_service: bool) -> Result<Reply, HttpError> {
        let session = &self.neutron.session;
        let build = |endpoint: &Url| {
            let request = session.client.get(http::join(&http::versioned(endpoint, "v2.0"), path)).query(query);
            with_request_id(request.timeout(session.options.timeout.unwrap_or(http::PATIENCE)), Some(self.caller))
        };
        let Some(token) = self.caller.token.as_ref().filter(|_| !as_service) else {
            return session.send(NEUTRON, build).await;
        };
        let token = http::secret_header(token)
            .ok_or_else(|| HttpErrorKind::Misconfigured.because("the caller's token is malformed"))?;
        let request = build(&self.endpoint().await?).header("X-Auth-Token", token);
        let Some(service_user) = &self.neutron.service_user else { return http::exchange(NEUTRON, request).await };
        let again = request.try_clone();
        let service_token = service_user.token().await?;
        let reply = http::exchange(NEUTRON, request.header("X-Service-Token", service_token.header.clone())).await?;
        let Some(request) = again.filter(|_| reply.status == StatusCode::UNAUTHORIZED) else { return Ok(reply) };
        service_user.forget(&service_token);
        http::exchange(NEUTRON, request.header("X-Service-Token", service_user.token().await?.header.clone())).await
    }

    /// Nova takes this from the catalog in the caller's message. An address from a message is never used here.
    async fn endpoint(&self) -> Result<Url, HttpError> {
        let own = &self.neutron.session;
        if let Some(url) = &own.options.endpoint_override {
            return Ok(url.clone());
        }
        let session = match own.options.auth {
            None | Some(Auth::Unusable { .. }) => self.placement.session(),
            Some(_) => own,
        };
        session.token().await?.endpoint(&own.options)
    }
}

fn is_outage(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

fn refused_us(reply: &Reply) -> Fault {
    Fault::Internal(format!("Neutron answered {} to the credentials in [neutron]", reply.status))
}

fn credentials_invalid() -> Fault {
    Fault::nova(
        "NeutronAdminCredentialConfigurationInvalid",
        "Networking client is experiencing an unauthorized exception.",
    )
}
