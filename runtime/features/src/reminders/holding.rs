//! Reminders that cannot fire. They wait outside the index of due times, and are not dropped.

use std::collections::BTreeMap;

use agtp_agent::Kind;
use agtp_core::{
    error::StoreError,
    files::AgentFiles,
    request::check_own_call,
    rows::{AGENTS, StoredRows, scan_read_only},
    setup::Setup,
    shard::Transaction,
};
use agtp_model::{AgentId, Failure, ScopeSet};
use agtp_storage::Reader;

use super::{
    Reminders,
    rows::{HELD, REMINDERS, ReminderRow},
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
    check_own_call(kind, grant, method, path, input).err().map(|cause| cause.to_string())
}

/// Counts reminders that cannot fire, by their cause, so that a fleet's come to a few lines.
#[derive(Default)]
struct Obstacles(BTreeMap<String, (usize, String)>);

impl Obstacles {
    fn add(&mut self, agent: &str, reminder: &str, cause: String) {
        if self.0.len() < CAUSES_REPORTED_MAX || self.0.contains_key(&cause) {
            self.0.entry(cause).or_insert_with(|| (0, format!("{reminder:?} of {agent}"))).0 += 1;
        }
    }

    fn lines(self) -> impl Iterator<Item = String> {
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

impl Reminders {
    /// Puts a held reminder back in the index.
    pub(crate) fn release(
        &self,
        tx: &mut Transaction<'_>,
        agent: AgentId,
        name: &str,
    ) -> Result<(), Failure> {
        if let Some(row) = tx.get(&REMINDERS.key((agent, name)))?.filter(|row| row.is_held) {
            self.replace(tx, agent, name, Some(ReminderRow { is_held: false, ..row }))?;
        }
        Ok(())
    }

    /// For an agent that has new code. What still cannot fire is held again when it is tried.
    pub(crate) fn release_all(
        &self,
        tx: &mut Transaction<'_>,
        agent: AgentId,
    ) -> Result<(), Failure> {
        let held = tx.keys(HELD.under(agent), usize::MAX)?;
        held.iter().try_for_each(|(_, name)| self.release(tx, agent, name))
    }

    /// For a start, a reload or a new list of tools: releases what can fire now, and logs what cannot.
    pub fn review_held(&self) -> Result<(), Failure> {
        let mut obstacles = Obstacles::default();
        for key in self.shard.rows().keys(HELD.all()) {
            let (id, name) = key?;
            let Some(row) = self.shard.rows().get(&REMINDERS.key((id, &name)))? else { continue };
            let agent = self.shard.directory().uncached(id)?;
            match obstacle(&self.shard.setup(), agent.kind.as_deref(), &agent.profile.grant, &row) {
                Some(cause) => obstacles.add(agent.profile.name.as_str(), &name, cause),
                None => self.shard.transaction(|tx| self.release(tx, id, &name))?,
            }
        }
        obstacles
            .lines()
            .for_each(|line| tracing::warn!("{}", line.replace(char::is_control, " ")));
        Ok(())
    }

    /// How many reminders are held, up to `most`.
    pub fn held_count(&self, most: usize) -> usize {
        self.shard.rows().keys(HELD.all()).take(most).count()
    }
}

/// For `check`: a line for each cause that would keep stored reminders from firing, with this setup
/// and these agent files, which are in the order of their names.
pub fn stranded(
    stored: &Reader,
    setup: &Setup,
    agents: &[AgentFiles],
) -> Result<Vec<String>, StoreError> {
    let mut obstacles = Obstacles::default();
    for found in scan_read_only(stored, REMINDERS) {
        let ((id, name), reminder) = found?;
        // A tenant's code is not in the folder.
        let row = StoredRows::ReadOnly(stored).get(&AGENTS.key(id))?;
        let Some(mut row) = row.filter(|row| row.tenant.is_none()) else { continue };
        if let Ok(index) =
            agents.binary_search_by(|files| files.profile.name.cmp(&row.profile.name))
        {
            row = agents[index].update(&row);
        }
        let agent = row.profile.name.as_str();
        let kind = setup.programs.of(agent, row.kind.as_deref());
        if let Some(cause) = obstacle(setup, kind.as_deref(), &row.profile.grant, &reminder) {
            obstacles.add(agent, &name, cause);
        }
    }
    Ok(obstacles.lines().collect())
}
