//! What is stored about reminders.

use agtp_core::rows::{RowKey, Table};
use agtp_model::{AgentId, Timestamp};
use serde::{Deserialize, Serialize};

/// Every reminder, by agent and name.
pub(super) const REMINDERS: Table<(AgentId, String), ReminderRow> = Table::shared(b"reminder/");
/// By time, agent and name: nothing. It orders reminders by when to look at them.
pub(super) const DUE: Table<(Timestamp, AgentId, String), ()> = Table::shared(b"due/");
/// By agent and name: nothing. That reminder cannot fire for now, and is not in [`DUE`].
pub(super) const HELD: Table<(AgentId, String), ()> = Table::shared(b"held/");
/// How many reminders each agent has.
pub(super) const COUNTS: Table<AgentId, usize> = Table::shared(b"reminders/");

/// A reminder's key in [`DUE`], or in [`HELD`].
pub(crate) fn index_key(agent: AgentId, name: &str, row: &ReminderRow) -> RowKey<()> {
    if row.is_held { HELD.key((agent, name)) } else { DUE.key((row.next_try, agent, name)) }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReminderRow {
    /// Tells it from an earlier reminder of the same name.
    pub(crate) token: u64,
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) input: String,
    pub(crate) due: Timestamp,
    pub(crate) every_micros: Option<u64>,
    /// Its time under [`DUE`]: `due`, or later after a failure.
    pub(crate) next_try: Timestamp,
    pub(crate) failures: u32,
    /// The span of the turn that set it. Only its first firing goes on with that trace.
    pub(crate) traceparent: Option<String>,
    /// What the clock said when `due` was worked out from it. `None` if its agent named the time.
    #[serde(default)]
    pub(crate) counted_from: Option<Timestamp>,
    /// Whether it waits for its endpoint, or for the operator.
    #[serde(default)]
    pub(crate) is_held: bool,
}
