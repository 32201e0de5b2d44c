//! All that an operator's files decide, loaded whole, so that a reload can swap it in one step.

mod agents;
mod anchors;
mod binder;
mod builtins;
mod digest;
mod exposure;
mod jwks;
mod modules;
mod oauth;
mod peers;
mod programs;
mod recipe_targets;
mod recipes;
mod router;
mod sign_in;
pub mod tenants;
mod tls;
#[cfg(feature = "mcp")]
mod tool_servers;
mod webhooks;
mod witnesses;

use std::{collections::BTreeSet, sync::Arc};

use agtp_agent::Library;
use agtp_model::{AgentName, Catalog, Digest, PublicKey};
use agtp_wire::{HeaderValue, certificate::Authorities, signed::SetupParts};
use parking_lot::RwLock;

pub use agtp_workers::NODE_PACKAGE;

pub(crate) use self::{
    anchors::check_log_anchor,
    peers::{LOOK_UP_TIME_MAX, PEER_MAILBOX_PREFIX},
};
pub use self::{
    anchors::{anchor_name, anchor_text, is_anchored},
    builtins::{
        Builtin, Builtins, HOST_OR_AGENT, InputRule, MethodSpec, SMALL_BODY_BYTES, SessionRule,
        StepRule, floor_methods,
    },
    digest::SetupDigests,
    peers::PeerHost,
    programs::Programs,
    recipe_targets::{KindOf, NestedRecipes, RecipeTargets},
    recipes::Recipes,
    router::{Endpoint, RewrittenLine, Routes},
    tls::certificate_key,
    webhooks::Webhook,
    witnesses::{Witness, WitnessAnswer},
};
use self::{oauth::Oauth, peers::Peers, tenants::Tenants, tls::TlsAcceptors};
use crate::{
    error::Error,
    files::{
        AgentFiles, AgentTemplate, Config, Deployment, Findings, HOST, MethodPolicy, MtlsMode,
        OPERATOR, SourceFile,
    },
};

/// Why a setup is loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To answer requests.
    Serving,
    /// To list what there is. It needs no secret, and no handler or server is run.
    Looking,
}

/// All that the operator's files say, loaded and checked. A reload replaces it whole.
pub struct Setup {
    /// The settings.
    pub config: Config,
    /// The configuration's text.
    pub(crate) source: SourceFile,
    /// The verbs that exist.
    pub catalog: Catalog,
    /// The methods that the host answers itself.
    pub builtins: &'static Builtins,
    /// Which of them the host takes.
    pub policy: MethodPolicy,
    /// The kinds, and the endpoints of each.
    pub programs: Programs,
    /// The recipes.
    pub recipes: recipes::Recipes,
    /// The verbs that some endpoint has.
    pub verbs: BTreeSet<String>,
    /// The value of the header that lists the host's verbs.
    pub supported_methods: HeaderValue,
    /// What accepts TLS connections. `None` if its files are faulty or were not needed.
    pub tls: Option<TlsAcceptors>,
    /// The other hosts that the operator has listed.
    pub peers: Peers,
    /// The authorities whose agent certificates are believed.
    pub authorities: Authorities,
    /// What checks principals' tokens, if that is configured.
    pub oauth: Option<Oauth>,
    /// How people sign in to the console, if that is configured.
    pub sign_in: Option<sign_in::SignIn>,
    /// Those who cosign the log.
    pub witnesses: Vec<Witness>,
    /// By the agent whose mail they get.
    pub webhooks: std::collections::BTreeMap<agtp_model::AgentName, Webhook>,
    /// Every key that the host's own registrar has had, the present one last. Empty if that cannot be read.
    pub(crate) registrars: Arc<RwLock<Vec<PublicKey>>>,
    /// The tenants, which come from the store.
    pub tenants: Arc<Tenants>,
    /// The hashes of the program and of the files. Empty unless it is loaded to serve.
    pub parts: SetupParts,
    /// The hash of those, which records name.
    pub digest: Digest,
}

