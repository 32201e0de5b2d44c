//! What the host answers itself: discovery, description, audit reads, lifecycle, registration.

mod describe;
mod discover;
mod identity;
mod inspect;
mod manifest;
mod operate;
mod page;
mod register;
mod sponsor;
mod table;
mod transition;

use std::sync::Arc;

use agtp_model::{AgentId, Authority, Failure};
use agtp_wire::{Request, header};
pub(crate) use describe::endpoints as describe_endpoints;
pub(crate) use identity::Subject;
pub(crate) use manifest::{ManifestCache, project, setup_digest};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub(crate) use table::{Builtin, Builtins, Entry, INVENTORIES, floor_methods};

use self::{discover::Audience, page::Cursor};
use crate::{
    directory::Agent,
    host::Host,
    pipeline::{Exchange, Peer, Reply},
};

/// A request that has passed the pipeline's checks.
pub(crate) struct Ask<'a> {
    pub(crate) request: &'a Request,
    pub(crate) peer: &'a Peer,
    pub(crate) caller: Option<Authority>,
    /// The agent that the path names.
    pub(crate) target: Option<Arc<Agent>>,
}

pub(crate) async fn answer(
    host: &Arc<Host>,
    builtin: Builtin,
    input: Value,
    ask: Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    let (format, is_proven) = (exchange.format, exchange.is_proven);
    let (audience, cursor) = (Audience::of(host, &ask), Cursor::of(ask.request));
    let named_caller = exchange.record.caller_agent_id;
    match builtin {
        Builtin::Root => {
            match typed::<discover::RootInput>(input)?.wants_manifest(named_caller.is_some())? {
                true => {
                    host.work_slowly(is_proven, move |host| manifest::reply(host, audience, format))
                        .await
                }
                false => Ok(discover::directory(format)),
            }
        }
        Builtin::Apis => Ok(Reply::document(
            &serde_json::json!(host.setup().config.apis),
            agtp_wire::body::Document::Plain,
            format,
        )),
        Builtin::Methods | Builtin::Tools => {
            let (input, only) = (typed(input)?, ask.target);
            host.work_slowly(is_proven, move |host| {
                discover::methods(
                    host,
                    (input, builtin == Builtin::Tools),
                    only,
                    (audience, cursor),
                    format,
                )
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
            host.work_slowly(is_proven, move |host| identity::reply(host, &agent, view, format))
                .await
        }
        Builtin::Describe => {
            let agent =
                ask.target.map_or_else(|| host.directory.view().known(host.agent_id), Ok)?;
            let accept = ask.request.headers.get(header::ACCEPT).unwrap_or_default();
            if accept.to_ascii_lowercase().contains("application/vnd.agtp.identity+") {
                return identity::reply(host, &agent, identity::View::Json, format);
            }
            describe::reply(host, &agent, typed(input)?)
        }
        Builtin::Inspect => {
            let input: inspect::Input = typed(input)?;
            let agent = input
                .needs_agent()
                .then(|| subject(host, &ask, input.agent_id, exchange))
                .transpose()?;
            host.work_slowly(is_proven, move |host| {
                inspect::reply(host, &input, agent.map(|agent| agent.id()), &cursor)
            })
            .await
        }
        Builtin::Lifecycle(wanted) => {
            transition::reply(host, wanted, typed(input)?, &ask, exchange).await
        }
        Builtin::Register => register::reply(host, typed(input)?, &ask, exchange).await,
        Builtin::Reminders => {
            let agent = operate::subject(audience, &ask)?;
            host.work_slowly(is_proven, move |host| operate::reminders(host, agent, format)).await
        }
        Builtin::Restart => operate::restart(host, operate::subject(audience, &ask)?, exchange),
    }
}

pub(crate) fn not_implemented(feature: &str) -> Failure {
    let explanation = format!(
        "this version of the host does not implement {feature}; Supported-Methods and the manifest say what it does"
    );
    Failure::new(501, "not-implemented", explanation).with("feature", feature)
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

fn missing(parameter: &str) -> Failure {
    Failure::new(400, "missing-parameter", format!("{parameter} is missing; add it"))
        .with("parameter", parameter)
}

/// Ids pass the schema as text, so that a malformed one gets the reason that the drafts give it.
fn typed<T: DeserializeOwned>(input: Value) -> Result<T, Failure> {
    for field in ["agent_id", "audit_id", "successor_agent_id"] {
        if let Some(Err(_)) = input[field].as_str().map(str::parse::<AgentId>) {
            return Err(Failure::new(
                400,
                "invalid-canonical-id",
                format!("{field} is malformed; give 64 lowercase hex digits"),
            ));
        }
    }
    serde_json::from_value(input).map_err(|cause| Failure::new(422, "invalid-input", cause))
}
