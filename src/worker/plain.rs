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
use crate::wire::plain::{CatalogReply, Error, Message, Parsed, Placements};

impl Dispatch {
    pub async fn take_plain(&self, body: &str, request_id: String, responder: Option<Responder>) {
        // A plain message names no user or project.
        let mut caller = Caller { request_id, ..Caller::default() };
        let parse = || Parsed::parse(body).map(|parsed| (identify(&parsed, responder.as_ref()), parsed.message));
        let answer = match blocking::if_large(body.len(), parse) {
            Ok((call, Message::Schedule(order))) => {
                caller.call = call;
                return self.take_order(&order, Arc::new(caller), responder).await;
            }
            Ok((_, Message::Catalog)) => Ok(json!(self.catalog_reply())),
            Ok((call, Message::Cast(cast))) => self.change(Change::Cast(cast), call, responder.as_ref()).await,
            Ok((call, Message::Release(them))) => self.change(Change::Release(them), call, responder.as_ref()).await,
            Err(fault) => Err(fault),
        };
        let answer = answer.unwrap_or_else(|fault| self.reject(&caller, &fault));
        if let Some(responder) = responder {
            responder.send(Ok(answer)).await;
        }
    }

    async fn take_order(&self, order: &Order, caller: Arc<Caller>, responder: Option<Responder>) {
        let Some(responder) = responder else {
            return self.observer.rejected(&caller, "an order has no reply_to, so nobody would learn of its claims");
        };
        let outcome = match self.build_request(order, &caller) {
            Ok(request) if order.dry_run => sandbox::dry_run(&self.scheduler, request, &caller).await,
            Ok(request) => self.select(request, caller.clone(), responder.slot()).await,
            Err(fault) => {
                let answer = self.recall(&caller).await.unwrap_or_else(|| self.reject(&caller, &fault));
                responder.send(Ok(answer)).await;
                return;
            }
        };
        let answer = match (outcome.result, outcome.earlier_refusal) {
            (Ok(placed), _) => {
                let answer = |placed: &Placed| Placements::of(&placed.instances, &placed.selections);
                return self.answer_with(placed, responder, answer).await;
            }
            (Err(_), Some(refusal)) => Error::repeating(refusal).reply(),
            (Err(fault @ Fault::Internal(_)), None) if order.dry_run => self.reject(&caller, &fault),
            (Err(fault), None) => {
                let report = matches!(self.backend, Backend::Standalone(_)).then_some(&outcome.report);
                Error::new(&fault, &caller.request_id, report).reply()
            }
        };
        responder.send(Ok(answer)).await;
    }

    fn build_request(&self, order: &Order, caller: &Caller) -> Result<Arc<Request>, Fault> {
        let mut request = self.backend.catalog().build_request(order, self.scheduler.policy().pci_in_placement)?;
        if order.dry_run {
            if matches!(self.backend, Backend::OpenStack(_)) {
                return Err(Fault::invalid("A dry run is not open to callers in an OpenStack cloud."));
            }
            self.admit(&request, caller)?;
        }
        // In a cloud, only its instances can lead a repeated call to its claims.
        if let (Backend::OpenStack(_), Some(call @ CallId { makes_up_instances: true, .. })) =
            (&self.backend, caller.call)
        {
            let instances = (0..request.count()).map(|index| call.instance(index)).collect();
            request = request.for_instances(instances);
        }
        Ok(Arc::new(request))
    }

    /// A key keeps its answer even if the cloud file has since lost the flavor or the group that the order names.
    async fn recall(&self, caller: &Caller) -> Option<Value> {
        let (Backend::Standalone(standalone), CallKind::Keyed) = (&self.backend, caller.call?.kind) else {
            return None;
        };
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
        let cast = if let Change::Cast(cast) = &change { Some(cast.clone()) } else { None };
        let may_be_repeat = responder.is_some_and(|responder| responder.slot().custody().may_be_repeat());
        let reply = match (&self.backend, &cast) {
            (Backend::Standalone(standalone), _) => {
                standalone.apply(change, call.map(|call| (call, call.is_unique() || may_be_repeat))).await?
            }
            (Backend::OpenStack(_), Some(_)) => json!({}),
            (Backend::OpenStack(_), None) => {
                return Err(Fault::invalid("In an OpenStack cloud, delete the server or its allocation in Placement."));
            }
        };
        match cast {
            Some(cast) => self.heed_cast(&cast).await,
            None => {
                let instances = Released::deserialize(&reply).unwrap_or_default().released;
                tracing::info!(target: "audit", event = "release", outcome = "released", ?instances);
            }
        }
        Ok(reply)
    }

    fn catalog_reply(&self) -> CatalogReply {
        let is_standalone = matches!(self.backend, Backend::Standalone(_));
        let catalog = Catalog::clone(&self.backend.catalog());
        let pci_in_placement =
            is_standalone && self.scheduler.policy().pci_in_placement && !catalog.has_devices_without_providers;
        CatalogReply { catalog, pci_in_placement }
    }

    fn reject(&self, caller: &Caller, fault: &Fault) -> Value {
        self.observer.rejected(caller, &fault.to_string());
        Error::new(fault, &caller.request_id, None).reply()
    }
}

/// `None` if the message changes nothing, or if nothing tells a repeat of it from another like it.
fn identify(Parsed { message, key, content }: &Parsed, responder: Option<&Responder>) -> Option<CallId> {
    let order = if let Message::Schedule(order) = message { Some(order) } else { None };
    let makes_up_instances = order.is_some_and(|order| order.instances.is_empty());
    let (kind, id) = match (key, responder.and_then(Responder::call_id)) {
        _ if order.is_some_and(|order| order.dry_run) => return None,
        (Some(key), _) => (CallKind::Keyed, key.clone()),
        (None, Some(id)) => (CallKind::Plain, id),
        (None, None) if order.is_some() && !makes_up_instances => (CallKind::Anonymous, String::new()),
        (None, None) => return None,
    };
    Some(CallId { makes_up_instances, ..CallId::new(kind, &id, content, chrono::Utc::now()) })
}
