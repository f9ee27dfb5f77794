//! The decision, in pure steps: request to demand, demand to candidates, candidates to a ranking and its report.
//! Time and seed are arguments.

pub mod candidates;
pub mod demand;
pub mod filters;
mod group;
mod image_names;
pub mod numa;
pub mod pci;
mod policy;
pub mod python;
mod scene;
pub mod weighers;

pub use self::group::GroupView;
pub use self::policy::Policy;
pub use self::scene::Scene;
