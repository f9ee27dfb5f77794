//! Nova's weighers. Each gives every surviving host a raw figure, which is scaled to 0..=1 over all the survivors,
//! multiplied, and added to the host's weight.

mod build_failure;
mod cpu;
mod cross_cell;
mod disk;
mod hypervisor_version;
mod image_properties;
mod io_ops;
mod metrics;
mod multiplier;
mod num_instances;
mod pci;
mod ram;
mod scale;
mod server_group_soft_affinity;
mod server_group_soft_anti_affinity;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::multiplier::LARGEST_FACTOR;
use self::multiplier::{Multiplier, Overrides};
use self::scale::Scale;
use super::{Policy, RuleContext};
use crate::fleet::NodeIndex;
use crate::model::{Fault, Score};

/// What a weigher is asked about.
struct Weighing<'a> {
    context: RuleContext<'a>,
    policy: &'a Policy,
    survivors: &'a [NodeIndex],
    multiplier: &'a Multiplier<'a>,
}

/// Puts one raw figure per survivor into the empty list. `None` if every host would score nothing.
type Measure = fn(&Weighing<'_>, &mut Vec<f64>) -> Result<Option<Scale>, Fault>;

/// A row of [`ALL`].
pub struct WeigherKind {
    /// The Python class.
    pub name: &'static str,
    /// The Python module, under `nova.scheduler.weights`.
    module: &'static str,
    /// The aggregate metadata key of its multiplier. But for the metrics weigher, also its option's name.
    pub key: &'static str,
    pub default_multiplier: f64,
    /// The first release that has it.
    since: u32,
    measure: Measure,
}

impl PartialEq for WeigherKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for WeigherKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

const fn row(
    name: &'static str,
    module: &'static str,
    key: &'static str,
    default: f64,
    measure: Measure,
) -> WeigherKind {
    WeigherKind { name, module, key, default_multiplier: default, since: 0, measure }
}

impl WeigherKind {
    /// What `weight_classes` calls it.
    pub fn path(&self) -> String {
        format!("nova.scheduler.weights.{}.{}", self.module, self.name)
    }

    const fn since(self, release: u32) -> Self {
        Self { since: release, ..self }
    }
}

/// Every weigher. Nova adds them up in the order in which its directory lists them, which moves only the last bit.
#[rustfmt::skip]
pub static ALL: &[WeigherKind] = &[
    row("ServerGroupSoftAffinityWeigher", "affinity", "soft_affinity_weight_multiplier", 1.0,
        server_group_soft_affinity::measure),
    row("ServerGroupSoftAntiAffinityWeigher", "affinity", "soft_anti_affinity_weight_multiplier", 1.0,
        server_group_soft_anti_affinity::measure),
    row("BuildFailureWeigher", "compute", "build_failure_weight_multiplier", 1e6, build_failure::measure),
    row("CPUWeigher", "cpu", "cpu_weight_multiplier", 1.0, cpu::measure),
    row("CrossCellWeigher", "cross_cell", "cross_cell_move_weight_multiplier", 1e6, cross_cell::measure),
    row("DiskWeigher", "disk", "disk_weight_multiplier", 1.0, disk::measure),
    row("HypervisorVersionWeigher", "hypervisor_version", "hypervisor_version_weight_multiplier", 1.0,
        hypervisor_version::measure).since(28),
    row("ImagePropertiesWeigher", "image_props", "image_props_weight_multiplier", 0.0,
        image_properties::measure).since(31),
    row("IoOpsWeigher", "io_ops", "io_ops_weight_multiplier", -1.0, io_ops::measure),
    row("MetricsWeigher", "metrics", "metrics_weight_multiplier", 1.0, metrics::measure),
    row("NumInstancesWeigher", "num_instances", "num_instances_weight_multiplier", 0.0,
        num_instances::measure).since(28),
    row("PCIWeigher", "pci", "pci_weight_multiplier", 1.0, pci::measure),
    row("RAMWeigher", "ram", "ram_weight_multiplier", 1.0, ram::measure),
];

/// The scales of the weighers that had a say in one weighing.
#[derive(Default)]
pub struct Scales(Vec<(&'static WeigherKind, Scale)>);

/// The weight of each survivor, all of them finite, and the scales that they were measured on.
pub fn weigh(context: RuleContext<'_>, policy: &Policy, survivors: &[NodeIndex]) -> Result<(Vec<f64>, Scales), Fault> {
    let (mut weights, mut scales) = (vec![0.0; survivors.len()], Scales::default());
    // Nova does not weigh a lone host, so not even a missing metric is a fault then.
    if survivors.len() < 2 {
        return Ok((weights, scales));
    }
    let overrides = Overrides::of(context.fleet);
    let mut figures = Vec::with_capacity(survivors.len());
    for &kind in policy.weighers.iter().filter(|kind| kind.since <= context.fleet.versions().release) {
        let multiplier = overrides.multiplier(kind.key, policy.multiplier(kind));
        figures.clear();
        let scale = (kind.measure)(&Weighing { context, policy, survivors, multiplier: &multiplier }, &mut figures)?;
        let Some(scale) = scale.filter(|_| !multiplier.is_zero()) else { continue };
        match multiplier.uniform() {
            Some(factor) => {
                for (weight, &figure) in weights.iter_mut().zip(&figures) {
                    *weight += scale.score(figure, factor);
                }
            }
            None => {
                for ((weight, &figure), &id) in weights.iter_mut().zip(&figures).zip(survivors) {
                    *weight += scale.score(figure, multiplier.of(id));
                }
            }
        }
        scales.0.push((kind, scale));
    }
    Ok((weights, scales))
}

impl Scales {
    /// For some of the survivors, the scores that add up to their weights. Costs nothing for the other survivors.
    pub fn scores(
        &self,
        context: RuleContext<'_>,
        policy: &Policy,
        hosts: &[NodeIndex],
    ) -> Result<Vec<Vec<Score>>, Fault> {
        let overrides = Overrides::of(context.fleet);
        let mut scores = vec![Vec::new(); hosts.len()];
        for (kind, scale) in &self.0 {
            let multiplier = overrides.multiplier(kind.key, policy.multiplier(kind));
            let mut figures = Vec::new();
            (kind.measure)(&Weighing { context, policy, survivors: hosts, multiplier: &multiplier }, &mut figures)?;
            for ((scores, figure), &id) in scores.iter_mut().zip(figures).zip(hosts) {
                // Adding zero turns -0 into 0.
                scores.push(Score { weigher: kind.name, score: scale.score(figure, multiplier.of(id)) + 0.0 });
            }
        }
        Ok(scores)
    }
}
