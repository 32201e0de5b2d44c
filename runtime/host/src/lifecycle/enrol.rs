//! How agents enter the store, each with its first event.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use agtp_model::{
    AgentId, AgentName, AuditId, Failure, Invalid, Profile, PublicKey, Status, Timestamp,
    Transition,
};
use agtp_storage::{Batch, Error};
use agtp_wire::signed::Event;
use serde_json::json;

use super::{Change, append, apply};
use crate::{
    AgentFiles,
    deployment::Limits,
    directory::Edit,
    error::internal,
    host::Host,
    rows::{self, AgentRow, Documents, Standing},
};

pub(crate) enum Refused {
    Conflict(String),
    Store(Error),
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::Conflict(cause) => Self::new(409, "agent-exists", cause),
            Refused::Store(cause) => internal(cause),
        }
    }
}

/// Agents that are added together or not at all. No other agent changes meanwhile.
pub(crate) struct Enrolments<'h> {
    host: &'h Host,
    edit: Edit<'h>,
    authorized_by: String,
    changed: Vec<AgentRow>,
    names: HashSet<AgentName>,
    ids: HashMap<AgentId, AgentName>,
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
            names: HashSet::new(),
            ids: HashMap::new(),
            batch: Batch::default(),
        }
    }

    pub(crate) fn stored(&self, id: AgentId) -> Result<Option<AgentRow>, Error> {
        rows::get(&self.host.store, &rows::agent(id))
    }

    pub(crate) fn stored_as(&self, name: &AgentName) -> Result<Option<AgentRow>, Error> {
        rows::get(&self.host.store, &rows::name(name.as_str()))?
            .map_or(Ok(None), |id| self.stored(id))
    }

    /// Adds an agent that is new in both id and name, and returns its first event.
    pub(crate) fn add(
        &mut self,
        files: &AgentFiles,
        sponsor: Option<AgentId>,
    ) -> Result<AuditId, Refused> {
        let (host, id, name, now) =
            (self.host, files.profile.id, &files.profile.name, self.host.clock.now());
        if let Some(other) =
            self.stored(id)?.map(|stored| stored.profile.name).or(self.ids.insert(id, name.clone()))
        {
            return Err(Refused::Conflict(format!(
                "this Genesis is already that of {other}; use that name"
            )));
        }
        let holder = self.stored_as(name)?;
        let is_held = |holder: &AgentRow| {
            !holder.yields_name((files.profile.issuer, sponsor), &host.limits, now)
        };
        if !self.names.insert(name.clone()) || holder.as_ref().is_some_and(is_held) {
            return Err(Refused::Conflict(name_is_taken(name)));
        }
        holder.map_or(Ok(()), |former| self.rename(former))?;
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
        // An agent that was out of service elsewhere does not come back by moving here.
        let wanted = files.document.status();
        if let Ok(Transition::Event(event_type)) = Transition::between(Status::Active, wanted) {
            let reason = Some("the status in its Identity Document".to_owned());
            apply(
                host,
                &mut row,
                (event_type, Change { wanted, authorized_by, reason, ..Change::default() }),
                (first, 2),
                &mut self.batch,
            );
        }
        self.changed.push(row);
        Ok(first)
    }

    /// It keeps its id and all its history, under a name that begins like the one that it had.
    fn rename(&mut self, mut former: AgentRow) -> Result<(), Refused> {
        let Profile { name, id, .. } = &former.profile;
        let name: AgentName = format!("{:.40}-{id:.16}", name.as_str())
            .parse()
            .map_err(|cause: Invalid| Refused::Conflict(cause.to_string()))?;
        if !self.names.insert(name.clone()) || self.stored_as(&name)?.is_some() {
            return Err(Refused::Conflict(name_is_taken(&name)));
        }
        rows::put(&mut self.batch, &rows::name(name.as_str()), id);
        former.profile.name = name;
        self.changed.push(former);
        Ok(())
    }

    /// Adds an agent, or brings the store up to its files. A known agent keeps its status.
    pub(crate) fn import(&mut self, files: &AgentFiles) -> Result<(), Refused> {
        let id = files.profile.id;
        let Some(stored) =
            self.stored(id)?.filter(|stored| stored.profile.name == files.profile.name)
        else {
            return self.add(files, None).map(drop);
        };
        let mut row = files.update(&stored);
        match (stored.profile.public_key, row.profile.public_key) {
            (Some(_), None) => return Err(Refused::Conflict("its documents have lost agent_public_key, which would let anyone act as it; restore that".to_owned())),
            (old, new) if old != new => tracing::warn!(agent = %row.profile.name, "its files give it a new key"),
            _ => {}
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

impl AgentRow {
    /// Whether a new agent of this issuer and sponsor may have its name. What is deprecated still
    /// serves, so only its own registrar can take that. A sponsor takes only what it gave.
    pub(crate) fn yields_name(
        &self,
        (issuer, sponsor): (PublicKey, Option<AgentId>),
        limits: &Limits,
        now: Timestamp,
    ) -> bool {
        let has_left = match self.standing.status {
            Status::Retired => true,
            Status::Deprecated => issuer == self.profile.issuer,
            Status::Active | Status::Suspended => false,
        };
        has_left
            && (sponsor.is_none() || sponsor == self.sponsor)
            && now.since(self.standing.since) >= limits.name_hold_seconds.duration()
    }
}

pub(crate) fn name_is_taken(name: &AgentName) -> String {
    format!(
        "there is another agent named {name}; choose another name, or wait until it has been retired or deprecated for 90 days"
    )
}

impl AgentFiles {
    pub(crate) fn to_row(&self, standing: Standing, sponsor: Option<AgentId>) -> AgentRow {
        AgentRow {
            profile: self.profile.clone(),
            kind: self.kind.clone(),
            settings: self.settings.clone(),
            sponsor,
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
