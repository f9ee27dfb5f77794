//! Making one connection, to whichever broker answers.

use std::sync::Arc;
use std::time::Duration;

use lapin::tcp::RustlsConnector;
use lapin::uri::{AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo, SASLMechanism};
use lapin::{AsyncTcpStream, Connection, ConnectionProperties};
use secrecy::ExposeSecret;

use super::{LinkError, Session};
use crate::rpc::{BrokerOptions, LoginMethod, Node};
use crate::tls::TlsError;

/// For one broker: name look-up, TCP, TLS and login together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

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
        let tls = options.tls.as_ref().map(|tls| tls.trust.client_config_with_versions(&peer, &tls.versions));
        let mut nodes = options.nodes.clone();
        fastrand::shuffle(&mut nodes);
        let name = format!("novasched:{}:{name}", std::process::id());
        Ok(Self { tls: tls.transpose()?.map(RustlsConnector::from), options, nodes, name })
    }

    /// Tries each broker once, starting after the one that was used last.
    pub async fn connect(&mut self) -> Result<Session, LinkError> {
        let mut failures = Vec::new();
        for _ in 0..self.nodes.len() {
            let node = self.nodes[0].clone();
            self.nodes.rotate_left(1);
            match tokio::time::timeout(CONNECT_TIMEOUT, self.open(&node)).await {
                Ok(Ok(connection)) => return Ok(Session::new(connection, node.to_string())),
                Ok(Err(error)) => failures.push(format!("{node}: {}", LinkError::from(error))),
                Err(_) => failures.push(format!("{node}: no answer in {} s", CONNECT_TIMEOUT.as_secs())),
            }
        }
        Err(LinkError::new(failures.join("; ")))
    }

    async fn open(&self, node: &Node) -> lapin::Result<Connection> {
        let tls = self.tls.clone();
        let properties = ConnectionProperties::default().with_connection_name(self.name.as_str().into());
        let dial = async move |uri: AMQPUri, runtime: _| {
            let AMQPAuthority { host, port, .. } = uri.authority;
            let addresses: Vec<_> = tokio::net::lookup_host((host.clone(), port)).await?.collect();
            let stream = AsyncTcpStream::connect(&runtime, addresses).await?;
            Ok(match &tls {
                Some(tls) => stream.into_rustls(tls, &host).await?,
                None => stream,
            })
        };
        Connection::connector(self.uri(node), lapin::runtime::default_runtime()?, dial, properties).await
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
