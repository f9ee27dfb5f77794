//! What the commands that only look at a cloud have in common.

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use tracing::Level;
use uuid::Uuid;

use super::REFUSED;
use super::order_flags::OrderFlags;
use super::setup_flags::CloudFlags;
use crate::backend::{Access, Backend};
use crate::catalog::Order;
use crate::config::Setup;
use crate::config::logging::LogOptions;
use crate::observe::logging;
use crate::scheduler::Scheduler;
use crate::tools::Inquiry;

/// The request to ask about: the flags of `novasched request`, or an instance whose request Nova has stored.
#[derive(clap::Args)]
pub struct InquiryFlags {
    /// An instance whose request Nova has stored, in place of the request's flags
    #[arg(value_name = "INSTANCE", conflicts_with = "OrderFlags")]
    stored: Option<Uuid>,
    #[command(flatten)]
    order: OrderFlags,
}

impl From<InquiryFlags> for Inquiry {
    fn from(flags: InquiryFlags) -> Self {
        let order = Order::from(flags.order);
        let is_bare = Order { instances: Vec::new(), ..order.clone() } == Order::default();
        match (flags.stored, &order.instances[..]) {
            (Some(instance), _) => Self::Instance(instance),
            (None, &[instance]) if is_bare => Self::Instance(instance),
            _ => Self::Order(Box::new(order)),
        }
    }
}

/// Shows on standard error if that is a terminal, and goes away when dropped.
pub fn progress(message: &'static str) -> ProgressBar {
    let progress = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    progress.enable_steady_tick(Duration::from_millis(120));
    progress
}

/// Reads the configuration, with warnings on standard error.
pub fn setup(cloud: &CloudFlags) -> Result<Setup, Box<dyn Error>> {
    log_warnings()?;
    Ok(Setup::read(&cloud.conf()?, cloud.standalone())?)
}

pub fn log_warnings() -> Result<(), Box<dyn Error>> {
    Ok(logging::init(&LogOptions::stderr(Level::WARN))?)
}

pub async fn open(setup: &Setup) -> Result<(Backend, Arc<Scheduler>), Box<dyn Error>> {
    let _progress = progress("reading the cloud");
    Ok(Backend::open(setup, Access::ReadOnly).await?)
}

pub fn exit_code(is_yes: bool) -> ExitCode {
    if is_yes { ExitCode::SUCCESS } else { REFUSED.into() }
}
