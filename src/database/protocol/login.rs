//! From the server's greeting to an accepted password.

use aws_lc_rs::rsa::{OAEP_SHA1_MGF1SHA1, OaepPublicEncryptingKey, PublicEncryptingKey};
use mysql_common::collations::CollationId;
use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::packets::{AuthPlugin, HandshakePacket, HandshakeResponse, SslRequest};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use secrecy::ExposeSecret;
use tokio_rustls::TlsConnector;

use super::Error;
use super::packets::{END, LARGEST_PACKET, MORE, OK, Packets, bytes_of, parse};
use crate::database::url::{Address, Encryption};

pub const CAPABILITIES: Flags = Flags::CLIENT_PROTOCOL_41
    .union(Flags::CLIENT_LONG_PASSWORD)
    .union(Flags::CLIENT_SECURE_CONNECTION)
    .union(Flags::CLIENT_TRANSACTIONS)
    .union(Flags::CLIENT_CONNECT_WITH_DB)
    .union(Flags::CLIENT_PLUGIN_AUTH);

/// The server may end a nonce with a zero, which is no part of it.
const NONCE_LENGTH: usize = 20;
/// What `caching_sha2_password` answers to a scrambled password.
const IS_CACHED: u8 = 3;
const IS_NOT_CACHED: u8 = 4;
/// How each of the two plugins is asked for the server's RSA key.
const SHA256_KEY_REQUEST: u8 = 1;
const CACHING_SHA2_KEY_REQUEST: u8 = 2;

pub async fn log_in(mut packets: Packets, address: &Address, tls: Option<&TlsConnector>) -> Result<Packets, Error> {
    let greeting = parse::<HandshakePacket<'_>>(packets.receive().await?, ())?.into_owned();
    let mut flags = CAPABILITIES & greeting.capabilities();
    match tls {
        Some(tls) if greeting.capabilities().contains(Flags::CLIENT_SSL) => {
            flags |= Flags::CLIENT_SSL;
            let request = SslRequest::new(flags, LARGEST_PACKET, CollationId::UTF8MB4_GENERAL_CI as u8);
            packets.send(&bytes_of(&request)).await?;
            packets = packets.encrypted(tls, &address.host).await?;
        }
        Some(_) if address.encryption != Encryption::IfOffered => return Err(Error::NoTls),
        _ => {}
    }
    let mut login = Login {
        packets,
        password: address.password.as_ref().map_or("", ExposeSecret::expose_secret),
        nonce: greeting.nonce(),
        is_encrypted: flags.contains(Flags::CLIENT_SSL),
        is_local: address.socket.is_some(),
    };
    // If the account has another plugin, the server says so next.
    let plugin = greeting.auth_plugin().filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
    let plugin = plugin.unwrap_or(AuthPlugin::MysqlNativePassword);
    let response = HandshakeResponse::new(
        Some(login.scrambled(&plugin)),
        greeting.maria_db_server_version_parsed().or(greeting.server_version_parsed()).unwrap_or_default(),
        address.user.as_deref().map(str::as_bytes),
        Some(address.database.as_bytes()),
        Some(plugin),
        flags,
        None,
        LARGEST_PACKET,
    );
    login.packets.send(&bytes_of(&response)).await?;
    login.finish().await
}

struct Login<'a> {
    packets: Packets,
    password: &'a str,
    nonce: Vec<u8>,
    is_encrypted: bool,
    is_local: bool,
}

impl Login<'_> {
    async fn finish(mut self) -> Result<Packets, Error> {
        // A router may ask for one plugin's password and then switch to another's, but no login goes on for ever.
        for _ in 0..8 {
            match self.packets.receive().await?.to_vec().as_slice() {
                [OK, ..] => return Ok(self.packets),
                [END, request @ ..] => self.switch_plugin(request).await?,
                [MORE, IS_CACHED] => {}
                [MORE, IS_NOT_CACHED] => {
                    self.send_password(self.is_encrypted || self.is_local, CACHING_SHA2_KEY_REQUEST).await?;
                }
                _ => break,
            }
        }
        Err(Error::Garbled)
    }

    async fn switch_plugin(&mut self, request: &[u8]) -> Result<(), Error> {
        let mut parts = request.splitn(2, |&byte| byte == 0);
        let (name, nonce) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let plugin = AuthPlugin::from_bytes(name);
        self.nonce = nonce.to_vec();
        if plugin != AuthPlugin::Ed25519 {
            self.nonce.resize(NONCE_LENGTH, 0);
        }
        match plugin {
            AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password | AuthPlugin::Ed25519 => {
                self.packets.send(&self.scrambled(&plugin)).await
            }
            _ if name == b"sha256_password" => self.send_password(self.is_encrypted, SHA256_KEY_REQUEST).await,
            _ => Err(Error::Login(format!(
                "the account needs the plugin {:?}; give it mysql_native_password, caching_sha2_password, \
                 sha256_password or ed25519",
                String::from_utf8_lossy(name)
            ))),
        }
    }

    fn scrambled(&self, plugin: &AuthPlugin<'_>) -> Vec<u8> {
        plugin.gen_data(Some(self.password), &self.nonce).map(|data| data.to_vec()).unwrap_or_default()
    }

    /// Sends the password itself, under the server's RSA key unless the connection is private.
    async fn send_password(&mut self, is_private: bool, key_request: u8) -> Result<(), Error> {
        let password = [self.password.as_bytes(), &[0]].concat();
        if is_private || self.password.is_empty() {
            return self.packets.send(&password).await;
        }
        self.packets.send(&[key_request]).await?;
        let [MORE, key @ ..] = self.packets.receive().await? else { return Err(Error::Garbled) };
        let salted: Vec<_> = password.iter().zip(self.nonce.iter().cycle()).map(|(byte, salt)| byte ^ salt).collect();
        let sealed = encrypt(&salted, key)
            .ok_or_else(|| Error::Login("the server's RSA key cannot hold the password; use TLS".to_owned()))?;
        self.packets.send(&sealed).await
    }
}

fn encrypt(secret: &[u8], pem_key: &[u8]) -> Option<Vec<u8>> {
    let key = PublicEncryptingKey::from_der(&SubjectPublicKeyInfoDer::from_pem_slice(pem_key).ok()?).ok()?;
    let key = OaepPublicEncryptingKey::new(key).ok()?;
    let mut sealed = vec![0; key.ciphertext_size()];
    Some(key.encrypt(&OAEP_SHA1_MGF1SHA1, secret, &mut sealed, None).ok()?.to_vec())
}
