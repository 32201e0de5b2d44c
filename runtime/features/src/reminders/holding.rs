//! Reminders that cannot fire. They wait outside the index of due times, and are not dropped.

use std::collections::BTreeMap;

use agtp_agent::Kind;
use agtp_model::{AgentId, Failure, ScopeSet};
use agtp_storage::{Batch, Error};

use super::replace;
use crate::{
    error::internal,
    host::Host,
    pipeline,
    rows::{self, ReminderRow},
    setup::Setup,
};

const CAUSES_REPORTED_MAX: usize = 20;

/// Why an agent of this kind and grant could not make a reminder's call, if it could not.
pub(crate) fn obstacle(
    setup: &Setup,
    kind: Option<&Kind>,
    grant: &ScopeSet,
    ReminderRow { method, path, input, .. }: &ReminderRow,
) -> Option<String> {
    if !setup.offers(method) {
        return Some(format!("the method policy or the catalog does not allow {method}"));
    }
    let input = serde_json::from_str(input).unwrap_or_default();
    pipeline::check_own_call(kind, grant, (method, path), input)
        .err()
        .map(|cause| cause.to_string())
}

/// Counts reminders that cannot fire, by their cause, so that a fleet's come to a few lines.
#[derive(Default)]
pub(crate) struct Obstacles(BTreeMap<String, (usize, String)>);

impl Obstacles {
    pub(crate) fn add(&mut self, agent: &str, reminder: &str, cause: String) {
        if self.0.len() < CAUSES_REPORTED_MAX || self.0.contains_key(&cause) {
            self.0.entry(cause).or_insert_with(|| (0, format!("{reminder:?} of {agent}"))).0 += 1;
        }
    }

    pub(crate) fn lines(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(cause, (count, example))| {
            let which = match count {
                1 => format!("the reminder {example} waits"),
                _ => format!("{count} reminders, such as {example}, wait"),
            };
            format!(
                "{which} until its endpoint can be called again, or its agent cancels it ({cause})"
            )
        })
    }
}

/// Puts a held reminder back in the index.
pub(crate) fn release(host: &Host, agent: AgentId, name: &str) -> Result<(), Error> {
    let _view = host.directory.view();
    let _changing = host.reminders.change();
    let row = rows::get::<ReminderRow>(&host.store, &rows::reminder(agent, name))?;
    let Some(row) = row.filter(|row| row.is_held) else { return Ok(()) };
    let released = ReminderRow { is_held: false, ..row };
    let mut batch = Batch::default();
    replace(&host.store, agent, [(name.to_owned(), Some(released))].into_iter(), &mut batch)?;
    host.store.commit(batch).map(drop)
}

/// For a start, a reload or a new list of tools: releases what can fire now, and logs what cannot.
pub(crate) fn review_held(host: &Host) -> Result<(), Failure> {
    let mut obstacles = Obstacles::default();
    for found in host.store.scan_keys(rows::HELD, None) {
        let (key, _) = found.map_err(internal)?;
        let Some((id, name)) = rows::agent_and_name(&key[rows::HELD.len()..]) else { continue };
        let Some(row) = rows::get(&host.store, &rows::reminder(id, name)).map_err(internal)? else {
            continue;
        };
        let agent = host.directory.uncached(id).map_err(internal)?;
        match obstacle(&host.setup(), agent.kind.as_deref(), &agent.profile.grant, &row) {
            Some(cause) => obstacles.add(agent.profile.name.as_str(), name, cause),
            None => release(host, id, name).map_err(internal)?,
        }
    }
    obstacles.lines().for_each(|line| tracing::warn!("{}", line.replace(char::is_control, " ")));
    Ok(())
}
