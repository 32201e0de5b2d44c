//! What each agent serves: the program's kinds, with the endpoint files mounted on them.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use agtp_agent::{Kind, Library, hosting::Binding};
use agtp_model::{AgentName, Impact, Invalid, quote};
use agtp_workers::Workers;
use serde_json::{Map, Value};

use crate::{
    Deployment, Error,
    deployment::{EndpointFile, Owner},
};

/// The name of the host's own agent.
pub(crate) const HOST: &str = "host";

pub(crate) struct Programs {
    kinds: BTreeMap<String, Arc<Kind>>,
    /// By agent: its kind's endpoints and its own, and one of the files that gave it those.
    agents: BTreeMap<String, (Arc<Kind>, PathBuf)>,
    pub(crate) workers: Arc<Workers>,
}

impl Programs {
    /// An endpoint whose function is not in the library is left to a worker, which is not started.
    pub(crate) fn load(deployment: &Deployment, library: &Library) -> Result<Self, Error> {
        let mut programs = Self {
            kinds: library.kinds().clone(),
            agents: BTreeMap::new(),
            workers: Arc::default(),
        };
        let mut by_owner: BTreeMap<Owner, Vec<EndpointFile>> = BTreeMap::new();
        for file in deployment.endpoint_files()? {
            by_owner.entry(file.owner.clone()).or_default().push(file);
        }
        for (owner, files) in by_owner {
            // A kind's endpoints are on many agents, so workers know them by this label.
            let (label, base) = match &owner {
                Owner::Kind(kind) => (format!("{{{kind}}}"), Some(kind.clone())),
                Owner::Agent(name) => (name.to_string(), kind_in_files(deployment, name)),
                Owner::Host => (HOST.to_owned(), None),
            };
            let owners: Vec<_> = [label.clone()]
                .into_iter()
                .chain(base.iter().map(|kind| format!("{{{kind}}}")).filter(|kind| *kind != label))
                .collect();
            let (name, blamed) = (base.unwrap_or_default(), files[0].path.clone());
            let mut kind = Kind::extending(&name, programs.kinds.get(&name).map(|base| &**base));
            for file in files {
                let path = file.path.clone();
                programs
                    .bind(file, (&label, &owners), library)
                    .and_then(|binding| kind.mount(binding))
                    .map_err(|cause| Error::file(&path, cause))?;
            }
            match owner {
                Owner::Kind(name) => drop(programs.kinds.insert(name, Arc::new(kind))),
                _ => drop(programs.agents.insert(label, (Arc::new(kind), blamed))),
            }
        }
        Ok(programs)
    }

    pub(crate) fn of(&self, agent: &str, kind: Option<&str>) -> Option<&Arc<Kind>> {
        let own = self
            .agents
            .get(agent)
            .map(|(own, _)| own)
            .filter(|own| own.name() == kind.unwrap_or_default());
        own.or_else(|| self.kinds.get(kind?))
    }

    pub(crate) fn kind(&self, name: Option<&str>) -> Result<Option<&Arc<Kind>>, Invalid> {
        let Some(name) = name else { return Ok(None) };
        self.kinds.get(name).map(Some).ok_or_else(|| {
            let known: Vec<_> = self.kinds.keys().map(String::as_str).collect();
            Invalid::new(format!(
                "there is no kind {}; use one of {}",
                quote(name),
                known.join(", ")
            ))
        })
    }

    pub(crate) fn check(
        &self,
        kind: Option<&str>,
        settings: &Map<String, Value>,
    ) -> Result<(), Invalid> {
        self.kind(kind)?.map_or(Ok(()), |kind| kind.check_settings(&settings.clone().into()))
    }

    /// Every kind, and every agent that has endpoints of its own, by name.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&str, &Kind)> {
        let agents = self.agents.iter().map(|(name, (kind, _))| (name, kind));
        self.kinds.iter().chain(agents).map(|(name, kind)| (name.as_str(), &**kind))
    }

    /// The agents that endpoint files name, each with the kind that they were mounted on.
    pub(crate) fn mounts(&self) -> impl Iterator<Item = (&str, &str, &PathBuf)> {
        self.agents
            .iter()
            .filter(|(name, _)| *name != HOST)
            .map(|(name, (kind, file))| (name.as_str(), kind.name(), file))
    }

    fn bind(
        &self,
        file: EndpointFile,
        (agent, owners): (&str, &[String]),
        library: &Library,
    ) -> Result<Binding, Invalid> {
        let EndpointFile { path, contract, function, timeout, is_private, .. } = file;
        let handler = match library.registered(&function) {
            Some((handler, errors)) => {
                match errors.iter().find(|error| !contract.errors.contains(error)) {
                    Some(error) => {
                        return Err(Invalid::new(format!(
                            "{function} may refuse with {error}; add that to errors"
                        )));
                    }
                    None => Arc::clone(handler),
                }
            }
            None => self.workers.bind(
                (&path, &function),
                (whole_path(agent, contract.path.as_str()), owners),
                &contract,
            ),
        };
        Ok(Binding {
            writes: contract.semantic.impact != Impact::Informational,
            contract,
            timeout,
            is_private,
            handler,
        })
    }
}

/// Faults in these files are reported when the agents are read.
fn kind_in_files(deployment: &Deployment, name: &AgentName) -> Option<String> {
    deployment.hosting(name).ok()?.kind
}

/// The path by which callers reach an endpoint of an agent.
pub(crate) fn whole_path(agent: &str, below: &str) -> String {
    if agent == HOST {
        below.to_owned()
    } else {
        format!("/agents/{agent}{}", below.trim_end_matches('/'))
    }
}
