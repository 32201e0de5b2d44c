//! What the host answers itself: the floor methods, sessions, registration and operators' views.

mod ask;
mod builtin;
mod confirm;
mod contracts;
mod delegate;
mod describe;
mod discover;
mod domain;
mod erase;
mod escalate;
mod identity;
mod inspect;

mod manifest;
mod notify;
mod operate;
mod page;
mod plan;
mod propose;
mod query;
mod quote;
mod register;
mod search;
mod session;
mod snapshot;
mod sponsor;
mod summarize;
mod table;
mod tools;
mod transition;

use std::sync::Arc;

use agtp_model::{AgentId, Failure};
use agtp_wire::header;
pub(crate) use ask::{Ask, refuse_stand_in};
pub(crate) use builtin::Builtin;
pub(crate) use delegate::authorize as authorize_delegation;
pub(crate) use describe::endpoints as describe_endpoints;
pub(crate) use discover::Audience;
pub(crate) use identity::{Subject, document as identity_document};
pub(crate) use manifest::{ManifestCache, project, setup_digest};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub(crate) use snapshot::Snapshots;
pub(crate) use table::{Builtins, Entry, INVENTORIES, floor_methods};

use self::page::Cursor;
use crate::{
    directory::Agent,
    error::invalid,
    host::Host,
    pipeline::{Answer, Exchange, Reply},
};

