//! The decision, in pure steps: request to demand, demand to candidates, candidates to a ranking and its report.
//! Time and seed are arguments.

pub mod candidates;
mod group;
mod policy;
mod scene;

pub use self::group::GroupView;
pub use self::policy::Policy;
pub use self::scene::Scene;
