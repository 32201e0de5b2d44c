//! The rows of tenants. A tenant has the id of its own agent, and that agent's status.

use std::collections::BTreeMap;

use agtp_model::{AgentId, AgentName, Cost, Digest, PublicKey, ScopeSet, Timestamp};
use agtp_workers::{Declaration, Language};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::table::Table;

/// Every tenant. These change only while the directory is being edited.
pub const TENANTS: Table<AgentId, TenantRow> = Table::single_writer(b"tenant/");
/// By tenant and digest: a version of its code.
pub const VERSIONS: Table<(AgentId, Digest), VersionRow> = Table::single_writer(b"version/");
/// The same: the version's files, and the endpoints that its modules declared when it was deployed.
pub const VERSION_CODE: Table<(AgentId, Digest), VersionCode> =
    Table::single_writer(b"version-code/");
/// The same: how many open runs began on that version.
pub const VERSION_RUNS: Table<(AgentId, Digest), usize> = Table::shared(b"count/version-runs/");
/// What each tenant has of its quotas.
pub const USAGE: Table<AgentId, TenantUsage> = Table::shared(b"tenant-usage/");

/// What the host's administrators have given a tenant, and what its own have set.
#[derive(Clone, Serialize, Deserialize)]
pub struct TenantRow {
    /// The id of its own agent.
    pub id: AgentId,
    /// The name of that agent.
    pub name: AgentName,
    /// The most that any of its agents may do.
    pub scope: ScopeSet,
    /// Its limits.
    pub quotas: Quotas,
    /// The version that it runs. `None` before its first deploy.
    pub version: Option<Digest>,
    /// Its secrets, by name.
    pub secrets: BTreeMap<String, SealedSecret>,
    /// The keys with which remote workers may attach, by name.
    #[serde(default)]
    pub worker_keys: BTreeMap<AgentName, PublicKey>,
}

/// A tenant's limits. docs/tenants.md says what happens past each.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quotas {
    /// Its agents that are not retired.
    pub agents: u32,
    /// The state of all of them.
    pub state_mib: u32,
    /// The open runs that they answer.
    pub open_runs: u32,
    /// The requests that they make, and those that the host's agents make to them.
    pub requests_per_second: u32,
    /// How many of its plain handlers may run at once.
    pub workers: u32,
    /// The resident memory of all its workers.
    pub memory_mib: u32,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            agents: 1000,
            state_mib: 1024,
            open_runs: 5000,
            requests_per_second: 500,
            workers: 8,
            memory_mib: 1024,
        }
    }
}

/// A secret as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct SealedSecret {
    pub(crate) nonce: [u8; 12],
    pub(crate) ciphertext: ByteBuf,
    /// When it was given this value.
    pub set_at: Timestamp,
}

impl SealedSecret {
    /// How much room it takes.
    pub fn bytes(&self) -> usize {
        self.ciphertext.len()
    }
}

/// A deploy.
#[derive(Clone, Serialize, Deserialize)]
pub struct VersionRow {
    /// Its place among the tenant's versions, by their first deploys.
    pub number: u64,
    /// When it was deployed.
    pub deployed_at: Timestamp,
    /// By whom, as that event's `authorized_by` says.
    pub deployed_by: String,
    /// The version that was in service until then.
    pub replaced: Option<Digest>,
}

/// All that is needed to serve a version without running it first.
#[derive(Serialize, Deserialize)]
pub struct VersionCode {
    /// The archive as it was sent.
    pub archive: ByteBuf,
    /// The endpoints that stand beside their functions.
    pub declarations: Vec<(Language, Declaration)>,
}

/// What a tenant has in the store.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TenantUsage {
    /// Its agents that are not retired.
    pub agents: i64,
    /// All that it was ever issued.
    pub issued_agents: i64,
    /// The state of all its agents, as `state_bytes_per_agent` counts it.
    pub state_bytes: i64,
    /// The open runs that they answer.
    pub open_runs: i64,
    /// All the costs that its handlers have reported.
    pub costs: Cost,
}
