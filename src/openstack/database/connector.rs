//! Opens connections to one database.

use std::path::Path;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, Error, IoError, OptsBuilder, SslOpts};
use parking_lot::Mutex;
use secrecy::ExposeSecret;

use super::url::{Address, Encryption};
use crate::tls::TlsOptions;

/// Spares the driver a query, and is far above any statement of ours.
const LARGEST_PACKET: usize = 64 << 20;

pub struct Connector {
    address: Address,
    /// What the next connection tries; it is adjusted to what the server turns out to offer.
    tls: Mutex<Option<SslOpts>>,
    sync_wait: u32,
}

impl Connector {
    pub fn new(label: &str, address: Address, sync_wait: u32) -> Result<Self, String> {
        crate::tls::install_provider();
        let tls = match &address.encryption {
            // The driver cannot encrypt a socket, and nothing on one leaves the machine.
            _ if address.socket.is_some() => None,
            Encryption::Off => None,
            Encryption::IfOffered => Some(SslOpts::default().with_danger_accept_invalid_certs(true)),
            Encryption::Required(options) => Some(driver_tls(label, options)?),
        };
        Ok(Self { address, tls: Mutex::new(tls), sync_wait })
    }

    pub async fn open(&self) -> Result<Conn, Error> {
        let tls = self.tls.lock().clone();
        let mut connection = match Conn::new(self.options(tls.clone())).await {
            Ok(connection) => connection,
            Err(error) => {
                let Some(other) = tls.and_then(|tls| self.second_try(tls, &error)) else { return Err(error) };
                let connection = Conn::new(self.options(other.clone())).await?;
                *self.tls.lock() = other;
                connection
            }
        };
        // Outside autocommit, a connection would go on seeing the moment of its first read.
        connection.query_drop("SET autocommit = 1").await?;
        let galera: Option<(String, String)> = connection.query_first("SHOW VARIABLES LIKE 'wsrep_on'").await?;
        if galera.is_some_and(|(_, value)| value == "ON") {
            connection.query_drop(format!("SET SESSION wsrep_sync_wait = {}", self.sync_wait | 1)).await?;
        }
        Ok(connection)
    }

    /// The TLS settings, if any, with which the configuration allows trying again after this failure.
    fn second_try(&self, tls: SslOpts, error: &Error) -> Option<Option<SslOpts>> {
        match &self.address.encryption {
            Encryption::IfOffered if is_tls_failure(error) => Some(None),
            // The driver's own switch for this has no effect, so expect a name that the certificate does have.
            Encryption::Required(options) if !options.verify_name => {
                Some(Some(tls.with_danger_tls_hostname_override(Some(presented_name(&error.to_string())?))))
            }
            _ => None,
        }
    }

    fn options(&self, tls: Option<SslOpts>) -> OptsBuilder {
        OptsBuilder::default()
            .ip_or_hostname(&self.address.host)
            .tcp_port(self.address.port)
            .socket(self.address.socket.as_ref())
            .prefer_socket(false)
            .user(self.address.user.as_ref())
            .pass(self.address.password.as_ref().map(ExposeSecret::expose_secret))
            .db_name(Some(&self.address.database))
            .ssl_opts(tls)
            .tcp_keepalive(Some(Duration::from_secs(30)))
            .max_allowed_packet(Some(LARGEST_PACKET))
            .wait_timeout(Some(3600))
            .stmt_cache_size(48)
    }
}

pub fn is_tls_failure(error: &Error) -> bool {
    match error {
        Error::Driver(DriverError::NoClientSslFlagFromServer) | Error::Io(IoError::Tls(_)) => true,
        Error::Io(IoError::Io(error)) => error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()),
        _ => false,
    }
}

/// The first name that rustls lists when a certificate is not valid for the expected one.
fn presented_name(message: &str) -> Option<String> {
    let (_, names) = message.split_once("only valid for ")?;
    let (name, _) = names.split_once('(')?.1.split_once(')')?;
    Some(name.trim_matches('"').replace('*', "any"))
}

fn driver_tls(label: &str, options: &TlsOptions) -> Result<SslOpts, String> {
    // The driver builds its own settings, but this finds bad files now, and warns if verification is off.
    options.client_config(label).map_err(|error| error.to_string())?;
    let file = |path: &Path| path.to_owned().into();
    let identity = (options.cert_file.as_ref())
        .map(|cert| ClientIdentity::new(file(cert), file(options.key_file.as_ref().unwrap_or(cert))));
    let tls = SslOpts::default().with_client_identity(identity);
    if !options.verify_chain {
        return Ok(tls.with_danger_accept_invalid_certs(true));
    }
    let roots = options.trusted_certificates()?.into_iter().map(|cert| cert.to_vec().into()).collect();
    Ok(tls.with_disable_built_in_roots(true).with_root_certs(roots))
}
