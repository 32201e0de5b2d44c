//! How lifecycle events enter the log. Nothing else writes to an agent's lifecycle stream.

use agtp_model::{AuditId, EventType, Status};
use agtp_wire::signed::Event;

use super::transaction::Transaction;
use crate::{
    error::StoreError,
    rows::{AGENTS, AgentRow},
};

impl Transaction<'_> {
    /// Signs the first event of a new agent, with the key that it is born with.
    pub fn append_first_event(
        &mut self,
        mut event: Event,
        agent: &AgentRow,
    ) -> Result<AuditId, StoreError> {
        event.public_key = agent.profile.public_key;
        self.begin_stream(agent);
        self.append_event(event)
    }

    /// Links an event to its agent's lifecycle stream, and signs it. If it changes who may administer,
    /// the host's own stream says so too.
    pub fn append_event(&mut self, mut event: Event) -> Result<AuditId, StoreError> {
        let (tenant, is_admin) = match self.newcomer(event.agent_id) {
            Some(role) => role,
            None => {
                let row = self.committed().get(&AGENTS.key(event.agent_id))?;
                row.map_or((None, false), |row| (row.tenant, row.is_admin))
            }
        };
        event.tenant_id = event.tenant_id.or(tenant);
        let changes_power =
            !event.event_type.keeps_status() || event.event_type == EventType::KeyRotated;
        let on_hosts_stream = (is_admin && changes_power).then(|| {
            let mut own = self.host_event(EventType::AdministratorsChanged, &event);
            own.subject_agent_id = Some(event.agent_id);
            own.reason = Some(event.event_type.to_string());
            own
        });
        let id = self.sign_event(event)?;
        on_hosts_stream.map(|event| self.sign_event(event)).transpose()?;
        Ok(id)
    }

    /// An event for the host's own stream, on the same word and of the same tenant as `cause`.
    pub fn host_event(&self, event_type: EventType, cause: &Event) -> Event {
        let by = cause.authorized_by.clone();
        let mut event = Event::first(self.view.host_id(), self.server_id(), by, self.now);
        event.event_type = event_type;
        event.previous_status = Some(Status::Active);
        event.tenant_id = cause.tenant_id;
        event
    }
}
