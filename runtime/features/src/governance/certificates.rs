//! Holds each request on a connection to the Agent Certificate that opened it.

use std::path::PathBuf;

use agtp_model::{Digest, Failure, Timestamp};
use agtp_wire::certificate::{AgentCertificate, Vouched};
use serde::Deserialize;

use crate::{
    directory::Agent,
    pipeline::{Exchange, Peer},
    setup::Setup,
};

/// `[mtls]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MtlsSection {
    pub(crate) mode: Mode,
    pub(crate) ca_bundle_path: Option<PathBuf>,
    /// The fingerprints of certificates that no longer hold.
    revoked: Vec<Digest>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    Disabled,
    #[default]
    Optional,
    Required,
}

/// The certificate under which a remote agent calls, if it has one that an authority vouches for.
pub(crate) fn check<'p>(
    setup: &Setup,
    peer: &'p Peer,
    agent: &Agent,
    exchange: &mut Exchange,
) -> Result<Option<&'p AgentCertificate>, Failure> {
    let (Peer::Remote { vouched, .. }, mtls) = (peer, &setup.config.mtls) else { return Ok(None) };
    // The authority may have been taken out since the handshake.
    let Some(vouched) = vouched.as_ref().filter(|vouched| setup.authorities.has(vouched.authority))
    else {
        let is_a_host = agent.visit.as_ref().is_some_and(|visit| visit.is_its_host);
        return match mtls.mode == Mode::Required && !is_a_host {
            true => Err(Failure::new(
                401,
                "certificate-required",
                "this host takes agents only with an Agent Certificate from its authority; present one",
            )),
            false => Ok(None),
        };
    };
    exchange.record.caller_certificate = Some(vouched.certificate.fingerprint);
    check_holds(setup, vouched, agent)?;
    exchange.ties.commitment = Some(vouched.certificate.scope.clone());
    Ok(Some(&vouched.certificate))
}

pub(crate) fn check_holds(
    setup: &Setup,
    vouched: &Vouched,
    Agent { profile, .. }: &Agent,
) -> Result<(), Failure> {
    let (certificate, mtls) = (&vouched.certificate, &setup.config.mtls);
    let (reason, explanation) = if certificate.agent_id != profile.id {
        (
            "certificate-mismatch",
            "the Agent Certificate is another agent's; present the caller's own",
        )
    } else if certificate.owner_id != profile.owner_id {
        (
            "certificate-mismatch",
            "the Agent Certificate names another owner than the agent's; have a new one issued",
        )
    } else if !vouched.holds_at(Timestamp::now()) {
        (
            "certificate-expired",
            "the Agent Certificate has expired, or does not hold yet; have a new one issued",
        )
    } else if mtls.revoked.contains(&certificate.fingerprint) {
        ("certificate-revoked", "the Agent Certificate is revoked; have a new one issued")
    } else {
        return Ok(());
    };
    Err(Failure::new(401, reason, explanation))
}

/// A certificate that names a zone allows `AGTP-Zone-ID` no other.
pub(crate) fn check_zone(peer: &Peer, exchange: &Exchange) -> Result<(), Failure> {
    let Peer::Remote { vouched: Some(vouched), .. } = peer else { return Ok(()) };
    let zone = vouched.certificate.governance_zone.as_ref();
    zone.map_or(Ok(()), |zone| {
        super::zones::check_stated(
            exchange.inherited.zone.as_deref(),
            zone,
            "the Agent Certificate",
        )
    })
}
