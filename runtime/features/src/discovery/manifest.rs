//! The signed server manifest, built once per revision.

use agtp_core::{
    directory::{Agent, AgentSummary},
    files::{CallerProof, Disclosure, GateMode, LifecycleAuth, MtlsMode, ReadAcl},
    request::{Audience, Reply, take_page},
    rows::Revision,
    setup::{Setup, floor_methods},
};
use agtp_model::{AgentId, Contract, Digest, Failure, Tier, Timestamp};
use agtp_wire::{
    body::{Document, Format},
    header,
    signed::sign_manifest,
};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Discovery,
    discover::{directory_entries, endpoints_in_service, offered_builtins},
    protocols::{api_list, hosted_protocols},
};

/// Each carries its schemas, so this many already make megabytes.
const ENDPOINTS_MAX: usize = 4000;

/// The current revision, for each audience and format that someone has asked for.
#[derive(Default)]
pub(crate) struct ManifestCache(Mutex<Vec<(u64, Variant, Bytes)>>);

type Variant = (Audience, Format);

/// The document that `DISCOVER /` signs.
#[derive(Serialize)]
struct Manifest<'a> {
    #[serde(flatten)]
    frame: ManifestFrame<'a>,
    document_version: String,
    endpoints: Vec<Value>,
    endpoints_truncated: bool,
    hosted_agents: Vec<AgentSummary>,
    hosted_agents_truncated: bool,
}

/// The part that follows from the settings and the program alone.
#[derive(Serialize)]
struct ManifestFrame<'a> {
    agtp_version: &'static str,
    agtp_api_version: &'static str,
    catalog_version: &'a str,
    catalog_versions_supported: [&'a str; 1],
    server: ServerFields<'a>,
    embedded_methods: [Value; 18],
    directory: Value,
    custom_methods: &'a [String],
    agent_disclosure: Disclosure,
    agent_disclosure_notice: Option<&'a str>,
    apis: Vec<Value>,
    hosted_protocols: Vec<Value>,
    policies: PolicyFields<'a>,
}

#[derive(Serialize)]
struct ServerFields<'a> {
    server_id: &'a str,
    agent_id: AgentId,
    domain: Option<&'a str>,
    operator: Option<&'a str>,
    contact: Option<&'a str>,
    supported_features: [&'static str; 4],
    signing_keys: Value,
    key_rotations: Vec<String>,
    /// These two depend on the store, so a frame alone lacks them.
    #[serde(skip_serializing_if = "Option::is_none")]
    issued: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    updated: Option<Timestamp>,
}

#[derive(Serialize)]
struct PolicyFields<'a> {
    methods: Value,
    wildcards_accepted: bool,
    anonymous_discovery: bool,
    scope_required_for_invocation: bool,
    synthesis_enabled: bool,
    max_synthesis_depth: usize,
    rcns: GateFields,
    caller_proof: CallerProof,
    lifecycle_auth: LifecycleAuth,
    read_acl: ReadAcl,
    agent_certificate_required: bool,
    oauth_required_on_methods: Option<&'a [String]>,
}

#[derive(Serialize)]
struct GateFields {
    enabled: bool,
    mode: GateMode,
    min_trust_tier: Tier,
}

impl Discovery {
    pub(super) fn manifest(&self, asker: Audience, format: Format) -> Result<Reply, Failure> {
        // Held while building, so that a crowd builds it once.
        let mut cache = self.manifests.0.lock();
        let (revision, setup) = {
            let view = self.shard.view();
            (view.revision(), view.setup())
        };
        let is_privileged = setup.config.agents.disclosure == Disclosure::Authenticated
            && asker != Audience::Stranger;
        let (audience, variant, caching) = if is_privileged {
            (Audience::Proven, "-proven", "private, max-age=60")
        } else {
            (Audience::Stranger, "", "max-age=60")
        };
        cache.retain(|(number, ..)| *number == revision.number);
        let bytes = match cache.iter().find(|(_, cached, _)| *cached == (audience, format)) {
            Some((.., bytes)) => bytes.clone(),
            None => {
                let bytes = Bytes::from(format.encode(&self.build(&setup, revision, audience)?));
                cache.push((revision.number, (audience, format), bytes.clone()));
                bytes
            }
        };
        Ok(Reply::encoded(bytes, Document::Manifest, format)
            .with_header(header::ETAG, Some(format!("W/\"{}{variant}\"", revision.number)))
            .with_header(header::CACHE_CONTROL, Some(caching)))
    }

    /// Changes when the configuration or the program would change the manifest.
    pub fn manifest_digest(&self, setup: &Setup) -> Digest {
        let kinds = setup.programs.all().map(|(name, kind)| {
            json!([name, kind.public().map(|binding| &binding.contract).collect::<Vec<_>>()])
        });
        Digest::of(
            json!([
                self.frame(setup),
                builtin_endpoints(setup),
                kinds.collect::<Vec<_>>(),
                setup.config.trust.issuers
            ])
            .to_string(),
        )
    }

