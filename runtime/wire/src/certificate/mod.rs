//! Agent Certificates: X.509 whose extensions name an agent, its owner and the most that it may claim.

mod authorities;
mod issue;

use agtp_model::{AgentId, Digest, Invalid, PublicKey, ScopeSet, Timestamp};
pub use authorities::{Authorities, Vouched};
pub use issue::CertificateTerms;
use serde::Serialize;
use x509_parser::certificate::X509Certificate;

/// Each is the arc after `2.25`. The first of a pair is the draft's name, and the second the
/// reference implementation's.
const AGENT_ID: [u128; 2] =
    [270589222713521482848242912882674957013, 268315605531543067570885820853135175300];
const OWNER_ID: [u128; 2] =
    [23114076405071288504909871284023186248, 1702125237121760683219637876567909613];
const SCOPE: u128 = 282163161526436136340860154693646256049;
const ZONE: u128 = 166172302800383381461126246055580541663;
const TIER: u128 = 198335757712203466569903271149789286606;

/// What a certificate says. Only [`Authorities::vouch`] gives a reason to believe it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AgentCertificate {
    /// The agent.
    pub agent_id: AgentId,
    /// Who answers for it.
    pub owner_id: String,
    /// The most that its holder may claim.
    pub scope: ScopeSet,
    /// The agent's zone.
    pub governance_zone: Option<String>,
    /// The key that it is for, if that is an Ed25519 one.
    pub public_key: Option<PublicKey>,
    /// When it begins to hold.
    pub not_before: Timestamp,
    /// When it ends.
    pub not_after: Timestamp,
    /// The SHA-256 of its DER.
    pub fingerprint: Digest,
}

impl AgentCertificate {
    /// Reads one from DER.
    pub fn read(der: &[u8]) -> Result<Self, Invalid> {
        let certificate = parse(der)?;
        let required = |arcs: &[u128], name: &str| {
            text_of(&certificate, arcs)?.ok_or_else(|| {
                Invalid::new(format!("it has no {name} extension, so it is no Agent Certificate"))
            })
        };
        let (not_before, not_after) = validity(&certificate);
        Ok(Self {
            agent_id: required(&AGENT_ID, "agent-id")?.parse()?,
            owner_id: required(&OWNER_ID, "owner-id")?.to_owned(),
            scope: required(&[SCOPE], "authority-scope-commitment")?.parse()?,
            governance_zone: text_of(&certificate, &[ZONE])?.map(String::from),
            public_key: PublicKey::from_spki(certificate.subject_pki.raw),
            not_before,
            not_after,
            fingerprint: Digest::of(der),
        })
    }
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Invalid> {
    match x509_parser::parse_x509_certificate(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => Err(Invalid::new("it is not an X.509 certificate")),
    }
}

fn validity(certificate: &X509Certificate<'_>) -> (Timestamp, Timestamp) {
    let times = [certificate.validity.not_before, certificate.validity.not_after];
    times.map(|time| Timestamp::from_unix_seconds(time.timestamp())).into()
}

/// A value is bare text, as the reference implementation writes it, or a DER UTF8String. Under
/// whichever names it comes, it must be the same.
fn text_of<'a>(
    certificate: &X509Certificate<'a>,
    arcs: &[u128],
) -> Result<Option<&'a str>, Invalid> {
    let oids: Vec<_> = arcs.iter().copied().map(oid).collect();
    let named = certificate
        .extensions()
        .iter()
        .filter(|found| oids.iter().any(|oid| oid == found.oid.as_bytes()));
    let mut values = named.map(|found| {
        let inner = yasna::parse_der(found.value, |reader| reader.read_utf8string());
        &found.value[inner.map_or(0, |text| found.value.len() - text.len())..]
    });
    let Some(first) = values.next() else { return Ok(None) };
    let text = str::from_utf8(first).ok().filter(|_| values.all(|other| other == first));
    text.map(Some).ok_or_else(|| Invalid::new("its AGTP extensions disagree, or are not text"))
}

/// The content bytes of `2.25.ARC`. The usual OID types cannot hold so large an arc.
fn oid(arc: u128) -> Vec<u8> {
    let groups = (0..=arc.max(1).ilog2() / 7).rev();
    let groups =
        groups.map(|place| (arc >> (7 * place)) as u8 & 0x7f | if place > 0 { 0x80 } else { 0 });
    [2 * 40 + 25].into_iter().chain(groups).collect()
}
