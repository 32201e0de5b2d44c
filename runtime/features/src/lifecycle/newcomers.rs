//! Whether agents may enter a store. It only reads, so `check` can ask too.

use std::collections::{HashMap, HashSet};

use agtp_model::{AgentId, AgentName, Failure, Invalid, Profile, PublicKey, Status, Timestamp};

use crate::{
    AgentFiles, Deployment, Error,
    deployment::Limits,
    error::internal,
    rows::{self, AgentRow, Stored},
};

pub(crate) enum Refused {
    Conflict(String),
    Store(agtp_storage::Error),
}

impl Refused {
    /// As a fault of the agent's files.
    pub(crate) fn blame(self, deployment: &Deployment, files: &AgentFiles) -> Error {
        match self {
            Self::Conflict(cause) => {
                Error::file(&deployment.agent_file(&files.profile.name, "genesis.json"), cause)
            }
            Self::Store(cause) => cause.into(),
        }
    }
}

impl From<agtp_storage::Error> for Refused {
    fn from(error: agtp_storage::Error) -> Self {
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

/// Agents that are to enter together, so that they are held against each other too.
pub(crate) struct Newcomers<'a> {
    stored: &'a dyn Stored,
    limits: Limits,
    now: Timestamp,
    names: HashSet<AgentName>,
    ids: HashMap<AgentId, AgentName>,
}

/// What an agent's files mean for the store.
pub(crate) enum Import {
    /// With the row of the name's former holder, under its next name.
    New(Option<AgentRow>),
    /// With its row as it is stored.
    Known(AgentRow),
}

impl<'a> Newcomers<'a> {
    pub(crate) fn new(stored: &'a dyn Stored, limits: Limits, now: Timestamp) -> Self {
        Self { stored, limits, now, names: HashSet::new(), ids: HashMap::new() }
    }

    pub(crate) fn check_import(&mut self, files: &AgentFiles) -> Result<Import, Refused> {
        let stored = self.stored.row::<AgentRow>(&rows::agent(files.profile.id))?;
        let Some(stored) = stored.filter(|stored| stored.profile.name == files.profile.name) else {
            return self.check_new(files, None).map(Import::New);
        };
        if stored.profile.public_key.is_some() && files.update(&stored).profile.public_key.is_none()
        {
            return Err(Refused::Conflict("its documents have lost agent_public_key, which would let anyone act as it; restore that".to_owned()));
        }
        Ok(Import::Known(stored))
    }

    /// Refuses an agent that is not new in both id and name. Returns the name's former holder, if it
    /// has one, under the name that it is to have instead.
    pub(super) fn check_new(
        &mut self,
        files: &AgentFiles,
        sponsor: Option<AgentId>,
    ) -> Result<Option<AgentRow>, Refused> {
        let Profile { id, name, issuer, .. } = &files.profile;
        let stored = self.stored.row::<AgentRow>(&rows::agent(*id))?;
        if let Some(other) =
            stored.map(|row| row.profile.name).or(self.ids.insert(*id, name.clone()))
        {
            return Err(Refused::Conflict(format!(
                "this Genesis is already that of {other}; use that name"
            )));
        }
        let holder = self.stored.agent_named(name)?;
        let is_held =
            |holder: &AgentRow| !holder.yields_name((*issuer, sponsor), &self.limits, self.now);
        if !self.names.insert(name.clone()) || holder.as_ref().is_some_and(is_held) {
            return Err(Refused::Conflict(name_is_taken(name)));
        }
        holder.map(|former| self.renamed(former)).transpose()
    }

    /// It keeps its id and all its history, under a name that begins like the one that it had.
    fn renamed(&mut self, mut former: AgentRow) -> Result<AgentRow, Refused> {
        let Profile { name, id, .. } = &former.profile;
        let name: AgentName = format!("{:.40}-{id:.16}", name.as_str())
            .parse()
            .map_err(|cause: Invalid| Refused::Conflict(cause.to_string()))?;
        if !self.names.insert(name.clone()) || self.stored.agent_named(&name)?.is_some() {
            return Err(Refused::Conflict(name_is_taken(&name)));
        }
        former.profile.name = name;
        Ok(former)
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
