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
mod options;
mod pci;
mod plugin;
mod ram;
mod rule;
mod scale;
mod server_group_soft_affinity;
mod server_group_soft_anti_affinity;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::multiplier::LARGEST_FACTOR;
pub use self::options::{MetricsOptions, WeigherOptions};
#[cfg(test)]
pub use self::rule::weigh;
pub use self::rule::{Measured, Scales, Weigher, Weighing, weigh_with};
pub use self::scale::{Origin, Scale};
use crate::model::{GroupRule, Name};

type Measure = fn(&Weighing<'_>, &WeigherOptions, &mut Vec<f64>) -> Measured;

/// A weigher that is built in: a row of [`ALL`].
#[derive(Debug)]
pub struct WeigherClass {
    /// The Python class.
    pub name: &'static str,
    /// The Python module, under `nova.scheduler.weights`.
    module: &'static str,
    /// The aggregate metadata key of its multiplier. Except for the metrics weigher, also its option's name.
    pub key: &'static str,
    pub default_multiplier: f64,
    /// The first release that has it.
    since: u32,
    enforces: Option<GroupRule>,
    reads_image_properties: bool,
    measure: Measure,
}

/// Every built-in weigher. Nova adds them up in the order of its directory listing, which affects only rounding.
#[rustfmt::skip]
pub static ALL: &[WeigherClass] = &[
    row("ServerGroupSoftAffinityWeigher", "affinity", "soft_affinity_weight_multiplier", 1.0,
        server_group_soft_affinity::measure).enforcing(GroupRule::SoftAffinity),
    row("ServerGroupSoftAntiAffinityWeigher", "affinity", "soft_anti_affinity_weight_multiplier", 1.0,
        server_group_soft_anti_affinity::measure).enforcing(GroupRule::SoftAntiAffinity),
    row("BuildFailureWeigher", "compute", "build_failure_weight_multiplier", 1e6, build_failure::measure),
    row("CPUWeigher", "cpu", "cpu_weight_multiplier", 1.0, cpu::measure),
    row("CrossCellWeigher", "cross_cell", "cross_cell_move_weight_multiplier", 1e6, cross_cell::measure),
    row("DiskWeigher", "disk", "disk_weight_multiplier", 1.0, disk::measure),
    row("HypervisorVersionWeigher", "hypervisor_version", "hypervisor_version_weight_multiplier", 1.0,
        hypervisor_version::measure).since(28),
    row("ImagePropertiesWeigher", "image_props", "image_props_weight_multiplier", 0.0,
        image_properties::measure).since(31).reading_image_properties(),
    row("IoOpsWeigher", "io_ops", "io_ops_weight_multiplier", -1.0, io_ops::measure),
    row("MetricsWeigher", "metrics", "metrics_weight_multiplier", 1.0, metrics::measure),
    row("NumInstancesWeigher", "num_instances", "num_instances_weight_multiplier", 0.0,
        num_instances::measure).since(28),
    row("PCIWeigher", "pci", "pci_weight_multiplier", 1.0, pci::measure),
    row("RAMWeigher", "ram", "ram_weight_multiplier", 1.0, ram::measure),
];

/// Every built-in weigher with Nova's default options, except for these multipliers, by [`WeigherClass::key`].
pub fn all_with(multipliers: &[(&str, f64)]) -> Vec<Arc<dyn Weigher>> {
    let given = |class: &WeigherClass| multipliers.iter().find(|(key, _)| *key == class.key).map(|given| given.1);
    ALL.iter().map(|class| class.build(given(class).unwrap_or(class.default_multiplier), Arc::default())).collect()
}

const fn row(
    name: &'static str,
    module: &'static str,
    key: &'static str,
    default: f64,
    measure: Measure,
) -> WeigherClass {
    WeigherClass {
        name,
        module,
        key,
        default_multiplier: default,
        since: 0,
        enforces: None,
        reads_image_properties: false,
        measure,
    }
}

impl WeigherClass {
    pub fn build(&'static self, multiplier: f64, options: Arc<WeigherOptions>) -> Arc<dyn Weigher> {
        Arc::new(BuiltInWeigher { name: self.name.into(), class: self, multiplier, options })
    }

    /// What `weight_classes` calls it.
    pub fn path(&self) -> String {
        format!("nova.scheduler.weights.{}.{}", self.module, self.name)
    }

    const fn since(self, release: u32) -> Self {
        Self { since: release, ..self }
    }

    const fn enforcing(self, rule: GroupRule) -> Self {
        Self { enforces: Some(rule), ..self }
    }

    const fn reading_image_properties(self) -> Self {
        Self { reads_image_properties: true, ..self }
    }
}

#[derive(Debug)]
struct BuiltInWeigher {
    name: Name,
    class: &'static WeigherClass,
    multiplier: f64,
    options: Arc<WeigherOptions>,
}

impl Weigher for BuiltInWeigher {
    fn name(&self) -> &Name {
        &self.name
    }

    fn multiplier(&self) -> f64 {
        self.multiplier
    }

    fn multiplier_key(&self) -> Option<&str> {
        Some(self.class.key)
    }

    fn enforces(&self, rule: GroupRule) -> bool {
        self.class.enforces == Some(rule)
    }

    fn needs_image_properties(&self) -> bool {
        self.class.reads_image_properties && self.multiplier != 0.0
    }

    fn measure(&self, weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Measured {
        if weighing.context.fleet.versions().release < self.class.since {
            return Ok(None);
        }
        (self.class.measure)(weighing, &self.options, figures)
    }
}
