//! What is stored about runs. A run's id begins with its caller's, so a caller's runs lie together.

use std::sync::Arc;

use agtp_core::{
    request::{CallerKey, IdempotencyKey, InheritedRow},
    rows::{Expiring, RowKey, RowRange, Table},
    setup::NestedRecipes,
};
use agtp_model::{AgentId, AuditId, Digest, Failure, Lineage, Proof, ScopeSet, Timestamp};
use agtp_recipes::{
    Recipe,
    run::{Settled, Slot},
};
use agtp_wire::signed::Record;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// By id: all that is needed to go on with a run, until it has ended.
pub(super) const RUNNING: Table<String, RunRow> = Table::single_writer(b"running/");
/// By id: what INSPECT tells of a run, until a while after its end.
pub(super) const SUMMARIES: Table<String, Expiring<RunSummary>> = Table::single_writer(b"run/");
/// By id, a slash and a slot: how a step, an undo or the result was settled.
const PROGRESS: Table<Vec<u8>, (Slot, Settled)> = Table::single_writer(b"progress/");

pub(crate) fn progress_of(id: &str) -> RowRange<Vec<u8>, (Slot, Settled)> {
    PROGRESS.starting_with(&[id.as_bytes(), b"/"].concat())
}

pub(crate) fn progress_key(id: &str, slot: Slot) -> RowKey<(Slot, Settled)> {
    PROGRESS.key(&[id.as_bytes(), b"/", &slot_bytes(slot)].concat())
}

pub(crate) fn slot_bytes(slot: Slot) -> [u8; 2] {
    match slot {
        Slot::Step(place) => [b's', place as u8],
        Slot::Result => [b'r', 0],
        Slot::Undo(place) => [b'u', place as u8],
    }
}

/// What the ids of a caller's runs begin with.
pub(crate) fn id_prefix(caller: AgentId) -> String {
    format!("{caller:.16}-")
}

/// All that is needed to go on with a run, whatever the files say by then.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunRow {
    pub(crate) id: String,
    pub(crate) owner: CallerKey,
    pub(crate) proof: Proof,
    pub(crate) scope: ScopeSet,
    pub(crate) chain: Option<String>,
    pub(crate) inherited: InheritedRow,
    pub(crate) recipe: Arc<Recipe>,
    pub(crate) nested: NestedRecipes,
    pub(crate) input: Value,
    pub(crate) output_schema: Value,
    /// Its record, as far as the request decides it.
    pub(crate) record: Record,
    pub(crate) is_enveloped: bool,
    /// The request's key, and the hash of the request.
    #[serde(rename = "claim")]
    pub(crate) key: Option<(IdempotencyKey, Digest)>,
    pub(crate) acts: bool,
    /// How many runs wait for it.
    pub(crate) depth: usize,
    /// Whether it has answered 202.
    pub(crate) has_waited: bool,
    pub(crate) started_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RunSummary {
    pub(crate) id: String,
    pub(crate) owner: CallerKey,
    /// The agent whose endpoint it serves.
    #[serde(default)]
    pub(crate) answered_by: Option<AgentId>,
    pub(crate) lineage: Lineage,
    pub(crate) request_id: String,
    pub(crate) started_at: Timestamp,
    pub(crate) has_waited: bool,
    /// Its outcome and its record.
    pub(crate) end: Option<(Result<Value, Failure>, AuditId)>,
}

impl RunRow {
    pub(crate) fn summary(&self) -> RunSummary {
        RunSummary {
            id: self.id.clone(),
            owner: self.owner.clone(),
            answered_by: Some(self.record.agent_id),
            lineage: self.recipe.lineage(),
            request_id: self.record.request_id.clone(),
            started_at: self.started_at,
            has_waited: self.has_waited,
            end: None,
        }
    }
}
