//! Why a request gets the hosts that it gets, or none.

mod conclusion;
mod draft;
mod emptied;
mod evidence;
mod hosts;
mod remedy;
mod spelling;
#[cfg(test)]
mod tests;
mod unenforced;

use std::sync::Arc;

use serde::Serialize;

pub(super) use self::conclusion::unread_cells;
use self::draft::{Draft, draft};
use self::evidence::Leak;
pub use self::hosts::HostAccount;
use self::remedy::{Change, Remedy};
use super::mappings::Unmapped;
use super::{MOST_NAMED, Question, some_of};
use crate::backend::Backend;
use crate::blocking;
use crate::model::{Caller, Cause, Fault, Name, Reason, Report, Request, Size};
use crate::scheduler::sandbox::Sandbox;
use crate::scheduler::{Scheduler, TREES_AT_ONCE};

const MOST_REMEDIES: usize = 3;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    /// The request, in a line.
    pub request: String,
    pub outlook: Outlook,
    /// The answer, in a sentence.
    pub summary: String,
    /// What the caller would be told, if it would be refused.
    pub refusal: Option<String>,
    /// For each instance, its host.
    pub chosen: Vec<Name>,
    pub report: Report,
    /// If not even one instance fits, the hosts that came closest, closest first.
    pub nearest_misses: Vec<HostAccount>,
    /// Single changes that were tried and let the request succeed, smallest first.
    pub remedies: Vec<Remedy>,
    /// The nodes of the host that was asked about.
    pub host: Vec<HostAccount>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    Fits,
    /// The hosts would do if they were emptier or in service.
    NotNow,
    /// No host would do as the cloud is set up.
    #[default]
    Never,
}

/// A dry run on fresh data. A refusal is an explanation; only a senseless request or an outage is an error.
pub async fn explain(
    backend: &Backend,
    scheduler: &Arc<Scheduler>,
    Question { request, mut notes, has_failed }: Question,
    host: Option<&str>,
) -> Result<Explanation, Fault> {
    scheduler.fill_mirror(TREES_AT_ONCE, |_, _| {}).await?;
    tokio::try_join!(scheduler.refresh_after(scheduler.clock().now()), scheduler.reconcile_mirror())?;
    let mut sandbox = Sandbox::of(scheduler, &request, &Caller::default()).await?;
    let cloud = backend.cloud();
    if let Some(cloud) = cloud.filter(|_| !request.pci_requests.is_empty()) {
        let learnt = evidence::learn_devices(cloud, &mut sandbox.fleet, &request.pci_requests).await;
        or_note(learnt, "The PCI devices in use", &mut notes);
    }
    let host = host.map(str::to_owned);
    let work = move || {
        let draft = draft(&mut sandbox, &request, host.as_deref())?;
        Ok::<_, Fault>((draft, sandbox, request))
    };
    let (Draft { mut explanation, changes, could_fit }, sandbox, request) = blocking::spawn(work).await??;
    explanation.notes.splice(..0, notes);

    let leaks = evidence::leaks(cloud, &sandbox.fleet, &could_fit).await;
    let leaks = or_note(leaks, "The owners of the allocations", &mut explanation.notes);
    explanation.tell_of_leaks(&leaks, &sandbox, &request).await?;
    // To squeeze a guest in beside leaked allocations is poor advice.
    let is_sound = |(change, remedy): &(Change, Remedy)| {
        let asks_for_less = change.asks_for_less() && change.request.count() == request.count();
        !asks_for_less || leaks.iter().all(|leak| leak.host != remedy.host)
    };
    let room = MOST_REMEDIES.saturating_sub(explanation.remedies.len());
    explanation.remedies.extend(changes.into_iter().filter(is_sound).map(|(_, remedy)| remedy).take(room));
    if let Some(cloud) = cloud {
        let unmapped = Unmapped::read(cloud, &sandbox.fleet).await;
        let unmapped = or_note(unmapped, "The host mappings", &mut explanation.notes);
        explanation.tell_of_unmapped(&unmapped, &request);
    }
    let subset = scheduler.policy().host_subset_size;
    if subset > 1 && explanation.outlook == Outlook::Fits {
        explanation.notes.push(format!("host_subset_size is {subset}, so any of the best {subset} may be chosen."));
    }
    if has_failed && explanation.outlook == Outlook::Fits {
        let unstored = "a host that it named, or what its ports and accelerators need";
        explanation.notes.push(format!(
            "Yet it failed. Either the cloud has changed since, or the cause lies outside the scheduler or in what \
             Nova does not store: {unstored}. See the instance's fault."
        ));
    }
    Ok(explanation)
}

