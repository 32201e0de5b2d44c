//! The rows that say which agents exist. They change only while the directory is being edited.

use agtp_model::{AgentId, Digest, Profile, PublicKey, Status, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::table::Table;
use crate::files::{AgentFiles, AllowedCaller, Holder};

/// Which agent and keys the store's host has.
pub const HOST_ROW: Table<(), HostRow> = Table::single_writer(b"host");
/// The version of the manifest.
pub(crate) const REVISION: Table<(), Revision> = Table::single_writer(b"revision");
/// Every agent.
pub const AGENTS: Table<AgentId, AgentRow> = Table::single_writer(b"agent/");
/// Each agent's id, by its name.
pub const NAMES: Table<String, AgentId> = Table::single_writer(b"name/");
/// Each agent's Genesis and Identity Document.
pub const DOCUMENTS: Table<AgentId, Documents> = Table::single_writer(b"documents/");
/// By sponsor and template: how many agents that sponsor has registered from it.
pub const QUOTAS: Table<(AgentId, String), usize> = Table::single_writer(b"quota/");

/// Ties a store to its host's agent and keys.
#[derive(Serialize, Deserialize)]
pub struct HostRow {
    /// The host's own agent.
    pub agent_id: AgentId,
    /// The key that signs its records now.
    pub signing_key: PublicKey,
    /// The key that issues its agents now.
    pub registrar_key: PublicKey,
    /// The keys that did so before, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_registrar_keys: Vec<PublicKey>,
}

/// The manifest's version. It only rises.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Revision {
    /// One more for each change.
    pub number: u64,
    /// When the last change was made.
    pub updated: Timestamp,
    /// The hash of what the manifest takes from configuration and code.
    pub(crate) setup: Digest,
}

/// What a request needs to know of an agent. Its documents were checked before this was written.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentRow {
    /// What its documents say.
    pub profile: Profile,
    /// The name of its kind.
    pub kind: Option<String>,
    /// What its handlers are configured with.
    pub settings: Map<String, Value>,
    /// Whom it serves beside its own owner's agents, if its operator has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callers: Option<Vec<AllowedCaller>>,
    /// The agent that registered it from a template.
    pub sponsor: Option<AgentId>,
    /// The template that it came from. The first release did not store this, so its agents list every
    /// template that their sponsor used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub templates: Vec<String>,
    /// If a call has created it: the one caller that it serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<Holder>,
    /// The tenant that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<AgentId>,
    /// Whether it is an administrator: of its tenant, or with none, of the host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_admin: bool,
    /// The keys that it has been rotated away from. Its files may still name one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_keys: Vec<PublicKey>,
    /// Where its state is, if not under its own id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_id: Option<StateId>,
    /// Its status.
    pub standing: Standing,
}

/// The id under which an agent's state is stored. That is its own, until it is replaced: it then swaps
/// ids with its successor, so that any amount of state changes hands in one small commit.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateId(pub AgentId);

impl AgentRow {
    /// Where its state is.
    pub fn state_id(&self) -> StateId {
        self.state_id.unwrap_or(StateId(self.profile.id))
    }

    /// The agent that has taken over its name and its state.
    pub fn replaced_by(&self) -> Option<AgentId> {
        self.standing
            .successor
            .filter(|_| self.standing.status == Status::Retired && self.state_id.is_some())
    }
}

/// An agent's status, and how it came to have that.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// The status.
    pub status: Status,
    /// When it took this status.
    pub since: Timestamp,
    /// When it first became active.
    pub activated_at: Timestamp,
    /// When its status or its documents last changed.
    pub updated_at: Timestamp,
    /// The agent that replaces it.
    pub successor: Option<AgentId>,
    /// Whether it has crashed too often. This is the host's own doing, and no lifecycle status.
    pub is_parked: bool,
    /// While the host has suspended another registrar's agent: the status that it had before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub barred_from: Option<Status>,
}

impl Standing {
    /// The standing of an agent that is enrolled now.
    pub fn new(now: Timestamp) -> Self {
        Self {
            status: Status::Active,
            since: now,
            activated_at: now,
            updated_at: now,
            successor: None,
            is_parked: false,
            barred_from: None,
        }
    }
}

/// JSON texts, apart from the row because few requests need them.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Documents {
    /// Its Genesis.
    pub genesis: String,
    /// Its Identity Document.
    pub identity: String,
}

impl AgentFiles {
    /// The row of a new agent that has these files.
    pub fn to_row(&self, standing: Standing, sponsor: Option<AgentId>) -> AgentRow {
        AgentRow {
            profile: self.profile.clone(),
            kind: self.kind.clone(),
            settings: self.settings.clone(),
            callers: self.callers.clone(),
            sponsor,
            templates: Vec::from_iter(self.template.clone()),
            holder: self.holder.clone(),
            tenant: self.tenant,
            is_admin: self.is_admin,
            former_keys: Vec::new(),
            state_id: None,
            standing,
        }
    }

    /// The stored row, with what the files that are there say.
    pub fn update(&self, stored: &AgentRow) -> AgentRow {
        let mut row = stored.clone();
        if self.has_document && self.profile.id == stored.profile.id {
            row.profile = self.profile.clone();
            if row.profile.public_key.is_some_and(|key| row.former_keys.contains(&key)) {
                row.profile.public_key = stored.profile.public_key;
            }
        }
        if self.has_hosting {
            row.kind = self.kind.clone();
            row.settings = self.settings.clone();
            row.callers.clone_from(&self.callers);
        }
        row
    }
}
