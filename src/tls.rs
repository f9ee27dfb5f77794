//! TLS settings for every outgoing connection.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, SupportedProtocolVersion,
};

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

impl TlsOptions {
    /// Reads the files. `peer` names the other side in messages, so it must hold no credentials.
    pub fn client_config(&self, peer: &str) -> Result<ClientConfig, TlsError> {
        self.client_config_with_versions(peer, rustls::DEFAULT_VERSIONS)
    }

    pub fn client_config_with_versions(
        &self,
        peer: &str,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Result<ClientConfig, TlsError> {
        if !self.verify_chain {
            tracing::warn!(peer, "TLS verification is off: anyone on the network path can pose as this peer");
        } else if !self.verify_name {
            tracing::warn!(peer, "TLS name verification is off: any certificate from a trusted CA is accepted");
        }
        self.build(versions).map_err(|problem| TlsError { peer: peer.to_owned(), problem })
    }

    fn build(&self, versions: &[&'static SupportedProtocolVersion]) -> Result<ClientConfig, String> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = Verifier {
            trust: if self.verify_chain { Some(self.trust()?) } else { None },
            verify_name: self.verify_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match (&self.cert_file, &self.key_file) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (None, Some(key)) => Err(format!("the key {} is given without a certificate", key.display())),
            (Some(cert), key) => {
                let key_path = key.as_ref().unwrap_or(cert);
                let key = PrivateKeyDer::from_pem_file(key_path)
                    .map_err(|error| unreadable(key_path, "unencrypted private key", &error))?;
                builder.with_client_auth_cert(certificates(cert)?, key).map_err(|error| {
                    format!("cannot use {} with the key in {}: {error}", cert.display(), key_path.display())
                })
            }
        }
    }

    /// The usable CA certificates, for a library that builds its own TLS settings.
    pub fn trusted_certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let mut certs = self.trust()?.certs;
        certs.retain(|cert| RootCertStore::empty().add(cert.clone()).is_ok());
        Ok(certs)
    }

    fn trust(&self) -> Result<Trust, String> {
        let mut certs = Vec::new();
        if let Some(file) = &self.ca_file {
            certs.extend(certificates(file)?);
        }
        if let Some(dir) = &self.ca_dir {
            let entries = dir.read_dir().map_err(|error| format!("cannot read {}: {error}", dir.display()))?;
            // Such directories also hold revocation lists and notes.
            certs.extend(entries.flatten().filter_map(|entry| certificates(&entry.path()).ok()).flatten());
        }
        let private = self.ca_file.as_ref().or(self.ca_dir.as_ref());
        if private.is_none() {
            certs = rustls_native_certs::load_native_certs().certs;
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certs.iter().cloned());
        match private {
            Some(path) if roots.is_empty() => Err(format!("{} holds no usable CA certificate", path.display())),
            None if roots.is_empty() => Err("the system's store holds no CA certificate; give a CA file".to_owned()),
            _ => Ok(Trust { roots, certs }),
        }
    }
}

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

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    certs: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    verify_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// rustls reports this after it has checked the certificate's dates, and has no variant for it.
fn is_ca_used_by_server(error: &rustls::Error) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(cause))
        if format!("{cause:?}").contains("CaUsedAsEndEntity"))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let cert = ParsedCertificate::try_from(end_entity)?;
        match verify_server_cert_signed_by_trust_anchor(&cert, &trust.roots, intermediates, now, self.algorithms.all) {
            // `openssl req -x509` marks a self-signed certificate as a CA. OpenSSL accepts it when it is itself trusted.
            Err(error) if is_ca_used_by_server(&error) && trust.certs.contains(end_entity) => {}
            verdict => verdict?,
        }
        if self.verify_name {
            verify_server_name(&cert, server_name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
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
            let error = options.client_config("the broker").unwrap_err().to_string();
            assert!(error.contains("the broker") && error.contains(dir.path().to_str().unwrap()), "{error}");
            assert!(!error.contains("planted"), "{error}");
        }
    }
}
