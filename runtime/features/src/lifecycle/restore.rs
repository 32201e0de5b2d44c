//! What a restore leaves for the host's first start, which has the signing key.

use agtp_model::{AgentId, Status};
use agtp_wire::signed::Event;
use serde::{Deserialize, Serialize};

/// A list of [`Restore`](agtp_wire::signed::Restore), each of which lacks its event.
pub(crate) const RESTORES: &[u8] = b"restores";
/// Before an agent: a [`LostChanges`]. That of an agent which the backup lacked waits until it is imported.
pub(crate) const LOST_CHANGES: &[u8] = b"lost-changes/";
/// Before a contract's id: the [`Event`] that ended it.
pub(crate) const LOST_ENDINGS: &[u8] = b"lost-ending/";

pub(crate) fn lost_changes(agent: AgentId) -> Vec<u8> {
    [LOST_CHANGES, &agent.0].concat()
}

pub(crate) fn lost_ending(contract: &str) -> Vec<u8> {
    [LOST_ENDINGS, contract.as_bytes()].concat()
}

/// What became of an agent after the backup.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LostChanges {
    /// The event that gave it its last status, unless that is active.
    pub(crate) status: Option<Event>,
    /// The host's bar on top of that.
    pub(crate) bar: Option<Event>,
    pub(crate) erasure: Option<Event>,
}

impl LostChanges {
    pub(crate) fn status(&self) -> Option<Status> {
        self.changes_of_status().last().map(|event| event.new_status)
    }

    /// In their order.
    pub(crate) fn changes_of_status(&self) -> impl Iterator<Item = &Event> {
        self.status.iter().chain(&self.bar)
    }
}
