//! Sends each reminder through the pipeline when it falls due. It reads only the front of the
//! index, so reminders that are not due cost no memory.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_model::{AgentId, Failure, Timestamp};
use agtp_storage::Batch;
use agtp_wire::is_success;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{Due, replace};
use crate::{
    error::internal,
    governance::Inherited,
    host::Host,
    pipeline::{self, Hosted, Peer},
    rows::{self, ReminderRow},
};

/// Agents that may each have one reminder under way.
const FIRING_MAX: usize = 256;
/// How many of one agent's reminders a sweep hands out, to be fired in a row.
const ROW_MAX: usize = 256;
/// A sweep that reads more entries than this is followed by a rest of three times its length.
const SWEEP_ENTRIES_FREE: usize = 4 * FIRING_MAX;
const TRIES_MAX: u32 = 8;
/// The system's time may be set, so no sleep trusts it for longer.
const SLEEP_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Reminders {
    /// Held, inside a view of the directory, from reading a reminder to committing its change.
    changing: Mutex<()>,
    changed: Notify,
    firing: Mutex<Firing>,
}

#[derive(Default)]
struct Firing {
    agents: HashSet<AgentId>,
    is_draining: bool,
}

/// Dropping it tells the scheduler to look again.
pub(crate) struct Changing<'a>(&'a Reminders, Option<MutexGuard<'a, ()>>);

impl Drop for Changing<'_> {
    fn drop(&mut self) {
        self.1.take();
        self.0.look_again();
    }
}

impl Reminders {
    pub(crate) fn change(&self) -> Changing<'_> {
        Changing(self, Some(self.changing.lock()))
    }

    pub(crate) fn look_again(&self) {
        self.changed.notify_waiters();
    }

    /// Fires no more, and waits for those under way.
    pub(crate) async fn drain(&self) {
        self.firing.lock().is_draining = true;
        self.until(|| self.firing.lock().agents.is_empty()).await;
    }

    /// Waits until every reminder that was due by `time` has had its turn.
    pub(crate) async fn caught_up(&self, host: &Host, time: Timestamp) {
        let first = || {
            host.store
                .scan(rows::DUE, None)
                .next()?
                .ok()
                .and_then(|(key, _)| Some(rows::read_due(&key)?.0))
        };
        self.until(|| first().is_none_or(|first| first > time)).await;
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds() {
                return;
            }
            changed.await;
        }
    }
}

pub(crate) async fn run(host: Arc<Host>) {
    loop {
        host.disk.room().await;
        let changed = host.reminders.changed.notified();
        let (began, sweeper) = (Instant::now(), Arc::clone(&host));
        let swept = tokio::task::spawn_blocking(move || sweep(&sweeper)).await;
        let Sweep { due, next, entries } = swept.ok().and_then(Result::ok).unwrap_or_default();
        for (agent, names) in due {
            let mut firing = host.reminders.firing.lock();
            if !firing.is_draining {
                firing.agents.insert(agent);
                host.spawn(move |host| fire_in_a_row(host, agent, names));
            }
        }
        if entries > SWEEP_ENTRIES_FREE {
            tokio::time::sleep(began.elapsed() * 3).await;
        }
        let pause = next.map_or(SLEEP_MAX, |next| next.since(host.clock.now()).min(SLEEP_MAX));
        tokio::select! {
            () = changed => {}
            () = host.clock.sleep_until(host.clock.instant() + pause) => {}
        }
    }
}

#[derive(Default)]
struct Sweep {
    /// Of the agents that have none under way.
    due: HashMap<AgentId, Vec<(Timestamp, String)>>,
    /// When the next falls due.
    next: Option<Timestamp>,
    entries: usize,
}

fn sweep(host: &Host) -> Result<Sweep, Failure> {
    let (now, mut found) = (host.clock.now(), Sweep::default());
    let busy = host.reminders.firing.lock().agents.clone();
    for entry in host.store.scan(rows::DUE, None) {
        let (key, _) = entry.map_err(internal)?;
        let (time, agent, name) =
            rows::read_due(&key).ok_or_else(|| internal("a reminder's key is malformed"))?;
        if time > now || busy.len() + found.due.len() == FIRING_MAX {
            found.next = (time > now).then_some(time);
            break;
        }
        found.entries += 1;
        if !busy.contains(&agent) {
            let names = found.due.entry(agent).or_default();
            names.extend((names.len() < ROW_MAX).then(|| (time, name.to_owned())));
        }
    }
    Ok(found)
}

