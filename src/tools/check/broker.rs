//! Whether RabbitMQ would let a worker serve and notify.

use uuid::Uuid;

use crate::config::Reading;
use crate::model::{Finding, Severity};
use crate::rpc::{self, Agreement, BrokerOptions, Preflight, PreflightError, Purpose};
use crate::wire::TOPIC;

const BROKER: &str = "RabbitMQ";
const NOTIFICATIONS: &str = "notifications";

pub async fn serving(reading: &Reading) -> Vec<Finding> {
    let (Some(options), Some(server)) = (&reading.broker, &reading.server) else { return Vec::new() };
    let with_peers = reading.setup.as_ref().is_some_and(|setup| setup.wants_peers());
    let Preflight { failed_nodes, consumers, errors, peers_error, retry_errors } =
        rpc::preflight(options, Purpose::Serve { server, with_peers }).await;
    let (vhost, exchange) = (&options.vhost, &options.control_exchange);
    let names = format!("`{exchange}`, `{TOPIC}*` and `novasched*`");
    let rights = format!("let the user configure, write and read {names}, and write `amq.default`, in {vhost:?}");
    let mut findings: Vec<_> = errors.into_iter().map(|error| problem(BROKER, error, &rights)).collect();
    if findings.is_empty() {
        let state = match consumers {
            None => "does not exist yet, and a worker will make it".into(),
            Some(1) => "has 1 consumer".into(),
            Some(consumers) => format!("has {consumers} consumers"),
        };
        findings
            .push(Finding::ok(BROKER, format!("we may consume and reply in {vhost:?}; the queue `{TOPIC}` {state}")));
    }
    let alone = |why| Finding::warning(BROKER, format!("workers cannot tell each other of their claims: {why}"));
    findings.extend(peers_error.map(|why| alone(why).fixed_by(&rights)));
    findings.extend(retry_errors.into_iter().map(|error| {
        let finding = problem(BROKER, error, &rights);
        let detail = format!("the calls of a worker that is killed could be lost: {}", finding.detail);
        Finding { severity: Severity::Warning, detail, ..finding }
    }));
    let unusable = |why| Finding::warning(BROKER, why).fixed_by("start that node, or take it out of transport_url");
    findings.extend(failed_nodes.into_iter().map(unusable));
    findings
}

pub async fn other_ledger(reading: &Reading, ledger: Uuid) -> Option<Finding> {
    let options = reading.broker.as_ref()?;
    rpc::others_disagree(options, TOPIC, &Agreement::on_ledger(options, TOPIC, ledger)).await.then(|| {
        Finding::problem("ledger", "the workers on this broker use another ledger, so this one would not start")
            .fixed_by("give all workers one ledger, or give each fleet a virtual host of its own")
    })
}

/// A worker serves even if its notifications are lost, but it does not start on a certificate that it cannot load.
pub async fn notifying(reading: &Reading) -> Vec<Finding> {
    let (Some(notifier), Some(worker)) = (&reading.notifier, &reading.worker) else { return Vec::new() };
    let Some(options @ BrokerOptions { vhost, control_exchange, .. }) = &notifier.broker else { return Vec::new() };
    let legacy = notifier.topics.iter().filter(|_| worker.sends_legacy_notifications);
    let topics: Vec<_> = legacy.chain(&worker.versioned_topics).cloned().collect();
    let queues: Vec<_> = topics.iter().map(|topic| format!("`{topic}.info`")).collect();
    let rights =
        format!("let the user configure and write `{control_exchange}` and {} in {vhost:?}", queues.join(", "));
    let finding = |error| {
        let severity = if matches!(error, PreflightError::Tls(_)) { Severity::Problem } else { Severity::Warning };
        Finding { severity, ..problem(NOTIFICATIONS, error, &rights) }
    };
    rpc::preflight(options, Purpose::Notify { topics: &topics }).await.errors.into_iter().map(finding).collect()
}

fn problem(subject: &str, error: PreflightError, rights: &str) -> Finding {
    let (why, fix) = match error {
        PreflightError::Tls(why) => (why, "correct ssl_ca_file, ssl_cert_file or ssl_key_file"),
        PreflightError::Connection(why) => {
            (why, "start RabbitMQ, or correct the address, account and virtual host in transport_url")
        }
        PreflightError::Permission(why) => (why, rights),
        PreflightError::Mismatch(why) => (
            why,
            "give [oslo_messaging_rabbit] the same queue options as Nova's other services have, \
             or delete the queue if it is left from older ones",
        ),
        PreflightError::Refusal(why) if why.contains("transient_nonexcl_queues") => (why, rpc::DURABLE_QUEUES_ADVICE),
        PreflightError::Refusal(why) => (why, "see RabbitMQ's log, its alarms and the virtual host's limits"),
    };
    Finding::problem(subject, why).fixed_by(fix)
}
