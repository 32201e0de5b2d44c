//! What a wish for another status comes to. An agent's status is its issuer's to change, but the host can
//! bar any agent that it serves. Neither of the two can undo what the other has done.

use agtp_model::{EventType, Failure, Status, Transition};

use crate::{deployment::LifecycleAuth, rows::Standing};

pub(super) struct Step {
    pub(super) event_type: EventType,
    pub(super) status: Status,
    pub(super) barred_from: Option<Status>,
}

impl Step {
    /// `None` if there is nothing to do. `is_by_host` is for the host's registrar and another's agent.
    pub(super) fn towards(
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
}
