//! `agtp-server.toml`. Every setting has a default.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use agtp_model::{AgentName, Digest, PublicKey, Scope, ScopeSet};
use agtp_storage::Durability;
use agtp_wire::PORT_DEFAULT;
use agtp_workers::PythonSettings;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Findings, Limit, Limits, Source, reference};
use crate::{
    bridges::HttpSection,
    governance::{
        GovernanceSection, callers::AllowedCaller, certificates::MtlsSection, oauth::OauthSection,
        zones::ZonesSection,
    },
    negotiation::{RcnsSection, SynthesisSection},
    peers::PeerSection,
    setup::MethodsSection,
};

/// A look-up may take five seconds more, and a revocation must hold within a minute.
const PEER_RECHECK_SECONDS_MAX: usize = 55;
/// Each member's copy is written under one lock.
const GROUP_MEMBERS_MAX: usize = 1000;

/// Beyond this, reading a body would take more stack than is safe.
const NESTING_DEPTH_MAX: usize = 120;
/// The store must be able to grow a few times more, for the work that is under way.
const FREE_BYTES_LEAST: u64 = 16 * 1024 * 1024;
/// An epoch's index is held in memory until it is full.
const EPOCH_ENTRIES_MAX: usize = 1024 * 1024;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) server: ServerSection,
    pub(crate) policies: Policies,
    pub(crate) trust: TrustSection,
    pub(crate) zones: ZonesSection,
    pub(crate) mtls: MtlsSection,
    pub(crate) audit: Audit,
    pub(crate) admin: Admin,
    pub(crate) http: HttpSection,
    pub(crate) storage: Storage,
    pub(crate) limits: Limits,
    pub(crate) python: PythonSettings,
    pub(crate) sandbox: SandboxSection,
    pub(crate) gateway: Gateway,
    pub(crate) templates: BTreeMap<String, Template>,
    pub(crate) groups: BTreeMap<String, BTreeSet<AgentName>>,
    pub(crate) peers: BTreeMap<String, PeerSection>,
    pub(crate) synthesis: SynthesisSection,
    pub(crate) catalog: CatalogSection,
    pub(crate) agents: AgentsSection,
    pub(crate) upstreams: UpstreamsSection,
    /// These two are only published, so their entries have whatever fields the operator gives.
    pub(crate) apis: Vec<Map<String, Value>>,
    pub(crate) hosted_protocols: Vec<Map<String, Value>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CatalogSection {
    pub(crate) path: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AgentsSection {
    pub(crate) disclosure: Disclosure,
    #[serde(alias = "disclosure_notice")]
    pub(crate) notice: Option<String>,
    /// The fields of Identity Documents that are served, beside those that the drafts define.
    pub(crate) public_fields: BTreeSet<String>,
}

/// Who is told which agents there are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Disclosure {
    #[default]
    Public,
    Authenticated,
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
pub(crate) struct Gateway {
    pub(crate) socket: Option<PathBuf>,
}

/// The terms on which agents may register others.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Template {
    pub(crate) kind: Option<String>,
    pub(crate) description: Option<String>,
    /// The most that a new agent may be granted.
    #[serde(default)]
    pub(crate) scope: ScopeSet,
    /// What a sponsor must claim, beside `agents:register`.
    #[serde(default)]
    pub(crate) required_scopes: ScopeSet,
    #[serde(default)]
    pub(crate) name_prefix: String,
    /// How many agents one sponsor may register from it.
    pub(crate) quota: Limit,
    pub(crate) callers: Option<Vec<AllowedCaller>>,
    #[serde(default)]
    pub(crate) settings: Map<String, Value>,
}

