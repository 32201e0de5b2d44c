//! The signed server manifest, built once per revision.

use agtp_model::{Catalog, Contract, Digest, Failure};
use agtp_wire::{
    body::{Document, Format},
    header,
    signed::{KeySet, sign_manifest},
};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    discover::{self, Audience},
    page, table,
};
use crate::{host::Host, pipeline::Reply, rows::Revision};

/// Each carries its schemas, so this many already make megabytes.
const ENDPOINTS_MAX: usize = 4000;

/// The current revision, in each format that someone has asked for.
#[derive(Default)]
pub(crate) struct ManifestCache(Mutex<Vec<(u64, Format, Bytes)>>);

pub(super) fn reply(host: &Host, format: Format) -> Result<Reply, Failure> {
    // Held while building, so that a crowd builds it once.
    let mut cache = host.manifest.0.lock();
    let revision = host.directory.view().revision();
    cache.retain(|(number, ..)| *number == revision.number);
    let bytes = match cache.iter().find(|(_, cached, _)| *cached == format) {
        Some((.., bytes)) => bytes.clone(),
        None => {
            let bytes = Bytes::from(format.encode(&build(host, revision)?));
            cache.push((revision.number, format, bytes.clone()));
            bytes
        }
    };
    Ok(Reply::encoded(bytes, Document::Manifest, format)
        .with(header::ETAG, Some(format!("W/\"{}\"", revision.number)))
        .with(header::CACHE_CONTROL, Some("max-age=60")))
}

/// Changes when the configuration or the program would change the manifest.
pub(crate) fn setup_digest(host: &Host) -> Digest {
    let kinds = host.directory.programs.all().map(|(name, kind)| {
        json!([name, kind.public().map(|binding| &binding.contract).collect::<Vec<_>>()])
    });
    Digest::of(
        json!([setup(host), builtins(host), kinds.collect::<Vec<_>>(), host.config.trust.issuers])
            .to_string(),
    )
}

fn build(host: &Host, revision: Revision) -> Result<Value, Failure> {
    let (agents, more_agents) = page::take(Audience::Stranger.agents(host, ""), None)?;
    let own = host.directory.view().known(host.agent_id)?;
    let hosted = std::iter::once(&*own)
        .chain(&agents)
        .flat_map(discover::endpoints)
        .map(|(path, contract)| project(&path, contract, "B"));
    let mut endpoints = builtins(host).into_iter().chain(hosted);

    let mut manifest = setup(host);
    manifest["document_version"] = revision.number.to_string().into();
    manifest["server"]["issued"] = json!(own.profile.issued_at);
    manifest["server"]["updated"] = json!(revision.updated);
    manifest["endpoints"] = endpoints.by_ref().take(ENDPOINTS_MAX).collect();
    manifest["endpoints_truncated"] = (endpoints.next().is_some() || more_agents.is_some()).into();
    manifest["hosted_agents"] = agents.iter().map(|agent| json!(agent.summary())).collect();
    manifest["hosted_agents_truncated"] = more_agents.is_some().into();
    Ok(sign_manifest(manifest, &host.signer))
}

fn setup(host: &Host) -> Value {
    let (server, policies, catalog) =
        (&host.config.server, &host.config.policies, Catalog::standard().version());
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
            "supported_features": ["endpoint-registry", "request-signature", "inspect-chain"],
            "signing_keys": KeySet::from_iter([host.signer.public_key()]).to_jwks(),
        },
        "embedded_methods": table::floor_methods(),
        "directory": discover::directory_entries(),
        "agent_disclosure": "public",
        "agent_disclosure_notice": null,
        "apis": [],
        "hosted_protocols": [],
        "policies": {
            "wildcards_accepted": false,
            "anonymous_discovery": policies.anonymous_discovery,
            "scope_required_for_invocation": policies.scope_required_for_invocation,
            "synthesis_enabled": false,
            "max_synthesis_depth": 10,
            "caller_proof": policies.caller_proof,
            "lifecycle_auth": host.config.audit.lifecycle_auth,
        },
    })
}

fn builtins(host: &Host) -> Vec<Value> {
    host.builtins
        .router()
        .routes()
        .iter()
        .map(|route| project(route.template.as_str(), &route.to.contract, "A"))
        .collect()
}

/// Of its handler, an endpoint shows only the type.
fn project(path: &str, contract: &Contract, tier: &str) -> Value {
    let mut endpoint = json!(contract);
    endpoint["path"] = path.into();
    endpoint["tier"] = tier.into();
    endpoint["handler"] = json!({"type": "registered_function"});
    endpoint
}
