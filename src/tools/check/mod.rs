//! Whether a worker would start and work with this configuration.

mod fleet;

use serde::Serialize;

use crate::backend::{Access, CloudFile, Setup};
use crate::catalog::parse_aliases;
use crate::config::oslo::{Conf, ConfError};
use crate::config::worker::{WorkerOptions, http_address};
use crate::model::Finding;
use crate::observe::logging::LogOptions;
use crate::openstack;
use crate::rpc::{self, BrokerOptions, NotifierOptions, Rehearsal, ServerOptions, Stumble};
use crate::worker::TOPIC;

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
pub async fn check(conf: &Conf, cloud_file: Option<CloudFile>, broker: Result<BrokerOptions, ConfError>) -> Checkup {
    let setup = Setup::read(conf, cloud_file);
    let mut findings = configuration(conf, &setup, &broker);
    let of_broker = async {
        let Ok(options) = &broker else { return Vec::new() };
        describe_broker(options, rpc::rehearse(options, TOPIC).await)
    };
    let of_cloud = async {
        let Ok(setup) = &setup else { return Checkup::default() };
        cloud(setup).await
    };
    let (of_broker, of_cloud) = tokio::join!(of_broker, of_cloud);
    findings.extend(of_broker.into_iter().chain(of_cloud.findings));
    Checkup { mode: of_cloud.mode, findings }
}

fn configuration(
    conf: &Conf,
    setup: &Result<Setup, ConfError>,
    broker: &Result<BrokerOptions, ConfError>,
) -> Vec<Finding> {
    fn error<T>(read: &Result<T, ConfError>) -> Option<String> {
        read.as_ref().err().map(ToString::to_string)
    }
    let mut errors: Vec<String> = Vec::new();
    for found in [
        error(setup),
        error(broker),
        error(&WorkerOptions::from_conf(conf)),
        error(&ServerOptions::from_conf(conf, TOPIC)),
        error(&LogOptions::from_conf(conf, None, None)),
        error(&http_address(conf)),
        error(&conf.section("novasched").boolean("strict_file_permissions")),
        broker.as_ref().ok().and_then(|broker| error(&NotifierOptions::from_conf(conf, broker))),
    ] {
        errors.extend(found.filter(|found| !errors.contains(found)));
    }
    let mut findings: Vec<_> = errors.iter().map(|error| Finding::problem(CONFIGURATION, error)).collect();
    let is_strict = conf.section("novasched").boolean("strict_file_permissions") == Ok(Some(true));
    let exposures = conf.files().iter().flat_map(|file| file.exposures());
    let exposed = if is_strict { Finding::problem } else { Finding::warning };
    findings.extend(exposures.map(|exposure| exposed(CONFIGURATION, exposure)));
    let cloud = setup.as_ref().ok().and_then(Setup::cloud_options);
    let bad_alias = cloud.and_then(|cloud| parse_aliases(&cloud.pci_aliases).err());
    findings.extend(bad_alias.map(|fault| Finding::warning(CONFIGURATION, fault)));
    if findings.is_empty() {
        findings.push(Finding::ok(CONFIGURATION, "every option is understood"));
    }
    findings
}

fn describe_broker(options: &BrokerOptions, rehearsal: Result<Rehearsal, Stumble>) -> Vec<Finding> {
    let (vhost, exchange) = (&options.vhost, &options.control_exchange);
    let problem = |detail, fix: &str| vec![Finding::problem(BROKER, detail).fixed_by(fix)];
    let Rehearsal { failed_nodes, consumers } = match rehearsal {
        Ok(rehearsal) => rehearsal,
        Err(Stumble::Connection(why)) => {
            return problem(why, "start RabbitMQ, or correct the address, account and virtual host in transport_url");
        }
        Err(Stumble::Permission(why)) => {
            let names = format!("`{exchange}`, `{TOPIC}*` and `novasched*`");
            let fix = format!("let the user configure, write and read {names}, and write `amq.default`, in {vhost:?}");
            return problem(why, &fix);
        }
        Err(Stumble::Mismatch(why)) => {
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
        Some(options) => openstack::audit(options).await,
        None => Vec::new(),
    };
    let (backend, scheduler) = match setup.open(Access::ReadOnly).await {
        Ok(opened) => opened,
        Err(error) => {
            if !findings.iter().any(Finding::is_problem) {
                findings.push(Finding::problem("cloud", error));
            }
            return Checkup { mode: None, findings };
        }
    };
    let (fleet, mirrored) = (scheduler.fleet().clone(), scheduler.source().mirrors_providers());
    findings.extend(fleet::examine(&fleet, scheduler.policy(), mirrored, chrono::Utc::now()));
    Checkup { mode: Some(backend.mode()), findings }
}