pub(crate) async fn answer(
    host: &Arc<Host>,
    builtin: Builtin,
    input: Value,
    ask: Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Answer, Failure> {
    match builtin {
        Builtin::Delegate => delegate::reply(host, input, &ask, exchange).await,
        Builtin::Erase => erase::reply(host, typed(input)?, &ask, exchange).await,
        Builtin::Escalate => escalate::raise(typed(input)?, exchange),
        Builtin::Escalations => escalate::list(typed(input)?, &ask, exchange),
        Builtin::Escalation => escalate::show(typed(input)?, &ask, exchange),
        Builtin::Confirm => confirm::reply(host, typed(input)?, &ask, exchange).await,
        Builtin::Notify => notify::send(host, typed(input)?, exchange),
        Builtin::Notifications => notify::list(typed(input)?, &ask, exchange),
        Builtin::FailedDeliveries => {
            operate::require_operator(Audience::of(host, &ask), &ask)?;
            Ok(notify::list_failed(typed(input)?, Cursor::of(ask.request)))
        }
        Builtin::Establish => session::establish(typed(input)?, &ask, exchange),
        Builtin::Suspend => session::suspend(host, typed(input)?, exchange),
        Builtin::Resume => session::resume(host, typed(input)?, exchange),
        Builtin::Terminate => session::terminate(host, typed(input)?, &ask, exchange),
        Builtin::Propose => propose::reply(host, typed(input)?, &ask, exchange).await,
        Builtin::Proposal => propose::poll(typed(input)?, exchange),
        Builtin::EndContract(event_type) => {
            contracts::end(event_type, typed(input)?, &ask, exchange)
        }
        _ => answer_at_once(host, builtin, input, ask, exchange).await.map(Answer::from),
    }
}

/// Those that leave nothing for the seal to do.
async fn answer_at_once(
    host: &Arc<Host>,
    builtin: Builtin,
    input: Value,
    ask: Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    let searched = matches!(builtin, Builtin::Root | Builtin::Agents)
        .then(|| typed::<search::Input>(input.clone()))
        .transpose()?;
    let (format, is_proven) = (exchange.format, exchange.is_proven);
    let (audience, cursor) = (Audience::of(host, &ask), Cursor::of(ask.request));
    let named_caller = exchange.record.caller_agent_id;
    if let Some(input) = searched.filter(search::Input::is_a_search) {
        let zone = ask.zone(host)?;
        return host
            .work_slowly(is_proven, move |host| {
                search::reply(host, input, (audience, &zone), &cursor, format)
            })
            .await;
    }
    match builtin {
        Builtin::Root => {
            match typed::<discover::RootInput>(input)?.wants_manifest(named_caller.is_some()) {
                true => {
                    host.work_slowly(is_proven, move |host| manifest::reply(host, audience, format))
                        .await
                }
                false => Ok(discover::directory(format)),
            }
        }
        Builtin::Patterns => {
            host.work_slowly(is_proven, move |host| Ok(contracts::patterns(host, format))).await
        }
        Builtin::Contracts => {
            let viewer = (exchange.ties.owner.clone(), audience == Audience::Operator);
            host.work_slowly(is_proven, move |host| contracts::list(host, viewer, &cursor, format))
                .await
        }
        Builtin::Query => {
            let (question, agent) = (
                typed(input)?,
                ask.target.map_or_else(|| host.directory.view().known(host.agent_id), Ok)?,
            );
            host.work_slowly(is_proven, move |host| Ok(query::reply(host, &agent, &question))).await
        }
        Builtin::Summarize => {
            let summarize = move || summarize::reply(&typed(input)?);
            match ask.request.body.len() > crate::pipeline::FREE_BYTES {
                true => crate::pipeline::body::lane(is_proven).run(summarize).await,
                false => host.work_slowly(is_proven, |_| summarize()).await,
            }
        }
        Builtin::Plan => {
            let (input, zone, caller) =
                (typed(input)?, ask.zone(host)?, ask.caller.ok_or_else(crate::pipeline::unnamed)?);
            host.work_slowly(is_proven, move |host| {
                plan::reply(host, &input, (&caller, ask.target), (audience, &zone))
            })
            .await
        }
        Builtin::Apis => Ok(Reply::document(
            &serde_json::json!(crate::bridges::apis(host, &host.setup())),
            agtp_wire::body::Document::Plain,
            format,
        )),
        Builtin::Methods | Builtin::Tools => {
            let discover::ToolsInput { limit, callable } = typed(input)?;
            let listing = match (builtin, callable) {
                (Builtin::Methods, _) => discover::Listing::Methods,
                (_, Some(true)) => {
                    discover::Listing::Tools(Some(tools::Caller::of(host, &ask, exchange)?))
                }
                _ => discover::Listing::Tools(None),
            };
            let only = ask.target;
            host.work_slowly(is_proven, move |host| {
                discover::methods(host, (limit, listing), only, (audience, cursor), format)
            })
            .await
        }
        Builtin::Agents => {
            let input = typed(input)?;
            host.work_slowly(is_proven, move |host| {
                discover::agents(host, input, (audience, cursor), format)
            })
            .await
        }
        Builtin::Genesis => {
            let named = typed::<identity::GenesisInput>(input)?.agent_id;
            let unaddressed = ask.target.is_none().then(|| named_caller.unwrap_or(host.agent_id));
            let agent = subject(host, &ask, named.or(unaddressed), exchange)?;
            identity::genesis(host, &agent, format)
        }
        Builtin::Identity | Builtin::Status => {
            let agent = subject(host, &ask, None, exchange)?;
            let view = if builtin == Builtin::Status {
                identity::View::Status
            } else {
                typed::<identity::Input>(input)?.format.unwrap_or_default()
            };
            let may_inspect = inspect::Viewer::admit(host, &ask, exchange)
                .and_then(|viewer| viewer.require_records_of(agent.id()))
                .is_ok();
            host.work_slowly(is_proven, move |host| match view {
                identity::View::Status => identity::status(host, (&agent, may_inspect), format),
                _ => identity::reply(host, &agent, view, format),
            })
            .await
        }
        Builtin::Describe => {
            let agent =
                ask.target.map_or_else(|| host.directory.view().known(host.agent_id), Ok)?;
            let accept = ask.request.headers.get(header::ACCEPT).unwrap_or_default();
            let wants_identity =
                accept.to_ascii_lowercase().contains("application/vnd.agtp.identity+");
            host.work_slowly(is_proven, move |host| match wants_identity {
                true => identity::reply(host, &agent, identity::View::Json, format),
                false => describe::reply(host, &agent, typed(input)?),
            })
            .await
        }
        Builtin::Quote => quote::reply(host, typed(input)?, &ask),
        Builtin::SuspendDomain => domain::reply(host, typed(input)?, &ask, exchange).await,
        Builtin::Snapshot => snapshot::reply(host, &ask, exchange).await,
        Builtin::Compact => operate::compact(host, &ask, exchange).await,
        Builtin::Inspect => inspect::reply(host, input, &ask, exchange).await,
        Builtin::Rotate => operate::rotate_key(host, typed(input)?, &ask, exchange).await,
        Builtin::Lifecycle(wanted) => {
            transition::reply(host, wanted, typed(input)?, &ask, exchange).await
        }
        Builtin::Register => register::reply(host, typed(input)?, &ask, exchange).await,
        Builtin::Reminders => {
            let agent = operate::subject(audience, &ask)?;
            host.work_slowly(is_proven, move |host| operate::reminders(host, agent, format)).await
        }
        Builtin::Restart => operate::restart(host, operate::subject(audience, &ask)?, exchange),
        _ => Err(crate::error::internal("a built-in has no answer")),
    }
}

/// The agent that a built-in is about: the one in the path, or the one in `agent_id`.
fn subject(
    host: &Host,
    ask: &Ask<'_>,
    named: Option<AgentId>,
    exchange: &mut Exchange,
) -> Result<Arc<Agent>, Failure> {
    let agent = match (&ask.target, named) {
        (Some(target), Some(id)) if target.id() != id => {
            return Err(Failure::new(
                400,
                "conflicting-agent",
                "the path and agent_id name different agents; name one",
            ));
        }
        (Some(target), _) => Arc::clone(target),
        (None, Some(id)) => host.directory.view().known(id)?,
        (None, None) => return Err(missing("agent_id")),
    };
    exchange.aim_at(Some(&agent));
    Ok(agent)
}

pub(crate) fn missing(parameter: &str) -> Failure {
    Failure::new(400, "missing-parameter", format!("{parameter} is missing; add it"))
        .with("parameter", parameter)
}

/// Ids pass the schema as text, so that a malformed one gets the reason that the drafts give it.
pub(crate) fn typed<T: DeserializeOwned>(input: Value) -> Result<T, Failure> {
    for field in ["agent_id", "audit_id", "successor_agent_id"] {
        if let Some(Err(_)) = input[field].as_str().map(str::parse::<AgentId>) {
            return Err(Failure::new(
                400,
                "invalid-canonical-id",
                format!("{field} is malformed; give 64 lowercase hex digits"),
            ));
        }
    }
    // Flattening hides a field's name from the reader, so times are tried on their own.
    for field in
        ["deadline", "expiry", "resume_by"].into_iter().filter(|field| !input[field].is_null())
    {
        agtp_model::Deadline::try_from(input[field].clone())
            .map_err(|cause| invalid(format!("{field}: {cause}")))?;
    }
    serde_path_to_error::deserialize(input)
        .map_err(|cause| invalid(format!("{:.400}", cause.to_string())))
}