async fn fire_in_a_row(host: Arc<Host>, agent: AgentId, names: Vec<(Timestamp, String)>) {
    for (time, name) in names {
        if host.reminders.firing.lock().is_draining || host.disk.is_low() {
            break;
        }
        let fired = match take(&host, agent, &name, time) {
            Ok(Some(row)) => {
                fire(&host, Arc::new(Due::new(agent, name, row, host.clock.now()))).await
            }
            other => other.map(drop),
        };
        if fired.is_err() {
            tokio::time::sleep(SLEEP_MAX).await;
            break;
        }
    }
    host.reminders.firing.lock().agents.remove(&agent);
    host.reminders.look_again();
}

/// The reminder, if its agent can run. If not it leaves the index, until the agent is resumed.
fn take(
    host: &Host,
    agent: AgentId,
    name: &str,
    time: Timestamp,
) -> Result<Option<ReminderRow>, Failure> {
    let view = host.directory.view();
    let (standing, row) = (
        view.known(agent)?,
        rows::get::<ReminderRow>(&host.store, &rows::reminder(agent, name)).map_err(internal)?,
    );
    if standing.may_serve().and(standing.may_run()).is_ok() {
        return Ok(
            row.filter(|row| rows::due(row.next_try, agent, name) == rows::due(time, agent, name))
        );
    }
    let (_changing, mut batch) = (host.reminders.change(), Batch::default());
    batch.delete(&rows::due(time, agent, name));
    host.store.commit(batch).map(|_| None).map_err(internal)
}

async fn fire(host: &Arc<Host>, due: Arc<Due>) -> Result<(), Failure> {
    let ReminderRow { method, path, input, .. } = &due.row;
    let target = format!("/agents/{}{}", due.agent, path.trim_end_matches('/'));
    let hosted = Hosted {
        reminder: Some(Arc::clone(&due)),
        key: Some(due.key(host)),
        inherited: Inherited { traceparent: due.row.traceparent.clone(), ..Inherited::default() },
        ..Hosted::itself(due.agent)
    };
    let body = if input == "null" { Vec::new() } else { input.clone().into_bytes() };
    let status = match hosted.request(host, (method, &target), body, None) {
        Ok(request) => pipeline::handle(host, &Peer::Hosted(Box::new(hosted)), request, None)
            .await
            .map_or(500, |sealed| sealed.outgoing.within_host().0.status),
        Err(failure) => failure.status,
    };
    // A success has moved the reminder on in its own batch.
    if is_success(status) { Ok(()) } else { note_failure(host, &due, status) }
}

/// What may pass is tried again after 1, 2, 4… seconds. What will not counts as having fired.
fn note_failure(host: &Host, due: &Due, status: u16) -> Result<(), Failure> {
    let view = host.directory.view();
    let (_changing, agent) = (host.reminders.change(), view.known(due.agent)?);
    if due.check_current(&host.store).is_err() || agent.may_serve().and(agent.may_run()).is_err() {
        return Ok(());
    }
    let failures = due.row.failures + 1;
    // A 401 here was for a suspension that has ended since.
    let tries_again = matches!(status, 401 | 408 | 500..) && failures < TRIES_MAX;
    tracing::warn!(agent = %agent.profile.name, reminder = ?due.name, status, tries_again, "a reminder failed");
    let next_try = host.clock.now().plus(Duration::from_secs(1 << due.row.failures));
    let next = if tries_again {
        Some(ReminderRow { failures, next_try, ..due.row.clone() })
    } else {
        due.next()
    };
    let mut batch = Batch::default();
    replace(&host.store, due.agent, [(due.name.clone(), next)].into_iter(), &mut batch)
        .map_err(internal)?;
    host.store.commit(batch).map(drop).map_err(internal)
}
