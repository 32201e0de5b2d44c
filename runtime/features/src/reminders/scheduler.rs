//! Sends each reminder through the pipeline when it falls due. It reads only the front of the
//! index, so reminders that are not due cost no memory.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_agent::hosting::Binding;
use agtp_model::{AgentId, Failure, HandlerType, Path, Timestamp};
use agtp_storage::Batch;
use agtp_wire::is_success;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;

use super::{Due, holding, replace};
use crate::{
    directory::Agent,
    error::internal,
    governance::Inherited,
    host::Host,
    pipeline::{self, Hosted, Peer},
    rows::{self, ReminderRow},
    set_aside::{Course, UnderWay, Work},
    slots::{FRESH_MAX, HandlerId, SLOW_AFTER, Slots},
    state_size,
};

/// How many of one agent's reminders a sweep hands out, to be fired in a row.
const ROW_MAX: usize = 256;
/// A sweep that reads more entries than this is followed by a rest of three times its length.
const SWEEP_ENTRIES_FREE: usize = 4 * FRESH_MAX;
const TRIES_MAX: u32 = 8;
/// Longer than any pause between two tries.
pub(super) const PAUSE_MAX: Duration = Duration::from_secs(1 << TRIES_MAX);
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
    slots: Slots,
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
        self.until(|| self.firing.lock().slots.is_empty()).await;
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
                firing.slots.occupy(agent, None);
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
    let now = host.clock.now();
    let firing = host.reminders.firing.lock();
    let (busy, room, stuck) = (firing.slots.agents(), firing.slots.room(), firing.slots.stuck());
    drop(firing);
    let mut found = Sweep::default();
    for entry in host.store.scan_keys(rows::DUE, None) {
        let (key, _) = entry.map_err(internal)?;
        let Some((time, agent, name)) = rows::read_due(&key) else { continue };
        if time > now || found.due.len() == room {
            // With no room, there is some again once those under way count as slow.
            found.next = Some(if time > now { time } else { now.plus(SLOW_AFTER / 4) });
            break;
        }
        found.entries += 1;
        let is_stuck = || {
            let row = rows::get(&host.store, &rows::reminder(agent, name)).ok()??;
            let endpoint = endpoint_of(&*host.directory.view().agent(agent).ok()??, &row)?;
            Some(stuck.contains(&HandlerId::of(&endpoint)))
        };
        if !busy.contains(&agent) && (stuck.is_empty() || is_stuck() != Some(true)) {
            let names = found.due.entry(agent).or_default();
            names.extend((names.len() < ROW_MAX).then(|| (time, name.to_owned())));
        }
    }
    Ok(found)
}

fn endpoint_of(agent: &Agent, row: &ReminderRow) -> Option<Arc<Binding>> {
    let path = Path::parse(&row.path).ok()?;
    Some(Arc::clone(&agent.kind.as_ref()?.router().find(&row.method, path.segments())?.to))
}

async fn fire_in_a_row(host: Arc<Host>, agent: AgentId, names: Vec<(Timestamp, String)>) {
    for (time, name) in names {
        if host.reminders.firing.lock().is_draining || host.disk.is_low() {
            break;
        }
        if fire_if_due(&host, agent, name, time).await.is_err() {
            tokio::time::sleep(SLEEP_MAX).await;
            break;
        }
    }
    host.reminders.firing.lock().slots.free(agent);
    host.reminders.look_again();
}

async fn fire_if_due(
    host: &Arc<Host>,
    agent: AgentId,
    name: String,
    time: Timestamp,
) -> Result<(), Failure> {
    let Some(Taken { row, endpoint }) = take(host, agent, &name, time)? else { return Ok(()) };
    host.reminders.firing.lock().slots.occupy(agent, endpoint.as_deref().map(HandlerId::of));
    let is_a_run = endpoint.is_some_and(|to| to.contract.handler == HandlerType::Composition);
    let work = Work::Reminder { agent_id: agent, name: name.clone(), token: row.token.to_string() };
    let details = json!({"method": row.method, "path": row.path});
    let due = Arc::new(Due::new(agent, name, row, host.clock.now()));
    let under_way = UnderWay::new(host, &work);
    match under_way.course(details)? {
        // Either waits for the last one's turn, so reminders never run ahead of the disk.
        Course::Go if is_a_run => {
            // A run counts its own crashes, and the reminder's key leads to it again.
            host.store.barrier().durable().await.map_err(internal)?;
            fire(host, due).await
        }
        Course::Go => {
            under_way.note().await?;
            fire(host, due).await
        }
        Course::GiveUp => replace_if_current(host, &due, due.next(host.clock.now())),
        Course::Wait => {
            replace_if_current(host, &due, Some(ReminderRow { is_held: true, ..due.row.clone() }))?;
            // The operator may have answered just before it was held.
            if work.is_decided(host)? {
                work.wake(host);
            }
            Ok(())
        }
    }
}

