//! From a server's certificate to a trusted one.
//!
//! webpki refuses some certificates that OpenSSL's own commands make, and asks nothing of a trusted one, not even that
//! it is in date. So the chain is found and checked here, and webpki then has the last word on any that it can read.

use rustls::pki_types::UnixTime;
use webpki::{EndEntityCert, KeyUsage, anchor_from_trusted_cert};

use super::certificate::{Algorithms, Certificate};
use super::failure::{Flaw, Refusal};

/// Bounds the signatures that a server can make us check.
const MOST_SENT: usize = 16;

/// The server's certificate comes first, and the trusted one last.
pub struct Chain<'a>(Vec<&'a Certificate<'a>>);

impl<'a> Chain<'a> {
    pub fn verify(
        server: &'a Certificate<'a>,
        sent: &'a [Certificate<'a>],
        trusted: &'a [Certificate<'a>],
        now: UnixTime,
        algorithms: Algorithms,
    ) -> Result<Self, Refusal> {
        let chain = Self::find(server, sent, trusted, now, algorithms)?;
        server.check_may_serve()?;
        for certificate in &chain.0 {
            certificate.check_dates(now)?;
            certificate.check_extensions()?;
        }
        let issuers = &chain.0[1..];
        for (position, issuer) in issuers.iter().enumerate() {
            let below = issuers[..position].iter().filter(|ca| !ca.is_self_issued()).count();
            issuer.check_may_issue(below, position + 1 == issuers.len())?;
        }
        chain.confirm(now, algorithms)?;
        Ok(chain)
    }

    pub fn constrains_names(&self) -> bool {
        self.0[1..].iter().any(|ca| ca.constrains_names())
    }

    fn find(
        server: &'a Certificate<'a>,
        sent: &'a [Certificate<'a>],
        trusted: &'a [Certificate<'a>],
        now: UnixTime,
        algorithms: Algorithms,
    ) -> Result<Self, Refusal> {
        let mut chain = vec![server];
        if server.is_self_issued() && trusted.iter().any(|ca| ca.der == server.der) {
            return Ok(Self(chain));
        }
        let sent = &sent[..sent.len().min(MOST_SENT)];
        loop {
            let last = chain[chain.len() - 1];
            let named = |among: &'a [Certificate<'a>]| {
                among.iter().filter(|ca| last.names_as_issuer(ca) && chain.iter().all(|seen| seen.der != ca.der))
            };
            // A CA that was renewed may be there twice.
            let issuer = |among| {
                named(among).filter(|ca| last.is_signed_by(ca, algorithms)).max_by_key(|ca| ca.check_dates(now).is_ok())
            };
            if let Some(anchor) = issuer(trusted) {
                chain.push(anchor);
                return Ok(Self(chain));
            }
            match issuer(sent) {
                Some(next) => chain.push(next),
                None if named(trusted).chain(named(sent)).next().is_some() => {
                    return Err(last.refuse(Flaw::BadSignature(last.issuer())));
                }
                None => return Err(last.refuse(Flaw::UnknownIssuer(last.issuer()))),
            }
        }
    }

    fn confirm(&self, now: UnixTime, algorithms: Algorithms) -> Result<(), Refusal> {
        let [server, between @ .., anchor] = &self.0[..] else { return Ok(()) };
        if server.is_version_1() || server.is_marked_as_ca() {
            // Only webpki enforces name constraints.
            return if self.constrains_names() { Err(server.refuse(Flaw::Unusual)) } else { Ok(()) };
        }
        let between: Vec<_> = between.iter().map(|ca| ca.der.clone()).collect();
        let verdict = EndEntityCert::try_from(server.der).and_then(|server| {
            let anchors = [anchor_from_trusted_cert(anchor.der)?];
            server.verify_for_usage(algorithms, &anchors, &between, now, KeyUsage::server_auth(), None, None).map(drop)
        });
        verdict.map_err(|error| match error {
            webpki::Error::NameConstraintViolation => server.refuse(Flaw::OutsideConstraints),
            _ => server.refuse(Flaw::Unusual),
        })
    }
}
