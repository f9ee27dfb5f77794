//! Sends Nova's notifications in the formats that are configured.

use serde_json::value::RawValue;

use crate::blocking;
use crate::config::worker::WorkerOptions;
use crate::fleet::Fleet;
use crate::model::{Request, StepKind};
use crate::openstack::CreatedService;
use crate::rpc::{self, Context, Notifier, NotifierOptions};
use crate::scheduler::{Outcome, Scheduler};
use crate::tls::TlsError;
use crate::wire::notification::{self, Notification, Phase, Scheduling};

pub struct Notifications {
    notifier: Notifier,
    host: String,
    /// Either is empty if its format is off.
    legacy_topics: Vec<String>,
    versioned_topics: Vec<String>,
}

impl Notifications {
    pub fn start(notifier_options: NotifierOptions, options: &WorkerOptions, host: String) -> Result<Self, TlsError> {
        Ok(Self {
            notifier: Notifier::start(&notifier_options)?,
            host,
            legacy_topics: if options.sends_legacy_notifications { notifier_options.topics } else { Vec::new() },
            versioned_topics: options.versioned_topics.clone(),
        })
    }

    /// As in Nova, a request that Placement has nothing for is not announced, and a failure has no end.
    pub async fn scheduling(
        &self,
        scheduler: &Scheduler,
        context: &Context,
        args: &RawValue,
        request: &Request,
        outcome: &Outcome,
    ) {
        let had_candidates = outcome.report.steps.iter().any(|step| step.kind != StepKind::Placement);
        if !self.notifier.is_enabled() || !(had_candidates || outcome.result.is_ok()) {
            return;
        }
        let named_node = outcome.queries.as_ref().and_then(|queries| queries.named_node);
        let look = move |fleet: &Fleet| {
            let node = named_node.and_then(|node| fleet.id_of(node)).map(|id| fleet.host(id).node.clone());
            (node, fleet.versions().release)
        };
        let (named_node, release) = scheduler.with_fleet(look).await;
        blocking::if_large(args.get().len(), || {
            let mut scheduling = Scheduling::new(args, request);
            if let Some(queries) = &outcome.queries {
                scheduling.narrow(&queries.primary, named_node.as_deref());
            }
            for phase in std::iter::once(Phase::Start).chain(outcome.result.is_ok().then_some(Phase::End)) {
                self.send(context, &self.legacy_topics, || scheduling.legacy(phase, &self.host));
                self.send(context, &self.versioned_topics, || scheduling.versioned(phase, &self.host, release));
            }
        });
    }

    pub fn service_created(&self, service: &CreatedService) {
        let build = || notification::service_created(&service.host, service.uuid, service.version);
        self.send(&Context::admin(), &self.versioned_topics, build);
    }

    pub async fn close(&self) {
        self.notifier.close().await;
    }

    fn send(&self, context: &Context, topics: &[String], build: impl FnOnce() -> Notification) {
        if self.notifier.is_enabled() && !topics.is_empty() {
            let Notification { publisher_id, event_type, payload } = build();
            let (context, topics) = (context.clone(), topics.to_vec());
            self.notifier.notify(rpc::Notification {
                context,
                publisher_id,
                event_type: event_type.into(),
                payload,
                topics,
            });
        }
    }
}
