//! The gateway's principals all call as one agent, and each has an inbox, escalations and tasks of its own.
//! Those are stored under an id that stands where an agent's would: a mailbox.

use agtp_model::{AgentId, Digest, Failure};

use crate::change::Change;

/// A mailbox begins like its agent's id, so that all of one agent's can be found. Zeros follow, which
/// tell it from any hash, and then a hash of its principal.
const AGENT_BYTES: usize = 8;
const HASH_FROM: usize = 16;
/// All principals of one agent together have so many times the room of one.
const SHARES: usize = 16;

/// An agent's own mailbox is its id.
pub(crate) fn of(agent: AgentId, principal: Option<&str>) -> AgentId {
    let Some(principal) = principal else { return agent };
    let mut id = Digest::of_parts(&[&agent.0, principal.as_bytes()]).0;
    id[..HASH_FROM].copy_from_slice(&prefix(agent));
    AgentId(id)
}

/// What the mailboxes of an agent's principals begin with.
pub(super) fn prefix(agent: AgentId) -> [u8; HASH_FROM] {
    std::array::from_fn(|place| if place < AGENT_BYTES { agent.0[place] } else { 0 })
}

/// Counts one more of something in a mailbox, unless there is no room.
pub(crate) fn count_up(
    change: &mut Change<'_>,
    what: &str,
    mailbox: AgentId,
    most: usize,
) -> Result<bool, Failure> {
    if !change.count_up(what, mailbox, most)? {
        return Ok(false);
    }
    let has_room =
        all_beside(mailbox).map_or(Ok(true), |all| change.count_up(what, all, most * SHARES))?;
    if !has_room {
        change.count_down(what, mailbox)?;
    }
    Ok(has_room)
}

pub(crate) fn count_down(
    change: &mut Change<'_>,
    what: &str,
    mailbox: AgentId,
) -> Result<(), Failure> {
    [mailbox].into_iter().chain(all_beside(mailbox)).try_for_each(|id| change.count_down(what, id))
}

/// For a principal's mailbox, the id under which all those of its agent are counted.
fn all_beside(mailbox: AgentId) -> Option<AgentId> {
    let all = std::array::from_fn(|place| if place < AGENT_BYTES { mailbox.0[place] } else { 0 });
    mailbox.0.starts_with(&prefix(mailbox)).then_some(AgentId(all))
}
