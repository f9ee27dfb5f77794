//! What a standalone worker does that in a cloud is for Nova's API to do.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;
use uuid::Uuid;

use super::ledger::{Claiming, Draft, Record, about_of};
use super::state::{State, now};
use super::{Standalone, listing};
use crate::blocking;
use crate::catalog::{ANONYMOUS, Group, Order};
use crate::engine::{Policy, domains};
use crate::model::{
    CallId, Change, Claim, Fault, HostFilter, HostPage, InstanceFilter, InstancePage, InstanceView, Member, Migration,
    MigrationKind, Request, ServerGroup, is_fit_name, same_in_any_case,
};
use crate::scheduler::ClaimError;

impl Standalone {
    /// A server group that an earlier request made is joined by its name alone.
    pub async fn new_request(&self, order: &Order, policy: &Policy) -> Result<Request, Fault> {
        self.check_host(order).await?;
        let mut order = Cow::Borrowed(order);
        if let Some(named) = self.catalog().undefined_group(&order) {
            let uuid = of_project(named, order.project.as_deref().unwrap_or(ANONYMOUS));
            if let Some(rule) = self.keeper.look(move |state| state.usage().rule_of(uuid, |_| true)).await? {
                let (group, order) = (
                    Group::from(&ServerGroup { uuid: None, policy: rule, members: Vec::new(), hosts: Vec::new() }),
                    order.to_mut(),
                );
                (order.policy, order.max_server_per_host) =
                    (Some(group.policy), order.max_server_per_host.or(group.max_server_per_host));
            }
        }
        self.catalog().build_request(&order, policy.pci_in_placement)
    }

    /// Nova matches the name of a requested host without regard to case.
    async fn check_host(&self, order: &Order) -> Result<(), Fault> {
        let Some(host) = order.host.clone().filter(|host| is_fit_name(host)) else { return Ok(()) };
        let check = move |state: &mut State| {
            let hosts = &state.cloud.hosts;
            match hosts.contains_key(&*host) || hosts.keys().any(|known| same_in_any_case(known, &host)) {
                true => Ok(()),
                false => Err(state.usage().unknown_host(&host)),
            }
        };
        self.keeper.look(check).await?
    }

    /// Checks the request's zone and server group. A group that the cloud file does not define becomes its project's own.
    pub async fn admit(&self, mut request: Arc<Request>, policy: &Policy) -> Result<Arc<Request>, Fault> {
        let zone = request.availability_zone.as_deref();
        let check_zone = || self.catalog().check_zone(zone, &policy.default_availability_zone);
        if check_zone().is_err() {
            // Another worker may just have been told of the zone's first host.
            self.keeper.look(|_| ()).await?;
            check_zone()?;
        }
        let (catalog, Some(group)) = (self.catalog(), &request.group) else { return Ok(request) };
        catalog.check_group(group)?;
        let Some(named) = group.uuid.filter(|uuid| catalog.group_with_uuid(*uuid).is_none()) else {
            return Ok(request);
        };
        let scoped = self.keeper.look(move |state| {
            let Request { group, project_id, extras, .. } = Arc::make_mut(&mut request);
            if let Some(group) = group.as_mut().filter(|_| project_id != ANONYMOUS) {
                (group.uuid, extras.named_group) = (Some(of_project(named, project_id)), Some(named));
                // Nothing tells whose the members from before projects were recorded are, so they count for all.
                let has_no_project = |member: &Uuid| state.index.record(*member).is_some_and(|it| it.about.is_none());
                group.members.extend(state.index.members(named).filter(has_no_project));
            }
            state.usage().check_policy(&request).map(|()| request)
        });
        scoped.await?
    }

    /// Returns a plain caller's reply. `call` comes with whether an earlier call with its id is the same call.
    pub async fn apply(&self, change: Change, call: Option<(CallId, bool)>) -> Result<Value, Fault> {
        let size = if let Change::Release(instances) = &change { instances.len() } else { 1 };
        self.edit_for(call, size, move |draft| draft.apply(&change, call), Result::is_err).await?
    }

