//! The decision: from a request to a query, from the query to candidates, and from those to a ranking and its report.
//! It does no I/O, and the time and the seed are arguments.

pub mod candidates;
mod cell_set;
mod decide;
pub mod domains;
pub mod expression;
pub mod filters;
#[cfg(test)]
pub mod fixtures;
pub mod group;
pub mod numa;
mod occupy;
pub mod packing;
pub mod pci;
pub mod plugins;
mod policy;
pub mod query;
pub mod resident;
mod rule_context;
pub mod weighers;

pub use self::decide::{
    CandidateIndex, Decision, DecisionInput, Detail, Inherited, Inspection, Offer, Scatter, decide, inspect, recognise,
    report_without_query, skips_filters, still_suit,
};
pub use self::group::GroupView;
pub use self::occupy::{occupy, take_hardware};
pub use self::policy::{Expressions, Policy};
pub use self::rule_context::RuleContext;
