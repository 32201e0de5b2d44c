//! What each agent serves: the program's kinds, with the endpoint files mounted on them.

use std::{collections::BTreeMap, sync::Arc};

use agtp_agent::{Kind, Library};
use agtp_model::{AgentName, Catalog, Invalid, quote};
use agtp_workers::Workers;
use parking_lot::RwLock;
use serde_json::{Map, Value};

#[cfg(feature = "mcp")]
use super::tool_servers::ToolServers;
use super::{
    Purpose,
    binder::{Binder, Variables},
    builtins::Builtins,
    modules::declared_endpoints,
    recipes::{Composition, Recipes},
};
use crate::{
    error::Error,
    files::{
        Config, Deployment, EndpointFile, Findings, HOST, MountPoint, SourceFile, endpoint_paths,
    },
};

/// The kinds and the endpoints of a host, or of one version of a tenant's code.
pub struct Programs {
    kinds: BTreeMap<String, Arc<Kind>>,
    /// By agent: its kind's endpoints and its own, and one of the files that gave it those.
    /// Only an MCP server's change while the setup is in service.
    pub(crate) agents: BTreeMap<String, (RwLock<Arc<Kind>>, SourceFile)>,
    #[cfg(feature = "mcp")]
    pub(crate) tool_servers: ToolServers,
    /// The processes that run those endpoints which are not in Rust.
    pub workers: Arc<Workers>,
    pub(crate) compositions: Vec<Composition>,
    /// The first fault of the modules of `handlers/`. It may have cost them their kinds.
    pub(crate) module_fault: Option<String>,
}

impl Programs {
    /// An endpoint whose function is not in the library is left to a worker, which is not started.
    pub(crate) fn load(
        deployment: &Deployment,
        library: &Library,
        builtins: &'static Builtins,
        (settings, config, catalog, recipes): (&SourceFile, &Config, &Catalog, &Recipes),
        purpose: Purpose,
        findings: &mut Findings,
    ) -> Self {
        for (name, kind) in library.kinds() {
            for route in
                kind.router().routes().iter().filter(|route| !catalog.contains(&route.method))
            {
                let warning = format!(
                    "the catalog lacks {}, so the kind {name} does not serve it at {}",
                    route.method,
                    route.template.as_str()
                );
                findings.warnings.push(Error::file(&deployment.config_file(), warning));
            }
        }
        let mut programs = Self::of_library(library, catalog);
        #[cfg(feature = "mcp")]
        programs.kinds.insert(
            agtp_mcp::KIND.to_owned(),
            Arc::new(Kind::extending(agtp_mcp::KIND, None, |_| true)),
        );
        let paths = endpoint_paths(deployment.root(), findings);
        let paths = findings.keep(paths).unwrap_or_default();
        let earlier = findings.faults.len();
        let declared = declared_endpoints(
            deployment,
            (settings, config, catalog),
            &programs.workers,
            purpose,
            findings,
        );
        programs.module_fault = findings.faults.get(earlier).map(ToString::to_string);
        let shared = crate::files::SharedSchemas::of(deployment.root());
        let files =
            paths.iter().filter_map(|path| EndpointFile::read(path, catalog, &shared, findings));
        let files = files.chain(declared).collect();
        let variables = match purpose {
            Purpose::Serving => Variables::Environment,
            Purpose::Looking => Variables::Unread,
        };
        let binder = Binder::new(
            deployment,
            library,
            builtins,
            config,
            recipes,
            variables,
            Arc::clone(&programs.workers),
        );
        // Faults in these files are reported when the agents are read.
        let kind_of = |name: &AgentName| deployment.kind_in_files(name).ok().flatten();
        programs.mount(files, &binder, &kind_of, findings);
        #[cfg(feature = "mcp")]
        programs.load_tool_servers(deployment, config, purpose, findings);
        let own = programs.of(HOST, None);
        for path in config.policies.builtins.overridden.iter().filter(|path| {
            let routes = own.as_ref().map_or(&[][..], |own| own.router().routes());
            !routes
                .iter()
                .any(|route| route.method == "DISCOVER" && route.template.as_str() == *path)
        }) {
            let fault = format!(
                "override names {}, but no endpoint file has DISCOVER there; add one, or take it out",
                quote(path)
            );
            findings.faults.push(Error::file(&deployment.config_file(), fault));
        }
        programs
    }

    /// The library's kinds, with those of their endpoints whose verbs the catalog has.
    pub(super) fn of_library(library: &Library, catalog: &Catalog) -> Self {
        let within_catalog = |(name, kind): (&String, &Arc<Kind>)| {
            let kind = Kind::extending(name, Some(kind), |verb| catalog.contains(verb));
            (name.clone(), Arc::new(kind))
        };
        Self {
            kinds: library.kinds().iter().map(within_catalog).collect(),
            agents: BTreeMap::new(),
            workers: Arc::default(),
            compositions: Vec::new(),
            module_fault: None,
            #[cfg(feature = "mcp")]
            tool_servers: BTreeMap::new(),
        }
    }

