//! A toy service on the real RPC layer, and the client, for tests against RabbitMQ and oslo.messaging.
//! All that they observe goes to the log.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::config::logging::LogOptions;
use crate::config::oslo::{Conf, ConfSource};
use crate::observe::logging;
use crate::rpc::{
    Api, Broker, BrokerOptions, Client, Context, Failure, Handler, Incoming, Notification, Notifier, NotifierOptions,
    Peers, Rejection, Request, Server, ServerOptions, Tap, Target, Version,
};

const TOPIC: &str = "scheduler";

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn configure(file: &Path) -> Outcome<(Conf, BrokerOptions)> {
    let conf = Conf::load(&[ConfSource::File(file.to_owned())], false)?;
    logging::init(&LogOptions::from_conf(&conf)?)?;
    let options = BrokerOptions::from_conf(&conf)?;
    Ok((conf, options))
}

/// Serves until SIGTERM.
pub async fn serve(file: &Path) -> Outcome {
    let (conf, options) = configure(file)?;
    let notifications = NotifierOptions::from_conf(&conf, &options)?;
    let notifier = Notifier::start(&notifications)?;
    let broker = Broker::start(options, "toy")?;
    let stop = CancellationToken::new();
    let (peers, mut hints) = Peers::start(&broker, TOPIC, stop.clone());
    tokio::spawn(async move {
        while let Some(hint) = hints.recv().await {
            info!(tag = &*String::from_utf8_lossy(&hint), "hint");
        }
    });
    let (mut terminate, on_signal) = (signal(SignalKind::terminate())?, stop.clone());
    tokio::spawn(async move {
        terminate.recv().await;
        on_signal.cancel();
    });
    let server = Server::new(&broker, ServerOptions::from_conf(&conf, TOPIC)?);
    tokio::spawn(log_readiness(server.consuming()));
    let toy = Toy {
        api: Api { service: TOPIC, version: Version::new(4, 5), oslo_ping: true },
        gate: CancellationToken::new(),
        notifier: notifier.clone(),
        topics: notifications.topics,
        peers,
    };
    let (mut user_signal, gate) = (signal(SignalKind::user_defined1())?, toy.gate.clone());
    tokio::spawn(async move {
        user_signal.recv().await;
        gate.cancel();
    });
    server.run(Arc::new(toy), stop).await;
    notifier.close().await;
    broker.close().await;
    Ok(())
}

/// Logs the requests that others serve, until it is killed.
pub async fn tap(file: &Path) -> Outcome {
    let mut tap = Tap::new(&Broker::start(configure(file)?.1, "tap")?, TOPIC);
    tokio::spawn(log_readiness(tap.consuming()));
    loop {
        if let Incoming::Oslo { args, responder, .. } = tap.next().await {
            info!(args = args.get(), can_reply = responder.is_some(), "tapped");
        }
    }
}

/// Makes one `call`, `call-host`, `cast` or `fanout`.
pub async fn send(file: &Path, how: &str, method: &str, args: Value, timeout: Duration) -> Outcome<Value> {
    let (conf, options) = configure(file)?;
    let client = Client::connect(options).await?;
    let request = Request { method, version: "4.5", namespace: None, context: &Context::admin(), args };
    let outcome = match how {
        "call" => client.call(Target::Topic(TOPIC), request, timeout).await,
        "call-host" => client.call(Target::Host { topic: TOPIC, host: &conf.host()? }, request, timeout).await,
        "cast" => client.cast(Target::Topic(TOPIC), request).await.map(|()| Value::Null),
        "fanout" => client.cast(Target::Fanout(TOPIC), request).await.map(|()| Value::Null),
        _ => return Err(format!("cannot `{how}`").into()),
    };
    client.close().await;
    Ok(outcome?)
}

async fn log_readiness(mut consuming: watch::Receiver<bool>) {
    while consuming.changed().await.is_ok() {
        info!("{}", if *consuming.borrow_and_update() { "ready" } else { "unready" });
    }
}

struct Toy {
    api: Api,
    /// Holds `hold` calls until SIGUSR1.
    gate: CancellationToken,
    notifier: Notifier,
    topics: Vec<String>,
    peers: Peers,
}

impl Toy {
    async fn run(&self, method: &str, args: Value, context: Context) -> Result<Value, Failure> {
        match method {
            "echo" => {}
            "hold" => self.gate.cancelled().await,
            "nap" => tokio::time::sleep(Duration::from_millis(500)).await,
            "die" => {
                tokio::time::sleep(Duration::from_millis(100)).await;
                std::process::exit(9)
            }
            "whoami" => return Ok(json!([context.user_id, context.project_id, context.is_admin, context.roles])),
            "refuse" => {
                let failure = Failure::new("nova.exception", "NoValidHost", "No valid host was found. Full.");
                return Err(failure.with([("reason".into(), json!("Full.")), ("code".into(), json!(500))]));
            }
            "panic" => panic!("asked to, with {args}"),
            "hint" => self.peers.send(args["tag"].as_str().unwrap_or_default().into()),
            "notify" => self.notifier.notify(Notification {
                context,
                publisher_id: "scheduler.toy".to_owned(),
                event_type: "toy.event".to_owned(),
                payload: args.clone(),
                topics: self.topics.clone(),
            }),
            _ => return Err(Failure::no_such_method(method)),
        }
        Ok(args)
    }
}

#[async_trait]
impl Handler for Toy {
    async fn handle(&self, incoming: Incoming) {
        let (method, args, context, responder) = match incoming {
            Incoming::Oslo { method, version, namespace, context, args, responder } => {
                if let Some(answer) = self.api.answer(&method, &version, namespace.as_deref(), &args) {
                    if let Some(responder) = responder {
                        responder.send(answer).await;
                    }
                    return;
                }
                (Some(method), args, context, responder)
            }
            Incoming::Plain { body, responder, .. } => (None, body, Context::default(), responder),
        };
        let args: Value = serde_json::from_str(args.get()).unwrap_or_default();
        let method = method.unwrap_or_else(|| args["do"].as_str().unwrap_or("echo").to_owned());
        let tag = args["tag"].as_str().unwrap_or_default().to_owned();
        info!(method, tag, "began");
        let outcome = self.run(&method, args, context).await;
        if let Some(responder) = responder {
            let delivery = responder.send(outcome).await;
            info!(tag, ?delivery, "answered");
        }
    }

    fn rejected(&self, Rejection { why, answered, context }: Rejection) {
        info!(why, answered, user_id = context.user_id, "rejected");
    }
}
