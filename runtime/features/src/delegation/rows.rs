//! What is stored about delegated tasks.

use agtp_core::{
    request::{IdempotencyKey, InheritedRow},
    rows::Table,
};
use agtp_model::{AgentId, Proof, ScopeSet, Timestamp};
use agtp_wire::signed::Delegation;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// By id: a task that has a callback and has not ended.
pub(super) const TASKS: Table<String, DelegationRow> = Table::shared(b"delegation/");
/// How many of those each delegator has.
pub(super) const COUNTS: Table<AgentId, usize> = Table::shared(b"count/delegations/");

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DelegationRow {
    pub(crate) id: String,
    /// Up to and with the target.
    pub(crate) chain: Delegation,
    pub(crate) delegator: AgentId,
    pub(crate) proof: Proof,
    pub(crate) via: Vec<AgentId>,
    pub(crate) scope: ScopeSet,
    /// The peer that hosts the target.
    pub(crate) peer: Option<String>,
    pub(crate) steps: Vec<TaskStep>,
    pub(crate) task_id: Option<String>,
    pub(crate) parent_response_id: String,
    pub(crate) deadline: Timestamp,
    pub(crate) key: Option<IdempotencyKey>,
    pub(crate) callback: Vec<AgentId>,
    pub(crate) inherited: InheritedRow,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TaskStep {
    pub(crate) method: String,
    /// Below the target.
    pub(crate) path: String,
    pub(crate) parameters: Value,
}
