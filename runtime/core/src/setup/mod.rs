//! All that an operator's files decide, loaded whole, so that a reload can swap it in one step.

mod binder;
mod catalog_diff;
mod check;
mod exposure;
mod method_policy;
mod preflight;
mod programs;
mod recipes;
#[cfg(feature = "mcp")]
mod tool_servers;

use std::collections::BTreeSet;

use agtp_agent::Library;
use agtp_model::{AgentName, Catalog};
use agtp_wire::{HeaderValue, certificate::Authorities};
use agtp_workers::{Blame, Python, StartError};
pub use catalog_diff::CatalogDiff;
pub(crate) use method_policy::{MethodPolicy, MethodsSection};
pub(crate) use preflight::{Candidate, Running, check_keys};
pub(crate) use programs::{HOST, Programs, whole_path};
pub(crate) use recipes::RECIPES_FILE;
#[cfg(feature = "mcp")]
pub(crate) use tool_servers::follow as follow_tools;

use crate::{
    AgentFiles, Deployment, Error, Findings,
    deployment::{Config, Source},
    floor,
    governance::{certificates::Mode, oauth::Oauth},
    net,
    peers::Peers,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Serving,
    /// To list what there is. It needs no secret, and nothing that it loads is run.
    Looking,
}

pub(crate) struct Setup {
    pub(crate) config: Config,
    /// The configuration's text.
    source: Source,
    pub(crate) catalog: Catalog,
    pub(crate) policy: MethodPolicy,
    pub(crate) programs: Programs,
    pub(crate) recipes: recipes::Recipes,
    /// The verbs that some endpoint has.
    pub(crate) verbs: BTreeSet<String>,
    pub(crate) supported_methods: HeaderValue,
    pub(crate) tls: Option<net::Acceptors>,
    pub(crate) peers: Peers,
    pub(crate) authorities: Authorities,
    pub(crate) oauth: Option<Oauth>,
    /// The host's own, if its key could be read.
    registrar: Option<agtp_model::PublicKey>,
}

