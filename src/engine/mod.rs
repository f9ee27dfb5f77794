//! The decision, in pure steps: request to demand, demand to candidates, candidates to a ranking and its report.
//! Time and seed are arguments.

pub mod candidates;
mod decide;
pub mod filters;
#[cfg(test)]
pub mod fixtures;
pub mod group;
pub mod numa;
mod occupy;
pub mod pci;
mod policy;
pub mod query;
mod rule_context;
pub mod weighers;

pub use self::decide::{
    CandidateIndex, Candidates, Decision, DecisionInput, Detail, Inspection, decide, inspect, skips_filters,
};
pub use self::group::GroupView;
pub use self::occupy::occupy;
pub use self::policy::{Blazar, Isolation, Metrics, Policy};
pub use self::rule_context::RuleContext;