struct Taken {
    row: ReminderRow,
    endpoint: Option<Arc<Binding>>,
}

/// The reminder, if it is as the index said and its agent can run. If not, it leaves the index.
/// An agent's are put back when it is resumed.
fn take(host: &Host, id: AgentId, name: &str, time: Timestamp) -> Result<Option<Taken>, Failure> {
    let view = host.directory.view();
    let _changing = host.reminders.changing.lock();
    let (agent, place) = (view.known(id)?, rows::due(time, id, name));
    let row = rows::get::<ReminderRow>(&host.store, &rows::reminder(id, name)).map_err(internal);
    if let Ok(Some(row)) = row
        && super::place(id, name, &row) == place
        && agent.may_serve().and(agent.may_run()).is_ok()
    {
        let endpoint = endpoint_of(&agent, &row);
        return Ok(Some(Taken { row, endpoint }));
    }
    let mut batch = Batch::default();
    batch.delete(&place);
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
    let (status, reason) = match hosted.request(host, (method, &target), body, None) {
        Ok(request) => {
            let peer = Peer::Hosted(Box::new(hosted));
            let sealed = pipeline::handle(host, &peer, request, None).await;
            match sealed.map(|sealed| sealed.outgoing.within_host().0) {
                // A success has moved the reminder on in its own batch.
                Some(response) if is_success(response.status) => return Ok(()),
                Some(response) => (response.status, reason_in(&response.body)),
                None => (500, String::new()),
            }
        }
        Err(failure) => (failure.status, failure.reason.into()),
    };
    note_failure(host, &due, status, &reason)
}

/// The rest of a failure may be large, so it is passed over.
fn reason_in(body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Reason {
        reason: String,
    }
    serde_json::from_slice(body).map(|Reason { reason }| reason).unwrap_or_default()
}

/// One that its agent cannot call waits for a setup in which it can. What may pass is tried again
/// after 1, 2, 4… seconds, and what will not counts as having fired.
fn note_failure(host: &Host, due: &Due, status: u16, reason: &str) -> Result<(), Failure> {
    let view = host.directory.view();
    let agent = view.known(due.agent)?;
    if agent.may_serve().and(agent.may_run()).is_err() {
        return Ok(());
    }
    let (name, now) = (&agent.profile.name, host.clock.now());
    let obstacle =
        holding::obstacle(&host.setup(), agent.kind.as_deref(), &agent.profile.grant, &due.row);
    if let Some(cause) = obstacle {
        tracing::warn!(agent = %name, reminder = ?due.name, ?cause, "a reminder cannot fire, and waits until it can");
        return commit_if_current(
            host,
            due,
            Some(ReminderRow { is_held: true, ..due.row.clone() }),
        );
    }
    let (failures, lacks_room) = (due.row.failures + 1, reason == state_size::FULL);
    // A 401 here was for a suspension that has ended since, and a 404 or 405 for a setup that has gone.
    let may_pass = lacks_room || matches!(status, 401 | 404 | 405 | 408 | 500..);
    let tries_again = may_pass && failures < TRIES_MAX;
    tracing::warn!(agent = %name, reminder = ?due.name, status, ?reason, tries_again, "a reminder failed");
    let next = if tries_again {
        let next_try = now.plus(Duration::from_secs(1 << due.row.failures));
        Some(ReminderRow { failures, next_try, ..due.row.clone() })
    } else {
        // One that has no next time waits for a start or a reload, which may raise the limit.
        let held = || ReminderRow { is_held: true, ..due.row.clone() };
        due.next(now).or_else(|| lacks_room.then(held))
    };
    commit_if_current(host, due, next)
}

fn replace_if_current(host: &Host, due: &Due, next: Option<ReminderRow>) -> Result<(), Failure> {
    let _view = host.directory.view();
    commit_if_current(host, due, next)
}

/// Call it within a view. It does nothing if a turn has cancelled or replaced the reminder.
fn commit_if_current(host: &Host, due: &Due, next: Option<ReminderRow>) -> Result<(), Failure> {
    let _changing = host.reminders.change();
    if due.check_current(&host.store).is_err() {
        return Ok(());
    }
    let mut batch = Batch::default();
    replace(&host.store, due.agent, [(due.name.clone(), next)].into_iter(), &mut batch)
        .map_err(internal)?;
    host.store.commit(batch).map(drop).map_err(internal)
}
