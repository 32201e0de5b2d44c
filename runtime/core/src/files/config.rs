//! `agtp-server.toml`. Every setting has a default.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::Duration,
};

use agtp_model::{AgentName, Digest, PublicKey, Scope, ScopeSet};
use agtp_storage::Durability;
use agtp_wire::{PORT_DEFAULT, log::VerifierKey};
use agtp_workers::{Language, WorkerSettings};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Findings, Limit, Limits, SourceFile,
    governance_sections::{
        AllowedCaller, GovernanceSection, MtlsSection, OauthSection, PeerSection, ZonesSection,
    },
    http_section::HttpSection,
    method_policy::MethodsSection,
    reach_sections::{ReachSection, TrustSection},
    reference,
    synthesis_section::{RcnsSection, SynthesisSection},
};

/// The paths of DISCOVER that list what the host has. An operator may override these.
pub const INVENTORIES: [&str; 7] =
    ["/methods", "/agents", "/genesis", "/tools", "/apis", "/patterns", "/contracts"];

/// `agtp-server.toml`. docs/reference/settings.md describes each setting.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// `[server]`
    pub server: ServerSection,
    /// `[policies]`
    pub policies: Policies,
    /// `[trust]`
    pub trust: TrustSection,
    /// `[reach]`
    pub reach: ReachSection,
    pub(crate) zones: ZonesSection,
    /// `[mtls]`
    pub mtls: MtlsSection,
    /// `[audit]`
    pub audit: Audit,
    /// `[admin]`
    pub admin: Admin,
    /// `[http]`
    pub http: HttpSection,
    /// `[storage]`
    pub storage: Storage,
    /// `[cluster]`
    pub cluster: Option<super::ClusterSection>,
    /// `[limits]`
    pub limits: Limits,
    python: WorkerSettings,
    node: WorkerSettings,
    pub(crate) sandbox: SandboxSection,
    /// `[gateway]`
    pub gateway: GatewaySection,
    /// `[templates.NAME]`
    pub templates: BTreeMap<String, AgentTemplate>,
    pub(crate) groups: BTreeMap<String, BTreeSet<AgentName>>,
    pub(crate) webhooks: BTreeMap<AgentName, super::WebhookSection>,
    pub(crate) peers: BTreeMap<String, PeerSection>,
    /// `[synthesis]`
    pub synthesis: SynthesisSection,
    pub(crate) catalog: CatalogSection,
    /// `[agents]`
    pub agents: AgentsSection,
    pub(crate) upstreams: UpstreamsSection,
    /// These two are only published, so their entries have whatever fields the operator gives.
    pub apis: Vec<Map<String, Value>>,
    /// `[[hosted_protocols]]`
    pub hosted_protocols: Vec<Map<String, Value>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CatalogSection {
    pub(crate) path: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentsSection {
    pub disclosure: Disclosure,
    #[serde(alias = "disclosure_notice")]
    pub notice: Option<String>,
    /// The fields of Identity Documents that are served, beside those that the drafts define.
    pub public_fields: BTreeSet<String>,
}

/// Who is told which agents there are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Disclosure {
    /// Anyone.
    #[default]
    Public,
    /// Callers that have proven who they are.
    Authenticated,
    /// Only the operator.
    Private,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct UpstreamsSection {
    pub(crate) extra_roots: Vec<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BuiltinsSection {
    #[serde(rename = "override")]
    pub(crate) overridden: Vec<String>,
}

impl BuiltinsSection {
    pub(crate) fn has(&self, method: &str, path: &str) -> bool {
        method == "DISCOVER" && self.overridden.iter().any(|each| each == path)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SandboxSection {
    pub(crate) mode: agtp_sandbox::Mode,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewaySection {
    pub socket: Option<PathBuf>,
    /// By a module's id: what the names of its functions begin with.
    pub modules: BTreeMap<String, Vec<String>>,
}

/// The terms on which agents may register others.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentTemplate {
    /// The kind of each new agent.
    pub kind: Option<String>,
    /// What each says of itself.
    pub description: Option<String>,
    /// The most that a new agent may be granted.
    #[serde(default)]
    pub scope: ScopeSet,
    /// What a sponsor must claim, beside `agents:register`.
    #[serde(default)]
    pub required_scopes: ScopeSet,
    /// How each name must begin.
    #[serde(default)]
    pub name_prefix: String,
    /// Whether the first call to such a name makes the agent, for that caller alone.
    #[serde(default)]
    pub create_on_call: bool,
    /// How many agents one sponsor may register from it.
    pub quota: Limit,
    pub(crate) callers: Option<Vec<AllowedCaller>>,
    /// What their handlers are configured with.
    #[serde(default)]
    pub settings: Map<String, Value>,
}

impl AgentTemplate {
    /// The scope that every sponsor must claim.
    pub fn register_scope() -> Scope {
        "agents:register".parse().expect("a valid scope")
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSection {
    #[serde(alias = "issuer")]
    pub(super) server_id: Option<String>,
    listen: Option<SocketAddr>,
    pub quic: bool,
    pub operator: Option<String>,
    pub contact: Option<String>,
    pub domain: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policies {
    pub caller_proof: CallerProof,
    pub scope_required_for_invocation: bool,
    pub anonymous_discovery: bool,
    pub wildcards_accepted: bool,
    pub synthesis_enabled: bool,
    pub max_synthesis_depth: Limit,
    pub rcns: RcnsSection,
    pub methods: MethodsSection,
    pub(crate) builtins: BuiltinsSection,
    pub(crate) oauth: OauthSection,
    pub governance: GovernanceSection,
}

impl Default for Policies {
    fn default() -> Self {
        Self {
            caller_proof: CallerProof::Required,
            scope_required_for_invocation: true,
            anonymous_discovery: true,
            wildcards_accepted: false,
            synthesis_enabled: true,
            max_synthesis_depth: Limit(NonZeroU32::MIN.saturating_add(9)),
            rcns: RcnsSection::default(),
            methods: MethodsSection::default(),
            builtins: BuiltinsSection::default(),
            oauth: OauthSection::default(),
            governance: GovernanceSection::default(),
        }
    }
}

/// Whether a caller must prove that it is the agent that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CallerProof {
    /// It must.
    Required,
    /// It need not.
    Optional,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    pub lifecycle_auth: LifecycleAuth,
    pub(crate) mode: EventFormat,
    pub read_acl: ReadAcl,
    /// The fingerprints of keys that may read everything, whatever `read_acl` says.
    pub read_acl_operator_keys: Vec<Digest>,
    pub(crate) witnesses: Vec<WitnessSection>,
    witness_seconds: Option<Limit>,
}

/// `[[audit.witnesses]]`
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WitnessSection {
    pub(crate) url: String,
    pub(crate) key: VerifierKey,
}

impl Audit {
    /// From one checkpoint that witnesses are sent to the next.
    pub fn witness_pause(&self) -> Duration {
        self.witness_seconds.map_or(Duration::from_secs(10), Limit::duration)
    }
}

/// How new lifecycle events are signed.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventFormat {
    #[default]
    Jws,
    #[serde(alias = "scitt")]
    Cose,
}

/// Who may read the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReadAcl {
    /// Anyone reads events, checkpoints and proofs, and only its parties a record.
    #[default]
    Parties,
    /// Anyone reads everything.
    Public,
    /// Only the agent that an entry is about, the caller that made it, and the operator.
    AgentOnly,
    /// Only the operator.
    OperatorOnly,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    pub listen: Option<SocketAddr>,
    pub(crate) sign_in: Option<super::governance_sections::SignInSection>,
}

/// Who may change an agent's status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LifecycleAuth {
    /// Only the registrar that issued it.
    #[default]
    GenesisIssuer,
    /// Anyone.
    Open,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    pub durability: Durability,
    pub free_bytes_min: u64,
    /// A store keeps the value that it was made with.
    pub epoch_entries: Limit,
    /// Without it, a search of the log reads every entry.
    pub search_index: bool,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            free_bytes_min: 128 * 1024 * 1024,
            epoch_entries: Limit(NonZeroU32::MIN.saturating_add(16_383)),
            search_index: true,
        }
    }
}

impl Config {
    /// A setting with a fault keeps its default here, so that the files after this can be checked.
    pub fn read(path: &Path, findings: &mut Findings) -> (SourceFile, Self) {
        let Some((source, mut value)) = findings.keep(SourceFile::read(path)) else {
            return Default::default();
        };
        reference::adapt_config(&source, &mut value, findings);
        let config: Self = source.typed(&[], value, findings).unwrap_or_default();
        config.check(|keys, fault| findings.faults.push(source.fault(keys, fault)));
        (source, config)
    }

    pub(crate) fn workers(&self, language: Language) -> &WorkerSettings {
        match language {
            Language::Python => &self.python,
            Language::Node => &self.node,
        }
    }

    /// The template from which a call to this name makes an agent, and the template's own name.
    pub fn template_on_call(&self, agent: &str) -> Option<(&String, &AgentTemplate)> {
        let fits = |template: &AgentTemplate| {
            template.create_on_call && agent.starts_with(&template.name_prefix)
        };
        self.templates
            .iter()
            .filter(|(_, template)| fits(template))
            .max_by_key(|(_, template)| template.name_prefix.len())
    }

    /// The default follows the registrar's first key.
    pub(super) fn server_id(&self, registrar: &PublicKey) -> String {
        self.server
            .server_id
            .clone()
            .unwrap_or_else(|| format!("agtp-host-{:.12}", registrar.fingerprint()))
    }

    /// What is settled when a host starts.
    pub fn listeners(&self) -> impl PartialEq {
        (self.listen(), self.server.quic, self.admin.listen, self.http.listen, self.cluster.clone())
    }

    /// The address of the AGTP listener.
    pub fn listen(&self) -> SocketAddr {
        self.server.listen.unwrap_or((Ipv4Addr::LOCALHOST, PORT_DEFAULT).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The keys that a table takes, as serde lists them when it refuses another.
    fn keys_of(table: &str) -> Vec<String> {
        let headers = [format!("[{table}]"), format!("[{table}.name]"), format!("[[{table}]]")];
        let listed = headers.iter().find_map(|header| {
            let text = format!("{}\nno_such_key = 1", if table.is_empty() { "" } else { header });
            let refusal = toml::from_str::<Config>(&text).err()?;
            Some(refusal.message().strip_prefix("unknown field `no_such_key`")?.to_owned())
        });
        listed.unwrap_or_default().split('`').skip(1).step_by(2).map(String::from).collect()
    }

    #[test]
    fn the_reference_names_every_setting() {
        let page = include_str!("../../../../docs/reference/settings.md");
        let (mut tables, mut count, mut missing) = (keys_of(""), 0, Vec::new());
        tables.retain(|table| table != "limits");
        while let Some(path) = tables.pop() {
            let keys = keys_of(&path);
            let is_a_table = page.contains(&format!("[{path}"));
            let key = path.rsplit('.').next().unwrap();
            if !is_a_table && !page.contains(&format!("`{key}`")) {
                missing.push(path.clone());
            }
            count += 1;
            tables.extend(keys.iter().map(|key| format!("{path}.{key}")));
        }
        assert!(count > 100 && missing.is_empty(), "{count} keys, and not these: {missing:?}");
    }
}
