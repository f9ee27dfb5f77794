//! What a standalone worker does that in a cloud is for Nova's API to do.

use std::sync::Arc;

use serde_json::Value;
use uuid::Uuid;

use super::ledger::Record;
use super::{Standalone, listing};
use crate::blocking;
use crate::catalog::{ANONYMOUS, Order};
use crate::engine::Policy;
use crate::model::{
    CallId, Change, Fault, HostFilter, HostPage, InstanceFilter, InstancePage, InstanceView, Migration, MigrationKind,
    Request,
};

impl Standalone {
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
                (group.uuid, extras.named_group) = (Some(Uuid::new_v5(&named, project_id.as_bytes())), Some(named));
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
        self.keeper.edit(call.map(|(call, _)| call.id), size, move |draft| draft.apply(&change, call)).await?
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

    async fn record(&self, instance: Uuid) -> Result<Arc<Record>, Fault> {
        self.keeper
            .look(move |state| state.index.record(instance).cloned())
            .await?
            .ok_or_else(|| Fault::no_instance(instance))
    }
}
