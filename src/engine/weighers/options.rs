//! The options of the built-in weighers, their multipliers aside.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WeigherOptions {
    /// What a shared image property is worth. If there are none, each is worth 1.
    pub image_property_weights: BTreeMap<String, f64>,
    pub metrics: MetricsOptions,
}

/// `[metrics]`.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricsOptions {
    pub ratios: Vec<(String, f64)>,
    pub required: bool,
    pub weight_of_unavailable: f64,
}

impl Default for MetricsOptions {
    fn default() -> Self {
        Self { ratios: Vec::new(), required: true, weight_of_unavailable: -10_000.0 }
    }
}
