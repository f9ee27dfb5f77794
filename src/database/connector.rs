//! Opens connections to one database.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mysql_common::Value;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::protocol::{Connection, Error, Stream};
use super::url::{Address, Encryption};
use crate::tls::{self, Names};

const KEEP_ALIVE: Duration = Duration::from_secs(30);
const REMEMBERED_OPENINGS: usize = 3;

pub struct Connector {
    address: Address,
    tls: Option<TlsConnector>,
    /// Set once TLS that was not asked for has failed.
    shuns_tls: AtomicBool,
    sync_wait: u32,
    openings: Mutex<Openings>,
}

/// When the latest connections began to open, and when they were ready.
#[derive(Default)]
struct Openings(VecDeque<(Instant, Instant)>);

impl Openings {
    /// Connections that open at the same time count once, since one stall holds all of them up.
    fn note(&mut self, began: Instant, ended: Instant) {
        if self.0.front().is_none_or(|&(_, last_ended)| began >= last_ended) {
            self.0.push_front((began, ended));
            self.0.truncate(REMEMBERED_OPENINGS);
        }
    }

    fn quickest(&self) -> Option<Duration> {
        self.0.iter().map(|&(began, ended)| ended - began).min()
    }
}

impl Connector {
    pub fn new(label: &str, address: Address, sync_wait: u32) -> Result<Self, String> {
        let tls = match &address.encryption {
            // Nothing on a socket leaves the machine.
            _ if address.socket.is_some() => None,
            Encryption::Off => None,
            Encryption::IfOffered => Some(tls::unverified()),
            Encryption::Required(options) => Some(
                (options.client_config(label, Names::AltNamesOrCommonName, rustls::DEFAULT_VERSIONS))
                    .map_err(|error| error.to_string())?,
            ),
        };
        let tls = tls.map(|mut config| {
            // PyMySQL never resumes a session, so a cloud's servers and proxies are not known to cope with that.
            config.resumption = rustls::client::Resumption::disabled();
            Arc::new(config).into()
        });
        Ok(Self { address, tls, shuns_tls: AtomicBool::new(false), sync_wait, openings: Mutex::default() })
    }

    /// How long the server may stay silent.
    pub fn patience(&self) -> Duration {
        self.address.read_timeout
    }

    /// A time within which a new connection ought to open, going by the last few.
    pub fn allowance(&self) -> Duration {
        self.openings.lock().quickest().map_or(self.address.connect_timeout, |took| took * 2)
    }

    pub async fn open(&self) -> Result<Connection, Error> {
        let began = Instant::now();
        let mut connection = self.log_in().await?;
        // Outside autocommit, a connection would go on seeing the moment of its first read.
        connection.query("SET autocommit = 1", &mut drop).await?;
        let mut is_galera = false;
        let mut note = |row: mysql_common::Row| is_galera = row.as_ref(1) == Some(&Value::from("ON"));
        connection.query("SHOW VARIABLES LIKE 'wsrep_on'", &mut note).await?;
        if is_galera {
            connection.query(&format!("SET SESSION wsrep_sync_wait = {}", self.sync_wait | 1), &mut drop).await?;
        }
        self.openings.lock().note(began, Instant::now());
        Ok(connection)
    }

    async fn log_in(&self) -> Result<Connection, Error> {
        let tls = self.tls.as_ref().filter(|_| !self.shuns_tls.load(Ordering::Relaxed));
        match Connection::log_in(self.dial().await?, &self.address, tls).await {
            // The server may have only ciphers that are too old for us.
            Err(Error::Tls(_)) if self.address.encryption == Encryption::IfOffered => {
                let connection = Connection::log_in(self.dial().await?, &self.address, None).await?;
                self.shuns_tls.store(true, Ordering::Relaxed);
                Ok(connection)
            }
            outcome => outcome,
        }
    }

    /// As in PyMySQL, the name look-up has only the resolver's own time limits.
    async fn dial(&self) -> Result<Box<dyn Stream>, Error> {
        let Address { host, port, socket, connect_timeout, .. } = &self.address;
        if let Some(path) = socket {
            return Ok(Box::new(UnixStream::connect(path).await?));
        }
        let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable).into();
        for address in lookup_host((host.as_str(), *port)).await? {
            match timeout(*connect_timeout, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => {
                    stream.set_nodelay(true)?;
                    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
                    return Ok(Box::new(stream));
                }
                Ok(Err(error)) => failure = error.into(),
                Err(_) => failure = Error::Silent(*connect_timeout),
            }
        }
        Err(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stall_does_not_make_a_server_count_as_slow_but_a_run_of_slow_connections_does() {
        let quickest = |spans: &[(u64, u64)]| {
            let (zero, mut openings) = (Instant::now(), Openings::default());
            let at = |seconds| zero + Duration::from_secs(seconds);
            spans.iter().for_each(|&(began, ended)| openings.note(at(began), at(ended)));
            openings.quickest().map(|took| took.as_secs())
        };
        assert_eq!(quickest(&[]), None);
        assert_eq!(quickest(&[(0, 1), (10, 19), (11, 19), (12, 19), (13, 19)]), Some(1));
        assert_eq!(quickest(&[(0, 1), (10, 14), (20, 25), (30, 36)]), Some(4));
    }
}
