//! Whether a worker would start and work with this configuration.

mod broker;
mod files;
mod fleet;
mod plugins;

use serde::Serialize;
use uuid::Uuid;

use super::mappings::Unmapped;
use crate::backend::{Access, Backend};
use crate::catalog::parse_aliases;
use crate::config::oslo::ConfError;
use crate::config::unknown::Unknown;
use crate::config::{Reading, Target};
use crate::engine::filters::demands;
use crate::model::Finding;
use crate::openstack::{self, Auth, CloudOptions};

const CONFIGURATION: &str = "configuration";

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
pub async fn check(reading: &Reading, unknown: &Unknown) -> Checkup {
    // The ledger is tried before SQLite opens it, since closing a file drops the process's locks on it.
    let mut findings = [configuration(reading, unknown), files::examine(reading)].concat();
    // One after the other, since the broker may ration connections and queues.
    let of_brokers = async { [broker::serving(reading).await, broker::notifying(reading).await].concat() };
    let mut ledger = None;
    let (of_brokers, of_cloud) = tokio::join!(of_brokers, cloud(reading, &mut ledger));
    let is_broker_fine = !of_brokers.iter().any(Finding::is_problem);
    findings.extend(of_brokers.into_iter().chain(of_cloud.findings));
    if let Some(ledger) = ledger.filter(|_| is_broker_fine) {
        findings.extend(broker::other_ledger(reading, ledger).await);
    }
    Checkup { mode: of_cloud.mode, findings }
}

fn configuration(reading: &Reading, unknown: &Unknown) -> Vec<Finding> {
    let mut findings: Vec<_> = reading.errors.iter().map(|error| Finding::problem(CONFIGURATION, error)).collect();
    let exposed = if reading.is_strict { Finding::problem } else { Finding::warning };
    findings.extend(reading.exposures.iter().map(|exposure| exposed(CONFIGURATION, exposure)));
    findings.extend(reading.warnings.iter().chain(&unknown.misspelt).map(|it| Finding::warning(CONFIGURATION, it)));
    if !unknown.others.is_empty() {
        let names: Vec<_> = unknown.others.iter().map(String::as_str).collect();
        let detail = format!("unknown to novasched and to Nova 34, and so ignored: {}", names.join(", "));
        findings.push(Finding::warning(CONFIGURATION, detail));
    }
    if let Some(cloud) = cloud_options(reading) {
        findings.extend(parse_aliases(&cloud.pci_aliases).err().map(|fault| Finding::warning(CONFIGURATION, fault)));
        for service in cloud.service_user.iter().chain([&cloud.neutron]) {
            if let Some(Auth::Unusable { why }) = &service.auth {
                findings.push(Finding::warning(CONFIGURATION, format!("{why}; requests that need Neutron will fail")));
            }
        }
    }
    if findings.is_empty() {
        let scope = if unknown.has_other_sections { ", in the sections that a scheduler reads" } else { "" };
        findings.push(Finding::ok(CONFIGURATION, format!("every option is understood{scope}")));
    }
    findings
}

fn cloud_options(reading: &Reading) -> Option<&CloudOptions> {
    reading.target.as_ref().and_then(Target::cloud_options)
}

/// `ledger` gets a standalone ledger's identity.
async fn cloud(reading: &Reading, ledger: &mut Option<Uuid>) -> Checkup {
    let mut findings = match cloud_options(reading) {
        Some(options) => openstack::preflight(options).await,
        None => Vec::new(),
    };
    let Some(setup) = &reading.setup else { return Checkup { mode: None, findings } };
    let policy = setup.load_policy();
    findings.extend(plugins::examine(setup, &policy));
    let Ok(policy) = policy else { return Checkup { mode: None, findings } };
    let (backend, scheduler) = match Backend::open_with(setup, policy, Access::ReadOnly).await {
        Ok(opened) => opened,
        Err(error) => {
            if !findings.iter().any(Finding::is_problem) {
                findings.push(Finding::problem("cloud", error));
            }
            return Checkup { mode: None, findings };
        }
    };
    let (fleet, mirrored) = (scheduler.snapshot().await, scheduler.source().mirrors_providers());
    let (policy, now) = (scheduler.policy(), chrono::Utc::now());
    if fleet.hosts().is_empty() && !backend.follows_nova() {
        let fix = "list some in a cloud file, or add them with `novasched report-host`";
        findings.push(Finding::warning("hosts", "the fleet has no hosts").fixed_by(fix));
    } else {
        findings.extend(fleet::examine(&fleet, policy, mirrored, now));
    }
    if let Some(standalone) = backend.standalone() {
        *ledger = Some(standalone.ledger_identity());
        let is_new =
            |ledger| Finding::ok("ledger", format!("there is none at {ledger} yet; the first worker creates it"));
        findings.extend(standalone.missing_ledger().map(is_new));
        let ignored = demands::unenforced_metadata(&fleet, |name| policy.has_filter_or_its_like(name));
        findings.extend(ignored.into_iter().map(|detail| Finding::warning("aggregates", detail)));
    }
    // A grant that is missing for this has been reported above.
    if let (Backend::OpenStack(cloud), Some(options)) = (&backend, setup.cloud_options())
        && let Ok(unmapped) = Unmapped::read(cloud, &fleet).await
    {
        findings.extend(fleet::unmapped(&fleet, &unmapped, options.discovery_interval.is_some(), policy, now));
    }
    Checkup { mode: Some(backend.mode()), findings }
}
