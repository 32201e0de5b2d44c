//! The signed server manifest, built once per revision.

use agtp_model::{Contract, Digest, Failure};
use agtp_wire::{
    body::{Document, Format},
    header,
    signed::sign_manifest,
};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    discover::{self, Audience},
    page, table,
};
use crate::{deployment::Disclosure, host::Host, pipeline::Reply, rows::Revision, setup::Setup};

/// Each carries its schemas, so this many already make megabytes.
const ENDPOINTS_MAX: usize = 4000;

/// The current revision, for each audience and format that someone has asked for.
#[derive(Default)]
pub(crate) struct ManifestCache(Mutex<Vec<(u64, Variant, Bytes)>>);

type Variant = (Audience, Format);

pub(super) fn reply(host: &Host, asker: Audience, format: Format) -> Result<Reply, Failure> {
    // Held while building, so that a crowd builds it once.
    let mut cache = host.manifest.0.lock();
    let (revision, setup) = {
        let view = host.directory.view();
        (view.revision(), host.setup())
    };
    let is_privileged =
        setup.config.agents.disclosure == Disclosure::Authenticated && asker != Audience::Stranger;
    let (audience, variant, caching) = if is_privileged {
        (Audience::Proven, "-proven", "private, max-age=60")
    } else {
        (Audience::Stranger, "", "max-age=60")
    };
    cache.retain(|(number, ..)| *number == revision.number);
    let bytes = match cache.iter().find(|(_, cached, _)| *cached == (audience, format)) {
        Some((.., bytes)) => bytes.clone(),
        None => {
            let bytes = Bytes::from(format.encode(&build(host, &setup, revision, audience)?));
            cache.push((revision.number, (audience, format), bytes.clone()));
            bytes
        }
    };
    Ok(Reply::encoded(bytes, Document::Manifest, format)
        .with(header::ETAG, Some(format!("W/\"{}{variant}\"", revision.number)))
        .with(header::CACHE_CONTROL, Some(caching)))
}

/// Changes when the configuration or the program would change the manifest.
pub(crate) fn setup_digest(host: &Host, setup: &Setup) -> Digest {
    let kinds = setup.programs.all().map(|(name, kind)| {
        json!([name, kind.public().map(|binding| &binding.contract).collect::<Vec<_>>()])
    });
    Digest::of(
        json!([
            frame(host, setup),
            builtins(setup),
            kinds.collect::<Vec<_>>(),
            setup.config.trust.issuers
        ])
        .to_string(),
    )
}

fn build(
    host: &Host,
    setup: &Setup,
    revision: Revision,
    audience: Audience,
) -> Result<Value, Failure> {
    let (agents, more_agents) = page::take(audience.agents(host, ""), None)?;
    let own = host.directory.view().known(host.agent_id)?;
    let hosted = std::iter::once(&*own)
        .chain(&agents)
        .flat_map(|agent| discover::endpoints(agent, setup))
        .map(|(path, contract)| project(&path, contract, "B"));
    let mut endpoints = builtins(setup).into_iter().chain(hosted);

    let mut manifest = frame(host, setup);
    manifest["document_version"] = revision.number.to_string().into();
    manifest["server"]["issued"] = json!(own.profile.issued_at);
    manifest["server"]["updated"] = json!(revision.updated);
    manifest["endpoints"] = endpoints.by_ref().take(ENDPOINTS_MAX).collect();
    manifest["endpoints_truncated"] = (endpoints.next().is_some() || more_agents.is_some()).into();
    manifest["hosted_agents"] = agents.iter().map(|agent| json!(agent.summary())).collect();
    manifest["hosted_agents_truncated"] = more_agents.is_some().into();
    Ok(sign_manifest(manifest, &host.keys().signer))
}

/// All but the agents, the endpoints and the revision.
fn frame(host: &Host, setup: &Setup) -> Value {
    let (config, catalog) = (&setup.config, setup.catalog.version());
    let (server, policies, keys) = (&config.server, &config.policies, host.keys());
    json!({
        "agtp_version": "1.0",
        "agtp_api_version": "1.0",
        "catalog_version": catalog,
        "catalog_versions_supported": [catalog],
        "server": {
            "server_id": host.server_id,
            "agent_id": host.agent_id,
            "domain": server.domain,
            "operator": server.operator,
            "contact": server.contact,
            "supported_features": ["endpoint-registry", "request-signature", "inspect-chain", "transparency-log"],
            "signing_keys": keys.all.to_jwks(),
            "key_rotations": keys.rotations,
        },
        "embedded_methods": table::floor_methods(),
        "directory": discover::directory_entries(),
        "custom_methods": setup.policy.custom,
        "agent_disclosure": config.agents.disclosure,
        "agent_disclosure_notice": config.agents.notice,
        "apis": crate::bridges::apis(host, setup),
        "hosted_protocols": crate::bridges::hosted_protocols(host, setup),
        "policies": {
            "methods": setup.policy.to_json(),
            "wildcards_accepted": policies.wildcards_accepted,
            "anonymous_discovery": policies.anonymous_discovery,
            "scope_required_for_invocation": policies.scope_required_for_invocation,
                        "synthesis_enabled": policies.synthesis_enabled,
            "max_synthesis_depth": policies.max_synthesis_depth.get(),
            "rcns": {"enabled": policies.rcns.enabled && policies.synthesis_enabled, "mode": policies.rcns.mode, "min_trust_tier": policies.rcns.min_trust_tier},
            "caller_proof": policies.caller_proof,
            "lifecycle_auth": config.audit.lifecycle_auth,
            "read_acl": config.audit.read_acl,
            "agent_certificate_required": config.mtls.mode == crate::governance::certificates::Mode::Required,
            "oauth_required_on_methods": setup.oauth.as_ref().map(|oauth| &oauth.required_on),
        },
    })
}

fn builtins(setup: &Setup) -> Vec<Value> {
    discover::builtins(setup)
        .map(|contract| project(contract.path.as_str(), contract, "A"))
        .collect()
}

/// Of its handler, an endpoint shows only the type.
pub(crate) fn project(path: &str, contract: &Contract, tier: &str) -> Value {
    let mut endpoint = json!(contract);
    endpoint["path"] = path.into();
    endpoint["tier"] = tier.into();
    endpoint
}
