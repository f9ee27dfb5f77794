//! Answers plain JSON messages. Only a standalone worker tells its callers about the fleet.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Backend;
use super::dispatch::Dispatch;
use crate::blocking;
use crate::catalog::{Catalog, Order};
use crate::model::{CallId, CallKind, Caller, Change, Fault, Released, Request};
use crate::rpc::Responder;
use crate::scheduler::{Earlier, Ledger, Placed, sandbox};
use crate::standalone::Standalone;
use crate::wire::plain::{CatalogReply, Error, Message, Parsed, Placements};

impl Dispatch {
    pub async fn take_plain(&self, body: &str, request_id: String, responder: Option<Responder>) {
        // A plain message names no user or project.
        let mut caller = Caller { request_id, ..Caller::default() };
        let parse = || {
            let parsed = Parsed::parse(body)?;
            if self.backend.standalone().is_some() {
                self.options.tokens.check(&parsed.action, parsed.token.as_ref())?;
            }
            Ok((identify(&parsed, responder.as_ref()), parsed.message, parsed.token))
        };
        let answer = match blocking::if_large(body.len(), parse) {
            Ok((call, message @ (Message::Schedule(_) | Message::Migrate(..)), token)) => {
                (caller.call, caller.may_not_move) = (call, self.options.tokens.check("move", token.as_ref()).is_err());
                return self.take_order(&message, Arc::new(caller), responder).await;
            }
            Ok((call, Message::Change(change), _)) => self.change(change, call, responder.as_ref()).await,
            Ok((_, question, _)) => self.answer(question).await,
            Err(fault) => Err(fault),
        };
        let answer = answer.unwrap_or_else(|fault| self.reject(&caller, &fault));
        if let Some(responder) = responder {
            responder.send(Ok(answer)).await;
        }
    }

    async fn take_order(&self, message: &Message, caller: Arc<Caller>, responder: Option<Responder>) {
        let Some(responder) = responder else {
            return self.observer.rejected(&caller, "an order has no reply_to, so nobody would learn of its claims");
        };
        let request = match self.build_request(message, &caller).await {
            Ok(request) => request,
            Err(fault) => {
                let earlier = self.recall(&caller, responder.slot().custody().may_be_repeat()).await;
                responder.send(Ok(earlier.unwrap_or_else(|| self.reject(&caller, &fault)))).await;
                return;
            }
        };
        let (is_dry_run, warnings) = (is_dry_run(message), self.warnings(&request));
        let outcome = match is_dry_run {
            true => Box::pin(sandbox::dry_run(&self.scheduler, request, &caller)).await,
            false => self.select(request, caller.clone(), responder.slot()).await,
        };
        let answer = match (outcome.result, outcome.earlier_refusal) {
            (Ok(placed), _) => {
                let answer =
                    |placed: &Placed| Placements { warnings, ..Placements::of(&placed.instances, &placed.selections) };
                return self.answer_with(placed, responder, answer).await;
            }
            (Err(_), Some(refusal)) => Error::repeating(refusal).reply(),
            (Err(fault @ Fault::Internal(_)), None) if is_dry_run => self.reject(&caller, &fault),
            (Err(fault), None) => {
                let report = self.backend.standalone().map(|_| &*outcome.report);
                let error = || Error::new(&self.as_told(&fault), &caller.request_id, report).reply();
                match fault {
                    Fault::Nova { class: "Invalid", .. } => {
                        self.recall(&caller, responder.slot().custody().may_be_repeat()).await.unwrap_or_else(error)
                    }
                    _ => error(),
                }
            }
        };
        responder.send(Ok(answer)).await;
    }

    async fn build_request(&self, message: &Message, caller: &Caller) -> Result<Arc<Request>, Fault> {
        match message {
            Message::Migrate(instance, kind, order) => self
                .standalone()?
                .request_of(*instance, Some(*kind), order, self.scheduler.policy())
                .await
                .map(Arc::new),
            Message::Schedule(order) if order.dry_run => match self.backend {
                Backend::OpenStack(_) => Err(Fault::invalid("A dry run is not open to callers in an OpenStack cloud.")),
                Backend::Standalone(_) => self.admit(self.new_request(order, caller).await?, caller).await,
            },
            Message::Schedule(order) => self.new_request(order, caller).await,
            _ => unreachable!("only orders are built into requests"),
        }
    }

    async fn new_request(&self, order: &Order, caller: &Caller) -> Result<Arc<Request>, Fault> {
        if let Some(standalone) = self.backend.standalone() {
            return standalone.new_request(order, self.scheduler.policy()).await.map(Arc::new);
        }
        let mut request = self.backend.catalog().build_request(order, self.scheduler.policy().pci_in_placement)?;
        order.check_for_openstack()?;
        // In a cloud, only its instances can lead a repeated call to its claims.
        if let Some(call @ CallId { makes_up_instances: true, .. }) = caller.call {
            let instances = (0..request.count()).map(|index| call.instance(index)).collect();
            request = request.for_instances(instances);
        }
        Ok(Arc::new(request))
    }

