//! What is stored about runs. A run's id begins with its caller's, so a caller's runs lie together.

use std::sync::Arc;

use agtp_core::{
    error::StoreError,
    request::{CallerKey, IdempotencyKey, InheritedRow},
    rows::{Expiring, KeyPart, RowKey, RowRange, Rows, Table, VERSION_RUNS},
    setup::NestedRecipes,
};
pub(super) use agtp_model::RunStatus;
use agtp_model::{AgentId, AuditId, Digest, Failure, Lineage, Proof, ScopeSet, Timestamp};
use agtp_recipes::{
    Recipe,
    run::{Settled, Slot},
};
use agtp_wire::signed::{Record, StepKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// By id: all that is needed to go on with a run, until it has ended. Its timer wakes the run.
pub(super) const RUNNING: Table<String, RunRow> = Table::single_writer(b"running/");
/// By id: where a run stands, until a while after its end. Its timer forgets the run.
pub(super) const SUMMARIES: Table<String, Expiring<RunSummary>> = Table::shared(b"run/");
/// By status, [`newest_first`] and id: nothing.
pub(super) const BY_STATUS: Table<(u8, i64, String), ()> = Table::shared(b"runs-by-status/");
/// By the agent that answers, [`newest_first`] and id: nothing.
pub(super) const BY_AGENT: Table<(AgentId, i64, String), ()> = Table::shared(b"runs-by-agent/");
/// The same, by the tenant of that agent.
pub(super) const BY_TENANT: Table<(AgentId, i64, String), ()> = Table::shared(b"runs-by-tenant/");
/// By a run, and the id of an open run that it has called: nothing.
pub(super) const CHILDREN: Table<(RunKey, String), ()> = Table::shared(b"run-children/");
/// By id: the handlers' runs whose requests have had no response yet.
pub(super) const UNANSWERED: Table<String, ()> = Table::single_writer(b"runs-unanswered/");
/// How many open runs each agent answers.
pub(super) const AGENT_COUNTS: Table<AgentId, usize> = Table::shared(b"count/agent-runs/");
/// By caller, and whether it was proven: how many open runs it has.
pub(super) const CALLER_COUNTS: Table<(AgentId, bool), usize> =
    Table::shared(b"count/caller-runs/");
/// How many runs are open.
pub(super) const TOTAL_COUNT: Table<(), usize> = Table::shared(b"count/all-runs");
/// By id, a slash and a slot: how a recipe's step, undo or result was settled.
const PROGRESS: Table<Vec<u8>, (Slot, Settled)> = Table::single_writer(b"progress/");

pub(super) fn progress_of(id: &str) -> RowRange<Vec<u8>, (Slot, Settled)> {
    PROGRESS.starting_with(&[id.as_bytes(), b"/"].concat())
}

pub(super) fn progress_key(id: &str, slot: Slot) -> RowKey<(Slot, Settled)> {
    PROGRESS.key(&[id.as_bytes(), b"/", &slot_bytes(slot)].concat())
}

pub(super) fn slot_bytes(slot: Slot) -> [u8; 2] {
    match slot {
        Slot::Step(place) => [b's', place as u8],
        Slot::Result => [b'r', 0],
        Slot::Undo(place) => [b'u', place as u8],
    }
}

/// What the ids of a caller's runs begin with.
pub(super) fn id_prefix(caller: AgentId) -> String {
    format!("{caller:.16}-")
}

/// A time as a part of a key, so that later ones sort first.
pub(super) fn newest_first(time: Timestamp) -> i64 {
    i64::MAX - time.unix_micros().max(0)
}

/// A run's place in a list that has the newest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListPlace {
    pub(super) time: i64,
    pub(super) id: String,
}

pub(super) fn ids_with_status(
    rows: &Rows,
    status: RunStatus,
    after: Option<&ListPlace>,
) -> impl Iterator<Item = Result<ListPlace, StoreError>> {
    let after = after.map(|place| (status as u8, place.time, place.id.as_str()));
    let keys = rows.keys(BY_STATUS.under(status as u8).after(after));
    keys.map(|key| key.map(|(_, time, id)| ListPlace { time, id }))
}

/// The UUID that a run's id ends with. Rows under it are short, and newer runs' lie after older ones'.
#[derive(Clone, Copy)]
pub(super) struct RunKey(pub(super) [u8; 16]);

impl RunKey {
    /// For the id of a stored run.
    pub(super) fn of(id: &str) -> Self {
        let uuid = id.split_once('-').and_then(|(_, uuid)| uuid.parse::<uuid::Uuid>().ok());
        Self(uuid.unwrap_or_default().into_bytes())
    }
}

impl KeyPart for RunKey {
    type Borrowed<'a> = Self;

    fn write(part: Self, key: &mut Vec<u8>) {
        key.extend(part.0);
    }

    fn read(key: &mut &[u8]) -> Option<Self> {
        let (part, rest) = key.split_first_chunk()?;
        *key = rest;
        Some(Self(*part))
    }
}

/// All that is needed to go on with a run, whatever the files say by then.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RunRow {
    pub(super) id: String,
    pub(super) owner: CallerKey,
    pub(super) proof: Proof,
    pub(super) scope: ScopeSet,
    pub(super) chain: Option<String>,
    pub(super) inherited: InheritedRow,
    /// Present if it is a recipe's run.
    pub(super) recipe: Option<Arc<Recipe>>,
    /// Present if it is not.
    #[serde(default)]
    pub(super) handler: Option<HandlerRow>,
    pub(super) nested: NestedRecipes,
    pub(super) input: Value,
    /// For a recipe. A handler's output is held to the schema of the code that ends the run.
    pub(super) output_schema: Value,
    /// Its record, as far as the request decides it.
    pub(super) record: Record,
    pub(super) is_enveloped: bool,
    /// The request's key, and the hash of the request.
    #[serde(rename = "claim")]
    pub(super) key: Option<(IdempotencyKey, Digest)>,
    pub(super) acts: bool,
    /// How many runs wait for it.
    pub(super) depth: usize,
    /// Whether it has answered 202.
    pub(super) has_waited: bool,
    pub(super) started_at: Timestamp,
}

