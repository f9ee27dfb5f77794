//! From what an operator names to the request that Nova would send.

use std::sync::Arc;

use uuid::Uuid;

use crate::backend::Backend;
use crate::catalog::{ALIAS_SPEC, Catalog, Order, parse_aliases, zones_of};
use crate::fleet::Fleet;
use crate::model::{Fault, Request, same_in_any_case};
use crate::openstack::{Cloud, FailedMove, History};
use crate::scheduler::Scheduler;

/// What `explain`, `capacity` or the web page is asked about.
#[derive(Clone, Debug, Default)]
pub struct Inquiry {
    /// An instance whose request Nova or the ledger has stored. The order then overrides that request.
    pub stored: Option<Uuid>,
    pub order: Order,
    /// That instance's request as a worker has recorded it, for when nobody has stored it.
    pub recorded: Option<Request>,
    /// nova-api's options of these names.
    pub allow_resize_to_same_host: bool,
    pub default_schedule_zone: Option<String>,
}

/// A request, and how it was come by.
#[derive(Clone, Debug, Default)]
pub struct Question {
    pub request: Request,
    /// What was taken for granted in making it.
    pub notes: Vec<String>,
    /// Whether it is just what Nova has stored of a build or a move that failed.
    pub has_failed: bool,
}

impl Inquiry {
    /// An unknown name gives `Fault::Nova`, whose message may be shown to the operator.
    pub async fn question(mut self, backend: &Backend, scheduler: &Scheduler) -> Result<Question, Fault> {
        let (policy, pci_in_placement) = (scheduler.policy(), scheduler.policy().pci_in_placement);
        let cloud = match backend {
            Backend::OpenStack(cloud) => cloud,
            Backend::Standalone(standalone) => {
                let request = match self.stored {
                    Some(instance) => {
                        match (standalone.request_of(instance, None, &self.order, policy).await, self.recorded) {
                            (Err(Fault::Nova { .. }), Some(recorded)) => standalone.catalog().revise_request(
                                instance,
                                recorded,
                                &self.order,
                                pci_in_placement,
                            )?,
                            (stored, _) => stored?,
                        }
                    }
                    None => standalone.new_request(&self.order, policy).await?,
                };
                let request = Arc::unwrap_or_clone(standalone.admit(Arc::new(request), policy).await?);
                return Ok(Question { request, ..Question::default() });
            }
        };
        self.order.check_for_openstack()?;
        let Some(instance) = self.stored else {
            let notes = self.fill_in_defaults(scheduler).await;
            let request = self.catalog(cloud, scheduler).await?.build_request(&self.order, pci_in_placement)?;
            return Ok(Question { request, notes, has_failed: false });
        };
        let unknown = || Fault::invalid(format!("Nova's API database has no request for instance {instance}"));
        let Some(stored) = cloud.request_of(instance).await? else {
            let (recorded, catalog) =
                (self.recorded.take().ok_or_else(unknown)?, self.catalog(cloud, scheduler).await?);
            let request = catalog.revise_request(instance, recorded, &self.order, pci_in_placement)?;
            let notes = vec!["Nova no longer has this request, so it is taken from a worker's history.".into()];
            return Ok(Question { request, notes, has_failed: false });
        };
        let is_as_stored = self.order == Order::default();
        let mut question = self.as_nova_would_ask(stored, cloud.history_of(instance).await?);
        if let Some(named) = question.request.destination.host.clone() {
            let is_known =
                |fleet: &Fleet, host: &str| fleet.hosts().iter().any(|it| same_in_any_case(&it.node.host, host));
            let host = named.clone();
            if !scheduler.with_fleet(move |fleet| is_known(fleet, &host)).await {
                question.notes.push(format!("It named the host {named}, which is gone, so any other will do."));
                (question.request.destination.host, question.request.destination.node) = (None, None);
            }
        }
        let catalog = self.catalog(cloud, scheduler).await?;
        let request = catalog.revise_request(instance, question.request, &self.order, pci_in_placement)?;
        Ok(Question { request, has_failed: question.has_failed && is_as_stored, ..question })
    }

