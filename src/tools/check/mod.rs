//! Whether a worker would start and work with this configuration.

mod fleet;

use serde::Serialize;

use crate::backend::{Access, Backend};
use crate::catalog::parse_aliases;
use crate::config::oslo::ConfError;
use crate::config::{Reading, Setup};
use crate::model::Finding;
use crate::openstack;
use crate::rpc::{self, BrokerOptions, Preflight, PreflightError};
use crate::wire::TOPIC;

const CONFIGURATION: &str = "configuration";
const BROKER: &str = "RabbitMQ";

#[derive(Debug, Default, Serialize)]
pub struct Checkup {
    /// `mirror`, `ask` or `standalone`; `None` if a problem keeps the cloud from being read.
    pub mode: Option<&'static str>,
    pub findings: Vec<Finding>,
}

impl From<ConfError> for Checkup {
    /// For files that cannot even be read.
    fn from(error: ConfError) -> Self {
        Self { mode: None, findings: vec![Finding::problem(CONFIGURATION, error)] }
    }
}

/// Goes on past a problem wherever it can, so that one run shows them all.
pub async fn check(reading: Reading) -> Checkup {
    let mut findings = configuration(&reading);
    let of_broker = async {
        let Some(options) = &reading.broker else { return Vec::new() };
        describe_broker(options, rpc::preflight(options, TOPIC).await)
    };
    let of_cloud = async {
        let Some(setup) = &reading.setup else { return Checkup::default() };
        cloud(setup).await
    };
    let (of_broker, of_cloud) = tokio::join!(of_broker, of_cloud);
    findings.extend(of_broker.into_iter().chain(of_cloud.findings));
    Checkup { mode: of_cloud.mode, findings }
}

fn configuration(reading: &Reading) -> Vec<Finding> {
    let mut findings: Vec<_> = reading.errors.iter().map(|error| Finding::problem(CONFIGURATION, error)).collect();
    let exposed = if reading.is_strict { Finding::problem } else { Finding::warning };
    findings.extend(reading.exposures.iter().map(|exposure| exposed(CONFIGURATION, exposure)));
    let cloud = reading.setup.as_ref().and_then(Setup::cloud_options);
    let bad_alias = cloud.and_then(|cloud| parse_aliases(&cloud.pci_aliases).err());
    findings.extend(bad_alias.map(|fault| Finding::warning(CONFIGURATION, fault)));
    if findings.is_empty() {
        findings.push(Finding::ok(CONFIGURATION, "every option is understood"));
    }
    findings
}

fn describe_broker(options: &BrokerOptions, preflight: Result<Preflight, PreflightError>) -> Vec<Finding> {
    let (vhost, exchange) = (&options.vhost, &options.control_exchange);
    let problem = |detail, fix: &str| vec![Finding::problem(BROKER, detail).fixed_by(fix)];
    let Preflight { failed_nodes, consumers } = match preflight {
        Ok(preflight) => preflight,
        Err(PreflightError::Connection(why)) => {
            return problem(why, "start RabbitMQ, or correct the address, account and virtual host in transport_url");
        }
        Err(PreflightError::Permission(why)) => {
            let names = format!("`{exchange}`, `{TOPIC}*` and `novasched*`");
            let fix = format!("let the user configure, write and read {names}, and write `amq.default`, in {vhost:?}");
            return problem(why, &fix);
        }
        Err(PreflightError::Mismatch(why)) => {
            return problem(why, "give [oslo_messaging_rabbit] the same queue options as Nova's other services have");
        }
    };
    let state = match consumers {
        None => format!("the queue `{TOPIC}` does not exist yet, and a worker will make it"),
        Some(consumers) => format!("the queue `{TOPIC}` has {consumers} consumers"),
    };
    let unusable = |why| Finding::warning(BROKER, why).fixed_by("start that node, or take it out of transport_url");
    let usable = Finding::ok(BROKER, format!("we may consume and reply in {vhost:?}; {state}"));
    [usable].into_iter().chain(failed_nodes.into_iter().map(unusable)).collect()
}

async fn cloud(setup: &Setup) -> Checkup {
    let mut findings = match setup.cloud_options() {
        Some(options) => openstack::preflight(options).await,
        None => Vec::new(),
    };
    let (backend, scheduler) = match Backend::open(setup, Access::ReadOnly).await {
        Ok(opened) => opened,
        Err(error) => {
            if !findings.iter().any(Finding::is_problem) {
                findings.push(Finding::problem("cloud", error));
            }
            return Checkup { mode: None, findings };
        }
    };
    let (fleet, mirrored) = (scheduler.snapshot().await, scheduler.source().mirrors_providers());
    findings.extend(fleet::examine(&fleet, scheduler.policy(), mirrored, chrono::Utc::now()));
    Checkup { mode: Some(backend.mode()), findings }
}