/// For an instance that must leave its host: the main cause of its refusal, and what would help. `None` if it fits.
pub(super) fn advice(sandbox: &mut Sandbox, request: &Request) -> Option<(Option<String>, Vec<String>)> {
    let Ok(Draft { explanation, changes, .. }) = draft(sandbox, request, None) else { return Some(Default::default()) };
    let for_room = explanation.nearest_misses.iter().find_map(|miss| match miss.objections().collect::<Vec<_>>()[..] {
        [Reason { cause: Cause::NotEnough(class), shortfall: Some(short), permanent: false }] => {
            Some(format!("free {} {class} on {}", short.asked - short.available, miss.host))
        }
        _ => None,
    });
    let tried = changes.iter().map(|(_, Remedy { change, host })| format!("{change} (then {host} takes it)"));
    let remedies = for_room.into_iter().chain(tried).take(MOST_REMEDIES).collect();
    explanation.refusal.map(|_| (explanation.report.main_cause.map(|cause| cause.to_string()), remedies))
}

/// An explanation is still worth giving without what only adds to it, as when a grant is missing.
pub(super) fn or_note<T: Default>(read: Result<T, Fault>, what: &str, notes: &mut Vec<String>) -> T {
    read.inspect_err(|fault| notes.push(format!("{what} could not be read: {fault}"))).unwrap_or_default()
}

impl Explanation {
    async fn tell_of_leaks(&mut self, leaks: &[Leak], sandbox: &Sandbox, request: &Request) -> Result<(), Fault> {
        if leaks.is_empty() {
            return Ok(());
        }
        let (mut sandbox, mendings) = (sandbox.clone(), Vec::from_iter(leaks.iter().map(|leak| leak.mending(request))));
        let try_each = move || mendings.iter().enumerate().find_map(|(at, it)| Some((at, it.try_on(&mut sandbox)?)));
        let (decisive, remedy) = blocking::spawn(try_each).await?.unzip();
        if let Some(leak) = decisive.map(|at| &leaks[at]) {
            self.summary =
                format!("No valid host now: allocations that belong to no instance take the room on {}.", leak.host);
        }
        let shown = leaks.iter().enumerate().filter(|&(at, _)| at < MOST_NAMED || Some(at) == decisive);
        self.notes.extend(shown.map(|(_, leak)| leak.note()));
        self.remedies.extend(remedy);
        Ok(())
    }

    fn tell_of_unmapped(&mut self, unmapped: &Unmapped, request: &Request) {
        if let Some(host) = self.chosen.iter().find(|host| unmapped.fails(request, host)) {
            self.outlook = Outlook::NotNow;
            self.summary =
                format!("The build would fail: the scheduler chooses {host}, which is not mapped to its cell.");
        }
        self.notes.extend(unmapped.notes());
    }
}

pub(super) fn describe(request: &Request) -> String {
    let flavor = &request.flavor;
    let disk_gb = flavor.ephemeral_gb.saturating_add(if request.boots_from_volume { 0 } else { flavor.root_gb });
    let count = if request.count() > 1 { format!("{} x ", request.count()) } else { String::new() };
    let (name, vcpus, memory) = (&flavor.name, flavor.vcpus, Size::from_mib(flavor.memory_mb));
    let zone = request.availability_zone.as_ref().map(|zone| format!(" in zone {zone}")).unwrap_or_default();
    format!("{count}{name} ({vcpus} vCPU, {memory} memory, {disk_gb}GiB disk){zone}")
}