    /// A repeated call keeps its answer even if it would now be invalid: the cloud file may have lost its flavor, or
    /// the very move that it began may be under way.
    async fn recall(&self, caller: &Caller, may_be_repeat: bool) -> Option<Value> {
        let standalone =
            self.backend.standalone().filter(|_| may_be_repeat || caller.call.is_some_and(|it| it.is_unique()))?;
        match standalone.earlier(&[], caller).await.ok()? {
            Earlier::Placed { instances, selections, .. } => Some(json!(Placements::of(&instances, &selections))),
            Earlier::Refused(refusal) => Some(Error::repeating(refusal).reply()),
            Earlier::Nothing | Earlier::Holdings(_) => None,
        }
    }

    async fn change(
        &self,
        change: Change,
        call: Option<CallId>,
        responder: Option<&Responder>,
    ) -> Result<Value, Fault> {
        let may_be_repeat = responder.is_some_and(|responder| responder.slot().custody().may_be_repeat());
        let call = call.map(|call| (call, call.is_unique() || may_be_repeat));
        let reply = match (&self.backend, &change) {
            (Backend::OpenStack(_), Change::Cast(_)) => json!({}),
            (Backend::OpenStack(_), Change::Release(_)) => {
                return Err(Fault::invalid("In an OpenStack cloud, delete the server or its allocation in Placement."));
            }
            _ => self.standalone()?.apply(change.clone(), call).await?,
        };
        // The reply has a host's name as the fleet spells it, which is what a reader of the log will search for.
        let audit_host = |outcome: &str, why: Option<&str>| {
            let host = reply["host"].as_str();
            tracing::info!(target: "audit", event = "host", outcome, host, why);
        };
        match &change {
            Change::Cast(cast) => self.heed_cast(cast).await,
            Change::Release(_) => {
                let instances = Released::deserialize(&reply).unwrap_or_default().released;
                tracing::info!(target: "audit", event = "release", outcome = "released", ?instances);
            }
            Change::Confirm(instance) => {
                tracing::info!(target: "audit", event = "migration", outcome = "confirmed", %instance)
            }
            Change::Revert(instance) => {
                tracing::info!(target: "audit", event = "migration", outcome = "reverted", %instance)
            }
            Change::Cordon { reason, .. } => audit_host("cordoned", reason.as_deref()),
            Change::Uncordon(_) => audit_host("uncordoned", None),
            Change::RemoveHost(_) => audit_host("removed", None),
            // Each is a heartbeat too, and so they would drown the log.
            Change::ReportHost { host, .. } => tracing::debug!(host = &**host, "a host is reported"),
        }
        Ok(reply)
    }

    /// For the messages that change nothing.
    async fn answer(&self, question: Message) -> Result<Value, Fault> {
        Ok(match question {
            Message::List(filter) => json!(self.standalone()?.list(filter).await?),
            Message::Show(instance) => json!(self.standalone()?.show(instance).await?),
            Message::ListHosts(filter) => json!(self.standalone()?.list_hosts(filter, self.scheduler.policy()).await?),
            _ => json!(self.catalog_reply()),
        })
    }

    fn standalone(&self) -> Result<&Arc<Standalone>, Fault> {
        self.backend
            .standalone()
            .ok_or_else(|| Fault::invalid("In an OpenStack cloud, use Nova's API for this action."))
    }

    fn catalog_reply(&self) -> CatalogReply {
        let (catalog, policy) = (Catalog::clone(&self.backend.catalog()), self.scheduler.policy());
        let filters = self.backend.standalone().map(|_| policy.filters.iter().map(|it| it.name().clone()).collect());
        let pci_in_placement = filters.is_some() && policy.pci_in_placement && !catalog.has_devices_without_providers;
        CatalogReply { catalog, pci_in_placement, filters }
    }

    fn reject(&self, caller: &Caller, fault: &Fault) -> Value {
        self.observer.rejected(caller, &fault.to_string());
        Error::new(&self.as_told(fault), &caller.request_id, None).reply()
    }
}

fn is_dry_run(message: &Message) -> bool {
    matches!(message, Message::Schedule(order) if order.dry_run)
}

/// `None` if a repeat of the message does no harm, or if nothing tells it from another like it.
fn identify(Parsed { message, key, content, .. }: &Parsed, responder: Option<&Responder>) -> Option<CallId> {
    let order = if let Message::Schedule(order) = message { Some(order) } else { None };
    let makes_up_instances = order.is_some_and(|order| order.instances.is_empty());
    let (kind, id) = match (key, responder.and_then(Responder::call_id)) {
        _ if is_dry_run(message) => return None,
        (Some(key), _) => (CallKind::Keyed, key.clone()),
        _ if matches!(message, Message::Change(Change::ReportHost { .. })) => return None,
        (None, Some(id)) => (CallKind::Plain, id),
        (None, None) if order.is_some() && !makes_up_instances => (CallKind::Anonymous, String::new()),
        (None, None) => return None,
    };
    Some(CallId { makes_up_instances, ..CallId::new(kind, &id, content, chrono::Utc::now()) })
}