    fn build(
        &self,
        setup: &Setup,
        revision: Revision,
        audience: Audience,
    ) -> Result<Value, Failure> {
        let (agents, more_agents) = take_page(audience.agents(self.shard.directory(), ""), None)?;
        let own = self.shard.view().host_agent()?;
        let hosted = std::iter::once(&*own)
            .chain(&agents)
            .flat_map(|agent| endpoints_in_service(agent, setup))
            .map(|(path, contract)| manifest_endpoint(&path, contract, "B"));
        let mut published = crate::negotiation::published_endpoints(&self.shard)?;
        published.retain(|(target, _)| {
            let agent = self.shard.view().known(*target).ok().filter(|it| it.may_serve().is_ok());
            *target == own.id()
                || agent.is_some_and(|it| audience.may_list_agents(setup) && audience.may_see(&it))
        });
        let published = published.into_iter().map(|(_, endpoint)| endpoint);
        let mut endpoints = builtin_endpoints(setup).into_iter().chain(published).chain(hosted);
        let mut frame = self.frame(setup);
        frame.server.issued = Some(own.profile.issued_at);
        frame.server.updated = Some(revision.updated);
        let manifest = Manifest {
            frame,
            document_version: revision.number.to_string(),
            endpoints: endpoints.by_ref().take(ENDPOINTS_MAX).collect(),
            endpoints_truncated: endpoints.next().is_some() || more_agents.is_some(),
            hosted_agents: agents.iter().map(Agent::summary).collect(),
            hosted_agents_truncated: more_agents.is_some(),
        };
        let unsigned = json!(manifest);
        // It can take megabytes, and signing makes another copy.
        drop(manifest);
        Ok(sign_manifest(unsigned, &self.shard.keyring().signer))
    }

    fn frame<'a>(&'a self, setup: &'a Setup) -> ManifestFrame<'a> {
        let config = &setup.config;
        let policies = &config.policies;
        let keyring = self.shard.keyring();
        ManifestFrame {
            agtp_version: "1.0",
            agtp_api_version: "1.0",
            catalog_version: setup.catalog.version(),
            catalog_versions_supported: [setup.catalog.version()],
            server: ServerFields {
                server_id: self.node.server_id(),
                agent_id: self.shard.host_id(),
                domain: config.server.domain.as_deref(),
                operator: config.server.operator.as_deref(),
                contact: config.server.contact.as_deref(),
                supported_features: [
                    "endpoint-registry",
                    "request-signature",
                    "inspect-chain",
                    "transparency-log",
                ],
                signing_keys: json!(keyring.all.to_jwks()),
                key_rotations: keyring.rotations.clone(),
                issued: None,
                updated: None,
            },
            embedded_methods: floor_methods().map(|name| embedded_method(setup, name)),
            directory: directory_entries(),
            custom_methods: &setup.policy.custom,
            agent_disclosure: config.agents.disclosure,
            agent_disclosure_notice: config.agents.notice.as_deref(),
            apis: api_list(&self.node, setup),
            hosted_protocols: hosted_protocols(&self.node, setup),
            policies: PolicyFields {
                methods: setup.policy.to_json(),
                wildcards_accepted: policies.wildcards_accepted,
                anonymous_discovery: policies.anonymous_discovery,
                scope_required_for_invocation: policies.scope_required_for_invocation,
                synthesis_enabled: policies.synthesis_enabled,
                max_synthesis_depth: policies.max_synthesis_depth.get(),
                rcns: GateFields {
                    enabled: policies.rcns.enabled && policies.synthesis_enabled,
                    mode: policies.rcns.mode,
                    min_trust_tier: policies.rcns.min_trust_tier,
                },
                caller_proof: policies.caller_proof,
                lifecycle_auth: config.audit.lifecycle_auth,
                read_acl: config.audit.read_acl,
                agent_certificate_required: config.mtls.mode == MtlsMode::Required,
                oauth_required_on_methods: setup.oauth.as_ref().map(|oauth| &oauth.required_on[..]),
            },
        }
    }
}

fn builtin_endpoints(setup: &Setup) -> Vec<Value> {
    offered_builtins(setup)
        .map(|contract| manifest_endpoint(contract.path.as_str(), contract, "A"))
        .collect()
}

/// An endpoint as a manifest lists it. Of its handler, it shows only the type.
pub fn manifest_endpoint(path: &str, contract: &Contract, tier: &str) -> Value {
    let mut endpoint = json!(contract);
    endpoint["path"] = path.into();
    endpoint["tier"] = tier.into();
    endpoint
}

fn embedded_method(setup: &Setup, name: &str) -> Value {
    let contract = setup.builtins.contracts().find(|contract| contract.method == name);
    let description = contract.map(|contract| &contract.description);
    json!({"name": name, "category": setup.catalog.category(name), "description": description})
}
