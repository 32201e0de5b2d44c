//! Writes an Agent Certificate. rcgen cannot, since its OIDs have 64-bit arcs.

use agtp_model::{Invalid, Profile, PublicKey, ScopeSet, SecretKey, Tier, Timestamp};
use base64::{Engine, prelude::BASE64_STANDARD};
use yasna::{
    DERWriter, Tag,
    models::TaggedDerValue,
    tags::{TAG_GENERALIZEDTIME, TAG_OID, TAG_UTCTIME},
};

use super::{AGENT_ID, OWNER_ID, SCOPE, TIER, ZONE, oid, parse};

const ED25519: &[u8] = &[43, 101, 112];
const COMMON_NAME: &[u8] = &[85, 4, 3];
const ORGANIZATION: &[u8] = &[85, 4, 10];
/// Each with its value: not a CA, and only for signing.
const BASIC_CONSTRAINTS: (&[u8], &[u8]) = (&[85, 29, 19], &[0x30, 0]);
const KEY_USAGE: (&[u8], &[u8]) = (&[85, 29, 15], &[3, 2, 7, 0x80]);

/// What an authority certifies.
#[derive(Debug)]
#[non_exhaustive]
pub struct CertificateTerms<'a> {
    /// The most that the holder may claim.
    pub scope: ScopeSet,
    agent: (&'a Profile, Tier),
    key: PublicKey,
    validity: (Timestamp, Timestamp),
}

impl<'a> CertificateTerms<'a> {
    /// Terms for an agent's whole grant, from one time to another.
    pub fn new(
        agent: (&'a Profile, Tier),
        key: PublicKey,
        validity: (Timestamp, Timestamp),
    ) -> Self {
        Self { scope: agent.0.grant.clone(), agent, key, validity }
    }

    /// The certificate as PEM, issued by the authority with this DER certificate and key.
    pub fn sign(&self, authority: &[u8], key: &SecretKey) -> Result<String, Invalid> {
        let authority = parse(authority)?;
        let (agent, _) = self.agent;
        if PublicKey::from_spki(authority.subject_pki.raw) != Some(key.public_key()) {
            return Err(Invalid::new(
                "the authority's key is not that of its certificate; put a matching pair there",
            ));
        } else if let Some(excess) = agent.grant.lacks(&self.scope) {
            return Err(Invalid::new(format!(
                "{} is not granted {excess}; give a smaller scope",
                agent.name
            )));
        }
        let signed = yasna::construct_der(|der| {
            der.write_sequence(|der| {
                der.next().write_tagged(Tag::context(0), |der| der.write_u8(2));
                der.next().write_bigint_bytes(&rand::random::<[u8; 16]>(), true);
                write_algorithm(der.next());
                der.next().write_der(authority.subject.as_raw());
                der.next().write_sequence(|der| {
                    <[_; 2]>::from(self.validity)
                        .into_iter()
                        .for_each(|time| write_time(der.next(), time));
                });
                der.next().write_sequence(|der| {
                    write_name_part(der.next(), ORGANIZATION, &agent.owner_id);
                    write_name_part(der.next(), COMMON_NAME, agent.name.as_str());
                });
                der.next().write_sequence(|der| {
                    write_algorithm(der.next());
                    der.next().write_bitvec_bytes(self.key.as_bytes(), 256);
                });
                der.next().write_tagged(Tag::context(3), |der| self.write_extensions(der));
            });
        });
        let whole = yasna::construct_der(|der| {
            der.write_sequence(|der| {
                der.next().write_der(&signed);
                write_algorithm(der.next());
                der.next().write_bitvec_bytes(&key.sign(&signed), 512);
            });
        });
        let lines: String =
            whole.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        Ok(format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n"))
    }

    /// Under both sets of names, so that a reader of either finds them.
    fn write_extensions(&self, der: DERWriter<'_>) {
        let (agent, tier) = self.agent;
        let scope = self.scope.to_string().replace(' ', "");
        let id = agent.id.to_string();
        let tier = [2, 1, tier.into()];
        let standard =
            [BASIC_CONSTRAINTS, KEY_USAGE].map(|(name, value)| (name.to_vec(), true, value));
        let own = [
            (AGENT_ID[0], true, id.as_bytes()),
            (OWNER_ID[0], true, agent.owner_id.as_bytes()),
            (SCOPE, true, scope.as_bytes()),
            (AGENT_ID[1], false, id.as_bytes()),
            (OWNER_ID[1], false, agent.owner_id.as_bytes()),
            (TIER, false, &tier),
        ];
        let zone = agent.governance_zone.as_ref().map(|zone| (ZONE, false, zone.as_bytes()));
        let own = own
            .into_iter()
            .chain(zone)
            .map(|(arc, is_critical, value)| (oid(arc), is_critical, value));
        der.write_sequence(|der| {
            for (name, is_critical, value) in standard.into_iter().chain(own) {
                der.next().write_sequence(|der| {
                    write_raw(der.next(), TAG_OID, &name);
                    if is_critical {
                        der.next().write_bool(true);
                    }
                    der.next().write_bytes(value);
                });
            }
        });
    }
}

fn write_algorithm(der: DERWriter<'_>) {
    der.write_sequence(|der| write_raw(der.next(), TAG_OID, ED25519));
}

fn write_name_part(der: DERWriter<'_>, name: &[u8], text: &str) {
    der.write_set(|der| {
        der.next().write_sequence(|der| {
            write_raw(der.next(), TAG_OID, name);
            der.next().write_utf8_string(&format!("{text:.64}"));
        });
    });
}

/// RFC 5280 wants two digits for a year before 2050.
fn write_time(der: DERWriter<'_>, time: Timestamp) {
    let digits: Vec<_> =
        time.to_string().bytes().filter(u8::is_ascii_digit).take(14).chain(*b"Z").collect();
    match digits.as_slice() < b"2050".as_slice() {
        true => write_raw(der, TAG_UTCTIME, &digits[2..]),
        false => write_raw(der, TAG_GENERALIZEDTIME, &digits),
    }
}

fn write_raw(der: DERWriter<'_>, tag: Tag, content: &[u8]) {
    der.write_tagged_der(&TaggedDerValue::from_tag_and_bytes(tag, content.to_vec()));
}
