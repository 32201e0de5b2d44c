//! Puts a deployment's files into service: at the start, and again on SIGHUP.

use std::sync::Arc;

use agtp_agent::Library;

use crate::{
    AgentFiles, Deployment, Error, Findings,
    deployment::Limits,
    floor,
    host::Host,
    lifecycle::{Enrolments, Refused},
    setup::{HOST, Purpose, Setup},
};

impl Host {
    /// Switches to what the files say now, or if they have a fault, changes nothing. Turns that
    /// have begun finish on the code that they began with.
    pub(crate) async fn reload(
        self: &Arc<Self>,
        deployment: &Deployment,
        library: &Library,
    ) -> Result<(), Error> {
        let stopped = |_| Error::Refused("the reload was cut short".to_owned());
        let (folder, library) = (deployment.clone(), library.clone());
        let load = move || {
            let mut findings = Findings::default();
            let setup = Setup::load(&folder, &library, Purpose::Serving, &mut findings);
            (folder.checked_agents(&setup.programs, &mut findings), Arc::new(setup), findings)
        };
        let (agents, setup, mut findings) =
            tokio::task::spawn_blocking(load).await.map_err(stopped)?;
        #[cfg(feature = "mcp")]
        setup.start_tool_servers(Some(&self.setup()), &self.tools_changed, &mut findings).await;
        self.check_mounts(&setup, &agents, &mut findings);
        setup.start_python(deployment, &self.server_id, &mut findings).await;
        let (old, new) = (self.setup(), &setup.config);
        if (Limits { python_workers: self.limits.python_workers, ..new.limits }) != self.limits
            || new.server_id(&self.registrar.public_key()) != self.server_id
            || new.listeners() != old.config.listeners()
            || new.storage != old.config.storage
        {
            findings.warnings.push(Error::file(
                &deployment.config_file(),
                "changes to limits, storage, listen, quic and server_id wait for a restart",
            ));
        }
        findings.settle()?;
        let (host, folder, next) = (Arc::clone(self), deployment.clone(), Arc::clone(&setup));
        tokio::task::spawn_blocking(move || {
            host.install(&folder, next, &agents).map(|()| crate::inbox::ring_all(&host))
        })
        .await
        .map_err(stopped)??;
        // A list may have changed while the old setup was in service.
        #[cfg(feature = "mcp")]
        self.tools_changed.notify_one();
        if let Err(cause) = setup.open_socket(deployment, &self.server_id, Some(&old)) {
            tracing::error!(%cause, "modules cannot attach");
        }
        Ok(())
    }

    pub(crate) fn check_mounts(
        &self,
        setup: &Setup,
        agents: &[AgentFiles],
        findings: &mut Findings,
    ) {
        let stored = |name: &agtp_model::AgentName| {
            Some(self.directory.view().named(name.as_str()).ok()??.kind_name.clone())
        };
        setup.check_mounts(agents, stored, findings);
    }

    /// No request sees the new agents with the old setup, or the reverse.
    pub(crate) fn install(
        self: &Arc<Self>,
        deployment: &Deployment,
        setup: Arc<Setup>,
        agents: &[AgentFiles],
    ) -> Result<(), Error> {
        let digest = floor::setup_digest(self, &setup);
        let mut enrolments = Enrolments::begin(self, HOST.to_owned());
        for files in agents {
            enrolments.import(files).map_err(|refused| match refused {
                Refused::Conflict(cause) => {
                    Error::file(&deployment.agent_file(&files.profile.name, "genesis.json"), cause)
                }
                Refused::Store(cause) => cause.into(),
            })?;
        }
        enrolments.commit_with(setup, digest)?;
        crate::negotiation::contracts::drop_unspoken(self)
            .map_err(|failure| Error::Refused(failure.explanation))?;
        Ok(self.store.barrier().wait()?)
    }
}
