//! Puts a deployment's files into service: at the start, and again on SIGHUP.

use std::sync::Arc;

use agtp_agent::Library;

use crate::{
    Error, Findings,
    deployment::Limits,
    floor,
    host::Host,
    lifecycle::Enrolments,
    setup::{Candidate, HOST, Running},
};

impl Host {
    /// Switches to what the files say now, or if they have a fault, changes nothing. Turns that
    /// have begun finish on the code that they began with.
    pub(crate) async fn reload(self: &Arc<Self>, library: &Library) -> Result<(), Error> {
        let stopped = |_| Error::Refused("the reload was cut short".to_owned());
        let deployment = &self.deployment;
        let (folder, library) = (deployment.clone(), library.clone());
        let read = move || {
            let mut findings = Findings::default();
            (Candidate::read(&folder, &library, &mut findings), findings)
        };
        let (candidate, mut findings) = tokio::task::spawn_blocking(read).await.map_err(stopped)?;
        let old = self.setup();
        self.try_out(&candidate, Running::Here(&old), &mut findings).await;
        let setup = Arc::clone(&candidate.setup);
        let new = &setup.config;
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
        let host = Arc::clone(self);
        let install = move || host.install(&candidate).map(|()| host.offer_waiting_work());
        tokio::task::spawn_blocking(install).await.map_err(stopped)??;
        old.programs.workers.retire();
        // A list may have changed while the old setup was in service.
        #[cfg(feature = "mcp")]
        self.tools_changed.notify_one();
        if let Err(cause) = setup.open_socket(deployment, &self.server_id, Some(&old)) {
            tracing::error!(%cause, "modules cannot attach");
        }
        Ok(())
    }

    pub(crate) async fn try_out(
        &self,
        candidate: &Candidate,
        running: Running<'_>,
        findings: &mut Findings,
    ) {
        let trial = candidate.try_out(
            &self.deployment,
            &*self.store,
            running,
            #[cfg(feature = "mcp")]
            &self.tools_changed,
            findings,
        );
        trial.await;
    }

    /// No request sees the new agents with the old setup, or the reverse.
    pub(crate) fn install(
        self: &Arc<Self>,
        Candidate { setup, agents }: &Candidate,
    ) -> Result<(), Error> {
        let digest = floor::setup_digest(self, setup);
        let mut enrolments = Enrolments::begin(self, HOST.to_owned());
        for files in agents {
            enrolments.import(files).map_err(|refused| refused.blame(&self.deployment, files))?;
        }
        enrolments.commit_with(Arc::clone(setup), digest)?;
        crate::negotiation::contracts::drop_unspoken(self)
            .map_err(|failure| Error::Refused(failure.explanation))?;
        Ok(self.store.barrier().wait()?)
    }
}
