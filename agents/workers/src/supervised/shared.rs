//! The workers that `async` handlers share. Each carries many turns on one event loop.

use std::{
    collections::HashMap,
    io,
    num::NonZero,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::AsyncWriteExt,
    net::unix::OwnedWriteHalf,
    sync::{Notify, mpsc},
};

use super::{PAUSE_AFTER_FAILED_START, Supervisor, worker::WorkerProcess};
use crate::{
    frame::{self, FrameReader},
    pool::FromWorker,
    session::{End, Session},
};

/// For each machine. Past this, which only handlers that block can cause, a turn gets a worker to itself.
const WORKERS_MAX: usize = 8;
/// While there is a core to spare, another worker starts once each has so many turns.
const TURNS_WANTED_MAX: usize = 256;
const FRAMES_WAITING_MAX: usize = 64;
/// A worker that has not confirmed the end of a turn in this time gets no new turns. It is ended as
/// soon as it has no others.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// After this long it is ended with all its turns.
const STUCK_TIME_MAX: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(250);
const WRITE_BATCH: usize = 256;

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

#[derive(Default)]
pub(super) struct SharedWorkers {
    fleet: Mutex<Fleet>,
    /// Notified when a worker has started, or has failed to.
    started: Notify,
}

#[derive(Default)]
struct Fleet {
    workers: Vec<Arc<SharedWorker>>,
    is_starting: bool,
    failed_at: Option<Instant>,
    is_retired: bool,
}

struct SharedWorker {
    /// Bounded by its turns, each of which has a limited number of operations under way.
    to_worker: mpsc::UnboundedSender<Vec<u8>>,
    turns: Mutex<Turns>,
}

#[derive(Default)]
struct Turns {
    /// By request.
    live: HashMap<String, mpsc::Sender<FromWorker>>,
    /// The turns that the host has ended, and when, until the worker confirms that.
    cancelled: HashMap<String, Instant>,
    /// Whether the worker has said that a handler is blocking its event loop.
    is_blocked: bool,
    is_stuck: bool,
    is_dismissed: bool,
}

/// One turn's place in a shared worker. Dropping it before the worker has answered cancels the turn.
pub(crate) struct SharedTurn {
    worker: Arc<SharedWorker>,
    request_id: String,
}

impl Supervisor {
    /// Gives a request to a shared worker, starting one if need be. `None` if its endpoint cannot share
    /// one, or none is to be had.
    pub(crate) async fn join_shared(
        self: &Arc<Self>,
        label: &str,
        request_id: &str,
    ) -> Option<(SharedTurn, mpsc::Receiver<FromWorker>)> {
        while self.shares.contains(label) {
            let started = self.shared.started.notified();
            let remote = self.starter.remote_capacity();
            let machines = remote.machines.max(1);
            {
                let mut fleet = self.shared.fleet.lock();
                let free = Vec::from_iter(
                    fleet.workers.iter().filter_map(|worker| Some((worker.load()?, worker))),
                );
                let best = free
                    .iter()
                    .min_by_key(|(load, _)| *load)
                    .map(|(load, worker)| (*load, Arc::clone(worker)));
                let wants_more = best.as_ref().is_none_or(|(load, _)| {
                    (*load > 0 && free.len() < machines)
                        || (*load >= TURNS_WANTED_MAX && free.len() < machines * *CORES)
                });
                // One that is dismissed may have turns for long, and must not keep its successor out.
                let staying = fleet.workers.iter().filter(|it| !it.turns.lock().is_dismissed);
                let may_start = staying.count()
                    < (machines * WORKERS_MAX).min(self.workers_max(remote))
                    && fleet
                        .failed_at
                        .is_none_or(|failed| failed.elapsed() >= PAUSE_AFTER_FAILED_START);
                if wants_more && may_start && !std::mem::replace(&mut fleet.is_starting, true) {
                    self.runtime.spawn(Arc::clone(self).add_shared());
                }
                if let Some((_, worker)) = best {
                    let (from_worker, frames) = mpsc::channel(FRAMES_WAITING_MAX);
                    worker.turns.lock().live.insert(request_id.to_owned(), from_worker);
                    return Some((
                        SharedTurn { worker, request_id: request_id.to_owned() },
                        frames,
                    ));
                } else if !fleet.is_starting {
                    break;
                }
            }
            started.await;
        }
        None
    }

    /// Lets each shared worker go as soon as it has no turns.
    pub(crate) fn retire_shared(&self) {
        self.shared.fleet.lock().is_retired = true;
    }

    async fn add_shared(self: Arc<Self>) {
        match self.start_worker().await {
            Ok((process, session)) => self.share(process, session),
            Err(cause) => {
                self.report_failed_start(&cause);
                self.shared.fleet.lock().failed_at = Some(Instant::now());
            }
        }
        self.shared.fleet.lock().is_starting = false;
        self.shared.started.notify_waiters();
    }

