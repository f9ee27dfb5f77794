//! What OpenSSL asks of one certificate.

use std::net::IpAddr;

use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use webpki::RawPublicKeyEntity;
use x509_parser::asn1_rs::{FromDer, Oid};
use x509_parser::prelude::{GeneralName, ParsedExtension, X509Certificate, X509Version};

use super::failure::{Flaw, Refusal};

pub type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

/// Where a server's name may stand in its certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    /// The rule of requests, and so of keystoneauth.
    AltNames,
    /// The rule of PyMySQL and py-amqp: the common name counts if no alternative name is a DNS name.
    AltNamesOrCommonName,
}

pub struct Certificate<'a> {
    pub der: &'a CertificateDer<'a>,
    x509: X509Certificate<'a>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a CertificateDer<'a>) -> Result<Self, Refusal> {
        match X509Certificate::from_der(der) {
            Ok(([], x509)) if x509.extensions_map().is_ok() => Ok(Self { der, x509 }),
            _ => Err(Refusal::Unreadable),
        }
    }

    pub fn refuse(&self, flaw: Flaw) -> Refusal {
        Refusal::Flawed { subject: self.x509.subject().to_string(), flaw }
    }

    pub fn issuer(&self) -> String {
        self.x509.issuer().to_string()
    }

    pub fn public_key(&self) -> SubjectPublicKeyInfoDer<'a> {
        self.x509.tbs_certificate.subject_pki.raw.into()
    }

    pub fn names_as_issuer(&self, other: &Self) -> bool {
        self.x509.issuer().as_raw() == other.x509.subject().as_raw()
    }

    pub fn is_self_issued(&self) -> bool {
        self.names_as_issuer(self)
    }

    pub fn is_version_1(&self) -> bool {
        self.x509.version() == X509Version::V1
    }

    pub fn is_marked_as_ca(&self) -> bool {
        self.x509.is_ca()
    }

    pub fn constrains_names(&self) -> bool {
        self.extensions().any(|extension| matches!(extension, ParsedExtension::NameConstraints(_)))
    }

    fn extensions(&self) -> impl Iterator<Item = &ParsedExtension<'a>> {
        self.x509.extensions().iter().map(|extension| extension.parsed_extension())
    }

    /// Whether one of the algorithms finds the signature to be by this certificate's key.
    pub fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        mut algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    ) -> bool {
        RawPublicKeyEntity::try_from(&self.public_key())
            .is_ok_and(|key| algorithms.any(|algorithm| key.verify_signature(algorithm, message, signature).is_ok()))
    }

    pub fn is_signed_by(&self, issuer: &Self, algorithms: Algorithms) -> bool {
        let named = algorithms.iter().copied().filter(|algorithm| {
            Oid::from_der(&algorithm.signature_alg_id())
                .is_ok_and(|(_, oid)| oid == self.x509.signature_algorithm.algorithm)
        });
        issuer.has_signed(self.x509.tbs_certificate.as_ref(), &self.x509.signature_value.data, named)
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), Refusal> {
        let (validity, now) = (self.x509.validity(), i64::try_from(now.as_secs()).unwrap_or(i64::MAX));
        if now < validity.not_before.timestamp() {
            Err(self.refuse(Flaw::NotValidYet(validity.not_before.to_string())))
        } else if now > validity.not_after.timestamp() {
            Err(self.refuse(Flaw::Expired(validity.not_after.to_string())))
        } else {
            Ok(())
        }
    }

    /// For every certificate of a server's chain.
    pub fn check_extensions(&self) -> Result<(), Refusal> {
        use ParsedExtension::*;
        for extension in self.x509.extensions() {
            match extension.parsed_extension() {
                ExtendedKeyUsage(usage) if !usage.server_auth => return Err(self.refuse(Flaw::NotForServers)),
                ParseError { .. } if extension.critical || is_decisive(&extension.oid) => {
                    return Err(self.refuse(Flaw::Extension(extension.oid.to_id_string())));
                }
                BasicConstraints(_) | KeyUsage(_) | ExtendedKeyUsage(_) | SubjectAlternativeName(_) => {}
                NameConstraints(_) | CertificatePolicies(_) | CRLDistributionPoints(_) | NSCertType(_) => {}
                PolicyConstraints(_) | PolicyMappings(_) | InhibitAnyPolicy(_) => {}
                _ if extension.critical => return Err(self.refuse(Flaw::Extension(extension.oid.to_id_string()))),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn check_may_serve(&self) -> Result<(), Refusal> {
        let may = self.extensions().all(|extension| match extension {
            ParsedExtension::KeyUsage(it) => it.digital_signature() || it.key_encipherment() || it.key_agreement(),
            ParsedExtension::NSCertType(kind) => kind.ssl_server(),
            _ => true,
        });
        if may { Ok(()) } else { Err(self.refuse(Flaw::NotForServers)) }
    }

    /// `below` counts the CAs between this one and the server.
    pub fn check_may_issue(&self, below: usize, is_anchor: bool) -> Result<(), Refusal> {
        let may_sign = self.x509.key_usage().ok().flatten().map(|usage| usage.value.key_cert_sign());
        let is_ca = match self.x509.basic_constraints().ok().flatten().map(|constraints| constraints.value) {
            Some(it) => it.ca && it.path_len_constraint.is_none_or(|most| below <= most as usize),
            // Old roots have no such extension.
            None => is_anchor && (may_sign == Some(true) || self.is_version_1() && self.is_self_issued()),
        };
        if is_ca && may_sign != Some(false) { Ok(()) } else { Err(self.refuse(Flaw::MayNotIssue)) }
    }

    pub fn check_name(&self, server: &ServerName<'_>, rule: Names) -> Result<(), Refusal> {
        let (mut hosts, mut addresses) = (Vec::new(), Vec::new());
        for name in self.x509.subject_alternative_name().into_iter().flatten().flat_map(|it| &it.value.general_names) {
            match *name {
                GeneralName::DNSName(host) => hosts.push(host),
                GeneralName::IPAddress(bytes) => addresses.extend(address(bytes)),
                _ => {}
            }
        }
        if hosts.is_empty() && rule == Names::AltNamesOrCommonName {
            hosts.extend(self.x509.subject().iter_common_name().filter_map(|name| name.as_str().ok()));
        }
        let (kind, matches) = match server {
            ServerName::IpAddress(address) => ("IP", addresses.contains(&(*address).into())),
            _ => ("DNS", hosts.iter().any(|pattern| covers(pattern, &server.to_str()))),
        };
        if matches { Ok(()) } else { Err(self.refuse(Flaw::WrongName { kind, name: server.to_str().into_owned() })) }
    }
}

/// Key usage, alternative names, basic and name constraints, and extended key usage: to pass over one that cannot be
/// read would lift its restriction.
fn is_decisive(oid: &Oid<'_>) -> bool {
    matches!(oid.to_id_string().strip_prefix("2.5.29."), Some("15" | "17" | "19" | "30" | "37"))
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// A wildcard stands for the whole first label, and needs two more after it.
fn covers(pattern: &str, host: &str) -> bool {
    let host = host.strip_suffix('.').unwrap_or(host);
    match pattern.strip_prefix("*.") {
        Some(domain) => {
            domain.contains('.') && host.split_once('.').is_some_and(|it| it.1.eq_ignore_ascii_case(domain))
        }
        None => pattern.eq_ignore_ascii_case(host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_is_one_whole_label_under_a_domain() {
        for (pattern, host, expected) in [
            ("*.cloud.test", "DB.Cloud.test", true),
            ("db.cloud.test", "db.cloud.test.", true),
            ("*.cloud.test", "cloud.test", false),
            ("*.cloud.test", "a.db.cloud.test", false),
            ("*.test", "cloud.test", false),
            ("d*.cloud.test", "db.cloud.test", false),
            ("db.*.test", "db.cloud.test", false),
            ("db.cloud.test\0.other", "db.cloud.test", false),
        ] {
            assert_eq!(covers(pattern, host), expected, "{pattern} for {host}");
        }
    }
}