    /// Another delivery of the call can commit between the reading of its answer and that of the records. The plan then
    /// fails over the call's own change, and writes nothing that could conflict. A second try finds the answer.
    pub(super) async fn edit_for<T: Send + 'static>(
        &self,
        call: Option<(CallId, bool)>,
        size: usize,
        plan: impl Fn(&mut Draft<'_>) -> T + Send + Sync + 'static,
        is_error: impl Fn(&T) -> bool,
    ) -> Result<T, Fault> {
        let plan = Arc::new(plan);
        let edit = || {
            let plan = plan.clone();
            self.keeper.edit(call.map(|(call, _)| call.id), size, move |draft| plan(draft))
        };
        match edit().await? {
            outcome if is_error(&outcome) && matches!(call, Some((_, true))) => edit().await,
            outcome => Ok(outcome),
        }
    }

    pub async fn list(&self, filter: InstanceFilter) -> Result<InstancePage, Fault> {
        let (candidates, filter) =
            self.keeper.look(|state| (listing::candidates(state.usage(), &filter), filter)).await?;
        blocking::spawn(move || listing::instances(candidates, &filter)).await
    }

    pub async fn show(&self, instance: Uuid) -> Result<InstanceView, Fault> {
        listing::show(instance, &*self.record(instance).await?).ok_or_else(|| Fault::no_instance(instance))
    }

    pub async fn list_hosts(&self, filter: HostFilter, policy: &Policy) -> Result<HostPage, Fault> {
        let default_zone = policy.default_availability_zone.clone();
        self.keeper.look(move |state| listing::hosts(state.usage(), &filter, &default_zone)).await
    }

    /// The instance's stored request, with what `order` says in place of what it says itself.
    pub async fn request_of(
        &self,
        instance: Uuid,
        kind: Option<MigrationKind>,
        order: &Order,
        policy: &Policy,
    ) -> Result<Request, Fault> {
        let record = self.record(instance).await?;
        self.check_host(order).await?;
        let invalid = |why: &str| Fault::nova("InstanceInvalidState", format!("Instance {instance} {why}."));
        if kind.is_some() && record.is_migrating() {
            return Err(invalid("is being moved or resized; confirm or revert that first"));
        }
        let stored = record.about().and_then(|about| Some((about.updated, about.into_request(instance)?)));
        let (updated, mut request) = stored.ok_or_else(|| {
            invalid(match kind {
                Some(_) => "has no request in the ledger. To move it, send a request that names it in `instances`, and then confirm",
                None => "has no request in the ledger; name a flavor or sizes instead",
            })
        })?;
        let catalog = self.catalog();
        // The file may have given the group another policy since.
        if let Some(group) = &mut request.group
            && let Some(defined) = group.uuid.and_then(|uuid| catalog.group_with_uuid(uuid))
        {
            (group.policy, group.members) = (defined.rule().map_err(Fault::invalid)?, defined.members.clone());
        }
        request.extras.migration = kind.map(|kind| Migration { kind, updated });
        if kind == Some(MigrationKind::Move) {
            request.ignore_hosts = record.claims().map(|held| held.host.to_string()).collect();
            if order.host.as_ref().is_some_and(|host| request.ignore_hosts.contains(host)) {
                return Err(invalid("is on that host already"));
            }
        }
        catalog.revise_request(instance, request, order, policy.pci_in_placement)
    }

    /// Moves an instance and confirms that in one commit, so that a command that is killed leaves no move half done.
    /// `members` are those of its server group that the choice of the host knew of.
    pub async fn move_at_once(&self, claim: Claim, request: Request, members: Vec<Member>) -> Result<(), Fault> {
        let (instance, separates_domains) = (claim.instance, domains::wants_own_domain(&request));
        let claiming = Claiming {
            claims: vec![claim],
            about: about_of(&request, now()),
            request,
            members,
            separates_domains,
            may_not_move: false,
            pack_numa_cells: self.pack_numa_cells,
            call: None,
        };
        let carry_out = move |draft: &mut Draft<'_>| match draft.claim(&claiming) {
            Ok(_) => draft.apply(&Change::Confirm(instance), None).map(drop),
            Err(ClaimError::Failed(fault)) => Err(fault),
            Err(_) => Err(Fault::NoValidHost("The host or the server group has just changed.".into())),
        };
        self.keeper.edit(None, 1, carry_out).await?
    }

    async fn record(&self, instance: Uuid) -> Result<Arc<Record>, Fault> {
        self.keeper
            .look(move |state| state.index.record(instance).cloned())
            .await?
            .ok_or_else(|| Fault::no_instance(instance))
    }
}

/// The UUID of a project's own group, from the one that follows from the group's name.
fn of_project(named: Uuid, project: &str) -> Uuid {
    if project == ANONYMOUS { named } else { Uuid::new_v5(&named, project.as_bytes()) }
}
