//! Who is calling.

use std::sync::Arc;

use agtp_model::{AgentId, Digest, EventType, Proof};
use agtp_wire::signed::Event;
use serde::{Deserialize, Serialize};

use crate::{
    directory::Agent,
    error::StoreError,
    files::{HOST, Holder},
    rows::AGENTS,
    setup::tenants::Tenant,
    shard::Transaction,
};

/// The sender of a request, as far as it has shown.
#[derive(Clone)]
pub struct Caller {
    /// The `Agent-ID` that the request states, whether or not that is believed.
    pub named: Option<AgentId>,
    /// How it has proven that id, or a registrar's key.
    pub proof: Proof,
    /// The fingerprint of a known registrar that calls as itself. Beside an `Agent-ID`, its key earns nothing.
    pub registrar: Option<Digest>,
    /// Whether the connection has the key of the host's own registrar.
    pub has_own_registrars_key: bool,
    /// Whether it has proven a registrar's key, or that of an agent in service that is no stranger.
    /// This chooses its share of rates, memory and threads.
    pub is_proven: bool,
    /// The agent, if the id is believed.
    pub agent: Option<Arc<Agent>>,
    /// Whose its sessions, idempotency keys and runs are. Present if `agent` is.
    pub key: Option<CallerKey>,
}

/// Whose a session, an idempotency key or a run is. A bare id, an agent that acts for the caller, and
/// the caller acting for another principal each count as someone else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallerKey {
    /// The caller.
    pub agent: AgentId,
    /// Whether it has proven its key.
    pub is_proven: bool,
    /// The agents that act for it.
    pub via: Vec<AgentId>,
    /// Whom it acts for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
}

impl Caller {
    /// The tenant that its requests count against. Naming an agent of a tenant is not enough for that.
    pub fn tenant(&self) -> Option<&Arc<Tenant>> {
        self.agent.as_ref().filter(|_| self.is_proven)?.tenant.as_ref()
    }
}

impl CallerKey {
    /// An agent itself, proven.
    pub fn in_person(agent: AgentId) -> Self {
        Self { agent, is_proven: true, via: Vec::new(), principal: None }
    }

    /// As the holder of an agent that its call has created. A bare id holds nothing.
    pub fn as_holder(&self) -> Option<Holder> {
        self.is_proven.then(|| Holder { agent: self.agent, principal: self.principal.clone() })
    }

    /// How a lifecycle event names this caller.
    pub fn authorizer(&self) -> Authorizer {
        if self.is_proven { Authorizer::Agent(self.agent) } else { Authorizer::Unproven }
    }
}

/// On whose word a lifecycle event happened: its `authorized_by`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Authorizer {
    /// The host itself, from its files.
    #[default]
    Host,
    /// A registrar, by the fingerprint of its key.
    Registrar(Digest),
    /// An administrator.
    Admin(AgentId),
    /// An agent that has proven its key.
    Agent(AgentId),
    /// Anyone, where the settings allow that.
    Unproven,
}

impl Authorizer {
    /// The one that an event names.
    pub fn of(event: &Event) -> Self {
        let named = match event.authorized_by.split_once(':') {
            Some(("key", fingerprint)) => fingerprint.parse().ok().map(Self::Registrar),
            Some(("admin", name_and_id)) => {
                name_and_id.rsplit('/').next().and_then(|id| id.parse().ok()).map(Self::Admin)
            }
            Some(("agent", id)) => id.parse().ok().map(Self::Agent),
            _ => (event.authorized_by == HOST).then_some(Self::Host),
        };
        named.unwrap_or(Self::Unproven)
    }

    /// An event of this agent, on this word. The caller says what kind it is.
    pub fn event(self, tx: &Transaction<'_>, agent: AgentId) -> Event {
        let authorized_by = match self {
            Self::Host => HOST.to_owned(),
            Self::Registrar(fingerprint) => format!("key:{fingerprint}"),
            // A restored store may lack the administrator of an event that it applies again.
            Self::Admin(id) => match tx.view.agent(id) {
                Ok(Some(admin)) => format!("admin:{}/{id}", admin.profile.name),
                _ => format!("admin:{id}"),
            },
            Self::Agent(id) => format!("agent:{id}"),
            Self::Unproven => "unproven".to_owned(),
        };
        Event::first(agent, tx.server_id(), authorized_by, tx.now)
    }

    /// An event that leaves the agent's status as it is.
    pub fn note(
        self,
        tx: &Transaction<'_>,
        agent: AgentId,
        event_type: EventType,
    ) -> Result<Event, StoreError> {
        let status = tx.committed().require(&AGENTS.key(agent))?.standing.status;
        let mut event = self.event(tx, agent);
        event.event_type = event_type;
        event.previous_status = Some(status);
        event.new_status = status;
        Ok(event)
    }
}
