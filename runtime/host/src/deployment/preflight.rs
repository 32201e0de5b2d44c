//! The checks on a folder before it is put into service. A start, a reload and `check` all run
//! them, so none of them accepts what another refuses.

use std::sync::Arc;

use agtp_agent::{Library, hosting::Clock};
use agtp_core::{
    error::Error,
    files::{AgentFiles, Deployment, FORMER_REGISTRARS_FILE, Findings},
    rows::{HOST_ROW, StoredRows},
    setup::{Purpose, Setup},
};
use agtp_features::lifecycle::Newcomers;
use agtp_model::AgentName;
use tokio::sync::Notify;

/// A folder that has been read, and is not in service yet.
pub(crate) struct Candidate {
    pub(crate) setup: Arc<Setup>,
    pub(crate) agents: Vec<AgentFiles>,
}

/// What is running already, while a candidate is tried out.
#[derive(Clone, Copy)]
pub(crate) enum Running<'a> {
    Nothing,
    /// This process, with the setup that the candidate is to replace.
    Here(&'a Setup),
    /// A host in another process.
    Elsewhere,
}

impl Candidate {
    /// Finds the faults that the files have by themselves.
    pub(crate) fn read(
        deployment: &Deployment,
        library: &Library,
        replaced: Option<&Setup>,
        findings: &mut Findings,
    ) -> Self {
        let mut setup =
            Setup::load(deployment, library, agtp_features::builtins(), Purpose::Serving, findings);
        replaced.inspect(|old| setup.succeed(old));
        findings.keep(deployment.signing_key());
        findings.keep(deployment.registrar_key());
        let agents = deployment.checked_agents(&setup.programs, findings);
        Self { setup: Arc::new(setup), agents }
    }

    /// Starts its MCP servers and its first workers, and checks it against what is in the
    /// store.
    pub(crate) async fn try_out(
        &self,
        deployment: &Deployment,
        stored: StoredRows<'_>,
        running: Running<'_>,
        #[cfg_attr(not(feature = "mcp"), expect(unused_variables))] tools_changed: &Arc<Notify>,
        clock: &Clock,
        findings: &mut Findings,
    ) {
        let setup = &self.setup;
        let replaced = if let Running::Here(replaced) = running { Some(replaced) } else { None };
        #[cfg(feature = "mcp")]
        match running {
            // A second copy of a server might fight the running one for a lock or a port.
            Running::Elsewhere => findings.skipped.extend(setup.programs.mount_tools()),
            _ => setup.start_tool_servers(replaced, tools_changed, clock, findings).await,
        }
        // Under a missing or wrong registrar key, every agent would look foreign.
        if findings.keep(check_keys(deployment, stored)).is_some() && setup.registrar().is_some() {
            self.check_issuers(deployment, findings);
        }
        let mut newcomers = Newcomers::new(stored, setup.config.limits, clock.now());
        for files in &self.agents {
            let checked = newcomers.check_import(files);
            findings.keep(checked.map_err(|refused| refused.blame(deployment, files)));
        }
        // The host's files never depend on what a tenant has.
        let stored_kind = |name: &AgentName| {
            Some(stored.agent_named(name).ok()?.filter(|row| row.tenant.is_none())?.kind)
        };
        setup.check_mounts(&self.agents, stored_kind, findings);
        setup.start_workers(deployment, replaced, findings).await;
        let has_socket_already = match running {
            Running::Nothing => false,
            Running::Here(old) => old.config.gateway.socket == setup.config.gateway.socket,
            Running::Elsewhere => true,
        };
        findings.keep(setup.check_socket(deployment, has_socket_already));
    }

    fn check_issuers(&self, deployment: &Deployment, findings: &mut Findings) {
        for AgentFiles { profile, .. } in self
            .agents
            .iter()
            .filter(|files| !self.setup.trusts(&self.setup.heir_of(files.profile.issuer)))
        {
            let fault = format!(
                "its issuer is not this host's registrar, and so could grant it any scope; if you trust that issuer, add \"{}\" to [trust] issuers, and otherwise remove this agent's files",
                profile.issuer
            );
            findings
                .faults
                .push(Error::file(&deployment.agent_file(&profile.name, "genesis.json"), fault));
        }
    }
}

/// Refuses key files that are not the store's own. With another key, the host would sign records
/// that do not verify against its history.
pub(crate) fn check_keys(deployment: &Deployment, stored: StoredRows<'_>) -> Result<(), Error> {
    let Some(row) = stored.get(&HOST_ROW.key(()))? else { return Ok(()) };
    // A key that cannot be read has been reported already. A rotation may have been cut short.
    let staged = deployment.staged_key().ok().flatten();
    let signing = staged.filter(|key| key.public_key() == row.signing_key);
    if deployment
        .staged_registrar()
        .ok()
        .flatten()
        .is_some_and(|key| key.public_key() == row.registrar_key)
    {
        let fault = "its rotation was cut short; run `agtp-host key rotate --registrar` again";
        return Err(Error::file(&deployment.key_file("registrar.key"), fault));
    }
    let keys = [
        ("signing.key", signing.or_else(|| deployment.signing_key().ok()), row.signing_key),
        ("registrar.key", deployment.registrar_key().ok(), row.registrar_key),
    ];
    for (file, key, stored) in keys {
        if key.is_some_and(|key| key.public_key() != stored) {
            let fault = format!(
                "it is not the key that this store was made with; restore the one with the id {}",
                stored.key_id()
            );
            return Err(Error::file(&deployment.key_file(file), fault));
        }
    }
    if deployment.former_registrars().is_ok_and(|listed| listed != row.former_registrar_keys) {
        let keys =
            Vec::from_iter(row.former_registrar_keys.iter().map(ToString::to_string)).join(", ");
        let fault = format!(
            "it must list the registrar's earlier keys, one to a line, and no others; those are [{keys}]"
        );
        return Err(Error::file(&deployment.key_file(FORMER_REGISTRARS_FILE), fault));
    }
    Ok(())
}
