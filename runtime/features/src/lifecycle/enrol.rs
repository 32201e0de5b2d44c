//! How agents enter the store, each with its first event.

use agtp_core::{
    error::StoreError,
    files::AgentFiles,
    request::Authorizer,
    rows::{AgentRow, DOCUMENTS, Documents, NAMES, Standing, StoredRows},
    shard::DirectoryEdit,
};
use agtp_model::{AgentId, AgentName, AuditId, EventType, Profile};
use serde_json::json;

use super::{
    Lifecycle,
    newcomers::{EnrolmentError, Import, Newcomers},
    restore::{LostChanges, take_lost_changes},
    step::{StatusChange, Step},
};

const FROM_FILES: &str = "its files have changed";

/// Agents that are added together or not at all. No other agent changes meanwhile.
pub struct Enrolments<'a> {
    /// The edit that they commit in. Other changes can go with them.
    pub edit: DirectoryEdit<'a>,
    authorized_by: Authorizer,
    newcomers: Newcomers<'a>,
}

impl Lifecycle {
    /// Begins an edit of the directory that adds agents on somebody's word.
    pub fn enrol(&self, authorized_by: Authorizer) -> Enrolments<'_> {
        let edit = self.shard.edit_directory();
        let newcomers =
            Newcomers::new(StoredRows::Open(self.shard.rows()), *self.node.limits(), edit.tx.now);
        Enrolments { edit, authorized_by, newcomers }
    }
}

impl Enrolments<'_> {
    /// Adds an agent that is new in both id and name, and returns its first event.
    pub fn add(
        &mut self,
        files: &AgentFiles,
        sponsor: Option<AgentId>,
    ) -> Result<AuditId, EnrolmentError> {
        let former = self.newcomers.check_new(files, sponsor)?;
        Ok(self.add_checked(files, sponsor, former)?)
    }

    /// Adds an agent, or brings the store up to its files. A known agent keeps its status.
    pub fn import(&mut self, files: &AgentFiles) -> Result<(), EnrolmentError> {
        let stored = match self.newcomers.check_import(files)? {
            Import::Known(stored) => stored,
            Import::New(former) => return Ok(self.add_checked(files, None, former).map(drop)?),
        };
        let tx = &mut self.edit.tx;
        let mut row = files.update(&stored);
        if row.profile.public_key != stored.profile.public_key {
            tracing::warn!(agent = %row.profile.name, "its files give it a new key");
            let mut event = self.authorized_by.note(tx, row.profile.id, EventType::KeyRotated)?;
            event.public_key = row.profile.public_key;
            event.reason = Some(FROM_FILES.to_owned());
            tx.append_event(event)?;
        }
        if row.kind != stored.kind
            || row.settings != stored.settings
            || row.callers != stored.callers
        {
            let mut event = self.authorized_by.note(tx, row.profile.id, EventType::Configured)?;
            event.reason = Some(FROM_FILES.to_owned());
            tx.append_event(event)?;
        }
        let key = DOCUMENTS.key(files.profile.id);
        let documents = documents(files);
        let has_new_documents = files.has_document
            && files.profile.id == stored.profile.id
            && documents != tx.committed().require(&key)?;
        if has_new_documents {
            tx.put(&key, &documents);
        }
        if has_new_documents || row != stored {
            row.standing.updated_at = tx.now;
            self.edit.changes.agents.push(row);
        }
        Ok(())
    }

    pub(crate) fn stored_as(&self, name: &AgentName) -> Result<Option<AgentRow>, StoreError> {
        StoredRows::Open(self.edit.tx.committed()).agent_named(name)
    }

    /// `former` is the name's last holder, under its next name.
    fn add_checked(
        &mut self,
        files: &AgentFiles,
        sponsor: Option<AgentId>,
        former: Option<AgentRow>,
    ) -> Result<AuditId, StoreError> {
        let DirectoryEdit { tx, changes, .. } = &mut self.edit;
        let Profile { id, name, .. } = &files.profile;
        if let Some(former) = former {
            tx.put(&NAMES.key(former.profile.name.as_str()), &former.profile.id);
            changes.agents.push(former);
        }
        // The host's own agent is reached by the bare path or by its id, and is in no list.
        if *id != tx.view.host_id() {
            tx.put(&NAMES.key(name.as_str()), id);
        }
        tx.put(&DOCUMENTS.key(*id), &documents(files));
        let mut row = files.to_row(Standing::new(tx.now), sponsor);
        let first = tx.append_first_event(self.authorized_by.event(tx, *id), &row)?;

        // An agent that was out of service does not come back by moving here, or by a restore.
        let stated = StatusChange {
            wanted: files.document.status(),
            authorized_by: self.authorized_by,
            reason: Some("the status in its Identity Document".to_owned()),
            ..StatusChange::default()
        };
        let lost = take_lost_changes(tx, *id)?;
        let setup = tx.view.setup();
        let lost = lost
            .iter()
            .flat_map(LostChanges::changes_of_status)
            .map(|event| StatusChange::from_event(event.clone(), &files.profile, &setup));
        for change in [stated].into_iter().chain(lost) {
            if let Ok(Some(step)) = Step::towards(change.wanted, &row.standing, change.is_by_host) {
                step.apply(tx, &mut row, change)?;
            }
        }
        changes.agents.push(row);
        Ok(first)
    }
}

pub(super) fn documents(files: &AgentFiles) -> Documents {
    Documents {
        genesis: String::from_utf8_lossy(&files.genesis.to_canonical()).into_owned(),
        identity: json!(files.document.document()).to_string(),
    }
}
