//! Why TLS failed, and what the operator can do about it.

use std::error::Error;
use std::io;

use rustls::{AlertDescription as Alert, CertificateError, OtherError};

pub const USABLE_KEYS: &str = "RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";

#[derive(Clone, Debug, thiserror::Error)]
pub enum TlsFailure {
    #[error(transparent)]
    Refused(Refusal),
    #[error("the server wants a client certificate, and we have none that it accepts")]
    ClientRefused,
    #[error(
        "the server ended the handshake; it must offer TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM or ChaCha20, and it \
         may want a client certificate"
    )]
    NothingInCommon,
    #[error("the other side does not speak TLS, or broke it off")]
    Garbled,
}

/// Why we do not accept a server.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Settings(String),
    #[error("the server's certificate cannot be read; reissue it")]
    Unreadable,
    #[error("the certificate of {subject:?} {flaw}")]
    Flawed { subject: String, flaw: Flaw },
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Flaw {
    #[error(
        "is signed by {0:?}, which is not a trusted CA; put the root CA in the CA file, and have the server send any \
         intermediate ones"
    )]
    UnknownIssuer(String),
    #[error(
        "has no signature that the key of {0:?} confirms; check that this is the right CA, or reissue the certificate \
         with SHA-256 from a CA whose key is {USABLE_KEYS}"
    )]
    BadSignature(String),
    #[error("expired on {0}; renew it")]
    Expired(String),
    #[error("is not valid until {0}; check this machine's clock")]
    NotValidYet(String),
    #[error("is not meant for servers; reissue it with keyUsage = digitalSignature and extendedKeyUsage = serverAuth")]
    NotForServers,
    #[error(
        "may not sign this chain; reissue it with basicConstraints = CA:TRUE, keyUsage = keyCertSign and no pathlen"
    )]
    MayNotIssue,
    #[error("has the extension {0}, which is damaged, or critical and unknown; reissue it without")]
    Extension(String),
    #[error(
        "is not valid for name {name:?}; use a name that it has, or reissue it with subjectAltName = {kind}:{name}"
    )]
    WrongName { kind: &'static str, name: String },
    #[error("has a name that its CA may not vouch for; reissue it within the CA's nameConstraints")]
    OutsideConstraints,
    #[error(
        "is of a form that cannot be verified; reissue it as X.509 version 3 with basicConstraints = CA:FALSE, a \
         subjectAltName and no other critical extension"
    )]
    Unusual,
    #[error("has a key that the server did not prove to hold; reissue it for a key that is {USABLE_KEYS}")]
    UnprovenKey,
}

impl TlsFailure {
    /// The failure of TLS, if any, that caused an error.
    pub fn behind(error: &(dyn Error + 'static)) -> Option<Self> {
        // An `io::Error` does not count the error that it wraps among its sources.
        let mut causes = std::iter::successors(Some(error), |&cause| match cause.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|wrapped| wrapped as _),
            None => cause.source(),
        });
        Some(match causes.find_map(|cause| cause.downcast_ref())? {
            rustls::Error::InvalidCertificate(CertificateError::Other(OtherError(refusal))) => {
                Self::Refused(refusal.downcast_ref().cloned().unwrap_or(Refusal::Unreadable))
            }
            rustls::Error::AlertReceived(
                Alert::CertificateRequired
                | Alert::BadCertificate
                | Alert::UnsupportedCertificate
                | Alert::CertificateExpired
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::UnknownCA,
            ) => Self::ClientRefused,
            rustls::Error::PeerIncompatible(_)
            | rustls::Error::AlertReceived(
                Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity,
            ) => Self::NothingInCommon,
            _ => Self::Garbled,
        })
    }
}
