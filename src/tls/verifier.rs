//! Decides whether a server is who it should be.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, OtherError, SignatureScheme};

use super::certificate::{Certificate, Names};
use super::chain::Chain;
use super::failure::{Flaw, Refusal};

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| aws_lc_rs::default_provider().signature_verification_algorithms);

#[derive(Debug)]
pub enum Verifier {
    /// `names` is `None` if any name will do.
    Trusting {
        cas: Vec<CertificateDer<'static>>,
        names: Option<Names>,
    },
    Anyone,
    Nobody {
        why: String,
    },
}

impl From<Refusal> for rustls::Error {
    fn from(refusal: Refusal) -> Self {
        CertificateError::Other(OtherError(Arc::new(refusal))).into()
    }
}

fn readable<'a>(certificates: &'a [CertificateDer<'a>]) -> Vec<Certificate<'a>> {
    certificates.iter().filter_map(|der| Certificate::parse(der).ok()).collect()
}

impl Verifier {
    fn verify_handshake(
        &self,
        server: &CertificateDer<'_>,
        has_signed: impl FnOnce(&Certificate<'_>) -> bool,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // Where any key will do, proof of holding it shows nothing, and old keys need not be understood.
        if !matches!(self, Self::Anyone) {
            let server = Certificate::parse(server)?;
            if !has_signed(&server) {
                return Err(server.refuse(Flaw::UnprovenKey).into());
            }
        }
        Ok(HandshakeSignatureValid::assertion())
    }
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
        let (cas, names) = match self {
            Self::Trusting { cas, names } => (cas, *names),
            Self::Anyone => return Ok(ServerCertVerified::assertion()),
            Self::Nobody { why } => return Err(Refusal::Settings(why.clone()).into()),
        };
        let (server, sent, trusted) = (Certificate::parse(end_entity)?, readable(intermediates), readable(cas));
        let chain = Chain::verify(&server, &sent, &trusted, now, ALGORITHMS.all)?;
        if let Some(names) = names {
            // webpki holds only the alternative names to a CA's constraints.
            server.check_name(server_name, if chain.constrains_names() { Names::AltNames } else { names })?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let named = ALGORITHMS.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = named.flat_map(|(_, algorithms)| algorithms.iter().copied());
        self.verify_handshake(cert, |server| server.has_signed(message, signed.signature(), algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_handshake(cert, |server| {
            verify_tls13_signature_with_raw_key(message, &server.public_key(), signed, &ALGORITHMS).is_ok()
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}
