//! Path validation. rustls's own refuses the critical extensions of an Agent Certificate.

use agtp_model::{Digest, Invalid, Timestamp};
use x509_parser::{certificate::X509Certificate, extensions::ParsedExtension, oid_registry};

use super::{AGENT_ID, AgentCertificate, OWNER_ID, SCOPE, TIER, ZONE, oid, parse, validity};

const INTERMEDIATES_MAX: usize = 3;

/// The certificate authorities that are believed.
#[derive(Debug, Default)]
pub struct Authorities(Vec<(Digest, Vec<u8>)>);

/// A certificate that an authority has signed for.
#[derive(Debug)]
#[non_exhaustive]
pub struct Vouched {
    /// What it says, with its times narrowed to those of its whole path. They are not yet
    /// compared with a clock.
    pub certificate: AgentCertificate,
    /// The fingerprint of that authority.
    pub authority: Digest,
}

impl Authorities {
    /// Adds one, from DER.
    pub fn add(&mut self, der: &[u8]) -> Result<(), Invalid> {
        if !may_issue(&parse(der)?, 0) {
            return Err(Invalid::new(
                "it has a certificate that is not a CA's, or that has a critical extension such as name constraints",
            ));
        }
        self.0.push((Digest::of(der), der.to_vec()));
        Ok(())
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether one has this fingerprint.
    pub fn has(&self, fingerprint: Digest) -> bool {
        self.0.iter().any(|(own, _)| *own == fingerprint)
    }

    /// Checks a certificate, followed by any that lead from it towards an authority.
    pub fn vouch(&self, chain: &[impl AsRef<[u8]>]) -> Result<Vouched, Invalid> {
        let [leaf, intermediates @ ..] = chain else {
            return Err(Invalid::new("there is no certificate"));
        };
        let mut certificate = AgentCertificate::read(leaf.as_ref())?;
        let mut subject = parse(leaf.as_ref())?;
        if !may_be_a_client(&subject) {
            return Err(Invalid::new(
                "it is not for a TLS client, or has an unknown critical extension",
            ));
        }
        for depth in 0..=INTERMEDIATES_MAX {
            let roots =
                self.0.iter().map(|(fingerprint, der)| (Some(*fingerprint), der.as_slice()));
            let mut candidates =
                roots.chain(intermediates.get(depth).map(|der| (None, der.as_ref())));
            let Some((root, issuer)) = candidates.find_map(|(root, der)| {
                Some((
                    root,
                    parse(der).ok().filter(|issuer| {
                        may_issue(issuer, depth) && has_signed(issuer, &subject)
                    })?,
                ))
            }) else {
                break;
            };
            let (from, until) = validity(&issuer);
            certificate.not_before = certificate.not_before.max(from);
            certificate.not_after = certificate.not_after.min(until);
            if let Some(authority) = root {
                return Ok(Vouched { certificate, authority });
            }
            subject = issuer;
        }
        Err(Invalid::new("no trusted authority has signed it"))
    }
}

impl Vouched {
    /// Whether the whole path holds at a time.
    pub fn holds_at(&self, time: Timestamp) -> bool {
        (self.certificate.not_before..=self.certificate.not_after).contains(&time)
    }
}

fn has_signed(issuer: &X509Certificate<'_>, subject: &X509Certificate<'_>) -> bool {
    let weak = [oid_registry::OID_PKCS1_SHA1WITHRSA, oid_registry::OID_SHA1_WITH_RSA];
    issuer.subject.as_raw() == subject.issuer.as_raw()
        && !weak.contains(&subject.signature_algorithm.algorithm)
        && subject.verify_signature(Some(issuer.public_key())).is_ok()
}

/// `below` is how many other authorities lie between it and the leaf.
fn may_issue(certificate: &X509Certificate<'_>, below: usize) -> bool {
    certificate.is_ca()
        && certificate.extensions().iter().all(|extension| match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(own) => {
                own.path_len_constraint.is_none_or(|most| below <= most as usize)
            }
            ParsedExtension::KeyUsage(usage) => usage.key_cert_sign(),
            ParsedExtension::ExtendedKeyUsage(usage) => usage.client_auth || usage.any,
            _ => !extension.critical,
        })
}

fn may_be_a_client(certificate: &X509Certificate<'_>) -> bool {
    let known = AGENT_ID.into_iter().chain(OWNER_ID).chain([SCOPE, ZONE, TIER]).map(oid);
    certificate.extensions().iter().all(|extension| match extension.parsed_extension() {
        ParsedExtension::BasicConstraints(own) => !own.ca,
        ParsedExtension::KeyUsage(usage) => usage.digital_signature(),
        ParsedExtension::ExtendedKeyUsage(usage) => usage.client_auth || usage.any,
        ParsedExtension::SubjectAlternativeName(_) => true,
        _ => !extension.critical || known.clone().any(|oid| oid == extension.oid.as_bytes()),
    })
}