impl Setup {
    /// Loads as much as has no fault.
    pub fn load(
        deployment: &Deployment,
        library: &Library,
        builtins: &'static Builtins,
        purpose: Purpose,
        findings: &mut Findings,
    ) -> Self {
        let hash_files = || match purpose {
            Purpose::Serving => deployment.setup_parts(),
            Purpose::Looking => SetupParts::default(),
        };
        let parts = hash_files();
        let (source, config) = Config::read(&deployment.config_file(), findings);
        let own_catalog = config
            .catalog
            .path
            .as_ref()
            .and_then(|path| findings.keep(read_catalog(&deployment.root().join(path))));
        let catalog = own_catalog.unwrap_or_else(|| Catalog::standard().clone());
        let (policy, catalog) =
            MethodPolicy::new(config.policies.methods.clone(), catalog, &source, findings);
        let recipes = recipes::Recipes::load(deployment.root(), &config, &catalog, findings);
        let programs = Programs::load(
            deployment,
            library,
            builtins,
            (&source, &config, &catalog, &recipes),
            purpose,
            findings,
        );
        let kinds = Vec::from_iter(programs.all());
        let hosted =
            kinds.iter().flat_map(|(_, kind)| kind.public()).map(|binding| &binding.contract);
        let builtin = builtins.contracts();
        let verbs: BTreeSet<_> =
            builtin.chain(hosted).map(|contract| contract.method.clone()).collect();
        let floor = floor_methods();
        let others = verbs.iter().map(String::as_str).filter(|verb| !floor.contains(verb));
        let supported: Vec<_> = floor
            .iter()
            .copied()
            .chain(others)
            .filter(|verb| catalog.contains(verb) && policy.admits(verb))
            .collect();
        let supported_methods = HeaderValue::escaped(supported.join(", "));
        let mut tls = None;
        let mut peers = Peers::default();
        let mut authorities = Authorities::default();
        let mut oauth = None;
        let mut sign_in = None;
        let mut witnesses = Vec::new();
        let mut webhooks = Default::default();
        if purpose == Purpose::Serving {
            peers = Peers::load(deployment, &source, &config, findings);
            witnesses = witnesses::load(deployment, &source, &config, findings);
            webhooks = webhooks::load(deployment, &source, &config, findings);
            tls = findings.keep(TlsAcceptors::load(deployment));
            oauth = Oauth::load(deployment, &source, &config, &catalog, findings);
            sign_in = findings.keep(sign_in::SignIn::load(deployment, &source, &config)).flatten();
            authorities = match findings.keep(deployment.authorities(&config)) {
                Some(none) if none.is_empty() && config.mtls.mode == MtlsMode::Required => {
                    findings.faults.push(source.fault(&["mtls", "mode"], "no agent could call, since there is no authority; set ca_bundle_path, or run `agtp-host cert issue`"));
                    none
                }
                found => found.unwrap_or_default(),
            };
            for (name, template) in &config.templates {
                let checked = match template.kind.as_deref() {
                    kind if programs.may_have_lost(kind) => Ok(()),
                    Some("mcp") => Err(agtp_model::Invalid::new(
                        "an MCP server is an agent of its own; give it files",
                    )),
                    kind => programs.check(kind, &template.settings),
                };
                findings.keep(checked.map_err(|cause| {
                    source.fault(&["templates", name], format!("[templates.{name}]: {cause}"))
                }));
            }
        }
        let former = findings.keep(deployment.former_registrars()).unwrap_or_default();
        let registrars =
            deployment.registrar_key().map(|key| [former, vec![key.public_key()]].concat());
        // Otherwise its records could name other code than that which has been loaded.
        if parts != hash_files() {
            let fault = "its files changed while they were being read; try again";
            findings.faults.push(Error::file(deployment.root(), fault));
        }
        Self {
            digest: parts.digest(),
            parts,
            config,
            catalog,
            builtins,
            policy,
            programs,
            recipes,
            verbs,
            supported_methods,
            tls,
            peers,
            authorities,
            oauth,
            sign_in,
            witnesses,
            webhooks,
            source,
            registrars: Arc::new(registrars.unwrap_or_default().into()),
            tenants: Arc::default(),
        }
    }

    /// For commands that must work while an endpoint file is still faulty.
    pub fn look(
        deployment: &Deployment,
        library: &Library,
        builtins: &'static Builtins,
    ) -> Result<Self, Error> {
        deployment.config()?;
        Ok(Self::load(deployment, library, builtins, Purpose::Looking, &mut Findings::default()))
    }

