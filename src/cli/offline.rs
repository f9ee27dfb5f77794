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
use super::text::clean;
use crate::backend::{Access, Backend};
use crate::catalog::Order;
use crate::config::logging::LogOptions;
use crate::config::{Setup, Target};
use crate::model::Request;
use crate::observe::logging;
use crate::scheduler::Scheduler;
use crate::standalone::Location;
use crate::tools::{Inquiry, Question};

/// More than a worker reads at once, since a person is waiting.
const TREES_AT_ONCE: usize = 4;

/// The request to ask about: the flags of `novasched request`, or an instance whose request Nova has stored.
#[derive(clap::Args)]
pub struct InquiryFlags {
    /// An instance whose request Nova or the ledger has stored; the request's flags override it
    #[arg(value_name = "INSTANCE", conflicts_with = "instances", value_parser = super::instances::instance_uuid)]
    stored: Option<Uuid>,
    #[command(flatten)]
    order: OrderFlags,
}

impl InquiryFlags {
    pub fn inquiry(&self) -> Inquiry {
        let mut inquiry = Inquiry { stored: self.stored, order: self.order.clone().into(), ..Inquiry::default() };
        let order = &mut inquiry.order;
        if order.instances.len() == 1 && (Order { instances: Vec::new(), ..order.clone() }) == Order::default() {
            inquiry.stored = order.instances.pop();
        }
        inquiry
    }

    /// Opens the cloud, and makes the request that the flags describe.
    /// `recorded` stands in for a request that neither Nova nor the ledger has kept.
    pub async fn open(
        self,
        cloud: &CloudFlags,
        recorded: Option<Request>,
    ) -> Result<(Backend, Arc<Scheduler>, Question), Box<dyn Error>> {
        let conf = cloud.conf()?;
        let (backend, scheduler) = open(&Setup::read(&conf, cloud.standalone()?)?).await?;
        let mut inquiry = Inquiry { recorded, ..self.inquiry() };
        let api = conf.section("DEFAULT");
        match inquiry.stored {
            Some(_) => inquiry.allow_resize_to_same_host = api.boolean_or("allow_resize_to_same_host", false)?,
            None => inquiry.default_schedule_zone = api.non_empty("default_schedule_zone")?,
        }
        let question = inquiry.question(&backend, &scheduler).await?;
        read_providers(&scheduler).await?;
        Ok((backend, scheduler, question))
    }
}

/// Shows on standard error if that is a terminal, and goes away when dropped.
pub fn progress(message: &'static str) -> ProgressBar {
    let progress = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    progress.enable_steady_tick(Duration::from_millis(120));
    progress
}

/// For the tools to report to. An empty text ends it.
pub fn shown(progress: ProgressBar) -> impl Fn(&dyn Fn() -> String) + Sync {
    move |text| {
        if !progress.is_hidden() {
            match text() {
                text if text.is_empty() => progress.finish_and_clear(),
                text => progress.set_message(clean(text)),
            }
        }
    }
}

/// Reads the configuration, with warnings on standard error.
pub fn setup(cloud: &CloudFlags) -> Result<Setup, Box<dyn Error>> {
    log_warnings()?;
    Ok(Setup::read(&cloud.conf()?, cloud.standalone()?)?)
}

pub fn log_warnings() -> Result<(), Box<dyn Error>> {
    Ok(logging::init(&LogOptions::stderr(Level::WARN))?)
}

pub async fn open(setup: &Setup) -> Result<(Backend, Arc<Scheduler>), Box<dyn Error>> {
    let progress = progress("reading the cloud");
    let (backend, scheduler) = Backend::open(setup, Access::ReadOnly).await?;
    drop(progress);
    if let Some(ledger) = backend.standalone().and_then(|standalone| standalone.missing_ledger()) {
        if matches!(setup.target, Target::Standalone(Location { cloud_file: None, .. })) {
            return Err(format!("cannot use the ledger {ledger}: there is none").into());
        }
        eprintln!(
            "novasched: there is no ledger at {}, so no instance is counted; name the workers' with --ledger",
            clean(ledger)
        );
    }
    Ok((backend, scheduler))
}

/// With all providers.
pub async fn open_whole(setup: &Setup) -> Result<(Backend, Arc<Scheduler>), Box<dyn Error>> {
    let (backend, scheduler) = open(setup).await?;
    read_providers(&scheduler).await?;
    Ok((backend, scheduler))
}

/// In ask mode this can take minutes.
async fn read_providers(scheduler: &Arc<Scheduler>) -> Result<(), Box<dyn Error>> {
    let progress = progress("reading Placement");
    let report = |done, all| progress.set_message(format!("reading Placement: {done} of {all} provider trees"));
    Ok(scheduler.fill_mirror(TREES_AT_ONCE, report).await?)
}

pub fn exit_code(is_yes: bool) -> ExitCode {
    if is_yes { ExitCode::SUCCESS } else { REFUSED.into() }
}
