//! Takes each message to what it asks for, and sends the answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::crowding::Crowding;
use super::notify::Notifications;
use super::{Backend, peers};
use crate::blocking;
use crate::config::worker::WorkerOptions;
use crate::engine::filters::demands;
use crate::model::{CallId, CallKind, Caller, Cast, Change, Fault, Origin, Request};
use crate::observe::Observer;
use crate::rpc::{Api, Context, Delivery, Failure, Handler, Incoming, Rejection, Responder, Slot, Version};
use crate::scheduler::{self, Outcome, Placed, Scheduler};
use crate::wire::failure::{as_no_valid_host, for_conductor, from_fault};
use crate::wire::select::Call;

const VERSION: Version = Version::new(4, 5);
const UNDELIVERED: &str = "the answer could not be delivered";
/// About what an instance's host and alternates take in an answer.
const BYTES_AN_INSTANCE: usize = 3 << 10;

pub struct Dispatch {
    pub scheduler: Arc<Scheduler>,
    pub backend: Backend,
    pub observer: Arc<Observer>,
    pub notifications: Arc<Notifications>,
    pub peers: Option<peers::Link>,
    pub crowding: Option<Crowding>,
    pub options: WorkerOptions,
    /// Cancelled when shutdown can wait no longer.
    pub abandon: CancellationToken,
}

#[async_trait]
impl Handler for Dispatch {
    async fn handle(&self, incoming: Incoming) {
        match incoming {
            Incoming::Oslo { method, version, namespace, context, args, responder } => {
                let api = Api { service: super::TOPIC, version: VERSION, oslo_ping: self.options.oslo_ping };
                let answer = match api.answer(&method, &version, namespace.as_deref(), &args) {
                    Some(answer) => {
                        answer.inspect_err(|failure| self.observer.rejected(&caller(&context), &failure.class))
                    }
                    None if method == "select_destinations" => {
                        // Boxed, so that other calls do not carry room for it.
                        return Box::pin(self.select_destinations(context, &args, responder)).await;
                    }
                    None => self.take_cast(&method, &args, &context).await,
                };
                if let Some(responder) = responder {
                    responder.send(answer).await;
                }
            }
            Incoming::Plain { body, request_id, responder } => self.take_plain(body.get(), request_id, responder).await,
        }
    }

    fn rejected(&self, rejection: Rejection) {
        let Rejection { context, why, answered } = rejection;
        let why = if answered { why } else { format!("{why}; no answer was sent") };
        self.observer.rejected(&caller(&context), &why);
    }

    fn for_oslo(&self, failure: Failure) -> Failure {
        if matches!(self.backend, Backend::OpenStack(_)) { as_no_valid_host(failure) } else { failure }
    }

    fn pause(&self) -> Duration {
        let both = self.crowding.as_ref().zip(self.backend.standalone());
        both.map_or(Duration::ZERO, |(crowding, standalone)| crowding.pause(|| standalone.workers_on_own_cores()))
    }
}

impl Dispatch {
    /// Checks the caller's right, and whatever else no API has checked.
    pub async fn admit(&self, request: Arc<Request>, caller: &Caller) -> Result<Arc<Request>, Fault> {
        let is_own_project = caller.project_id.as_deref() == Some(&request.project_id);
        match self.options.restrict_callers_to_own_project && !caller.is_admin && !is_own_project {
            true => Err(Fault::nova("Forbidden", "Only an administrator may schedule for another project.")),
            false => self.backend.admit(request, self.scheduler.policy()).await,
        }
    }

    /// What a standalone caller is told of the parts of its request that nothing enforces.
    pub fn warnings(&self, request: &Request) -> Vec<String> {
        let unenforced = |_| {
            let policy = self.scheduler.whole_policy();
            demands::unenforced(request, |name| policy.has_filter(name), Some(&|hint| policy.may_read_hint(hint)))
        };
        self.backend.standalone().map(unenforced).unwrap_or_default()
    }