    /// Whether requests with this verb can reach an endpoint.
    pub fn offers(&self, verb: &str) -> bool {
        self.catalog.contains(verb) && self.policy.admits(verb)
    }

    /// Whether the operator serves this built-in with an endpoint file.
    pub fn overrides(&self, method: &str, path: &str) -> bool {
        self.config.policies.builtins.has(method, path)
    }

    /// Shares with the setup that this one is to replace what changes while a host runs.
    pub fn succeed(&mut self, old: &Self) {
        self.tenants = Arc::clone(&old.tenants);
        self.registrars = Arc::clone(&old.registrars);
    }

    /// The host's own registrar, if its key could be read.
    pub fn registrar(&self) -> Option<PublicKey> {
        self.registrars.read().last().copied()
    }

    /// Every key that it has had.
    pub fn own_registrars(&self) -> Vec<PublicKey> {
        self.registrars.read().clone()
    }

    /// Whether this key is a registrar here, and so what it issues counts.
    pub fn trusts(&self, issuer: &PublicKey) -> bool {
        self.registrar() == Some(*issuer) || self.config.trust.issuers.contains(issuer)
    }

    /// The key that answers now for what `issuer` has issued. It differs only for a former key of the
    /// host's own registrar.
    pub fn heir_of(&self, issuer: PublicKey) -> PublicKey {
        let own = self.registrars.read();
        own.last().filter(|_| own.contains(&issuer)).copied().unwrap_or(issuer)
    }

    /// A recipe of the host's, or by `TENANT/NAME` one of a tenant's.
    pub fn recipe(&self, name: &str) -> Option<Arc<agtp_recipes::Recipe>> {
        self.recipes.get(name).cloned().or_else(|| {
            let tenant = self.tenants.named(name.split_once('/')?.0)?;
            tenant.release.as_ref().ok()?.recipes.get(name).cloned()
        })
    }

    /// Whether the settings give this name a meaning, so that no tenant may take it.
    pub fn reserves(&self, name: &AgentName) -> bool {
        let text = name.as_str();
        let is_an_approver = |(_, kind): (_, Arc<agtp_agent::Kind>)| {
            let mut approvals =
                kind.router().routes().iter().flat_map(|route| &route.to.contract.approval);
            approvals.any(|approval| approval.recipient.as_deref() == Some(text))
        };
        let claims = |template: &AgentTemplate| {
            !template.name_prefix.is_empty() && text.starts_with(&template.name_prefix)
        };
        text == OPERATOR
            || *name == self.config.http.agent()
            || self.config.groups.contains_key(text)
            || self.config.templates.values().any(claims)
            || self.peers.declaring(text).is_some()
            || self.programs.all().any(is_an_approver)
    }

    /// Whether a hosted agent's claim to Tier 1 is believed. The host's log has the issue of every
    /// agent that it hosts, so its own registrar's word that one is anchored there needs no other.
    /// A DNS anchor is watched while the host runs.
    pub(crate) fn vouches_for(&self, profile: &agtp_model::Profile) -> bool {
        let claim = &profile.trust;
        (self.registrar() == Some(profile.issuer)
            && (claim.is_log_anchored()
                || (claim.is_dns_anchored() && profile.org_domain.is_some())))
            || (self.config.trust.issuers.contains(&profile.issuer)
                && check_log_anchor(&self.config, profile, &Default::default()).is_ok())
    }

