//! INSPECT: the auditor's reads of chains, of the log that holds them, and of runs and contracts.

mod chains;
mod log;
mod names;
mod related;
mod witnesses;

use std::sync::Arc;

use agtp_core::{
    failures::{invalid, missing},
    node::Node,
    request::{Cursor, Method, MethodCall, Reply, Viewer, typed},
    setup::{HOST_OR_AGENT, MethodSpec},
    shard::{Shard, show_entry},
};
use agtp_model::{AgentId, AuditId, Digest, EventType, Failure, Timestamp};
use agtp_wire::log::{Filter, Kind};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use self::{
    names::names_in,
    related::{Related, resolve},
    witnesses::{WitnessStanding, Witnesses},
};
use crate::{
    bodies::{self, Side},
    negotiation::Negotiation,
    runs::{self, RunFilter, Runs},
};

/// Each entry is about 2 KB, with its payload twice.
const ENTRIES_PER_PAGE_MAX: u64 = 1000;

#[derive(Deserialize, JsonSchema)]
struct Input {
    target: Target,
    /// For `audit`, `inclusion`, `request` and `response`: the record or event.
    #[schemars(with = "Option<String>")]
    audit_id: Option<AuditId>,
    /// The agent, unless the path names it.
    #[schemars(with = "Option<String>")]
    agent_id: Option<AgentId>,
    /// The most entries in one page.
    #[schemars(range(min = 1))]
    limit: Option<u64>,
    /// The sequence to begin a `chain` at, the position to begin the `log` at, or for `consistency`
    /// the earlier size.
    from: Option<u64>,
    /// For `log` and the proofs: the size of the tree. The default is the whole log.
    size: Option<u64>,
    /// For `log`: read backwards, from just before this position.
    before: Option<u64>,
    /// For `lifecycle` and `log`: only what was signed at this time or later. It is an RFC 3339 time,
    /// a date, or how long ago, such as 7d.
    #[schemars(length(max = 64))]
    since: Option<String>,
    /// For `lifecycle` and `log`: only what was signed before this time.
    #[schemars(length(max = 64))]
    until: Option<String>,
    /// For `log`: only a `record`, an `event` or a `rotation`.
    #[schemars(with = "Option<String>")]
    kind: Option<Kind>,
    /// For `log`: only this caller's records.
    #[schemars(with = "Option<String>")]
    caller_agent_id: Option<AgentId>,
    /// For `log`: only the records of what was done for this principal.
    principal_id: Option<String>,
    /// For `log`: only what this tenant's agents answered or called, and their events.
    tenant_id: Option<AgentId>,
    /// For `log`: only the records that raised or decided this escalation.
    escalation_id: Option<String>,
    /// For `log`: only what this setup answered, and the events that put it into service.
    setup_digest: Option<Digest>,
    /// For `log`: only events of this type.
    #[schemars(with = "Option<String>")]
    event_type: Option<EventType>,
    /// For `log`: also give the names of the agents that the entries mention.
    #[serde(default)]
    names: bool,
    /// For `related`: an Audit-ID or its first 8 digits or more, or the id of a run or an escalation.
    #[schemars(length(max = 256))]
    id: Option<String>,
    /// For `log`: only records of this verb.
    method: Option<String>,
    /// For `log`: only records with this status code. For `run`: only runs with this status, or
    /// when following one, the status whose change ends the wait.
    #[schemars(extend("type" = ["integer", "string"]))]
    status: Option<Value>,
    /// For `log`: only records of this task.
    task: Option<String>,
    /// For `log`: wait a few seconds if there is nothing new. For `run`: wait for its end. For
    /// `checkpoint`: wait a few seconds for the witnesses to cosign it.
    #[serde(default)]
    wait: bool,
    /// For `run`: the run. Without it, the caller's runs are listed. For `log`: only its records.
    #[schemars(length(max = 256))]
    run_id: Option<String>,
    /// For `run`, with `Accept-Stream`: the number of the last chunk that the caller has.
    after: Option<u32>,
    /// For `run`: list its steps too.
    #[serde(default)]
    steps: bool,
    /// For `run`, with no `run_id`: an operator's list of everybody's runs.
    #[serde(default)]
    all: bool,
    /// For `contract`: the contract.
    #[schemars(length(max = 256))]
    synthesis_id: Option<String>,
    /// For `rcns-attempt`: the value of RCNS-Attempt-Id.
    #[schemars(length(max = 256))]
    attempt_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Target {
    Audit,
    ChainHead,
    Lifecycle,
    Chain,
    Checkpoint,
    Inclusion,
    Consistency,
    Log,
    Related,
    Request,
    Response,
    Run,
    Contract,
    #[serde(rename = "rcns-attempt")]
    Attempt,
}

/// Answers INSPECT.
pub struct Audit {
    node: Arc<Node>,
    shard: Arc<Shard>,
    negotiation: Arc<Negotiation>,
    runs: Arc<Runs>,
    witnesses: Arc<Witnesses>,
}

/// INSPECT: reads records, lifecycle events and the transparency log.
pub(crate) fn inspect_method() -> Method<Arc<Audit>> {
    let spec = MethodSpec::new(
        "INSPECT",
        HOST_OR_AGENT,
        "Reads records, lifecycle events and the transparency log.",
    );
    Method::untyped(
        MethodSpec { is_open: true, works_out_of_service: |_| true, ..spec },
        Audit::inspect,
    )
    .with_schema_of::<Input>()
}

impl Audit {
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        negotiation: &Arc<Negotiation>,
        runs: &Arc<Runs>,
        witnesses: &Arc<Witnesses>,
    ) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            negotiation: Arc::clone(negotiation),
            runs: Arc::clone(runs),
            witnesses: Arc::clone(witnesses),
        })
    }

    async fn inspect(
        self: &Arc<Self>,
        input: Value,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let viewer = match Target::deserialize(&input["target"]) {
            Ok(Target::Run) => Viewer::of(&call),
            _ => Viewer::admit(&call)?,
        };
        let mut input: Input = typed(input)?;
        let named = input.agent_id.or(call.target.as_ref().map(|agent| agent.id()));
        // Before the look-up, so that a refusal does not say whether the agent exists.
        match (input.target, named) {
            (Target::ChainHead | Target::Chain, Some(agent)) => viewer.require_records_of(agent)?,
            (Target::Lifecycle, Some(agent)) => viewer.require_events_of(agent)?,
            (Target::Log, _) => {
                input.agent_id = named;
                viewer.require_entries(&input.filter(&self.node)?)?;
            }
            (Target::Run, _) => {
                input.agent_id = named;
                if let Some(id) =
                    input.run_id.as_ref().filter(|_| input.wait || call.stream.is_some())
                {
                    self.runs
                        .follow(id, input.after, input.status_as()?, &viewer, &mut call)
                        .await?;
                }
            }
            _ => {}
        }
        if matches!(input.target, Target::ChainHead | Target::Lifecycle | Target::Chain)
            || (input.target == Target::Log && named.is_some())
        {
            input.agent_id = Some(call.subject(&self.shard.view(), input.agent_id)?.id());
        }
        if input.target == Target::Log && input.wait && input.before.is_none() {
            self.wait_for_news(&input, call.caller.is_proven).await?;
        }
        if input.target == Target::Checkpoint
            && input.wait
            && let Some(checkpoint) = self.witnesses.fresh_checkpoint().await
        {
            return self.show_checkpoint(&checkpoint);
        }
        let cursor = Cursor::of(&call);
        self.node
            .run_blocking(call.caller.is_proven, self, move |this| {
                this.read(&input, &viewer, &cursor)
            })
            .await
    }

    fn read(&self, input: &Input, viewer: &Viewer, cursor: &Cursor) -> Result<Reply, Failure> {
        let agent = || input.agent_id.ok_or_else(|| missing("agent_id"));
        let audit_id = || input.audit_id.ok_or_else(|| missing("audit_id"));
        let log = self.shard.log();
        match input.target {
            Target::Audit => show_entry(viewer.entry(log, audit_id()?)?).map(Reply::result),
            Target::ChainHead => chains::head(log, agent()?),
            Target::Chain => chains::records(log, agent()?, input, cursor),
            Target::Lifecycle => {
                chains::events(log, agent()?, &input.times(&self.node)?, input, cursor)
            }
            Target::Checkpoint => self.show_checkpoint(&log.checkpoint()?),
            Target::Inclusion => log::inclusion(log, viewer.position(log, audit_id()?)?, input),
            Target::Consistency => log::consistency(log, input),
            Target::Log => self.entries(input, viewer, cursor),
            Target::Related => {
                self.related(input.id.as_deref().ok_or_else(|| missing("id"))?, viewer)
            }
            Target::Request | Target::Response => {
                let entry = viewer.entry_with_bodies(log, audit_id()?)?;
                let is_request = input.target == Target::Request;
                bodies::read(
                    &self.shard,
                    &entry,
                    if is_request { Side::Request } else { Side::Response },
                )
            }
            Target::Run => match &input.run_id {
                Some(id) => runs::inspect_run(&self.shard, id, input.steps, viewer),
                None => {
                    let filter = RunFilter {
                        status: input.status_as()?,
                        agent: input.agent_id,
                        tenant: None,
                    };
                    runs::inspect_runs(
                        self.shard.rows(),
                        viewer,
                        filter,
                        input.all,
                        input.limit() as usize,
                        cursor,
                    )
                }
            },
            Target::Contract => self.negotiation.inspect_contract(
                input.synthesis_id.as_ref().ok_or_else(|| missing("synthesis_id"))?,
                viewer,
            ),
            Target::Attempt => self.negotiation.inspect_attempt(
                input.attempt_id.as_ref().ok_or_else(|| missing("attempt_id"))?,
                viewer,
            ),
        }
    }
}

