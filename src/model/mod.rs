//! Plain data.

mod action;
mod call;
mod cast;
mod cause;
mod claim;
pub mod cpu_set;
mod fault;
mod finding;
mod fleet_update;
mod host;
pub mod image_names;
mod instance;
mod labels;
pub mod lenient;
mod misfit;
pub mod numa;
pub mod pci;
mod plural;
mod provider;
pub mod python;
mod report;
mod request;
mod size;
pub mod sorted;
mod spelling;
pub mod suggest;
pub mod why;

pub use self::action::*;
pub use self::call::*;
pub use self::cast::*;
pub use self::cause::*;
pub use self::claim::*;
pub use self::fault::*;
pub use self::finding::{Finding, Severity};
pub use self::fleet_update::*;
pub use self::host::*;
pub use self::instance::*;
pub use self::labels::*;
pub use self::misfit::{Lack, Misfit};
pub use self::plural::{counted, first_few};
pub use self::provider::*;
pub use self::report::*;
pub use self::request::*;
pub use self::size::Size;
pub use self::spelling::same_in_any_case;

/// A string that is cheap to copy.
pub type Name = std::sync::Arc<str>;

pub type Timestamp = chrono::DateTime<chrono::Utc>;
