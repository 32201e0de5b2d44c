//! Counts what a mailbox holds. Each principal of the gateway has an agent's room to itself, and all
//! of them together have a limit too.

use agtp_core::{
    directory::{MAILBOX_AGENT_BYTES, mailbox_prefix},
    error::StoreError,
    rows::Table,
    shard::Transaction,
};
use agtp_model::AgentId;

/// All principals of one agent together have so many times the room of one.
const SHARES: usize = 16;

type Counts = Table<AgentId, usize>;

/// Counts one more of something in a mailbox, unless there is no room.
pub(crate) fn count_up_in_mailbox(
    tx: &mut Transaction<'_>,
    counts: &Counts,
    mailbox: AgentId,
    most: usize,
) -> Result<bool, StoreError> {
    if !tx.count_up(&counts.key(mailbox), most)? {
        return Ok(false);
    }
    let has_room = all_principals(mailbox)
        .map_or(Ok(true), |all| tx.count_up(&counts.key(all), most * SHARES))?;
    if !has_room {
        tx.count_down(&counts.key(mailbox))?;
    }
    Ok(has_room)
}

/// Counts one less.
pub(crate) fn count_down_in_mailbox(
    tx: &mut Transaction<'_>,
    counts: &Counts,
    mailbox: AgentId,
) -> Result<(), StoreError> {
    [mailbox]
        .into_iter()
        .chain(all_principals(mailbox))
        .try_for_each(|id| tx.count_down(&counts.key(id)).map(drop))
}

/// For a principal's mailbox, the id under which all those of its agent are counted.
fn all_principals(mailbox: AgentId) -> Option<AgentId> {
    let all =
        std::array::from_fn(|index| if index < MAILBOX_AGENT_BYTES { mailbox.0[index] } else { 0 });
    mailbox.0.starts_with(&mailbox_prefix(mailbox)).then_some(AgentId(all))
}
