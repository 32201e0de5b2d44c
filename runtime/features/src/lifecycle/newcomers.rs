//! Whether agents may enter a store. It only reads, so `check` can ask too.

use std::collections::{HashMap, HashSet};

use agtp_core::{
    error::{Error, StoreError},
    failures::internal,
    files::{AgentFiles, Deployment, Limits},
    rows::{AGENTS, AgentRow, HOST_ROW, HostRow, StoredRows, TENANTS},
};
use agtp_model::{AgentId, AgentName, Failure, Invalid, Profile, PublicKey, Status, Timestamp};

pub enum EnrolmentError {
    Conflict(String),
    Store(StoreError),
}

impl EnrolmentError {
    /// As a fault of the agent's files.
    pub fn blame(self, deployment: &Deployment, files: &AgentFiles) -> Error {
        match self {
            Self::Conflict(cause) => {
                Error::file(&deployment.agent_file(&files.profile.name, "genesis.json"), cause)
            }
            Self::Store(cause) => cause.into(),
        }
    }
}

impl From<StoreError> for EnrolmentError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<EnrolmentError> for Failure {
    fn from(refused: EnrolmentError) -> Self {
        match refused {
            EnrolmentError::Conflict(cause) => Self::new(409, "agent-exists", cause),
            EnrolmentError::Store(cause) => internal(cause),
        }
    }
}

/// Agents that are to enter together, so that they are held against each other too.
pub struct Newcomers<'a> {
    stored: StoredRows<'a>,
    limits: Limits,
    now: Timestamp,
    names: HashSet<AgentName>,
    ids: HashMap<AgentId, AgentName>,
}

/// What an agent's files mean for the store.
pub enum Import {
    /// With the row of the name's former holder, under its next name.
    New(Option<AgentRow>),
    /// With its row as it is stored.
    Known(AgentRow),
}

impl<'a> Newcomers<'a> {
    /// For agents that are to join those in `stored`.
    pub fn new(stored: StoredRows<'a>, limits: Limits, now: Timestamp) -> Self {
        Self { stored, limits, now, names: HashSet::new(), ids: HashMap::new() }
    }

    /// Checks an agent from the deployment's folder, which the store may have already.
    pub fn check_import(&mut self, files: &AgentFiles) -> Result<Import, EnrolmentError> {
        let mut stored = self.stored.get(&AGENTS.key(files.profile.id))?;
        // The files of an agent that has been replaced stand for its successor.
        while let Some(successor) = stored.as_ref().and_then(AgentRow::replaced_by) {
            stored = self.stored.get(&AGENTS.key(successor))?;
        }
        let Some(stored) = stored.filter(|stored| stored.profile.name == files.profile.name) else {
            return self.check_new(files, None).map(Import::New);
        };
        if stored.profile.public_key.is_some() && files.update(&stored).profile.public_key.is_none()
        {
            return Err(EnrolmentError::Conflict("its documents have lost agent_public_key, which would let anyone act as it; restore that".to_owned()));
        }
        Ok(Import::Known(stored))
    }

    /// Refuses an agent that is not new in both id and name. Returns the name's former holder, if it
    /// has one, under the name that it is to have instead.
    pub(crate) fn check_new(
        &mut self,
        files: &AgentFiles,
        sponsor: Option<AgentId>,
    ) -> Result<Option<AgentRow>, EnrolmentError> {
        let Profile { id, name, issuer, .. } = &files.profile;
        let stored = self.stored.get(&AGENTS.key(*id))?;
        if let Some(other) =
            stored.map(|row| row.profile.name).or(self.ids.insert(*id, name.clone()))
        {
            return Err(EnrolmentError::Conflict(format!(
                "this Genesis is already that of {other}; use that name"
            )));
        }
        let holder = self.stored.agent_named(name)?;
        let is_free = match &holder {
            Some(holder) if files.tenant.is_some() => self.yields_to_tenant(holder, files)?,
            Some(holder) => self.yields_name(holder, *issuer, sponsor, None)?,
            None => true,
        };
        if !self.names.insert(name.clone()) || !is_free {
            return Err(EnrolmentError::Conflict(name_is_taken(name)));
        }
        holder.map(|former| self.renamed(former)).transpose()
    }

    /// It keeps its id and all its history, under a name that begins like the one that it had.
    pub(super) fn renamed(&mut self, mut former: AgentRow) -> Result<AgentRow, EnrolmentError> {
        let Profile { name, id, .. } = &former.profile;
        let name: AgentName = format!("{:.40}-{id:.16}", name.as_str())
            .parse()
            .map_err(|cause: Invalid| EnrolmentError::Conflict(cause.to_string()))?;
        if !self.names.insert(name.clone()) || self.stored.agent_named(&name)?.is_some() {
            return Err(EnrolmentError::Conflict(name_is_taken(&name)));
        }
        former.profile.name = name;
        Ok(former)
    }

    /// Whether a new agent of this issuer, sponsor and tenant may have the holder's name. What is
    /// deprecated still serves, so only its own registrar and tenant can take that. A sponsor takes only
    /// what it gave.
    pub fn yields_name(
        &self,
        holder: &AgentRow,
        issuer: PublicKey,
        sponsor: Option<AgentId>,
        tenant: Option<AgentId>,
    ) -> Result<bool, StoreError> {
        let has_left = match holder.standing.status {
            Status::Retired => true,
            Status::Deprecated => {
                let is_its_heir = |host: HostRow| {
                    host.registrar_key == issuer
                        && host.former_registrar_keys.contains(&holder.profile.issuer)
                };
                holder.tenant == tenant
                    && (issuer == holder.profile.issuer
                        || self.stored.get(&HOST_ROW.key(()))?.is_some_and(is_its_heir))
            }
            Status::Active | Status::Suspended => false,
        };
        Ok(has_left
            && (sponsor.is_none() || sponsor == holder.sponsor)
            && self.now.since(holder.standing.since) >= self.limits.name_hold_seconds.duration())
    }

    /// The host's files may still mean a name that one of its own agents had, so no tenant gets that. A
    /// tenant that is removed and made again gets its names back at once.
    fn yields_to_tenant(&self, holder: &AgentRow, files: &AgentFiles) -> Result<bool, StoreError> {
        let Some(tenant) = holder.tenant else { return Ok(false) };
        let is_made_again = holder.profile.owner == files.profile.owner
            && self.stored.get(&TENANTS.key(tenant))?.is_none();
        Ok(is_made_again || self.yields_name(holder, files.profile.issuer, None, files.tenant)?)
    }
}

/// What to tell somebody who asked for a name that is in use.
pub fn name_is_taken(name: &AgentName) -> String {
    format!(
        "there is another agent named {name}; choose another name, or wait until it has been retired or deprecated for 90 days"
    )
}
