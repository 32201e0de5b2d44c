//! Runs of recipes, and negotiated contracts.

use std::sync::Arc;

use agtp_model::{AgentId, AuditId, Digest, Failure, Lineage, Proof, ScopeSet, Timestamp};
use agtp_recipes::{Recipe, Synthesis, run::Slot};
use agtp_wire::signed::Record;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Key, Owner};

/// Before an id: an `Expiring` [`RunSummary`]. An id begins with its caller's.
pub(crate) const RUNS: &[u8] = b"run/";
/// Before an id: a [`RunRow`], until the run has ended.
pub(crate) const RUNNING: &[u8] = b"running/";
/// Before an id: an `Expiring` [`ContractRow`].
pub(crate) const CONTRACTS: &[u8] = b"contract/";
/// Before an id: a [`ProposalRow`] that has not been answered.
pub(crate) const PROPOSING: &[u8] = b"proposing/";
/// The hash of the verbs against which contracts were last checked.
pub(crate) const CONTRACT_VERBS: &[u8] = b"contract-verbs";

pub(crate) fn run(id: &str) -> Vec<u8> {
    [RUNS, id.as_bytes()].concat()
}

pub(crate) fn running(id: &str) -> Vec<u8> {
    [RUNNING, id.as_bytes()].concat()
}

/// Before a slot: that slot, and how it was settled.
pub(crate) fn progress(id: &str) -> Vec<u8> {
    [b"progress/", id.as_bytes(), b"/"].concat()
}

pub(crate) fn progress_slot(id: &str, slot: Slot) -> Vec<u8> {
    [&progress(id), &slot_bytes(slot)[..]].concat()
}

pub(crate) fn slot_bytes(slot: Slot) -> [u8; 2] {
    match slot {
        Slot::Step(place) => [b's', place as u8],
        Slot::Result => [b'r', 0],
        Slot::Undo(place) => [b'u', place as u8],
    }
}

pub(crate) fn contract(id: &str) -> Vec<u8> {
    [CONTRACTS, id.as_bytes()].concat()
}

/// Before an id: an `Expiring` [`Holding`], for as long as the contract is active.
pub(crate) fn contracts_of(holder: AgentId) -> Vec<u8> {
    [b"contracts-of/", &holder.0[..]].concat()
}

pub(crate) fn holding(holder: AgentId, id: &str) -> Vec<u8> {
    [&contracts_of(holder), id.as_bytes()].concat()
}

pub(crate) fn proposing(id: &str) -> Vec<u8> {
    [PROPOSING, id.as_bytes()].concat()
}

/// `Expiring`: the proposer, and its 263 or its refusal.
pub(crate) fn proposal(id: &str) -> Vec<u8> {
    [b"proposal/", id.as_bytes()].concat()
}

/// All that is needed to go on with a run, whatever the files say by then.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunRow {
    pub(crate) id: String,
    pub(crate) owner: Owner,
    pub(crate) proof: Proof,
    pub(crate) scope: ScopeSet,
    pub(crate) chain: Option<String>,
    pub(crate) inherited: super::InheritedRow,
    pub(crate) recipe: Arc<Recipe>,
    pub(crate) nested: crate::runs::Nested,
    pub(crate) input: Value,
    pub(crate) output_schema: Value,
    /// Its record, as far as the request decides it.
    pub(crate) record: Record,
    pub(crate) is_enveloped: bool,
    /// The request's key, and the hash of the request.
    pub(crate) claim: Option<(Key, Digest)>,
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
    pub(crate) owner: Owner,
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

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ContractRow {
    pub(crate) synthesis: Synthesis,
    pub(crate) holder: Owner,
    /// The agent on whose chain its runs are recorded.
    pub(crate) target: AgentId,
    pub(crate) session_id: Option<String>,
    /// `revoked` or `expired`, if that happened before its time.
    pub(crate) ended: Option<String>,
}

/// What is needed to find a contract by its pair.
#[derive(Serialize, Deserialize)]
pub(crate) struct Holding {
    pub(crate) id: String,
    pub(crate) is_proven: bool,
    pub(crate) target: AgentId,
    pub(crate) method: String,
    /// Below the target.
    pub(crate) path: String,
    pub(crate) session_id: Option<String>,
    /// Whether it is used only when it is presented.
    pub(crate) must_be_presented: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ProposalRow {
    pub(crate) id: String,
    pub(crate) holder: Owner,
    pub(crate) proof: Proof,
    pub(crate) grant: ScopeSet,
    pub(crate) scope: ScopeSet,
    /// The agent that PROPOSE was sent to.
    pub(crate) addressed: Option<String>,
    pub(crate) session_id: Option<String>,
    pub(crate) parameters: Map<String, Value>,
}
