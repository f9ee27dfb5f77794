//! How to reach a cloud.

use std::time::Duration;

use secrecy::SecretString;
use url::Url;

use crate::database::url::Address;
use crate::tls::TlsOptions;

#[derive(Clone, Debug)]
pub struct CloudOptions {
    pub host: String,
    /// Zero turns heartbeats off.
    pub report_interval: Duration,
    pub service_down_time: Duration,
    /// `None` while host discovery is off.
    pub discovery_interval: Option<Duration>,
    /// Overrides the release that the service versions suggest.
    pub release: Option<u32>,
    pub ratios: RatioOptions,
    pub api_database: DatabaseOptions,
    /// Holds our `services` row, and gives the cells' databases their settings.
    pub main_database: DatabaseOptions,
    pub placement_database: Option<DatabaseOptions>,
    pub placement: ServiceOptions,
    pub neutron: ServiceOptions,
    /// Its token is sent to Neutron beside the user's, as `X-Service-Token`.
    pub service_user: Option<ServiceOptions>,
    /// `[pci] alias`, as written. Only the commands that make up requests read it.
    pub pci_aliases: Vec<String>,
}

/// The CPU, memory and disk ratios of a node that reports none. `None` leaves the release's default.
pub type RatioOptions = [Option<f64>; 3];

#[derive(Clone, Debug)]
pub struct DatabaseOptions {
    pub url: SecretString,
    pub parameters: SecretString,
    pub address: Address,
    pub wsrep_sync_wait: u32,
}

#[derive(Clone, Debug)]
pub struct ServiceOptions {
    /// The section of nova.conf, for messages.
    pub section: &'static str,
    pub auth: Option<Auth>,
    pub endpoint_override: Option<Url>,
    pub service_type: String,
    pub service_name: Option<String>,
    pub region: Option<String>,
    /// Most wanted first.
    pub interfaces: Vec<String>,
    pub tls: TlsOptions,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum Auth {
    /// `login` is the JSON body for Keystone's `POST /v3/auth/tokens`.
    Keystone {
        url: Url,
        login: SecretString,
    },
    Fixed {
        token: SecretString,
    },
    /// What is wrong with the credentials of a service that most requests do not need.
    Unusable {
        why: String,
    },
}

/// What the scheduling policy needs to have read.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub image_properties: bool,
    pub routed_networks: bool,
    /// How many instances each flavor has.
    pub flavors: bool,
    pub claim_timeout: Duration,
}
