//! Answers plain JSON messages. Only a standalone worker tells its callers about the fleet.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Backend;
use super::dispatch::Dispatch;
use crate::blocking;
use crate::catalog::{Catalog, Order};
use crate::model::{Caller, Fault, Selection};
use crate::rpc::Responder;
use crate::scheduler::sandbox;
use crate::wire::plain::{CatalogReply, Error, Message, Place, Placements};

impl Dispatch {
    pub async fn take_plain(&self, body: &str, request_id: String, responder: Option<Responder>) {
        // A plain message names no user or project.
        let caller = Arc::new(Caller { request_id, ..Caller::default() });
        let answer = match blocking::if_large(body.len(), || Message::parse(body)) {
            Ok(Message::Schedule(order)) => return self.take_order(&order, caller, responder).await,
            Ok(Message::Catalog) => Ok(json!(self.catalog_reply())),
            Ok(Message::Cast(cast)) => self.apply_cast(&cast).await.map(|()| json!({})),
            Ok(Message::Release(instances)) => self.release(instances).await,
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
        let pci_in_placement = self.scheduler.policy().pci_in_placement;
        let request = self.backend.catalog().build_request(order, pci_in_placement).and_then(|request| {
            if order.dry_run {
                if matches!(self.backend, Backend::OpenStack(_)) {
                    return Err(Fault::invalid("A dry run is not open to callers in an OpenStack cloud."));
                }
                self.admit(&request, &caller)?;
            }
            Ok(Arc::new(request))
        });
        let answer = match request {
            Ok(request) => {
                let (instances, outcome) = match order.dry_run {
                    true => (None, sandbox::dry_run(&self.scheduler, request.clone(), &caller).await),
                    false => {
                        (request.claimants(), self.select(request.clone(), caller.clone(), responder.slot()).await)
                    }
                };
                match outcome.result {
                    Ok(placed) => {
                        let answer = |selections: &[Vec<Selection>]| {
                            let hosts = selections.iter().map(|hosts| hosts.iter().map(Place::from).collect());
                            Placements::new(instances.unwrap_or_default(), hosts)
                        };
                        return self.answer_with(placed, responder, answer).await;
                    }
                    Err(fault @ Fault::Internal(_)) if order.dry_run => self.reject(&caller, &fault),
                    Err(fault) => {
                        let report = matches!(self.backend, Backend::Standalone(_)).then_some(&outcome.report);
                        Error::new(&fault, &caller.request_id, report).reply()
                    }
                }
            }
            Err(fault) => self.reject(&caller, &fault),
        };
        responder.send(Ok(answer)).await;
    }

    async fn release(&self, instances: Vec<uuid::Uuid>) -> Result<Value, Fault> {
        let Backend::Standalone(standalone) = &self.backend else {
            return Err(Fault::invalid("In an OpenStack cloud, delete the server or its allocation in Placement."));
        };
        let outcome = standalone.release(instances).await?;
        tracing::info!(target: "audit", event = "release", outcome = "released", instances = ?outcome.released);
        Ok(json!(outcome))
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
