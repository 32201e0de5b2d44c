//! Ends what has had its time. It reads only the front of an index, so waiting rows cost no memory.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use agtp_model::{Failure, Timestamp};
use serde::de::IgnoredAny;
use tokio::sync::Notify;

use crate::{
    change::Change,
    error::internal,
    escalations,
    host::Host,
    inbox,
    rows::{self, Expiring},
    sessions,
};

/// Others wait for the lock on shared rows meanwhile.
const FIRED_AT_ONCE_MAX: usize = 64;
/// The system's time may be set, so no sleep trusts it for longer.
const SLEEP_MAX: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Timers {
    /// When the loop will look anyway, in microseconds.
    wakes_at: AtomicI64,
    set: Notify,
    fired: Notify,
}

impl Timers {
    pub(crate) fn ring_by(&self, time: Timestamp) {
        if time.unix_micros() < self.wakes_at.load(SeqCst) {
            self.set.notify_one();
        }
    }

    /// Waits until no timer is set for `time` or earlier.
    pub(crate) async fn caught_up(&self, host: &Host, time: Timestamp) {
        loop {
            let fired = self.fired.notified();
            if first(host).is_none_or(|first| first > time) {
                return;
            }
            fired.await;
        }
    }
}

pub(crate) async fn run(host: Arc<Host>) {
    loop {
        host.disk.room().await;
        if host.clock_watch.is_set_back(host.clock.now()) {
            let worker = Arc::clone(&host);
            // A failure is logged, and this is tried again at the next look.
            let _ = tokio::task::spawn_blocking(move || crate::clock_watch::correct(&worker)).await;
        }
        host.timers.wakes_at.store(i64::MAX, SeqCst);
        let (now, next) = (host.clock.now(), first(&host));
        let mut pause = next.map_or(SLEEP_MAX, |next| next.since(now).min(SLEEP_MAX));
        if pause.is_zero() {
            let worker = Arc::clone(&host);
            let fired = tokio::task::spawn_blocking(move || fire_due(&worker)).await;
            let is_sound =
                matches!(fired, Ok(Ok(()))) && host.store.barrier().durable().await.is_ok();
            host.timers.fired.notify_waiters();
            if is_sound {
                continue;
            }
            pause = SLEEP_MAX;
        }
        host.timers.wakes_at.store(now.plus(pause).unix_micros(), SeqCst);
        tokio::select! {
            () = host.timers.set.notified() => {}
            () = host.clock.sleep_until(host.clock.instant() + now.plus(pause).since(host.clock.now())) => {}
        }
    }
}

fn first(host: &Host) -> Option<Timestamp> {
    let (key, _) = host.store.scan_keys(rows::TIMERS, None).next()?.ok()?;
    Some(rows::read_timer(&key).unwrap_or_default().0)
}

fn fire_due(host: &Arc<Host>) -> Result<(), Failure> {
    let now = host.clock.now();
    let keys = host.store.scan_keys(rows::TIMERS, None).take(FIRED_AT_ONCE_MAX);
    let mut keys =
        keys.map(|key| Ok(key.map_err(internal)?.0)).collect::<Result<Vec<_>, Failure>>()?;
    keys.retain(|key| rows::read_timer(key).is_none_or(|(time, _)| time <= now));
    if host.change(|change| keys.iter().try_for_each(|key| ring(change, key))).is_ok() {
        return Ok(());
    }
    // One that fails must not hold up the others.
    for key in &keys {
        if host.change(|change| ring(change, key)).is_err() {
            host.change(|change| {
                put_off(change, key);
                Ok(())
            })?;
        }
    }
    Ok(())
}

/// Unless the timer has been cleared since it was listed.
fn ring(change: &mut Change<'_>, key: &[u8]) -> Result<(), Failure> {
    change.lock();
    if change.host.store.value_bytes(key).map_err(internal)?.is_none() {
        return Ok(());
    }
    change.delete(key);
    rows::read_timer(key).map_or(Ok(()), |(_, row)| fire(change, row))
}

fn put_off(change: &mut Change<'_>, key: &[u8]) {
    let (_, row) = rows::read_timer(key).unwrap_or_default();
    tracing::error!(row = %row.escape_ascii(), "a timer failed, and is tried again in an hour");
    change.delete(key);
    change.set_timer(change.now.plus(PAUSE_AFTER_FAILURE), row);
}

/// A timer only says when to look. The row itself says whether anything is due.
fn fire(change: &mut Change<'_>, row: &[u8]) -> Result<(), Failure> {
    if row.starts_with(rows::SESSIONS) {
        sessions::look_at(change, row)
    } else if row.starts_with(rows::SESSIONS_OF) {
        sessions::end_for_retired(change, row)
    } else if row.starts_with(rows::NOTICES) {
        inbox::look_at(change, row)
    } else if row.starts_with(rows::FAILED) {
        inbox::expire_failed(change, row)
    } else if row.starts_with(rows::KEYED) {
        crate::pipeline::kept_replies::expire(change, row)
    } else if row.starts_with(rows::ESCALATIONS) {
        escalations::look_at(change, row)
    } else {
        if change.get::<Expiring<IgnoredAny>>(row)?.is_some_and(|row| row.until <= change.now) {
            change.delete(row);
        }
        Ok(())
    }
}
