//! How agents enter the store, each with its first event.

use std::sync::Arc;

use agtp_model::{AgentId, AuditId};
use agtp_storage::{Batch, Error};
use agtp_wire::signed::Event;
use serde_json::json;

use super::{
    Change, Step, append, apply,
    newcomers::{Import, Newcomers, Refused},
};
use crate::{
    AgentFiles,
    directory::Edit,
    host::Host,
    rows::{self, AgentRow, Documents, LostChanges, Standing},
};

/// Agents that are added together or not at all. No other agent changes meanwhile.
pub(crate) struct Enrolments<'h> {
    host: &'h Host,
    edit: Edit<'h>,
    authorized_by: String,
    changed: Vec<AgentRow>,
    newcomers: Newcomers<'h>,
    /// Commits with them.
    pub(crate) batch: Batch,
}

impl<'h> Enrolments<'h> {
    pub(crate) fn begin(host: &'h Host, authorized_by: String) -> Self {
        Self {
            host,
            edit: host.directory.edit(),
            authorized_by,
            changed: Vec::new(),
            newcomers: Newcomers::new(&*host.store, host.limits, host.clock.now()),
            batch: Batch::default(),
        }
    }

    pub(crate) fn stored(&self, id: AgentId) -> Result<Option<AgentRow>, Error> {
        rows::get(&self.host.store, &rows::agent(id))
    }

    pub(crate) fn stored_as(
        &self,
        name: &agtp_model::AgentName,
    ) -> Result<Option<AgentRow>, Error> {
        (&*self.host.store as &dyn rows::Stored).agent_named(name)
    }

    /// Adds an agent that is new in both id and name, and returns its first event.
    pub(crate) fn add(
        &mut self,
        files: &AgentFiles,
        sponsor: Option<AgentId>,
    ) -> Result<AuditId, Refused> {
        let former = self.newcomers.check_new(files, sponsor)?;
        Ok(self.add_checked(files, sponsor, former)?)
    }

    /// `former` is the name's last holder, under its next name.
    fn add_checked(
        &mut self,
        files: &AgentFiles,
        sponsor: Option<AgentId>,
        former: Option<AgentRow>,
    ) -> Result<AuditId, Error> {
        let (host, now) = (self.host, self.host.clock.now());
        let (id, name) = (files.profile.id, &files.profile.name);
        if let Some(former) = former {
            rows::put(
                &mut self.batch,
                &rows::name(former.profile.name.as_str()),
                &former.profile.id,
            );
            self.changed.push(former);
        }
        // The host's own agent is reached by the bare path or by its id, and is in no list.
        if id != host.agent_id {
            rows::put(&mut self.batch, &rows::name(name.as_str()), &id);
        }
        rows::put(&mut self.batch, &rows::documents(id), &documents(files));
        let mut row = files.to_row(Standing::new(now), sponsor);
        let authorized_by = self.authorized_by.clone();
        let first = append(
            host,
            &Event::first(id, &host.server_id, authorized_by.clone(), now),
            &mut self.batch,
        );
        // An agent that was out of service does not come back by moving here, or by a restore.
        let lost: Option<LostChanges> = rows::get(&host.store, &rows::lost_changes(id))?;
        let reason = Some("the status in its Identity Document".to_owned());
        let stated =
            Change { wanted: files.document.status(), authorized_by, reason, ..Change::default() };
        let events = lost.iter().flat_map(LostChanges::changes_of_status).cloned();
        let mut link = (first, 2);
        for change in [stated]
            .into_iter()
            .chain(events.map(|event| Change::again(host, &files.profile, event)))
        {
            if let Ok(Some(step)) = Step::towards(change.wanted, &row.standing, change.is_by_host) {
                link = (apply(host, &mut row, (step, change), link, &mut self.batch), link.1 + 1);
            }
        }
        if lost.is_some() {
            self.batch.delete(&rows::lost_changes(id));
        }
        self.changed.push(row);
        Ok(first)
    }

    /// Adds an agent, or brings the store up to its files. A known agent keeps its status.
    pub(crate) fn import(&mut self, files: &AgentFiles) -> Result<(), Refused> {
        let id = files.profile.id;
        let stored = match self.newcomers.check_import(files)? {
            Import::Known(stored) => stored,
            Import::New(former) => {
                self.add_checked(files, None, former)?;
                return Ok(());
            }
        };
        let mut row = files.update(&stored);
        if row.profile.public_key != stored.profile.public_key {
            tracing::warn!(agent = %row.profile.name, "its files give it a new key");
        }
        let documents = documents(files);
        let has_new_documents = files.has_document
            && documents != rows::expect(&self.host.store, &rows::documents(id))?;
        if has_new_documents {
            rows::put(&mut self.batch, &rows::documents(id), &documents);
        }
        if has_new_documents || row != stored {
            row.standing.updated_at = self.host.clock.now();
            self.changed.push(row);
        }
        Ok(())
    }

    /// Commits, and puts a setup into service in the same step.
    pub(crate) fn commit_with(
        self,
        setup: Arc<crate::setup::Setup>,
        digest: agtp_model::Digest,
    ) -> Result<(), Error> {
        self.edit.switch(&self.changed, self.batch, (setup, digest))
    }

    pub(crate) fn commit(self) -> Result<(), Error> {
        if self.changed.is_empty() { Ok(()) } else { self.edit.commit(&self.changed, self.batch) }
    }
}

impl AgentFiles {
    pub(crate) fn to_row(&self, standing: Standing, sponsor: Option<AgentId>) -> AgentRow {
        AgentRow {
            profile: self.profile.clone(),
            kind: self.kind.clone(),
            settings: self.settings.clone(),
            callers: self.callers.clone(),
            sponsor,
            templates: Vec::from_iter(self.template.clone()),
            standing,
        }
    }

    /// The stored row, with what the files that are there say.
    pub(crate) fn update(&self, stored: &AgentRow) -> AgentRow {
        let mut row = stored.clone();
        if self.has_document {
            row.profile = self.profile.clone();
        }
        if self.has_hosting {
            (row.kind, row.settings) = (self.kind.clone(), self.settings.clone());
            row.callers.clone_from(&self.callers);
        }
        row
    }
}

fn documents(files: &AgentFiles) -> Documents {
    Documents {
        genesis: String::from_utf8_lossy(&files.genesis.to_canonical()).into_owned(),
        identity: json!(files.document.document()).to_string(),
    }
}