impl Input {
    fn times(&self, node: &Node) -> Result<Filter, Failure> {
        let read = |name, text: &Option<String>| {
            let time = text.as_ref().map(|text| Timestamp::parse_past(text, node.clock().now()));
            time.transpose().map_err(|cause| invalid(format!("{name}: {cause}")))
        };
        let mut filter = Filter::default();
        filter.since = read("since", &self.since)?;
        filter.until = read("until", &self.until)?;
        Ok(filter)
    }

    fn filter(&self, node: &Node) -> Result<Filter, Failure> {
        let mut filter = self.times(node)?;
        filter.agent_id = self.agent_id;
        filter.kind = self.kind;
        filter.caller_agent_id = self.caller_agent_id;
        filter.principal_id.clone_from(&self.principal_id);
        filter.tenant_id = self.tenant_id;
        filter.method.clone_from(&self.method);
        filter.status = self.status_as()?;
        filter.task.clone_from(&self.task);
        filter.run_id.clone_from(&self.run_id);
        filter.escalation_id.clone_from(&self.escalation_id);
        filter.setup_digest = self.setup_digest;
        filter.event_type = self.event_type;
        Ok(filter)
    }

    /// `status`, as the type that the target gives it. A query gives even a number as text.
    fn status_as<T: serde::de::DeserializeOwned>(&self) -> Result<Option<T>, Failure> {
        let read = |status: &Value| {
            let number = status.as_str().and_then(|text| text.parse::<u64>().ok());
            serde_json::from_value(number.map_or_else(|| status.clone(), Value::from))
        };
        let status = self.status.as_ref().map(read).transpose();
        status.map_err(|cause| invalid(format!("status: {:.400}", cause.to_string())))
    }

    fn limit(&self) -> u64 {
        self.limit.map_or(ENTRIES_PER_PAGE_MAX, |limit| limit.clamp(1, ENTRIES_PER_PAGE_MAX))
    }
}