    /// An endpoint for an agent that is not there would silently serve nobody. `stored` gives the
    /// kind of an agent that the store has.
    pub fn check_mounts(
        &self,
        agents: &[AgentFiles],
        stored: impl Fn(&AgentName) -> Option<Option<String>>,
        findings: &mut Findings,
    ) {
        let is_unknown = |name: &&AgentName| {
            agents.binary_search_by(|files| files.profile.name.cmp(name)).is_err()
                && stored(name).is_none()
        };
        let http = &self.config.http;
        if http.listen.is_some() && is_unknown(&&http.agent()) {
            let fault = format!(
                "HTTP clients have no agent to call as; make it with `agtp-host agent new {} --scope …`",
                http.agent()
            );
            let list =
                if http.agent.is_some() { &mut findings.faults } else { &mut findings.warnings };
            list.push(self.source.fault(&["http", "agent"], fault));
        }
        for (group, members) in &self.config.groups {
            let fault = |name| {
                self.source.fault(
                    &["groups", group],
                    format!(
                        "the group {group} has {name}, which is no agent; make it, or take it out"
                    ),
                )
            };
            findings.faults.extend(members.iter().filter(is_unknown).map(fault));
        }
        for (owner, kind) in self.programs.all() {
            for contract in kind.router().routes().iter().map(|route| &route.to.contract) {
                let recipient = contract.approval.as_ref().and_then(|own| own.recipient.as_ref());
                // Only a warning, since it may be registered once the host is up.
                if let Some(name) = recipient.and_then(|text| text.parse::<AgentName>().ok())
                    && name.as_str().parse::<agtp_model::AgentId>().is_err()
                    && is_unknown(&&name)
                {
                    findings.warnings.push(Error::Usage(format!(
                        "{} {} of {owner} needs the approval of {name}, which is no agent, so such requests fail; make it, or correct the recipient",
                        contract.method,
                        contract.path.as_str()
                    )));
                }
            }
        }
        let kind_name = |name: &AgentName| {
            let files = agents
                .binary_search_by(|files| files.profile.name.cmp(name))
                .ok()
                .map(|place| &agents[place]);
            match (files, stored(name)) {
                (Some(files), stored) if files.has_hosting || stored.is_none() => {
                    Some(files.kind.clone())
                }
                (_, stored) => stored,
            }
        };
        let kind_of = |name: &str| match name {
            HOST => Some(self.programs.of(HOST, None)),
            _ => Some(self.programs.of(name, kind_name(&name.parse().ok()?)?.as_deref())),
        };
        self.check_recipes(&self.recipes, &self.programs, &kind_of, findings);
        for (name, kind, source) in self.programs.mounts() {
            let fault = match kind_name(&name) {
                Some(has) if has.as_deref().unwrap_or_default() == kind => continue,
                Some(_) => format!(
                    "{name} has a kind that agents/{name}.host.toml does not name; name it there"
                ),
                None => {
                    format!("there is no agent {name}; make it with `agtp-host agent new {name}`")
                }
            };
            findings.faults.push(source.fault(&["agent"], fault));
        }
    }

    /// Starts the first Python and Node workers, which import the handlers.
    pub async fn start_workers(
        &self,
        deployment: &Deployment,
        replaced: Option<&Self>,
        findings: &mut Findings,
    ) {
        let workers = &self.programs.workers;
        replaced.inspect(|replaced| workers.share_limits_with(&replaced.programs.workers));
        // A module's fault has been reported, and a worker would only meet it again.
        if self.programs.module_fault.is_none() {
            let server_id = deployment.server_id_with(&self.config).unwrap_or_default();
            modules::start_workers(
                deployment,
                (&self.source, &self.config),
                workers,
                &server_id,
                findings,
            )
            .await;
        }
    }

    /// Refuses a modules' socket that could not be opened. `is_ours` if this deployment's host has it.
    pub fn check_socket(&self, deployment: &Deployment, is_ours: bool) -> Result<(), Error> {
        let Some(socket) = &self.config.gateway.socket else { return Ok(()) };
        agtp_workers::check_socket(&deployment.root().join(socket), is_ours)
            .map_err(|fault| self.source.fault(&["gateway", "socket"], fault))
    }

    /// Opens the socket on which outside workers connect, if one is configured.
    pub fn open_socket(&self, deployment: &Deployment, server_id: &str) -> Result<(), Error> {
        let gateway = &self.config.gateway;
        let socket = gateway.socket.as_ref().map(|socket| deployment.root().join(socket));
        let opened = self.programs.workers.open_socket(
            socket.as_deref(),
            gateway.modules.clone(),
            server_id,
        );
        opened.map_err(|fault| Error::Usage(fault.to_string()))
    }
}

/// Reads a method catalog from a file.
pub fn read_catalog(path: &std::path::Path) -> Result<Catalog, Error> {
    let (source, document) = SourceFile::read(path)?;
    Catalog::read(&document).map_err(|cause| source.fault(&[], cause))
}