    /// Gives a new request the zone that nova-api would. Returns what was taken for granted.
    async fn fill_in_defaults(&mut self, scheduler: &Scheduler) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(zone) = self.default_schedule_zone.take().filter(|_| self.order.zone.is_none()) {
            notes.push(format!("It names no zone, so it gets default_schedule_zone, which is {zone}."));
            self.order.zone = Some(zone);
        }
        let isolates_tenants = |fleet: &Fleet| {
            let mut keys = fleet.aggregates().all().iter().flat_map(|aggregate| aggregate.metadata.keys());
            keys.any(|key| key.starts_with("filter_tenant_id"))
        };
        if self.order.project.is_none() && scheduler.with_fleet(isolates_tenants).await {
            notes.push(
                "Some aggregates are kept for certain projects, and the request names none. Give --project.".into(),
            );
        }
        notes
    }

    /// Puts back what Nova adds to a stored request for one operation, and does not save.
    fn as_nova_would_ask(&mut self, mut request: Request, history: History) -> Question {
        let (cell, host, failed_move) = match history {
            // The instances of one create are placed together or not at all, so the count stays.
            History::Unplaced { is_buried } => {
                return Question { request, notes: Vec::new(), has_failed: is_buried };
            }
            History::Placed { cell, host, boots_from_volume, failed_move } => {
                // A request from before Rocky lacks this, and Nova works it out before each move.
                request.boots_from_volume |= boots_from_volume;
                (cell, host, failed_move)
            }
        };
        // A host that was forced at boot binds no later operation.
        (request.num_instances, request.force_hosts, request.force_nodes) = (1, Vec::new(), Vec::new());
        let is_resize = self.order.says_anything_of_the_flavor() && host.is_some();
        let failed_move =
            failed_move.filter(|failed| !is_resize || failed.kind == "resize" && self.order.flavor.is_none());
        let mut notes = Vec::new();
        if let Some(FailedMove { kind, began, flavor, destination, was_scheduled }) = &failed_move {
            let when = began.map(|time| format!(" on {}", time.format("%F at %T UTC"))).unwrap_or_default();
            let to = flavor.as_ref().map(|flavor| format!(" to {flavor}")).unwrap_or_default();
            notes.push(format!("This is the instance's {kind}{to}, which failed{when}."));
            match kind.as_str() {
                "resize" if flavor.is_none() => notes.push("The new flavor is gone, so the old one stands in.".into()),
                "resize" => self.order.flavor.clone_from(flavor),
                _ if *was_scheduled => {}
                _ => request.destination.host.clone_from(destination),
            }
            let given = destination.as_ref().filter(|_| *was_scheduled);
            notes.extend(
                given.map(|host| format!("It had been given {host}, so it failed after the scheduler's part.")),
            );
        }
        let is_move = is_resize || failed_move.is_some();
        // The conductor keeps a move or an unshelve in the instance's cell.
        if is_move || host.is_none() {
            request.destination.cell = Some(cell);
        }
        let is_resize = is_resize || self.order.flavor.is_some();
        if let Some(host) = host.filter(|_| is_move && !(is_resize && self.allow_resize_to_same_host)) {
            let since = if is_resize { ", since nova-api's allow_resize_to_same_host is off" } else { "" };
            notes.push(format!("It stays in its cell, and must leave {host}{since}."));
            request.ignore_hosts = vec![host];
        }
        Question { request, notes, has_failed: failed_move.is_some() }
    }

    async fn catalog(&mut self, cloud: &Cloud, scheduler: &Scheduler) -> Result<Catalog, Fault> {
        let zones = scheduler.with_fleet(|fleet| zones_of(fleet.aggregates().all())).await;
        let catalog = Catalog { zones, ..catalog_for(&mut self.order, cloud).await? };
        catalog.check_zone(self.order.zone.as_deref(), &scheduler.policy().default_availability_zone)?;
        Ok(catalog)
    }
}

/// Reads what the order names from Nova's API database. If it names a flavor by its ID, that is replaced by the name.
async fn catalog_for(order: &mut Order, cloud: &Cloud) -> Result<Catalog, Fault> {
    let mut catalog = Catalog::default();
    if let Some(called) = &mut order.flavor {
        let flavors = cloud.flavors().await?;
        catalog.flavors = flavors.iter().map(|(_, flavor)| (flavor.name.clone(), flavor.into())).collect();
        let by_id = flavors.iter().find(|(id, _)| id == called);
        if let Some((_, flavor)) = by_id.filter(|_| !catalog.flavors.contains_key(called)) {
            called.clone_from(&flavor.name);
        }
    }
    let flavor = order.flavor.as_ref().and_then(|name| catalog.flavors.get(name));
    if flavor.iter().map(|it| &it.extra_specs).chain([&order.extra_specs]).any(|it| it.contains_key(ALIAS_SPEC)) {
        catalog.pci_aliases = parse_aliases(cloud.pci_aliases())?;
    }
    if let Some(called) = order.group_name() {
        let found = cloud.server_groups(Some(called)).await?;
        if found.len() > 1 {
            return Err(Fault::invalid(format!("{} server groups are called {called:?}; give a UUID", found.len())));
        }
        if found.is_empty() && order.policy.is_none() {
            return Err(Fault::invalid(format!(
                "Nova has no server group {called:?}; with a policy, any name will do"
            )));
        }
        catalog.server_groups.extend(found.iter().map(|(_, found)| (called.to_owned(), found.into())));
    }
    Ok(catalog)
}
