//! INSPECT: the auditor's reads of chains, of the log that holds them, and of runs and contracts.

mod access;
mod chains;
mod log;
mod synthesis;

use std::sync::Arc;

pub(super) use access::Viewer;
use agtp_model::{AgentId, AuditId, Failure, Timestamp};
use agtp_wire::log::Kind;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Ask, missing, page::Cursor, subject, typed};
use crate::{
    host::Host,
    pipeline::{Exchange, Reply},
};

/// Each entry is about 2 KB, with its payload twice.
const ENTRIES_PER_PAGE_MAX: u64 = 1000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    target: Target,
    /// For `audit` and `inclusion`: the record or event.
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
    /// For `lifecycle` and `log`: only what was signed at this RFC 3339 time or later.
    #[schemars(with = "Option<String>")]
    since: Option<Timestamp>,
    /// For `lifecycle` and `log`: only what was signed before this time.
    #[schemars(with = "Option<String>")]
    until: Option<Timestamp>,
    /// For `log`: only a `record`, an `event` or a `rotation`.
    #[schemars(with = "Option<String>")]
    kind: Option<Kind>,
    /// For `log`: only this caller's records.
    #[schemars(with = "Option<String>")]
    caller_agent_id: Option<AgentId>,
    /// For `log`: only records of this verb.
    method: Option<String>,
    /// For `log`: only records with this status.
    status: Option<u16>,
    /// For `log`: only records of this task.
    task: Option<String>,
    /// For `log`: wait a few seconds if there is nothing new.
    #[serde(default)]
    wait: bool,
    /// For `run`: the run. Without it, the caller's runs are listed.
    #[schemars(length(max = 256))]
    run_id: Option<String>,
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
    Run,
    Contract,
    #[serde(rename = "rcns-attempt")]
    Attempt,
}

pub(super) async fn reply(
    host: &Arc<Host>,
    input: Value,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    let viewer = Viewer::admit(host, ask, exchange)?;
    let mut input: Input = typed(input)?;
    let named = input.agent_id.or(ask.target.as_ref().map(|agent| agent.id()));
    // Before the look-up, so that a refusal does not say whether the agent exists.
    match (input.target, named) {
        (Target::ChainHead | Target::Chain, Some(agent)) => viewer.require_records_of(agent)?,
        (Target::Lifecycle, Some(agent)) => viewer.require_events_of(agent)?,
        (Target::Log, _) => {
            input.agent_id = named;
            viewer.require_entries(&input.filter())?;
        }
        _ => {}
    }
    if matches!(input.target, Target::ChainHead | Target::Lifecycle | Target::Chain)
        || (input.target == Target::Log && named.is_some())
    {
        input.agent_id = Some(subject(host, ask, input.agent_id, exchange)?.id());
    }
    if input.target == Target::Log && input.wait {
        log::wait_for_news(host, &input, exchange.is_proven).await?;
    }
    let cursor = Cursor::of(ask.request);
    host.work_slowly(exchange.is_proven, move |host| read(host, &input, &viewer, &cursor)).await
}

fn read(host: &Host, input: &Input, viewer: &Viewer, cursor: &Cursor) -> Result<Reply, Failure> {
    let agent = || input.agent_id.ok_or_else(|| missing("agent_id"));
    let audit_id = || input.audit_id.ok_or_else(|| missing("audit_id"));
    match input.target {
        Target::Audit => {
            crate::history::present(viewer.entry(host, audit_id()?)?).map(Reply::result)
        }
        Target::ChainHead => chains::head(host, agent()?),
        Target::Chain => chains::records(host, agent()?, input, cursor),
        Target::Lifecycle => chains::events(host, agent()?, input, cursor),
        Target::Checkpoint => log::checkpoint(host),
        Target::Inclusion => log::inclusion(host, viewer.position(host, audit_id()?)?, input),
        Target::Consistency => log::consistency(host, input),
        Target::Log => log::entries(host, input, cursor),
        Target::Run => match &input.run_id {
            Some(id) => synthesis::run(host, id, viewer),
            None => synthesis::runs(host, viewer, (input.limit() as usize, cursor)),
        },
        Target::Contract => synthesis::contract(
            host,
            input.synthesis_id.as_ref().ok_or_else(|| missing("synthesis_id"))?,
            viewer,
        ),
        Target::Attempt => synthesis::attempt(
            host,
            input.attempt_id.as_ref().ok_or_else(|| missing("attempt_id"))?,
            viewer,
        ),
    }
}

impl Input {
    fn limit(&self) -> u64 {
        self.limit.map_or(ENTRIES_PER_PAGE_MAX, |limit| limit.clamp(1, ENTRIES_PER_PAGE_MAX))
    }
}
