//! The console's list of agents, and one agent's card.

use agtp_core::{
    directory::{Agent, Mark},
    request::InternalCall,
    rows::{event_stream, record_stream},
    shard::show_entry,
};
use agtp_model::{AgentId, Failure, Status};
use serde_json::{Value, json};

use super::{Admin, api::Query};

const AGENTS_PER_PAGE: usize = 50;
/// A page stops here with what it has, and the browser asks for the next.
const NAMES_READ_MAX: usize = 25_000;
const ROWS_READ_MAX: usize = 2000;
const EVENTS_SHOWN_MAX: usize = 100;

/// Scans the smallest index of names that covers the filter, and reads an agent's row only if its
/// name matches.
pub(crate) fn list(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let words = query.get::<String>("q")?.unwrap_or_default().to_lowercase();
    let after = query.get::<String>("after")?;
    let status = query.get::<String>("status")?;
    let tier = query.get::<u8>("tier")?;
    let state = query.get::<String>("state")?;
    let fits = |agent: &Agent| {
        query.may_see(agent)
            && status.iter().all(|status| *status == agent.standing.status.to_string())
            && tier.is_none_or(|tier| tier == u8::from(agent.trust.trust_tier))
            && (state.as_deref() != Some("parked") || agent.standing.is_parked)
    };
    if let Ok(id) = words.parse() {
        let found = admin.shard.view().agent(id)?.filter(|agent| fits(agent));
        return Ok(json!({"agents": Vec::from_iter(found.map(|agent| line(admin, &agent)))}));
    }
    let rare = [Status::Suspended, Status::Deprecated, Status::Retired]
        .into_iter()
        .find(|rare| status == Some(rare.to_string()));
    let mark =
        (state.as_deref() == Some("parked")).then_some(Mark::Parked).or(rare.map(Mark::Status));
    let mark = mark.or(matches!(tier, Some(1 | 3)).then_some(Mark::OtherTier));
    let mark = query.tenant().map(Mark::InTenant).or(mark);
    let mut agents = Vec::new();
    let mut rows_read = 0;
    for (names_read, found) in admin.shard.directory().names(mark, after.as_deref()).enumerate() {
        let (name, id) = found?;
        let is_in_state = match state.as_deref() {
            Some(state @ ("awake" | "asleep")) => {
                admin.pipeline.agents().is_awake(id) == (state == "awake")
            }
            _ => true,
        };
        if is_in_state && name.contains(&words) {
            let agent = admin.shard.directory().uncached(id)?;
            agents.extend(fits(&agent).then(|| line(admin, &agent)));
            rows_read += 1;
        }
        if agents.len() == AGENTS_PER_PAGE
            || names_read == NAMES_READ_MAX
            || rows_read == ROWS_READ_MAX
        {
            return Ok(json!({"agents": agents, "next": name}));
        }
    }
    Ok(json!({"agents": agents}))
}

pub(crate) fn card(admin: &Admin, agent: &Agent) -> Result<Value, Failure> {
    let id = agent.id();
    let stream = event_stream(id);
    let event = |sequence| show_entry(admin.shard.log().entry(stream, sequence)?);
    let events = (1..=admin.shard.log().length(stream)?)
        .rev()
        .take(EVENTS_SHOWN_MAX)
        .map(event)
        .collect::<Result<Vec<_>, _>>()?;
    let mut card = line(admin, agent);
    card["document"] = admin.identity.document(agent)?;
    card["events"] = events.into();
    card["activated_at"] = event(1)?["payload"]["issued_at"].take();
    card["scope"] = json!(agent.profile.grant);
    card["records"] = admin.shard.log().length(record_stream(id))?.into();
    Ok(card)
}

/// A page of an agent's state. It is a request like an operator's, so the look has a record.
pub(crate) async fn state(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let path = format!("/agents/{}/state", query.agent(admin)?.id());
    let mut call = InternalCall::itself(admin.shard.host_id());
    call.ceiling = Some("inspect:all".parse().map_err(agtp_core::failures::internal)?);
    let viewer = query.viewer.as_ref().map(|viewer| format!("console:{}", viewer.profile.name));
    call.inherited.principal = Some(viewer.unwrap_or("console".to_owned()));
    let input = json!({"after": query.exact("after")});
    admin.pipeline.dispatcher().call(call, "INSPECT", &path, &input, None).await.result
}

pub(crate) fn name_of(admin: &Admin, id: AgentId) -> Result<Option<String>, Failure> {
    Ok(admin.shard.view().caller(id)?.map(|agent| agent.profile.name.to_string()))
}

fn line(admin: &Admin, agent: &Agent) -> Value {
    let mut line = json!(agent.summary());
    line["kind"] = json!(agent.kind_name);
    line["parked"] = agent.standing.is_parked.into();
    line["awake"] = admin.pipeline.agents().is_awake(agent.id()).into();
    line
}
