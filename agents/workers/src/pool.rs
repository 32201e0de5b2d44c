//! Matches requests with free workers.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::seats::{Seat, Seats};

/// The labels of the endpoints that a worker has.
pub(crate) type Serves = Arc<BTreeSet<String>>;

/// What a turn hears of its worker.
pub(crate) enum FromWorker {
    Frame(Value),
    /// It is to end as soon as it has no turn.
    Dismissed,
    Lost(String),
}

/// One request, as the worker's side sees it.
pub(crate) struct Job {
    pub(crate) label: String,
    pub(crate) seat: Option<Seat>,
    /// Told when a worker takes the job.
    pub(crate) taken: Option<oneshot::Sender<()>>,
    /// Encoded frames for the worker: the request, and then the results of its operations.
    pub(crate) to_worker: mpsc::Receiver<Vec<u8>>,
    pub(crate) from_worker: mpsc::Sender<FromWorker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Worker {
    /// The host starts these as they are needed.
    Supervised,
    Module,
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<Queues>);

#[derive(Default)]
struct Queues {
    /// The last to become free is used first, so that spare workers stay idle and are let go.
    idle: Vec<(Serves, oneshot::Sender<Job>)>,
    /// Bounded by the agents' own queues.
    waiting: VecDeque<Job>,
    /// Shared with the pools of earlier and later setups, so that reloads add no workers.
    seats: Arc<Mutex<Seats>>,
    /// Whether a later setup is in service.
    is_retired: bool,
    /// How many attached modules have each endpoint.
    attached: HashMap<String, usize>,
    is_closed: bool,
}

impl Queues {
    fn match_up(&mut self) {
        self.idle.retain(|(_, worker)| !worker.is_closed());
        self.waiting.retain(|job| !job.from_worker.is_closed());
        let seats = Arc::clone(&self.seats);
        let mut seats = seats.lock();
        let worker_for = |this: &Self, seats: &Seats, job: &Job| {
            this.idle
                .iter()
                .rposition(|(serves, ..)| serves.contains(&job.label))
                .filter(|_| seats.has_room(job.seat))
        };
        while !self.idle.is_empty()
            && let Some((place, worker)) = self
                .waiting
                .iter()
                .enumerate()
                .find_map(|(place, job)| Some((place, worker_for(self, &seats, job)?)))
            && let Some(job) = self.waiting.remove(place)
        {
            let seat = job.seat;
            match self.idle.remove(worker).1.send(job) {
                Ok(()) => seats.take(seat),
                Err(job) => self.waiting.insert(place, job),
            }
        }
        if self.is_retired {
            self.idle.clear();
        }
    }
}

impl Pool {
    pub(crate) fn submit(&self, job: Job) {
        let mut queues = self.0.lock();
        queues.waiting.push_back(job);
        queues.match_up();
    }

    /// A free worker's next job. Each must be followed by [`finish`](Self::finish).
    pub(crate) fn next(&self, serves: &Serves) -> oneshot::Receiver<Job> {
        let (giver, job) = oneshot::channel();
        let mut queues = self.0.lock();
        if !queues.is_closed {
            queues.idle.push((Arc::clone(serves), giver));
        }
        queues.match_up();
        job
    }

    pub(crate) fn share_seats_with(&self, earlier: &Self) {
        let seats = Arc::clone(&earlier.0.lock().seats);
        self.0.lock().seats = seats;
    }

    /// Lets each supervised worker go as soon as no job waits for it.
    pub(crate) fn retire(&self) {
        let mut queues = self.0.lock();
        queues.is_retired = true;
        queues.match_up();
    }

    /// Ends the wait of every idle worker, so that each looks whether it is still wanted.
    pub(crate) fn wake_idle(&self) {
        self.0.lock().idle.clear();
    }

    /// Tells every worker that no job will come.
    pub(crate) fn close(&self) {
        let mut queues = self.0.lock();
        queues.is_closed = true;
        queues.idle.clear();
    }

    pub(crate) fn finish(&self, seat: Option<Seat>) {
        let mut queues = self.0.lock();
        queues.seats.lock().free(seat);
        queues.match_up();
    }

    /// Whether this seat is free, and more than `coming` jobs wait only for want of such a worker.
    pub(crate) fn wants_worker(&self, seat: Seat, serves: &Serves, coming: usize) -> bool {
        let mut queues = self.0.lock();
        if !queues.seats.lock().has_room(Some(seat)) {
            return false;
        }
        // Another setup's pool may have freed the seat.
        queues.match_up();
        let mut seats = queues.seats.lock().clone();
        let mut seated = queues.waiting.iter().filter(|job| {
            let could_run = serves.contains(&job.label)
                && !job.from_worker.is_closed()
                && seats.has_room(job.seat);
            seats.take(job.seat.filter(|_| could_run));
            could_run
        });
        seated.nth(coming).is_some()
    }

    pub(crate) fn count_attached(&self, serves: &Serves, change: isize) {
        let mut queues = self.0.lock();
        for label in serves.iter() {
            let count = queues.attached.entry(label.clone()).or_default();
            *count = count.saturating_add_signed(change);
        }
    }

    pub(crate) fn has_attached(&self, label: &str) -> bool {
        self.0.lock().attached.get(label).is_some_and(|&count| count > 0)
    }
}