    /// Admits, schedules, and puts the outcome on record.
    pub async fn select(&self, request: Arc<Request>, caller: Arc<Caller>, slot: &Slot) -> Outcome {
        let began = Instant::now();
        self.warnings(&request).iter().for_each(|warning| tracing::warn!(warning, "a part of the request is ignored"));
        // Boxed, since it is large and would otherwise be stored and copied several times for each call.
        let selecting = Box::pin(async {
            match self.admit(request.clone(), &caller).await {
                Ok(admitted) => self.scheduler.select(admitted, caller.clone(), slot).await,
                Err(fault) => Outcome::from(fault),
            }
        });
        let stopped = || Fault::Internal("the worker was stopped before the request ended".into()).into();
        let outcome = self.abandon.run_until_cancelled(selecting).await.unwrap_or_else(stopped);
        let request = match &outcome.result {
            Ok(Placed { instances, .. }) if request.claimants().is_some_and(|asked| asked != instances) => {
                Arc::new(Request::clone(&request).for_instances(instances.clone()))
            }
            _ => request,
        };
        self.observer.decided(&request, &caller, &outcome, began.elapsed());
        outcome
    }

    /// Sends an answer that rests on claims. They stay unless the caller has certainly not heard of them: a leak can
    /// be mended, whereas an instance that runs without an allocation is worse.
    pub async fn answer_with<T: Serialize>(
        &self,
        mut placed: Placed,
        responder: Responder,
        answer: impl FnOnce(&Placed) -> T,
    ) {
        let sending = blocking::if_large(placed.selections.len() * BYTES_AN_INSTANCE, || {
            let sending = responder.offer(Ok(answer(&placed)));
            if let Some(peers) = &self.peers {
                peers.announce(placed.claims());
            }
            sending
        });
        // Nothing has been sent yet, so a panic up to here has undone the claims.
        placed.keep();
        match sending.await {
            Ok(Delivery::Delivered) => {}
            // The ledger counts the failures of each delivery of a call, so one undo must not stand in for another.
            Ok(Delivery::Undelivered) if matches!(self.backend, Backend::Standalone(_)) => {
                placed.revoke_now(UNDELIVERED).await;
            }
            Ok(Delivery::Undelivered) => placed.revoke(UNDELIVERED),
            Ok(Delivery::Unknown) => self.observer.answer_in_doubt(placed.claims()),
            Err(too_large) => {
                // First, since the caller may at once ask again for fewer of the same instances.
                placed.revoke_now("the answer was too large for the broker").await;
                too_large.tell_the_caller().await;
            }
        }
    }

    /// A caller learns no detail of a failure, but may know that the ledger is the cause.
    pub fn as_told(&self, fault: &Fault) -> Fault {
        match (fault, self.backend.standalone().and_then(|standalone| standalone.trouble())) {
            (Fault::Internal(_), Some(_)) => Fault::nova(
                "NovaException",
                "The worker cannot use its ledger now. `novasched health` and its log say why.",
            ),
            _ => fault.clone(),
        }
    }

