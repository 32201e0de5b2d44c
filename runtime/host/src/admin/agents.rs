//! The console's list of agents, and one agent's card.

use agtp_model::{AgentId, Failure, Status};
use serde_json::{Value, json};

use super::api::Query;
use crate::{
    directory::{Agent, Mark},
    error::internal,
    floor, history,
    host::Host,
    rows,
};

const AGENTS_PER_PAGE: usize = 50;
/// A page stops here with what it has, and the browser asks for the next.
const NAMES_READ_MAX: usize = 25_000;
const ROWS_READ_MAX: usize = 2000;
const EVENTS_SHOWN_MAX: usize = 100;

/// Names are read first, from the shortest list that can serve, and rows only for those that fit.
pub(super) fn list(host: &Host, query: &Query) -> Result<Value, Failure> {
    let (words, after) = (
        query.get::<String>("q")?.unwrap_or_default().to_lowercase(),
        query.get::<String>("after")?,
    );
    let (status, tier, state) =
        (query.get::<String>("status")?, query.get::<u8>("tier")?, query.get::<String>("state")?);
    let fits = |agent: &Agent| {
        status.iter().all(|status| *status == agent.standing.status.to_string())
            && tier.is_none_or(|tier| tier == u8::from(agent.trust.trust_tier))
            && (state.as_deref() != Some("parked") || agent.standing.is_parked)
    };
    if let Ok(id) = words.parse() {
        let found = host.directory.view().agent(id)?.filter(|agent| fits(agent));
        return Ok(json!({"agents": Vec::from_iter(found.map(|agent| line(host, &agent)))}));
    }
    let rare = [Status::Suspended, Status::Deprecated, Status::Retired]
        .into_iter()
        .find(|rare| status == Some(rare.to_string()));
    let mark =
        (state.as_deref() == Some("parked")).then_some(Mark::Parked).or(rare.map(Mark::Status));
    let prefix = mark
        .or(matches!(tier, Some(1 | 3)).then_some(Mark::OtherTier))
        .map_or(rows::NAMES.to_vec(), Mark::prefix);
    let after = after.map(|name| [&prefix, name.as_bytes()].concat());
    let (mut agents, mut rows_read) = (Vec::new(), 0);
    for (names_read, pair) in host.store.scan(&prefix, after.as_deref()).enumerate() {
        let (key, id) = pair.map_err(internal)?;
        let (name, id) =
            (String::from_utf8_lossy(&key[prefix.len()..]), rows::decode(&id).map_err(internal)?);
        let is_in_state = match state.as_deref() {
            Some(state @ ("awake" | "asleep")) => host.registry.is_awake(id) == (state == "awake"),
            _ => true,
        };
        if is_in_state && name.contains(&words) {
            let agent = host.directory.uncached(id).map_err(internal)?;
            agents.extend(fits(&agent).then(|| line(host, &agent)));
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

pub(super) fn card(host: &Host, id: AgentId) -> Result<Value, Failure> {
    let (agent, stream) = (host.directory.view().known(id)?, rows::events(id));
    let event = |sequence| history::present(host.link(stream, sequence)?);
    let events = (1..=host.length(stream)?)
        .rev()
        .take(EVENTS_SHOWN_MAX)
        .map(event)
        .collect::<Result<Vec<_>, _>>()?;
    let mut card = line(host, &agent);
    card["document"] = floor::identity_document(host, &agent)?;
    (card["events"], card["activated_at"]) =
        (events.into(), event(1)?["payload"]["issued_at"].take());
    (card["scope"], card["records"]) =
        (json!(agent.profile.grant), host.length(rows::records(id))?.into());
    Ok(card)
}

pub(super) fn name_of(host: &Host, id: AgentId) -> Result<Option<String>, Failure> {
    Ok(host.directory.view().caller(id)?.map(|agent| agent.profile.name.to_string()))
}

fn line(host: &Host, agent: &Agent) -> Value {
    let mut line = json!(agent.summary());
    (line["kind"], line["parked"]) = (json!(agent.kind_name), agent.standing.is_parked.into());
    line["awake"] = host.registry.is_awake(agent.id()).into();
    line
}
