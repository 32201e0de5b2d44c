//! What a request for another status leads to. An agent's status is its issuer's to change, but the host can
//! bar any agent that it serves. Neither of the two can undo what the other has done.

use agtp_core::{
    error::StoreError,
    files::LifecycleAuth,
    request::Authorizer,
    rows::{AgentRow, Standing},
    setup::Setup,
    shard::Transaction,
};
use agtp_model::{AgentId, AuditId, EventType, Failure, Profile, Status, Timestamp, Transition};
use agtp_wire::signed::Event;

/// An authorized request for an agent to take another status.
#[derive(Default)]
pub(crate) struct StatusChange {
    pub(crate) wanted: Status,
    pub(crate) authorized_by: Authorizer,
    /// Whether it is the host's registrar that asks, about an agent that another has issued.
    pub(crate) is_by_host: bool,
    pub(crate) reason: Option<String>,
    pub(crate) actor: Option<String>,
    pub(crate) successor: Option<AgentId>,
    pub(crate) migration_deadline: Option<Timestamp>,
}

impl StatusChange {
    /// The change that an event made, for a restore that has lost it.
    pub(crate) fn from_event(event: Event, agent: &Profile, setup: &Setup) -> Self {
        let authorized_by = Authorizer::of(&event);
        let own_keys = setup.own_registrars();
        let is_the_hosts = matches!(authorized_by, Authorizer::Admin(_))
            || own_keys.iter().any(|key| authorized_by == Authorizer::Registrar(key.fingerprint()));
        Self {
            wanted: event.new_status,
            is_by_host: is_the_hosts && !own_keys.contains(&agent.issuer),
            authorized_by,
            reason: event.reason,
            actor: event.actor,
            successor: event.successor_agent_id,
            migration_deadline: event.migration_deadline,
        }
    }
}

/// One event, and the status that the agent has after it.
pub(crate) struct Step {
    pub(crate) event_type: EventType,
    pub(crate) status: Status,
    pub(crate) barred_from: Option<Status>,
}

impl Step {
    /// `None` if there is nothing to do. `is_by_host` is for the host's registrar and another's agent.
    pub(crate) fn towards(
        wanted: Status,
        standing: &Standing,
        is_by_host: bool,
    ) -> Result<Option<Self>, Failure> {
        use Status::{Active, Deprecated, Retired, Suspended};
        let (event_type, status, barred_from) = match (is_by_host, standing.barred_from, wanted) {
            (_, _, Retired) | (false, None, _) => {
                match Transition::between(standing.status, wanted)? {
                    Transition::Event(event_type) => (event_type, wanted, None),
                    Transition::Noop => return Ok(None),
                }
            }
            (false, Some(_), _) => {
                let explanation = "this host has barred the agent, and only its own registrar can lift that; ask its operator";
                return Err(Failure::new(409, "agent-barred", explanation));
            }
            (true, None, Suspended) => match standing.status {
                Retired => return Ok(None),
                Active => (EventType::Suspended, Suspended, Some(Active)),
                before => (EventType::Barred, Suspended, Some(before)),
            },
            (true, Some(_), Suspended) => return Ok(None),
            (true, Some(Active), Active) => (EventType::Reinstated, Active, None),
            (true, Some(before), Active) => (EventType::Unbarred, before, None),
            (true, None, Active) if standing.status == Active => return Ok(None),
            (true, None, Active) | (true, _, Deprecated) => {
                let explanation = "the host can suspend or revoke another registrar's agent, and lift its own suspension; \
                    for anything else, use the key that issued the agent's Genesis";
                return Err(Failure::new(403, "genesis-issuer-mismatch", explanation)
                    .with("mode", LifecycleAuth::GenesisIssuer));
            }
        };
        Ok(Some(Self { event_type, status, barred_from }))
    }

    /// Appends the event, and changes the row. The caller commits that.
    pub(crate) fn apply(
        self,
        tx: &mut Transaction<'_>,
        row: &mut AgentRow,
        change: StatusChange,
    ) -> Result<AuditId, StoreError> {
        let mut event = change.authorized_by.event(tx, row.profile.id);
        event.event_type = self.event_type;
        event.previous_status = Some(row.standing.status);
        event.new_status = self.status;
        event.reason = change.reason;
        event.actor = change.actor;
        event.successor_agent_id = change.successor;
        event.migration_deadline = change.migration_deadline;
        row.standing = Standing {
            status: self.status,
            barred_from: self.barred_from,
            since: tx.now,
            updated_at: tx.now,
            // A deprecated agent still has its successor when a bar is lifted.
            successor: if change.is_by_host { row.standing.successor } else { change.successor },
            ..row.standing
        };
        tx.append_event(event)
    }
}
