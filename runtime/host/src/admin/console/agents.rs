//! The console's list of agents, and one agent's card.

use std::sync::Arc;

use agtp_core::{
    directory::{Agent, Mark},
    request::InternalCall,
    rows::{AGENTS, event_stream, record_stream},
};
use agtp_model::{AgentId, Failure, Status};
use serde_json::{Value, json};

use super::{Admin, Query, exact_json, records};

const AGENTS_PER_PAGE: usize = 50;
/// A page stops here with what it has, and the browser asks for the next.
const NAMES_READ_MAX: usize = 25_000;
const ROWS_READ_MAX: usize = 2000;
const EVENTS_SHOWN_MAX: usize = 100;
const CHOICES_MAX: usize = 20;
/// Fewer would be taken for the start of an id when they are part of a name.
const ID_DIGITS_MIN: usize = 8;

/// Scans the smallest index of names that covers the filter, and reads an agent's row only if its
/// name matches.
pub(super) fn list(admin: &Admin, query: &Query) -> Result<Value, Failure> {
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
    if let Some(agent) = with_id(admin, &words)?.filter(|agent| fits(agent)) {
        return Ok(json!({"agents": [line(admin, &agent)]}));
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

/// The agent that a filter's field names: by its id or the start of that, its name, or a part of its
/// name that no other has.
pub(super) fn named_by(
    admin: &Admin,
    query: &Query,
    field: &str,
) -> Result<Option<AgentId>, Failure> {
    let Some(words) = query.text(field).map(str::to_lowercase) else { return Ok(None) };
    // A caller may be of another host, or of another tenant.
    if let Ok(id) = words.parse() {
        return Ok(Some(id));
    }
    let whole = with_id(admin, &words)?.or(admin.shard.view().named(&words)?);
    if let Some(agent) = whole.filter(|agent| query.may_see(agent)) {
        return Ok(Some(agent.id()));
    }
    let mut names = admin.shard.directory().names(query.tenant().map(Mark::InTenant), None);
    let matching = (names.by_ref().take(NAMES_READ_MAX))
        .filter(|found| found.as_ref().map_or(true, |(name, _)| name.contains(&words)));
    let found = matching.take(CHOICES_MAX).collect::<Result<Vec<_>, _>>()?;
    let has_read_all = names.next().is_none();
    let explanation = match found[..] {
        [(_, id)] if has_read_all => return Ok(Some(id)),
        [] if has_read_all => "no agent has this name or id",
        [] => "no agent has this whole name; look for a part of one under Agents",
        _ => "it could mean more than one agent; choose one",
    };
    let choices = Vec::from_iter(found.into_iter().map(|(name, _)| name));
    Err(Failure::new(422, "agent-not-found", format!("{field}: {explanation}"))
        .with("field", field)
        .with("choices", choices))
}

/// The one agent whose id begins with these digits.
fn with_id(admin: &Admin, digits: &str) -> Result<Option<Arc<Agent>>, Failure> {
    let lowest = format!("{digits:0<64}").parse::<AgentId>();
    let (Ok(lowest), ID_DIGITS_MIN..) = (lowest, digits.len()) else { return Ok(None) };
    if let Some(agent) = admin.shard.view().agent(lowest)? {
        return Ok(Some(agent));
    }
    let next_two = admin.shard.rows().keys(AGENTS.all().after(Some(lowest))).take(2);
    let mut ids = next_two.collect::<Result<Vec<_>, _>>()?;
    ids.retain(|id| id.to_string().starts_with(digits));
    match ids[..] {
        [id] => Ok(admin.shard.view().agent(id)?),
        _ => Ok(None),
    }
}

pub(super) fn card(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let agent = &*query.agent(admin)?;
    let id = agent.id();
    let stream = event_stream(id);
    let event = |sequence| records::show(admin, &admin.shard.log().entry(stream, sequence)?.1);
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
pub(super) async fn state(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let path = format!("/agents/{}/state", query.agent(admin)?.id());
    let mut call = InternalCall::itself(admin.shard.host_id());
    call.ceiling = Some("inspect:all".parse().map_err(agtp_core::failures::internal)?);
    let viewer = query.viewer.agent.as_ref().map(|agent| agent.profile.name.to_string());
    let viewer = query.viewer.person.clone().or(viewer).map(|name| format!("console:{name}"));
    call.inherited.principal = Some(viewer.unwrap_or("console".to_owned()));
    let input = json!({"after": query.exact("after")});
    let mut page =
        admin.pipeline.dispatcher().call(call, "INSPECT", &path, &input, None).await.result?;
    if let Some(typed) = page.get_mut("typed") {
        *typed = exact_json(typed);
    }
    for entry in page["entries"].as_array_mut().into_iter().flatten() {
        entry["value"] = exact_json(&entry["value"]);
    }
    Ok(page)
}

pub(super) fn name_of(admin: &Admin, id: AgentId) -> Result<Option<String>, Failure> {
    Ok(admin.shard.view().caller(id)?.map(|agent| agent.shown_name()))
}

fn line(admin: &Admin, agent: &Agent) -> Value {
    let mut line = json!(agent.summary());
    line["owner"] = json!(agent.profile.owner);
    line["kind"] = json!(agent.kind_name);
    line["parked"] = agent.standing.is_parked.into();
    line["awake"] = admin.pipeline.agents().is_awake(agent.id()).into();
    line
}
