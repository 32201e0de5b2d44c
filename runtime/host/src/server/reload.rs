//! Puts a deployment's files into service: at the start, and again on SIGHUP.

use std::sync::Arc;

use agtp_agent::Library;
use agtp_core::{
    error::Error,
    files::{Findings, Limits},
    request::Authorizer,
    rows::StoredRows,
};
use agtp_model::EventType;

use super::served_shard::ServedShard;
use crate::deployment::{Candidate, Running};

impl ServedShard {
    /// Switches to what the files say now, or if they have a fault, changes nothing. Turns that
    /// have begun finish on the code that they began with.
    pub(crate) async fn reload(&self, library: &Library) -> Result<(), Error> {
        let stopped = |_| Error::Refused("the reload was cut short".to_owned());
        let deployment = self.node.deployment();
        let folder = deployment.clone();
        let library = library.clone();
        let old = self.shard.setup();
        let replaced = Arc::clone(&old);
        let read = move || {
            let mut findings = Findings::default();
            (Candidate::read(&folder, &library, Some(&replaced), &mut findings), findings)
        };
        let (candidate, mut findings) = tokio::task::spawn_blocking(read).await.map_err(stopped)?;
        self.try_out(&candidate, Running::Here(&old), &mut findings).await;
        let setup = Arc::clone(&candidate.setup);
        let new = &setup.config;
        if (Limits { python_workers: self.node.limits().python_workers, ..new.limits })
            != *self.node.limits()
            || deployment.server_id_with(new).is_ok_and(|id| id != self.node.server_id())
            || new.listeners() != old.config.listeners()
            || new.storage != old.config.storage
        {
            findings.warnings.push(Error::file(
                &deployment.config_file(),
                "changes to limits, storage, listen, quic, cluster and server_id wait for a restart",
            ));
        }
        findings.settle()?;
        let this = self.clone();
        let install = move || {
            this.install(&candidate, EventType::Reloaded)
                .map(|()| this.features.offer_waiting_work())
        };
        tokio::task::spawn_blocking(install).await.map_err(stopped)??;
        old.programs.workers.retire();
        self.features.hosting.reload_tenants().await;
        // A list may have changed while the old setup was in service.
        self.tools_changed.notify_one();
        if let Err(cause) = setup.open_socket(deployment, self.node.server_id()) {
            tracing::error!(%cause, "modules cannot attach");
        }
        Ok(())
    }

    pub(super) async fn try_out(
        &self,
        candidate: &Candidate,
        running: Running<'_>,
        findings: &mut Findings,
    ) {
        let rows = StoredRows::Open(self.shard.rows());
        candidate
            .try_out(
                self.node.deployment(),
                rows,
                running,
                &self.tools_changed,
                self.node.clock(),
                findings,
            )
            .await;
    }

    /// Enrols the candidate's agents and switches to its setup in one commit, so that no request
    /// sees the new agents with the old setup, or the reverse.
    pub(super) fn install(
        &self,
        Candidate { setup, agents }: &Candidate,
        occasion: EventType,
    ) -> Result<(), Error> {
        let digest = self.features.discovery.manifest_digest(setup);
        let mut enrolments = self.features.lifecycle.enrol(Authorizer::Host);
        for files in agents {
            enrolments
                .import(files)
                .map_err(|refused| refused.blame(self.node.deployment(), files))?;
        }
        let tx = &mut enrolments.edit.tx;
        let mut event = Authorizer::Host.note(tx, self.shard.host_id(), occasion)?;
        event.setup_digest = Some(setup.digest);
        event.setup_parts = Some(setup.parts.clone());
        if occasion == EventType::Started {
            event.log_vkey = self.shard.log_identity().verifier_key().map(String::from);
        }
        tx.append_event(event)?;
        enrolments.edit.changes.setup = Some((Arc::clone(setup), digest));
        enrolments.edit.commit()?;
        self.features
            .negotiation
            .revoke_for_removed_verbs()
            .map_err(|failure| Error::Refused(failure.explanation))?;
        Ok(self.shard.barrier().wait()?)
    }

    /// Puts each new list of an MCP server's tools into service, and saves it for the next start.
    #[cfg(feature = "mcp")]
    pub(super) async fn follow_tool_lists(self) {
        loop {
            self.tools_changed.notified().await;
            let this = self.clone();
            if let Ok(Err(cause)) =
                tokio::task::spawn_blocking(move || this.install_tool_lists()).await
            {
                tracing::warn!(%cause, "a new list of tools could not be kept");
            }
        }
    }

    #[cfg(feature = "mcp")]
    fn install_tool_lists(&self) -> Result<(), Error> {
        if !self.shard.setup().hosts_tool_servers() {
            return Ok(());
        }
        // Read the setup inside the edit. One read earlier could undo a reload that came in
        // between.
        let mut edit = self.shard.edit_directory();
        let setup = edit.tx.view.setup();
        let warnings = setup.programs.mount_tools();
        edit.changes.setup =
            Some((Arc::clone(&setup), self.features.discovery.manifest_digest(&setup)));
        edit.commit()?;
        // A failure is logged, and the next list tries again.
        let _ = self.features.reminders.review_held();
        setup.save_tool_lists(self.node.deployment(), warnings)
    }
}
