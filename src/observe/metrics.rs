//! Prometheus metrics.

use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Running;
use super::audit::OutcomeKind;
use super::free_capacity::FreeCapacity;
use crate::model::Report;
use crate::scheduler::{FleetCounts, Outcome, Timings};
use crate::standalone::Warnings;

/// A cause can quote a flavor's text, so only this many different ones get a series.
const MOST_CAUSES: usize = 200;
const LONGEST_LABEL: usize = 100;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    decisions: Family<Labels<1>, Counter>,
    refusals: Family<Labels<2>, Counter>,
    causes: Mutex<HashSet<String>>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    plugin_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    audited: Family<Labels<1>, Counter>,
    conflicts: Counter,
    inherited: Counter,
    pub rejected_messages: Counter,
    pub answers_in_doubt: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let histogram = || Histogram::new(exponential_buckets(0.000_25, 2.0, 18));
        let metrics = Self {
            decisions: Family::default(),
            refusals: Family::default(),
            causes: Mutex::default(),
            seconds: Family::new_with_constructor(histogram),
            plugin_seconds: Family::new_with_constructor(histogram),
            audited: Family::default(),
            conflicts: Counter::default(),
            inherited: Counter::default(),
            rejected_messages: Counter::default(),
            answers_in_doubt: Counter::default(),
        };
        // A series that starts at zero lets an alert see its first increase.
        for kind in OutcomeKind::ALL {
            metrics.decisions.get_or_create(&[("outcome", kind.name().into())]).inc_by(0);
        }
        metrics
    }

    pub fn record(&self, outcome: &Outcome, took: Duration) {
        let kind = OutcomeKind::of(outcome);
        self.decisions.get_or_create(&[("outcome", kind.name().into())]).inc();
        self.inherited.inc_by(outcome.is_inherited.into());
        if kind == OutcomeKind::Refused && !outcome.is_inherited {
            self.refusals.get_or_create(&self.refusal_labels(&outcome.report)).inc();
        }
        for time in &outcome.report.plugins {
            self.plugin_seconds.get_or_create(&[("plugin", label(&time.name))]).observe(time.milliseconds / 1000.0);
        }
        for audit in &outcome.report.audits {
            self.audited.get_or_create(&[("filter", label(&audit.name))]).inc_by(audit.hosts as u64);
        }
        self.conflicts.inc_by(outcome.conflicts.into());
        let Timings { decide, ask, verify, claim, refresh } = outcome.timings;
        let phases = [
            ("total", took),
            ("decide", decide),
            ("ask", ask),
            ("verify", verify),
            ("claim", claim),
            ("refresh", refresh),
        ];
        for (phase, time) in phases.into_iter().filter(|(_, time)| !time.is_zero()) {
            self.seconds.get_or_create(&[("phase", phase.into())]).observe(time.as_secs_f64());
        }
    }

    /// In the OpenMetrics text format. A worker that is still starting is not running yet.
    pub fn render(
        &self,
        is_ready: bool,
        running: Option<&Running>,
        warnings: &Warnings,
        free_capacity: &FreeCapacity,
    ) -> String {
        let mut registry = Registry::with_prefix("novasched");
        registry.register("decisions", "Requests by outcome", self.decisions.clone());
        registry.register(
            "refusals",
            "Refusals by the step that removed the last hosts, and why",
            self.refusals.clone(),
        );
        registry.register("request_seconds", "The time that requests spent in each phase", self.seconds.clone());
        registry.register("audited_hosts", "Hosts that filters in audit mode would have removed", self.audited.clone());
        registry.register("plugin_seconds", "The time that requests spent in each plugin", self.plugin_seconds.clone());
        registry.register("claim_conflicts", "Claims that lost a race and were decided again", self.conflicts.clone());
        registry.register("inherited_answers", "Repeated calls that got their earlier answer", self.inherited.clone());
        registry.register("rejected_messages", "Messages that were not understood", self.rejected_messages.clone());
        registry.register("answers_in_doubt", "Answers that the broker never confirmed", self.answers_in_doubt.clone());
        let [free, capacity] = [(); 2].map(|()| Family::<Labels<2>, Gauge>::default());
        for (zone, classes) in free_capacity {
            for (class, sums) in classes {
                let labels = [("zone", zone.to_string()), ("resource_class", label(class))];
                free.get_or_create(&labels).set(sums[0]);
                capacity.get_or_create(&labels).set(sums[1]);
            }
        }
        registry.register("free_capacity", "What is not allocated on the hosts that are in service", free);
        registry.register("capacity", "What can be allocated on the hosts that are in service", capacity);
        let mut gauge = |name, help, value: f64| registry.register(name, help, ConstGauge::new(value));
        gauge("ready", "1 while the worker is consuming and the services that it needs answer", f64::from(is_ready));
        if let Some(Running { scheduler, has_others, backend, .. }) = running {
            let has_failed = f64::from(warnings.failed_reload.is_some());
            gauge("reload_failed", "1 if the cloud file or the rules could not be read again", has_failed);
            if backend.standalone().is_some() {
                gauge(
                    "workers_with_other_cloud_file",
                    "Workers whose cloud file differs from this one's",
                    warnings.other_files.len() as f64,
                );
            }
            let acks_first = *has_others.borrow() == Some(true);
            gauge("acknowledges_first", "1 while killing the worker would lose its calls", f64::from(acks_first));
            let age = scheduler.staleness().map_or(f64::INFINITY, |age| age.as_secs_f64());
            gauge("snapshot_age_seconds", "The time since the last successful refresh began", age);
            gauge("undos_waiting", "Instances whose claim is still to be undone", scheduler.undos_waiting() as f64);
            let FleetCounts { nodes, cells_down, claims_in_flight, .. } = scheduler.counts();
            gauge("cells_down", "Cells whose database does not answer", cells_down as f64);
            gauge("nodes", "Compute nodes in the fleet", nodes as f64);
            gauge("claims_in_flight", "Claims that no compute has reported yet", claims_in_flight as f64);
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    fn refusal_labels(&self, report: &Report) -> Labels<2> {
        let main = report.main_cause.as_ref();
        let mut cause = main.map(|main| label(&main.cause.to_string())).unwrap_or_default();
        let mut causes = self.causes.lock();
        if causes.len() < MOST_CAUSES {
            causes.insert(cause.clone());
        } else if !causes.contains(&cause) {
            cause = "other".into();
        }
        [("step", label(main.map_or("Request", |main| main.step.name()))), ("cause", cause)]
    }
}

/// For text that a tenant can choose.
fn label(text: &str) -> String {
    let is_safe = |c: &char| (c.is_ascii_graphic() || *c == ' ') && !matches!(c, '"' | '\\');
    text.chars().filter(is_safe).take(LONGEST_LABEL).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cause, Fault, MainCause, StepKind};

    #[test]
    fn a_tenant_can_neither_forge_a_series_nor_make_them_without_end() {
        let metrics = Metrics::new();
        for number in 0..3 * MOST_CAUSES {
            let cause = Cause::MissingTrait(format!("{number}\"}} 1\nforged{{a=\"\\").into());
            let mut outcome = Outcome::from(Fault::no_candidates());
            std::sync::Arc::make_mut(&mut outcome.report).main_cause =
                Some(MainCause { step: StepKind::Placement, cause, zone: None });
            metrics.record(&outcome, Duration::from_millis(1));
        }
        let text = metrics.render(true, None, &Warnings::default(), &FreeCapacity::new());
        let series: Vec<&str> = text.lines().filter(|line| line.starts_with("novasched_refusals_total")).collect();
        assert_eq!(series.len(), MOST_CAUSES + 1);
        assert!(series.contains(&r#"novasched_refusals_total{step="Placement",cause="other"} 400"#));
        assert!(series.iter().all(|line| line.matches('"').count() == 4) && !text.contains("\nforged"));
    }
}
