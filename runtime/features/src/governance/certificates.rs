//! Holds each request on a connection to the Agent Certificate that opened it.

use agtp_core::{
    directory::{Agent, View},
    files::MtlsMode,
    request::{Receipt, Source, check_stated_zone},
    setup::Setup,
};
use agtp_model::{AgentId, Failure, Timestamp};
use agtp_wire::certificate::{AgentCertificate, Vouched};

/// The certificate under which a remote agent calls, if it has one that an authority vouches for.
pub fn check_certificate<'p>(
    setup: &Setup,
    source: &'p Source,
    agent: &Agent,
    now: Timestamp,
    receipt: &mut Receipt,
) -> Result<Option<&'p AgentCertificate>, Failure> {
    let (Source::Remote { vouched, .. }, mtls) = (source, &setup.config.mtls) else {
        return Ok(None);
    };
    // The authority may have been taken out since the handshake.
    let Some(vouched) = vouched.as_ref().filter(|vouched| setup.authorities.has(vouched.authority))
    else {
        return match mtls.mode == MtlsMode::Required && !agent.is_peer_host() {
            true => Err(Failure::new(
                401,
                "certificate-required",
                "this host takes agents only with an Agent Certificate from its authority; present one",
            )),
            false => Ok(None),
        };
    };
    receipt.note_certificate(vouched.certificate.fingerprint);
    check_holds(setup, vouched, agent, now)?;
    Ok(Some(&vouched.certificate))
}

fn check_holds(
    setup: &Setup,
    vouched: &Vouched,
    Agent { profile, .. }: &Agent,
    now: Timestamp,
) -> Result<(), Failure> {
    let certificate = &vouched.certificate;
    let mtls = &setup.config.mtls;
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
    } else if !vouched.holds_at(now) {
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
pub fn check_certificate_zone(source: &Source, stated: Option<&str>) -> Result<(), Failure> {
    let Source::Remote { vouched: Some(vouched), .. } = source else { return Ok(()) };
    let zone = vouched.certificate.governance_zone.as_ref();
    zone.map_or(Ok(()), |zone| check_stated_zone(stated, zone, "the Agent Certificate"))
}

/// The agent in service whose Agent Certificate a connection has.
pub fn certified_agent(view: &View<'_>, source: &Source, now: Timestamp) -> Option<AgentId> {
    let Source::Remote { vouched: Some(vouched), .. } = source else { return None };
    let agent = view.caller(vouched.certificate.agent_id).ok()??;
    (agent.may_call().is_ok() && check_holds(&view.setup(), vouched, &agent, now).is_ok())
        .then(|| agent.id())
}
