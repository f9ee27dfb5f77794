//! TLS settings for every outgoing connection. They accept the certificates that Nova's libraries accept.

mod certificate;
mod chain;
mod failure;
mod verifier;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, SupportedProtocolVersion};

use self::certificate::Certificate;
pub use self::certificate::Names;
pub use self::failure::TlsFailure;
use self::verifier::Verifier;

/// Whom to trust and who we are. The default verifies chain and name against the system's store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlsOptions {
    /// With this or `ca_dir`, the system's store is not trusted.
    pub ca_file: Option<PathBuf>,
    pub ca_dir: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    /// Without it, the key is sought in `cert_file`.
    pub key_file: Option<PathBuf>,
    /// Off means that the name is not checked either: anyone can put a name in a certificate.
    pub verify_chain: bool,
    pub verify_name: bool,
}

impl Default for TlsOptions {
    fn default() -> Self {
        Self { ca_file: None, ca_dir: None, cert_file: None, key_file: None, verify_chain: true, verify_name: true }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot set up TLS for {peer}: {problem}")]
pub struct TlsError {
    peer: String,
    problem: String,
}

/// Chooses the process's cryptography provider, for libraries that build their own TLS settings.
pub fn install_provider() {
    // The only failure is that one is installed already.
    let _ = aws_lc_rs::default_provider().install_default();
}

/// Encrypts, and accepts any server.
pub fn unverified() -> ClientConfig {
    config(Verifier::Anyone, None, rustls::DEFAULT_VERSIONS)
}

/// Fails every handshake with this error, for a client that may only ever need plain text.
pub fn unusable(error: TlsError) -> ClientConfig {
    config(Verifier::Nobody { why: error.to_string() }, None, rustls::DEFAULT_VERSIONS)
}

fn config(
    verifier: Verifier,
    identity: Option<CertifiedKey>,
    versions: &[&'static SupportedProtocolVersion],
) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_protocol_versions(versions)
        .expect("the provider has ciphers for every version")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    }
}

impl TlsOptions {
    /// Reads the files. `peer` names the other side in messages, so it must hold no credentials.
    pub fn client_config(
        &self,
        peer: &str,
        names: Names,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Result<ClientConfig, TlsError> {
        let failed = |problem| TlsError { peer: peer.to_owned(), problem };
        if !self.verify_chain {
            tracing::warn!(peer, "TLS verification is off: anyone on the network path can pose as this peer");
        } else if !self.verify_name {
            tracing::warn!(peer, "TLS name verification is off: any certificate from a trusted CA is accepted");
        }
        let verifier = if self.verify_chain {
            Verifier::Trusting { cas: self.trusted().map_err(failed)?, names: self.verify_name.then_some(names) }
        } else {
            Verifier::Anyone
        };
        Ok(config(verifier, self.identity().map_err(failed)?, versions))
    }

    /// rustls has a function for this, but it refuses a certificate of version 1.
    fn identity(&self) -> Result<Option<CertifiedKey>, String> {
        let (cert_path, key_path) = match (&self.cert_file, &self.key_file) {
            (None, None) => return Ok(None),
            (None, Some(key)) => return Err(format!("the key {} is given without a certificate", key.display())),
            (Some(cert), key) => (cert, key.as_ref().unwrap_or(cert)),
        };
        let key = PrivateKeyDer::from_pem_file(key_path)
            .map_err(|error| unreadable(key_path, "unencrypted private key", &error))?;
        let key = aws_lc_rs::sign::any_supported_type(&key)
            .map_err(|_| format!("the key in {} is not {}", key_path.display(), failure::USABLE_KEYS))?;
        let chain = certificates(cert_path)?;
        let own = Certificate::parse(&chain[0]);
        if !own.is_ok_and(|own| key.public_key().is_none_or(|public| public == own.public_key())) {
            let (cert, key) = (cert_path.display(), key_path.display());
            return Err(format!("cannot use {cert} with the key in {key}: they do not belong together"));
        }
        Ok(Some(CertifiedKey::new(chain, key)))
    }

    fn trusted(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let mut cas = self.ca_file.as_deref().map(certificates).transpose()?.unwrap_or_default();
        if let Some(dir) = &self.ca_dir {
            let entries = dir.read_dir().map_err(|error| format!("cannot read {}: {error}", dir.display()))?;
            let files = entries.flatten().map(|entry| entry.path()).filter(|path| has_hashed_name(path));
            cas.extend(files.filter_map(|path| certificates(&path).ok()).flatten());
        }
        if self.ca_file.is_none() && self.ca_dir.is_none() {
            cas = rustls_native_certs::load_native_certs().certs;
        }
        cas.retain(|ca| Certificate::parse(ca).is_ok());
        match (&self.ca_file, &self.ca_dir) {
            _ if !cas.is_empty() => Ok(cas),
            (Some(file), _) => Err(format!("{} holds no usable CA certificate", file.display())),
            (None, Some(dir)) => {
                Err(format!("{} holds no usable CA certificate; run `openssl rehash` on it", dir.display()))
            }
            (None, None) => Err("the system's store holds no CA certificate; give a CA file".to_owned()),
        }
    }
}

/// In a folder, OpenSSL trusts only files with names like `5ed36f99.0`.
fn has_hashed_name(path: &Path) -> bool {
    let parts = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
    parts.is_some_and(|(hash, serial)| {
        hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && serial.parse::<u32>().is_ok()
    })
}

/// At least one.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|certs| if certs.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(certs) })
        .map_err(|error| unreadable(path, "certificate", &error))
}

/// The parser's own messages can quote the file, which may hold a key.
fn unreadable(path: &Path, wanted: &str, error: &pem::Error) -> String {
    match error {
        pem::Error::Io(error) => format!("cannot read {}: {error}", path.display()),
        _ => format!("{} holds no {wanted} in PEM form", path.display()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unusable_files_are_named_but_not_quoted() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("broken.pem");
        std::fs::write(&path, "-----BEGIN PRIVATE KEY planted\n").unwrap();
        let unverified = TlsOptions { verify_chain: false, ..TlsOptions::default() };
        for options in [
            TlsOptions { ca_file: Some(path.clone()), ..TlsOptions::default() },
            TlsOptions { ca_file: Some(dir.path().join("missing.pem")), ..TlsOptions::default() },
            TlsOptions { ca_dir: Some(dir.path().to_owned()), ..TlsOptions::default() },
            TlsOptions { cert_file: Some(path.clone()), ..unverified.clone() },
            TlsOptions { key_file: Some(path), ..unverified },
        ] {
            let error = options.client_config("the broker", Names::AltNames, rustls::DEFAULT_VERSIONS).unwrap_err();
            let error = error.to_string();
            assert!(error.contains("the broker") && error.contains(dir.path().to_str().unwrap()), "{error}");
            assert!(!error.contains("planted"), "{error}");
        }
    }
}