impl Setup {
    /// Loads as much as has no fault.
    pub(crate) fn load(
        deployment: &Deployment,
        library: &Library,
        purpose: Purpose,
        findings: &mut Findings,
    ) -> Self {
        let (source, config) = Config::read(&deployment.config_file(), findings);
        let own_catalog = config
            .catalog
            .path
            .as_ref()
            .and_then(|path| findings.keep(read_catalog(&deployment.root().join(path))));
        let catalog = own_catalog.unwrap_or_else(|| Catalog::standard().clone());
        let (policy, catalog) =
            MethodPolicy::new(config.policies.methods.clone(), catalog, &source, findings);
        let recipes = recipes::Recipes::load(deployment.root(), (&config, &catalog), findings);
        let programs =
            Programs::load(deployment, library, (&config, &catalog, &recipes), purpose, findings);
        let kinds = Vec::from_iter(programs.all());
        let hosted =
            kinds.iter().flat_map(|(_, kind)| kind.public()).map(|binding| &binding.contract);
        let builtin =
            floor::Builtins::standard().router().routes().iter().map(|route| &route.to.contract);
        let verbs: BTreeSet<_> =
            builtin.chain(hosted).map(|contract| contract.method.clone()).collect();
        let floor = floor::floor_methods();
        let others = verbs.iter().map(String::as_str).filter(|verb| !floor.contains(verb));
        let supported: Vec<_> = floor
            .iter()
            .copied()
            .chain(others)
            .filter(|verb| catalog.contains(verb) && policy.admits(verb))
            .collect();
        let supported_methods = HeaderValue::escaped(supported.join(", "));
        let (mut tls, mut peers, mut authorities, mut oauth) = Default::default();
        if purpose == Purpose::Serving {
            peers = Peers::load(deployment, (&source, &config), findings);
            tls = findings.keep(net::acceptors(deployment));
            oauth = Oauth::load(deployment, (&source, &config, &catalog), findings);
            authorities = match findings.keep(deployment.authorities(&config)) {
                Some(none) if none.is_empty() && config.mtls.mode == Mode::Required => {
                    findings.faults.push(source.fault(&["mtls", "mode"], "no agent could call, since there is no authority; set ca_bundle_path, or run `agtp-host cert issue`"));
                    none
                }
                found => found.unwrap_or_default(),
            };
            for (name, template) in &config.templates {
                let checked = match template.kind.as_deref() {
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
        Self {
            config,
            catalog,
            policy,
            programs,
            recipes,
            verbs,
            supported_methods,
            tls,
            peers,
            authorities,
            oauth,
            source,
            registrar: deployment.registrar_key().ok().map(|key| key.public_key()),
        }
    }

    /// For commands that must work while an endpoint file is still faulty.
    pub(crate) fn look(deployment: &Deployment, library: &Library) -> Result<Self, Error> {
        deployment.config()?;
        Ok(Self::load(deployment, library, Purpose::Looking, &mut Findings::default()))
    }

    /// Whether requests with this verb can reach an endpoint.
    pub(crate) fn offers(&self, verb: &str) -> bool {
        self.catalog.contains(verb) && self.policy.admits(verb)
    }

    /// Whether the operator serves this built-in with an endpoint file.
    pub(crate) fn overrides(&self, method: &str, path: &str) -> bool {
        self.config.policies.builtins.has(method, path)
    }

    /// An endpoint for an agent that is not there would silently serve nobody. `stored` gives the
    /// kind of an agent that the store has.
    fn check_mounts(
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
        self.check_recipes(
            &|name| Some(self.programs.of(name, kind_name(&name.parse().ok()?)?.as_deref())),
            findings,
        );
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

    async fn start_python(
        &self,
        deployment: &Deployment,
        replaced: Option<&Self>,
        findings: &mut Findings,
    ) {
        let config = &self.config;
        let Some(sandbox) = findings.keep(deployment.sandbox(config)) else { return };
        let python = Python {
            settings: config.python.clone(),
            sandbox,
            workers_max: config.limits.python_workers.get(),
        };
        let workers = &self.programs.workers;
        replaced.inspect(|replaced| workers.share_limits_with(&replaced.programs.workers));
        let server_id = self.registrar.map(|key| config.server_id(&key)).unwrap_or_default();
        let has_socket = config.gateway.socket.is_some();
        for StartError { blame, fault, is_warning } in
            workers.start_python(python, has_socket, &server_id).await
        {
            let list = if is_warning { &mut findings.warnings } else { &mut findings.faults };
            list.push(match blame {
                Some(Blame::Setting(key)) => self.source.fault(&["python", key], fault),
                Some(Blame::Endpoint(file)) if let Ok((source, _)) = Source::read(&file) => {
                    source.fault(&["handler", "function"], fault)
                }
                _ => Error::Usage(fault.to_string()),
            });
        }
    }

    fn check_socket(&self, deployment: &Deployment, running: Running<'_>) -> Result<(), Error> {
        let Some(socket) = &self.config.gateway.socket else { return Ok(()) };
        let is_ours = match running {
            Running::Nothing => false,
            Running::Here(old) => old.config.gateway.socket.as_ref() == Some(socket),
            Running::Elsewhere => true,
        };
        agtp_workers::check_socket(&deployment.root().join(socket), is_ours)
            .map_err(|fault| self.source.fault(&["gateway", "socket"], fault))
    }

    pub(crate) fn open_socket(
        &self,
        deployment: &Deployment,
        server_id: &str,
        replaced: Option<&Self>,
    ) -> Result<(), Error> {
        let Some(socket) = &self.config.gateway.socket else { return Ok(()) };
        let is_ours =
            replaced.is_some_and(|old| old.config.gateway.socket.as_ref() == Some(socket));
        let opened =
            self.programs.workers.open_socket(&deployment.root().join(socket), is_ours, server_id);
        opened.map_err(|fault| Error::Usage(fault.to_string()))
    }
}

fn read_catalog(path: &std::path::Path) -> Result<Catalog, Error> {
    let (source, document) = Source::read(path)?;
    Catalog::read(&document).map_err(|cause| source.fault(&[], cause))
}

impl Setup {
    /// Whether a Genesis from this issuer counts here.
    pub(crate) fn trusts(&self, issuer: &agtp_model::PublicKey) -> bool {
        self.registrar == Some(*issuer) || self.config.trust.issuers.contains(issuer)
    }

    /// Whether a hosted agent's claim to Tier 1 is believed. The host's log has the issue of every
    /// agent that it hosts, so its own registrar's word that one is anchored there needs no other.
    pub(crate) fn vouches_for(&self, profile: &agtp_model::Profile) -> bool {
        (self.registrar == Some(profile.issuer) && profile.trust.is_log_anchored())
            || (self.config.trust.issuers.contains(&profile.issuer)
                && crate::directory::check_anchor(profile).is_ok())
    }
}
