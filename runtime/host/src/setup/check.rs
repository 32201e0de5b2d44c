//! What a deployment would serve, and what would stop it, found without serving it.

use agtp_agent::Library;
use agtp_model::AgentName;
use serde_json::Value;

use super::{HOST, Purpose, Setup, whole_path};
use crate::{AtRest, Deployment, Error, Findings, floor};

impl Deployment {
    /// Finds every fault, and what is unfit for the configured address or for `listen`. It imports
    /// the Python handlers, so it needs a tokio runtime.
    pub async fn check(&self, library: &Library, listen: Option<std::net::SocketAddr>) -> Findings {
        let mut findings = Findings::default();
        let setup = Setup::load(self, library, Purpose::Serving, &mut findings);
        findings.keep(self.signing_key());
        findings.keep(self.registrar_key());
        let agents = self.checked_agents(&setup.programs, &mut findings);
        findings.warnings.extend(setup.warn_of_exposure(
            self,
            &agents,
            listen.unwrap_or(setup.config.listen()),
        ));
        let packages = crate::governance::Packages::default();
        findings.skipped.extend(
            agents.iter().filter_map(|files| {
                packages.check(self, &files.profile.name, &files.document).err()
            }),
        );
        // A second copy of a server might fight the running one for a lock or a port.
        #[cfg(feature = "mcp")]
        match self.is_served() {
            true => findings.skipped.extend(setup.programs.mount_tools()),
            false => setup.start_tool_servers(None, &Default::default(), &mut findings).await,
        }
        if self.is_served() {
            // Only the running host can see the agents that have no files. What is a fault whether
            // or not they are there is certain.
            let (mut without, mut with) = (Findings::default(), Findings::default());
            setup.check_mounts(&agents, |_| None, &mut without);
            setup.check_mounts(
                &agents,
                |name| agents.iter().all(|files| files.profile.name != *name).then_some(None),
                &mut with,
            );
            let is_certain = |fault: &Error| {
                with.faults.iter().any(|other| other.to_string() == fault.to_string())
            };
            let (certain, unsure): (Vec<_>, Vec<_>) =
                without.faults.into_iter().partition(is_certain);
            findings.faults.extend(certain);
            findings.skipped.extend(without.skipped);
            findings.warnings.extend(without.warnings.into_iter().chain(unsure));
        } else if let Some(at_rest) = findings.keep(AtRest::open(self, library)) {
            let stored = |name: &AgentName| Some(at_rest.stored(name).ok()??.kind);
            setup.check_mounts(&agents, stored, &mut findings);
        }
        setup.start_python(self, "check", &mut findings).await;
        findings
    }

    /// The host's id, and the public endpoints of the agents that have files, as a manifest
    /// lists them.
    pub fn endpoints(&self, library: &Library) -> Result<(String, Vec<Value>), Error> {
        let mut findings = Findings::default();
        let setup = Setup::load(self, library, Purpose::Looking, &mut findings);
        let agents = self.checked_agents(&setup.programs, &mut findings);
        findings.settle()?;
        let named = agents.iter().map(|files| (files.profile.name.as_str(), files.kind.as_deref()));
        let mut endpoints = Vec::new();
        for (name, kind) in [(HOST, None)].into_iter().chain(named) {
            let kind = setup.programs.of(name, kind);
            let contracts =
                kind.iter().flat_map(|kind| kind.public()).map(|binding| &binding.contract);
            let offered = contracts.filter(|contract| setup.offers(&contract.method));
            endpoints.extend(offered.map(|contract| {
                floor::project(&whole_path(name, contract.path.as_str()), contract, "B")
            }));
        }
        Ok((setup.config.server_id(&self.registrar_key()?.public_key()), endpoints))
    }
}
