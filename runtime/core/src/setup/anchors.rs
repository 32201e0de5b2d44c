//! What makes a claim to Tier 1 hold: a TXT record, or a proof that a log has the agent.

use agtp_model::{Digest, Invalid, Profile, PublicKey};
use agtp_resolver::Dns;
use agtp_wire::{log::InclusionProof, signed::KeySet};

use crate::files::{Config, bare_zone};

/// The name of a domain's TXT record.
pub fn anchor_name(domain: &str) -> String {
    format!("_agtp.{}", domain.trim_end_matches('.'))
}

/// The text by which a domain says that a registrar issues its agents.
pub fn anchor_text(zone: &str, registrar: &PublicKey) -> String {
    format!("agtp-zone={}; cert={}", bare_zone(zone), registrar.fingerprint())
}

/// Whether a domain's record names one of these registrars. An error means that DNS has not said.
pub async fn is_anchored(
    dns: &Dns,
    domain: &str,
    registrars: &[PublicKey],
) -> std::io::Result<bool> {
    let texts = dns.texts(&anchor_name(domain)).await?;
    let fields = texts.iter().flat_map(|text| text.split(';'));
    Ok(fields
        .filter_map(fingerprint_in)
        .any(|named| registrars.iter().any(|key| key.fingerprint() == named)))
}

fn fingerprint_in(field: &str) -> Option<Digest> {
    let field = field.to_lowercase();
    let (name, value) = field.split_once('=')?;
    let value = value.trim().trim_matches('"').trim_start_matches("sha256:");
    value.parse().ok().filter(|_| name.trim() == "cert")
}

/// Checks the inclusion proof of an agent whose issuer is trusted. `peers_keys` are those of the host that
/// serves it. Unless `[trust] log_keys` lists the logs, the issuer's word on its log's key counts too.
pub(crate) fn check_log_anchor(
    config: &Config,
    profile: &Profile,
    peers_keys: &KeySet,
) -> Result<(), Invalid> {
    if !profile.trust.is_log_anchored() {
        return Ok(());
    }
    let proof = InclusionProof::read(profile.inclusion_proof.as_ref())?;
    let listed = &config.trust.log_keys;
    let stated = proof.log_key.filter(|_| listed.is_empty());
    proof
        .check(profile.id, &listed.iter().copied().chain(peers_keys.iter()).chain(stated).collect())
}