    /// Adds each file's endpoint to its kind or its agent. `kind_of` gives an agent's kind.
    pub(super) fn mount(
        &mut self,
        files: Vec<EndpointFile>,
        binder: &Binder<'_>,
        kind_of: &dyn Fn(&AgentName) -> Option<String>,
        findings: &mut Findings,
    ) {
        let mut by_owner: BTreeMap<MountPoint, Vec<EndpointFile>> = BTreeMap::new();
        files
            .into_iter()
            .for_each(|file| by_owner.entry(file.owner.clone()).or_default().push(file));
        for (owner, files) in by_owner {
            // A kind's endpoints are on many agents, so workers know them by this label.
            let (label, base) = match &owner {
                MountPoint::Kind(kind) => (format!("{{{kind}}}"), Some(kind.clone())),
                MountPoint::Agent(name) => (name.to_string(), kind_of(name)),
                MountPoint::Host => (HOST.to_owned(), None),
            };
            let extended =
                base.iter().map(|kind| format!("{{{kind}}}")).filter(|kind| *kind != label);
            let owners: Vec<_> = [label.clone()].into_iter().chain(extended).collect();
            let name = base.unwrap_or_default();
            let blamed = files[0].source.clone();
            let mut kind =
                Kind::extending(&name, self.kinds.get(&name).map(|base| &**base), |_| true);
            for file in files {
                binder.mount(&mut kind, file, &owners, findings);
            }
            match owner {
                MountPoint::Kind(name) => drop(self.kinds.insert(name, Arc::new(kind))),
                _ => drop(self.agents.insert(label, (Arc::new(kind).into(), blamed))),
            }
        }
        self.compositions = binder.compositions.take();
    }

    /// What an agent with this name and kind serves.
    pub fn of(&self, agent: &str, kind: Option<&str>) -> Option<Arc<Kind>> {
        let own = self.agents.get(agent).map(|(own, _)| Arc::clone(&own.read()));
        own.filter(|own| own.name() == kind.unwrap_or_default())
            .or_else(|| self.kinds.get(kind?).cloned())
    }

    /// The kind that has this name, or a refusal that lists those which there are.
    pub fn kind(&self, name: Option<&str>) -> Result<Option<&Arc<Kind>>, Invalid> {
        let Some(name) = name else { return Ok(None) };
        self.kinds.get(name).map(Some).ok_or_else(|| {
            if let Some(fault) = &self.module_fault {
                return Invalid::new(format!(
                    "the kind {} is not known, since {fault}",
                    quote(name)
                ));
            }
            let known: Vec<_> = self.kinds.keys().map(String::as_str).collect();
            Invalid::new(format!(
                "there is no kind {}; use one of {}, or remove the agent or template that names it",
                quote(name),
                known.join(", ")
            ))
        })
    }

    /// Whether this kind may be missing only because of a fault that has been reported.
    pub(crate) fn may_have_lost(&self, kind: Option<&str>) -> bool {
        self.module_fault.is_some() && self.kind(kind).is_err()
    }

    /// The names of the kinds.
    pub fn kind_names(&self) -> impl Iterator<Item = &str> {
        self.kinds.keys().map(String::as_str)
    }

    /// Refuses an unknown kind, or settings that the kind does not take.
    pub fn check(&self, kind: Option<&str>, settings: &Map<String, Value>) -> Result<(), Invalid> {
        self.kind(kind)?.map_or(Ok(()), |kind| kind.check_settings(&settings.clone().into()))
    }

    /// Every kind, and every agent that has endpoints of its own, by name.
    pub fn all(&self) -> impl Iterator<Item = (&str, Arc<Kind>)> {
        let agents =
            self.agents.iter().map(|(name, (kind, _))| (name.as_str(), Arc::clone(&kind.read())));
        self.kinds.iter().map(|(name, kind)| (name.as_str(), Arc::clone(kind))).chain(agents)
    }

    /// The kinds whose endpoints have this word.
    pub(crate) fn kinds_with(&self, term: &str) -> impl Iterator<Item = &str> {
        self.kinds
            .iter()
            .filter(move |(_, kind)| kind.terms().contains(term))
            .map(|(name, _)| name.as_str())
    }

    /// The agents with endpoint files, whose endpoints have this word.
    pub(crate) fn agents_with(&self, term: &str) -> impl Iterator<Item = &str> {
        self.agents
            .iter()
            .filter(move |(_, (kind, _))| kind.read().terms().contains(term))
            .map(|(name, _)| name.as_str())
    }

    /// The agents that endpoint files name, each with the kind that they were mounted on.
    pub fn mounts(&self) -> impl Iterator<Item = (AgentName, String, &SourceFile)> {
        let named = self.agents.iter().filter(|(name, _)| *name != HOST);
        named.filter_map(|(name, (kind, file))| {
            Some((name.parse().ok()?, kind.read().name().to_owned(), file))
        })
    }
}