/// What a handler is told of its request, beyond what a recipe needs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HandlerRow {
    /// What its random numbers are derived from.
    pub(super) seed: Digest,
    pub(super) session_id: Option<String>,
    pub(super) session: Option<Digest>,
    pub(super) reminder: Option<agtp_agent::Fired>,
    /// The agents that are held up until it first answers.
    pub(super) waiting: Vec<AgentId>,
}

/// The endpoint whose handler a run has. It is looked up at each pass, so a run gets mended code.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Route {
    pub(super) method: String,
    /// Its template, below the agent.
    pub(super) path: String,
    /// Present if the run only waits for the endpoint's approval, and then makes the request.
    pub(super) approval: Option<ApprovalTerms>,
    /// For a tenant's handler: the version of the code in which it is looked up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<Digest>,
}

/// An endpoint's approval, as it was when the request came.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApprovalTerms {
    pub(super) recipient: Option<String>,
    pub(super) wait: Option<std::time::Duration>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RunSummary {
    pub(super) id: String,
    pub(super) owner: CallerKey,
    /// The agent whose endpoint it serves.
    #[serde(default)]
    pub(super) answered_by: Option<AgentId>,
    /// That agent's tenant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) tenant: Option<AgentId>,
    /// Present if it is a recipe's run.
    pub(super) lineage: Option<Lineage>,
    /// Present if it is not.
    #[serde(default)]
    pub(super) route: Option<Route>,
    pub(super) request_id: String,
    pub(super) started_at: Timestamp,
    pub(super) has_waited: bool,
    /// Its outcome and its record.
    pub(super) end: Option<(Result<Value, Failure>, AuditId)>,
    #[serde(default)]
    pub(super) ended_at: Option<Timestamp>,
    #[serde(default)]
    pub(super) status: RunStatus,
    /// The run that called it.
    #[serde(default)]
    pub(super) parent: Option<String>,
    /// Whether it is a recipe's undo, which only an operator may cancel.
    #[serde(default)]
    pub(super) is_an_undo: bool,
    /// The first few things that it waits for.
    #[serde(default)]
    pub(super) waits: Vec<Wait>,
    /// When its timer is set for.
    #[serde(default)]
    pub(super) wakes_at: Option<Timestamp>,
    /// Whether it was woken while it ran. It must then look again before it waits.
    #[serde(default)]
    pub(super) has_news: bool,
    /// Who has cancelled it.
    #[serde(default)]
    pub(super) cancelled_by: Option<AgentId>,
    /// Why it is blocked. This stays until it is resumed.
    #[serde(default)]
    pub(super) blocked_reason: Option<String>,
    /// What its failure does not tell its caller. Only operators see this.
    #[serde(default)]
    pub(super) cause: Option<String>,
    /// How many signals it has been sent, and how many bytes they had.
    #[serde(default)]
    pub(super) signals: (u32, usize),
    /// Present if an A2A client began it.
    #[serde(default)]
    pub(super) task: Option<TaskNote>,
}

/// What a run has for being an A2A task.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskNote {
    pub(super) context_id: String,
    /// When its status last changed.
    pub(super) changed_at: Timestamp,
    /// How many messages its client has sent it.
    pub(super) messages: u32,
    /// The number of its latest chunk when the last of those came.
    pub(super) answered_chunk: u32,
}

/// One thing that a run waits for.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Wait {
    pub(super) kind: StepKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) escalation_id: Option<String>,
    /// The run that it has called, if that is the one which waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) run_id: Option<String>,
}

impl Wait {
    pub(super) fn of_kind(kind: StepKind) -> Self {
        Self { kind, name: None, until: None, escalation_id: None, run_id: None }
    }
}

impl RunSummary {
    /// A run that has just been accepted, and has no program yet.
    pub(super) fn new(
        id: String,
        owner: CallerKey,
        record: &Record,
        started_at: Timestamp,
    ) -> Self {
        Self {
            id,
            owner,
            answered_by: Some(record.agent_id),
            tenant: None,
            lineage: None,
            route: None,
            request_id: record.request_id.clone(),
            started_at,
            has_waited: false,
            end: None,
            ended_at: None,
            status: RunStatus::Queued,
            parent: None,
            is_an_undo: false,
            waits: Vec::new(),
            wakes_at: None,
            has_news: false,
            cancelled_by: None,
            blocked_reason: None,
            cause: None,
            signals: (0, 0),
            task: None,
        }
    }

    /// The first release did not store the agent of a run. Such a run is listed under no agent.
    pub(super) fn agent(&self) -> AgentId {
        self.answered_by.unwrap_or_default()
    }

    /// The count of open runs that keeps its version of its tenant's code in the store.
    pub(super) fn pin(&self) -> Option<RowKey<usize>> {
        Some(VERSION_RUNS.key((self.tenant?, self.route.as_ref()?.version?)))
    }
}

impl RunRow {
    pub(super) fn agent(&self) -> AgentId {
        self.record.agent_id
    }

    /// Whether it is how a recipe takes back one of its steps.
    pub(super) fn is_an_undo(&self) -> bool {
        self.record.step.as_ref().is_some_and(|step| step.undo)
    }

    pub(super) fn parent(&self) -> Option<&String> {
        self.record.step.as_ref().map(|step| &step.run_id)
    }
}