    /// Makes a worker that has just started a shared one.
    pub(super) fn share(self: &Arc<Self>, process: WorkerProcess, session: Session) {
        let (to_worker, frames) = mpsc::unbounded_channel();
        let worker = Arc::new(SharedWorker { to_worker, turns: Mutex::default() });
        self.shared.fleet.lock().workers.push(Arc::clone(&worker));
        let this = Arc::clone(self);
        self.runtime.spawn(async move {
            let mut framed = session.framed;
            let dismiss = async {
                process.dismissed().await;
                // Under this lock, since a turn chooses its worker and joins it under that.
                let turns = {
                    let _fleet = this.shared.fleet.lock();
                    let mut turns = worker.turns.lock();
                    turns.is_dismissed = true;
                    Vec::from_iter(turns.live.values().cloned())
                };
                for turn in turns {
                    let _ = turn.send(FromWorker::Dismissed).await;
                }
                std::future::pending().await
            };
            let end = tokio::select! {
                never = dismiss => never,
                Err(cause) = worker.read(&mut framed.reader) => End::Lost(cause),
                Err(cause) = write(&mut framed.writer, frames) => End::Lost(cause),
                end = this.watch(&worker) => end,
            };
            this.shared.fleet.lock().workers.retain(|other| !Arc::ptr_eq(other, &worker));
            let cause = match &end {
                End::Lost(cause) => cause.to_string(),
                End::Overran | End::Unneeded => {
                    "another handler blocked it for too long".to_owned()
                }
            };
            // A turn whose channel is full learns of the loss from its closing.
            worker
                .turns
                .lock()
                .live
                .drain()
                .for_each(|(_, turn)| _ = turn.try_send(FromWorker::Lost(cause.clone())));
            match end {
                End::Unneeded => {}
                End::Overran => process.show_where_it_is().await,
                End::Lost(cause) => process.report_loss(&cause).await,
            }
        });
    }

    /// Returns once a worker is stuck or unneeded.
    async fn watch(&self, worker: &Arc<SharedWorker>) -> End {
        let mut idle_since = Instant::now();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let mut fleet = self.shared.fleet.lock();
            let mut turns = worker.turns.lock();
            let stuck_for = turns.cancelled.values().min().map_or(Duration::ZERO, Instant::elapsed);
            turns.is_stuck = stuck_for >= STUCK_AFTER;
            let is_spare = fleet.is_retired
                || turns.is_dismissed
                || (fleet.workers.len() > self.kept && idle_since.elapsed() >= self.idle_max);
            if stuck_for >= STUCK_TIME_MAX || (turns.is_stuck && turns.live.is_empty()) {
                return End::Overran;
            } else if !turns.live.is_empty() || !turns.cancelled.is_empty() {
                idle_since = Instant::now();
            } else if is_spare {
                // Under the same lock as the look at its turns, so that it is given no other.
                fleet.workers.retain(|other| !Arc::ptr_eq(other, worker));
                return End::Unneeded;
            }
        }
    }
}

impl SharedWorker {
    /// How many turns it has. `None` if it is to get no more for now.
    fn load(&self) -> Option<usize> {
        let turns = self.turns.lock();
        (!turns.is_blocked && !turns.is_stuck && !turns.is_dismissed).then(|| turns.live.len())
    }

    /// Hands each frame to its turn.
    async fn read(&self, reader: &mut FrameReader) -> io::Result<()> {
        loop {
            let frame = reader.receive().await?;
            let turn = {
                let mut turns = self.turns.lock();
                let request_id = frame["request_id"].as_str().unwrap_or_default();
                match frame["type"].as_str() {
                    Some(state @ ("blocked" | "unblocked")) => {
                        turns.is_blocked = state == "blocked";
                        None
                    }
                    Some("cancelled") => turns.cancelled.remove(request_id).and(None),
                    Some("response" | "error") => turns.live.remove(request_id),
                    _ => turns.live.get(request_id).cloned(),
                }
            };
            if let Some(turn) = turn {
                // The turn may have ended just now.
                let _ = turn.send(FromWorker::Frame(frame)).await;
            }
        }
    }
}

/// Writes all the frames that are waiting at once.
async fn write(
    writer: &mut OwnedWriteHalf,
    mut frames: mpsc::UnboundedReceiver<Vec<u8>>,
) -> io::Result<()> {
    let mut batch = Vec::new();
    while frames.recv_many(&mut batch, WRITE_BATCH).await > 0 {
        let bytes = batch.concat();
        batch.clear();
        writer.write_all(&bytes).await?;
    }
    Ok(())
}

impl SharedTurn {
    pub(crate) fn send(&self, frame: Vec<u8>) {
        // If the worker is gone, the turn hears of that from its own channel.
        let _ = self.worker.to_worker.send(frame);
    }
}

impl Drop for SharedTurn {
    fn drop(&mut self) {
        let mut turns = self.worker.turns.lock();
        if turns.live.remove(&self.request_id).is_some() {
            turns.cancelled.insert(self.request_id.clone(), Instant::now());
            self.send(
                frame::encode(&json!({"type": "cancel", "request_id": self.request_id}))
                    .unwrap_or_default(),
            );
        }
    }
}
