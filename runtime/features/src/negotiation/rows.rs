//! What is stored about contracts and proposals.

use std::fmt;

use agtp_core::{
    request::CallerKey,
    rows::{Expiring, Table},
};
use agtp_model::{AgentId, Digest, Failure, Proof, ScopeSet};
use agtp_recipes::Synthesis;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Every contract, by id, until a while after its end.
pub(super) const CONTRACTS: Table<String, Expiring<ContractRow>> = Table::shared(b"contract/");
/// By holder and id: each contract that is active.
pub(super) const HOLDINGS: Table<(AgentId, String), Expiring<HeldContractRow>> =
    Table::shared(b"contracts-of/");
/// The hash of the verbs that contracts were last checked against.
pub(super) const CHECKED_VERBS: Table<(), Digest> = Table::shared(b"contract-verbs");
/// By id: a proposal that has not been answered yet.
pub(super) const PENDING_PROPOSALS: Table<String, ProposalRow> = Table::shared(b"proposing/");
/// How many of those each agent has.
pub(super) const PENDING_COUNTS: Table<AgentId, usize> = Table::shared(b"count/proposals/");
/// By id: the proposer, and its 263 or its refusal.
pub(super) const ANSWERS: Table<String, Expiring<ProposalAnswer>> = Table::shared(b"proposal/");

pub(crate) type ProposalAnswer = (CallerKey, Result<Value, Failure>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ContractRow {
    pub(crate) synthesis: Synthesis,
    pub(crate) holder: CallerKey,
    /// The agent on whose chain its runs are recorded.
    pub(crate) target: AgentId,
    pub(crate) session_id: Option<String>,
    /// Present if it ended before its time.
    pub(crate) ended: Option<ContractState>,
    /// Whether the host holds it for every caller.
    #[serde(default)]
    pub(crate) is_published: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ContractState {
    Active,
    Expired,
    Revoked,
}

impl fmt::Display for ContractState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What is needed to find a contract by its pair.
#[derive(Serialize, Deserialize)]
pub(crate) struct HeldContractRow {
    pub(crate) id: String,
    pub(crate) is_proven: bool,
    pub(crate) target: AgentId,
    pub(crate) method: String,
    /// Below the target.
    pub(crate) path: String,
    pub(crate) session_id: Option<String>,
    /// Whether it is used only when it is presented.
    pub(crate) must_be_presented: bool,
    #[serde(default)]
    pub(crate) is_published: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ProposalRow {
    pub(crate) id: String,
    pub(crate) holder: CallerKey,
    pub(crate) proof: Proof,
    pub(crate) grant: ScopeSet,
    pub(crate) scope: ScopeSet,
    /// The agent that PROPOSE was sent to.
    pub(crate) addressed: Option<String>,
    pub(crate) session_id: Option<String>,
    pub(crate) parameters: Map<String, Value>,
}