    async fn select_destinations(&self, context: Context, args: &RawValue, responder: Option<Responder>) {
        let kind = CallKind::Oslo { began: context.began() };
        let call = responder.as_ref().and_then(Responder::call_id);
        let call = blocking::if_large(args.get().len(), || {
            call.map(|id| CallId::new(kind, &id, args.get(), chrono::Utc::now()))
        });
        let caller = Arc::new(Caller {
            call,
            may_not_move: self.options.tokens.check("move", None).is_err(),
            ..caller(&context)
        });
        let Some(responder) = responder else {
            return self
                .observer
                .rejected(&caller, "select_destinations was cast, so nobody would learn of its claims");
        };
        let fault = match blocking::if_large(args.get().len(), || Call::parse(args, &caller)) {
            Ok(call) => {
                let origin = || Arc::new(Origin { args: args.to_owned(), context: context.to_json() });
                let origin = self.scheduler.policy().plugins.is_some().then(origin);
                let request = Arc::new(Request { origin, ..call.request.clone() });
                let outcome = self.select(request, caller.clone(), responder.slot()).await;
                self.notifications.scheduling(&self.scheduler, &context, args, &call.request, &outcome).await;
                match outcome.result {
                    Ok(placed) => return self.answer_with(placed, responder, |it| call.reply(&it.selections)).await,
                    Err(fault) => fault,
                }
            }
            Err(fault) => {
                self.observer.rejected(&caller, &fault.to_string());
                fault
            }
        };
        let failure = match self.backend {
            Backend::Standalone(_) => from_fault(&self.as_told(&fault), &caller.request_id),
            Backend::OpenStack(_) => for_conductor(&fault, args, &caller.request_id),
        };
        responder.fail(failure).await;
    }

    async fn take_cast(&self, method: &str, args: &RawValue, context: &Context) -> Result<Value, Failure> {
        let applied = match blocking::if_large(args.get().len(), || Cast::parse(method, args)) {
            Ok(Some(cast)) => self.apply_cast(method, &cast).await,
            Ok(None) => {
                self.observer.rejected(&caller(context), "NoSuchMethod");
                return Err(Failure::no_such_method(method));
            }
            Err(fault) => Err(fault),
        };
        applied.map(|()| Value::Null).map_err(|fault| {
            self.observer.rejected(&caller(context), &fault.to_string());
            from_fault(&fault, &context.request_id)
        })
    }

    /// In a cloud the databases are the truth, and a cast is only a reason to read them sooner.
    async fn apply_cast(&self, method: &str, cast: &Cast) -> Result<(), Fault> {
        if let Backend::Standalone(standalone) = &self.backend {
            // Nova's form has no room for a token.
            self.options.tokens.check(method, None)?;
            standalone.apply(Change::Cast(cast.clone()), None).await?;
        }
        self.heed_cast(cast).await;
        Ok(())
    }

    pub async fn heed_cast(&self, cast: &Cast) {
        let lacks_any = |known: &[Uuid], listed: &[Uuid]| listed.iter().any(|uuid| known.binary_search(uuid).is_err());
        match cast {
            Cast::UpdateInstances { host, instances } => {
                let listed: Vec<Uuid> = instances.iter().map(|instance| instance.uuid).collect();
                self.scheduler.invalidate_host(host.to_string(), move |known| lacks_any(known, &listed)).await;
            }
            Cast::DeleteInstance { host, .. } => self.scheduler.invalidate_host(host.to_string(), |_| true).await,
            Cast::SyncInstances { host, instances } => {
                let listed = instances.clone();
                let differs = move |known: &[Uuid]| known.len() != listed.len() || lacks_any(known, &listed);
                self.scheduler.invalidate_host(host.to_string(), differs).await;
            }
            Cast::UpdateAggregates(_) | Cast::DeleteAggregate(_) => self.scheduler.invalidate(),
        }
    }
}

#[async_trait]
impl scheduler::Slot for Slot {
    fn release(&self, bytes: usize) -> bool {
        self.pause(bytes)
    }

    async fn acquire(&self) {
        self.resume().await;
    }

    fn may_be_repeat(&self) -> bool {
        self.custody().may_be_repeat()
    }

    async fn before_claim(&self) -> Result<(), Fault> {
        self.custody().check_link().await;
        if self.custody().has_expired() { Err(Fault::expired()) } else { Ok(()) }
    }
}

pub fn caller(context: &Context) -> Caller {
    Caller {
        request_id: context.request_id.clone(),
        global_request_id: context.global_request_id.clone(),
        user_id: context.user_id.clone(),
        project_id: context.project_id.clone(),
        is_admin: context.is_admin,
        token: context.auth_token.clone(),
        call: None,
        may_not_move: false,
    }
}
