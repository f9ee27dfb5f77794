//! Making one connection, to whichever broker answers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use lapin::tcp::RustlsConnector;
use lapin::uri::{AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo, SASLMechanism};
use lapin::{AsyncTcpStream, Connection, ConnectionProperties};
use secrecy::ExposeSecret;
use tokio::time::timeout;

use super::{LinkError, Session};
use crate::rpc::{BrokerOptions, LoginMethod, Node};
use crate::tls::{Names, TlsError, TlsFailure};

/// What kombu allows for TCP, for TLS, and for each of the login's three exchanges. The name look-up is not timed.
const STEP_TIME: Duration = Duration::from_secs(5);
const STEPS: u32 = 5;

#[derive(Clone)]
pub struct Connector {
    options: Arc<BrokerOptions>,
    /// In the order in which they will be tried.
    nodes: Vec<Node>,
    tls: Option<RustlsConnector>,
    name: String,
}

impl Connector {
    pub fn new(options: Arc<BrokerOptions>, name: &str) -> Result<Self, TlsError> {
        let peer = format!("RabbitMQ at {}", options.addresses());
        let tls = (options.tls.as_ref())
            .map(|tls| tls.trust.client_config(&peer, Names::AltNamesOrCommonName, &tls.versions));
        let mut nodes = options.nodes.clone();
        fastrand::shuffle(&mut nodes);
        let name = format!("novasched:{}:{name}", std::process::id());
        Ok(Self { tls: tls.transpose()?.map(RustlsConnector::from), options, nodes, name })
    }

    /// Tries each broker once, starting after the one that was used last.
    pub async fn connect(&mut self) -> Result<Session, LinkError> {
        let (mut failures, mut code) = (Vec::new(), None);
        for untried in (0..self.nodes.len()).rev() {
            let node = self.nodes[0].clone();
            self.nodes.rotate_left(1);
            // A slow broker is waited for only when no other is left to try.
            let patience = if untried == 0 { STEP_TIME * STEPS } else { STEP_TIME };
            match self.open(&node, patience).await {
                Ok(connection) => return Ok(Session::new(connection, node.to_string())),
                Err(error) => {
                    // A refusal counts only if every broker gives it.
                    code = error.code.filter(|_| failures.is_empty() || code == error.code);
                    failures.push(format!("{node}: {error}"));
                }
            }
        }
        Err(LinkError { code, text: failures.join("; ") })
    }

    async fn open(&self, node: &Node, patience: Duration) -> Result<Connection, LinkError> {
        let found = tokio::net::lookup_host((node.host.as_str(), node.port)).await;
        let addresses: Vec<_> = found.map_err(|error| LinkError::new(error.to_string()))?.collect();
        let (tls, host) = (self.tls.clone(), node.host.clone());
        let properties = ConnectionProperties::default().with_connection_name(self.name.as_str().into());
        let dial = async move |_: AMQPUri, runtime: _| {
            let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
            for &address in &addresses {
                let attempt = timeout(STEP_TIME, AsyncTcpStream::connect(&runtime, address)).await;
                stream = attempt.unwrap_or_else(|_| Err(io::Error::new(io::ErrorKind::TimedOut, no_answer(STEP_TIME))));
                if stream.is_ok() {
                    break;
                }
            }
            Ok(match &tls {
                Some(tls) => stream?.into_rustls(tls, &host).await?,
                None => stream?,
            })
        };
        let login = Connection::connector(self.uri(node), lapin::runtime::default_runtime()?, dial, properties);
        let outcome = timeout(patience, login).await.map_err(|_| LinkError::new(no_answer(patience)))?;
        outcome.map_err(|error| match TlsFailure::behind(&error) {
            Some(failure) => LinkError::new(format!("TLS failed: {failure}")),
            None => error.into(),
        })
    }

    fn uri(&self, node: &Node) -> AMQPUri {
        let userinfo = AMQPUserInfo { username: node.user.clone(), password: node.password.expose_secret().to_owned() };
        // A connection is given up after two silent intervals.
        let heartbeat = u16::try_from(self.options.heartbeat_timeout.as_secs().div_ceil(2)).unwrap_or(u16::MAX);
        let mechanism = match self.options.login_method {
            LoginMethod::AmqPlain => SASLMechanism::AMQPlain,
            LoginMethod::Plain => SASLMechanism::Plain,
            LoginMethod::External => SASLMechanism::External,
            LoginMethod::RabbitCrDemo => SASLMechanism::RabbitCrDemo,
        };
        AMQPUri {
            scheme: if self.tls.is_some() { AMQPScheme::AMQPS } else { AMQPScheme::AMQP },
            authority: AMQPAuthority { userinfo, host: node.host.clone(), port: node.port },
            vhost: self.options.vhost.clone(),
            query: AMQPQueryString {
                heartbeat: Some(heartbeat),
                auth_mechanism: Some(mechanism),
                ..Default::default()
            },
        }
    }
}

fn no_answer(patience: Duration) -> String {
    format!("no answer in {} s", patience.as_secs())
}