impl Template {
    pub(crate) fn register_scope() -> Scope {
        "agents:register".parse().expect("a valid scope")
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ServerSection {
    #[serde(alias = "issuer")]
    server_id: Option<String>,
    listen: Option<SocketAddr>,
    pub(crate) quic: bool,
    pub(crate) operator: Option<String>,
    pub(crate) contact: Option<String>,
    pub(crate) domain: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Policies {
    pub(crate) caller_proof: CallerProof,
    pub(crate) scope_required_for_invocation: bool,
    pub(crate) anonymous_discovery: bool,
    pub(crate) wildcards_accepted: bool,
    pub(crate) synthesis_enabled: bool,
    pub(crate) max_synthesis_depth: Limit,
    pub(crate) rcns: RcnsSection,
    pub(crate) methods: MethodsSection,
    pub(crate) builtins: BuiltinsSection,
    pub(crate) oauth: OauthSection,
    pub(crate) governance: GovernanceSection,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallerProof {
    Required,
    Optional,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TrustSection {
    pub(crate) issuers: Vec<PublicKey>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Audit {
    pub(crate) lifecycle_auth: LifecycleAuth,
    pub(crate) mode: EventFormat,
    pub(crate) read_acl: ReadAcl,
    /// The fingerprints of keys that may read everything, whatever `read_acl` says.
    pub(crate) read_acl_operator_keys: Vec<Digest>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReadAcl {
    /// Anyone reads events, checkpoints and proofs, and only its parties a record.
    #[default]
    Parties,
    Public,
    AgentOnly,
    OperatorOnly,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Admin {
    pub(crate) listen: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LifecycleAuth {
    #[default]
    GenesisIssuer,
    Open,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Storage {
    pub(crate) durability: Durability,
    pub(crate) free_bytes_min: u64,
    /// A store keeps the value that it was made with.
    pub(crate) epoch_entries: Limit,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            free_bytes_min: 128 * 1024 * 1024,
            epoch_entries: Limit(NonZeroU32::MIN.saturating_add(16_383)),
        }
    }
}

impl Config {
    /// A setting with a fault keeps its default here, so that the files after this can be checked.
    pub(crate) fn read(path: &Path, findings: &mut Findings) -> (Source, Self) {
        let Some((source, mut value)) = findings.keep(Source::read(path)) else {
            return Default::default();
        };
        reference::adapt_config(&source, &mut value, findings);
        let config: Self = source.typed(&[], value, findings).unwrap_or_default();
        config.check(|keys, fault| findings.faults.push(source.fault(keys, fault)));
        (source, config)
    }

    fn check(&self, mut refuse: impl FnMut(&[&str], &str)) {
        self.check_bridges(&mut refuse);
        let is_printable =
            |id: &String| (1..=256).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic());
        if !self.server.server_id.iter().all(is_printable) {
            refuse(
                &["server_id"],
                "server_id goes into a header; give 1 to 256 ASCII characters with no space",
            );
        }
        if self.server.operator.as_ref().is_some_and(|name| !(1..=256).contains(&name.len())) {
            refuse(
                &["operator"],
                "[server] operator is the default owner of agents; give 1 to 256 bytes",
            );
        }
        if self.python.has_half_an_identity() {
            refuse(&["python"], "[python] has only one of uid and gid; give both");
        }
        for (name, template) in &self.templates {
            if name.len() > 128 || template.scope.covers(&Template::register_scope()) {
                let fault = format!(
                    "[templates.{name:.128}] has too long a name, or grants agents:register, which would defeat its quota; change that"
                );
                refuse(&["templates", name], &fault);
            }
        }
        if !self
            .policies
            .builtins
            .overridden
            .iter()
            .all(|path| crate::floor::INVENTORIES.contains(&path.as_str()))
        {
            refuse(
                &["builtins", "override"],
                &format!(
                    "override names no built-in; choose from {}",
                    crate::floor::INVENTORIES.join(", ")
                ),
            );
        }
        for (name, _) in self
            .groups
            .iter()
            .filter(|(_, members)| !(1..=GROUP_MEMBERS_MAX).contains(&members.len()))
        {
            refuse(
                &["groups", name],
                &format!("a group has 1 to {GROUP_MEMBERS_MAX} members; change {name:.128}"),
            );
        }
        if self.limits.peer_recheck_seconds.get() > PEER_RECHECK_SECONDS_MAX {
            refuse(
                &["peer_recheck_seconds"],
                &format!(
                    "a revocation must hold within a minute; give {PEER_RECHECK_SECONDS_MAX} or less"
                ),
            );
        }
        if self.storage.free_bytes_min < FREE_BYTES_LEAST {
            refuse(
                &["free_bytes_min"],
                &format!(
                    "free_bytes_min leaves no room for work under way; give {FREE_BYTES_LEAST} or more"
                ),
            );
        }
        if self.storage.epoch_entries.get() > EPOCH_ENTRIES_MAX {
            refuse(
                &["epoch_entries"],
                &format!("epoch_entries is too high; give {EPOCH_ENTRIES_MAX} or less"),
            );
        }
        if self.policies.max_synthesis_depth.get() > 32 {
            refuse(&["max_synthesis_depth"], "max_synthesis_depth is too high; give 32 or less");
        }
        if self.limits.nesting_depth.get() > NESTING_DEPTH_MAX {
            refuse(
                &["nesting_depth"],
                &format!("nesting_depth is too high; give {NESTING_DEPTH_MAX} or less"),
            );
        }
        if self.limits.buffered_bytes.get() / 2 < self.limits.body_bytes.get() {
            refuse(
                &["limits"],
                "buffered_bytes cannot hold a request and its reply; make it at least twice body_bytes",
            );
        }
    }

    /// The default follows the registrar's key, which outlasts every other.
    pub(crate) fn server_id(&self, registrar: &PublicKey) -> String {
        self.server
            .server_id
            .clone()
            .unwrap_or_else(|| format!("agtp-host-{:.12}", registrar.fingerprint()))
    }

    /// What is settled when a host starts.
    pub(crate) fn listeners(&self) -> impl PartialEq {
        (self.listen(), self.server.quic, self.admin.listen, self.http.listen)
    }

    pub(crate) fn listen(&self) -> SocketAddr {
        self.server.listen.unwrap_or((Ipv4Addr::LOCALHOST, PORT_DEFAULT).into())
    }
}
