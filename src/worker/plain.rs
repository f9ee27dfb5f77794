//! Answers plain JSON messages. Only a standalone worker tells its callers about the fleet.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Backend;
use super::dispatch::Dispatch;
use crate::model::{Caller, Fault};
use crate::rpc::Responder;
use crate::standalone::{Catalog, Standalone};
use crate::wire::plain::{Error, Message, Order, Place, Placements};

impl Dispatch {
    pub async fn take_plain(&self, body: &str, request_id: String, responder: Option<Responder>) {
        // Such a message says nothing of who sent it.
        let caller = Arc::new(Caller { request_id, ..Caller::default() });
        let answer = match Message::parse(body) {
            Ok(Message::Schedule(order)) => return self.take_order(&order, caller, responder).await,
            Ok(Message::Catalog) => Ok(json!(self.catalog())),
            Ok(Message::Cast(cast)) => self.apply_cast(&cast).await.map(|()| json!({})),
            Ok(Message::Release(instances)) => self.release(instances).await,
            Err(fault) => Err(fault),
        };
        let answer = answer.unwrap_or_else(|fault| self.turn_away(&caller, &fault));
        if let Some(responder) = responder {
            responder.send(Ok(answer)).await;
        }
    }

    async fn take_order(&self, order: &Order, caller: Arc<Caller>, responder: Option<Responder>) {
        let Some(responder) = responder else {
            return self.observer.rejected(&caller, "an order has no reply_to, so nobody would learn of its claims");
        };
        let request = self.catalog().request(order).and_then(|request| {
            if order.dry_run {
                self.standalone("A dry run is not open to callers in an OpenStack cloud.")?;
                self.admit(&request, &caller)?;
            }
            Ok(Arc::new(request))
        });
        let answer = match request {
            Ok(request) => {
                let (instances, outcome) = match order.dry_run {
                    true => (None, self.scheduler.preview(request.clone(), caller.clone()).await),
                    false => (request.claimants(), self.select(request.clone(), caller.clone()).await),
                };
                match outcome.result {
                    Ok(placed) => {
                        let hosts = placed.selections.iter().map(|hosts| hosts.iter().map(Place::from).collect());
                        let answer = Placements::new(instances.unwrap_or_default(), hosts);
                        return self.answer_with(placed, responder, answer).await;
                    }
                    Err(fault @ Fault::Internal(_)) if order.dry_run => self.turn_away(&caller, &fault),
                    Err(fault) => {
                        let report = matches!(self.backend, Backend::Standalone(_)).then_some(&outcome.report);
                        Error::new(&fault, &caller.request_id, report).reply()
                    }
                }
            }
            Err(fault) => self.turn_away(&caller, &fault),
        };
        responder.send(Ok(answer)).await;
    }

    async fn release(&self, instances: Vec<uuid::Uuid>) -> Result<Value, Fault> {
        let standalone = self.standalone("In an OpenStack cloud, delete the server or its allocation in Placement.")?;
        let outcome = standalone.release(instances).await?;
        tracing::info!(target: "audit", event = "release", outcome = "released", instances = ?outcome.released);
        Ok(json!(outcome))
    }

    fn standalone(&self, otherwise: &str) -> Result<&Standalone, Fault> {
        match &self.backend {
            Backend::Standalone(standalone) => Ok(standalone),
            Backend::OpenStack(_) => Err(Fault::invalid(otherwise)),
        }
    }

    /// A cloud's flavors and groups are its API's to give out.
    fn catalog(&self) -> Arc<Catalog> {
        match &self.backend {
            Backend::Standalone(standalone) => standalone.catalog(),
            Backend::OpenStack(_) => Arc::default(),
        }
    }

    fn turn_away(&self, caller: &Caller, fault: &Fault) -> Value {
        self.observer.rejected(caller, &fault.to_string());
        Error::new(fault, &caller.request_id, None).reply()
    }
}
