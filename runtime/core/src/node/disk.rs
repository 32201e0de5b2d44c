//! Stops new work before the store's disk is full, and lets it go on once there is room.
//!
//! A refusal has a record too. So a file holds some space back, and is given up for those.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use agtp_model::Failure;
use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{FallocateFlags, fallocate};

const RESERVE_FILE: &str = "reserve";
const RESERVE_BYTES: u64 = 16 * 1024 * 1024;
/// Under this nothing is answered, since the store's files grow in steps.
const BYTES_TO_ANSWER: u64 = 6 * 1024 * 1024;
/// For strangers and for proven callers, each time that the disk runs low.
const REFUSALS_MAX: [u32; 2] = [1000, 9000];
const READING_AGE_MAX: Duration = Duration::from_millis(2);
const PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Disk {
    folder: PathBuf,
    floor: u64,
    reading: Mutex<Reading>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sender {
    Stranger,
    Proven,
    OtherRegistrar,
    OwnRegistrar,
}

struct Reading {
    at: Instant,
    free: u64,
    is_low: bool,
    refusals_left: [u32; 2],
}

impl Reading {
    fn can_answer(&self) -> bool {
        !self.is_low || self.free >= BYTES_TO_ANSWER
    }
}

fn refusal() -> Failure {
    let explanation = "this host's disk is nearly full, so it takes no new work and nothing was done; it goes on once its operator has made room";
    Failure::new(503, "disk-full", explanation).retry_after(30)
}

impl Disk {
    /// Opening the store writes too.
    pub(crate) fn make_room_to_open(folder: &Path, floor: u64) {
        if agtp_storage::free_bytes(folder).is_some_and(|free| free < floor) {
            Self::give_up_reserve(folder);
        }
    }

    fn give_up_reserve(folder: &Path) {
        // There may be none.
        let _ = fs::remove_file(folder.join(RESERVE_FILE));
    }

    pub(crate) fn new(folder: PathBuf, floor: u64) -> Self {
        let reading =
            Reading { at: Instant::now(), free: 0, is_low: true, refusals_left: REFUSALS_MAX };
        let disk = Self { folder, floor, reading: Mutex::new(reading) };
        disk.measure(&mut disk.reading.lock());
        disk.report_if(disk.is_low(), &disk.reading.lock());
        disk
    }

    pub(crate) fn is_low(&self) -> bool {
        self.read().is_low
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        self.read().free
    }

    /// For work that the host begins by itself.
    pub(crate) async fn room(&self) {
        while self.is_low() {
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Lets a request on, refuses it, or with `None` has its connection closed. A registrar can
    /// still revoke, erase and back up.
    pub(crate) fn check(&self, sender: Sender) -> Option<Result<(), Failure>> {
        let mut reading = self.read();
        if !reading.can_answer() {
            return None;
        } else if !reading.is_low || sender == Sender::OwnRegistrar {
            return Some(Ok(()));
        }
        let left = &mut reading.refusals_left[usize::from(sender != Sender::Stranger)];
        *left = left.checked_sub(1)?;
        if sender == Sender::OtherRegistrar {
            return Some(Ok(()));
        }
        Some(Err(refusal()))
    }

    /// For what a request writes before [`check`](Self::check). It gives up the reserve if need be.
    pub(crate) fn check_early(&self) -> Result<(), Failure> {
        self.read().can_answer().then_some(()).ok_or_else(refusal)
    }

    fn read(&self) -> MutexGuard<'_, Reading> {
        let mut reading = self.reading.lock();
        if reading.at.elapsed() > READING_AGE_MAX {
            let was_low = reading.is_low;
            self.measure(&mut reading);
            self.report_if(reading.is_low != was_low, &reading);
        }
        reading
    }

    fn measure(&self, reading: &mut Reading) {
        let free = || agtp_storage::free_bytes(&self.folder).unwrap_or(u64::MAX);
        (reading.at, reading.free) = (Instant::now(), free());
        if !reading.is_low && reading.free < self.floor {
            Self::give_up_reserve(&self.folder);
            (reading.is_low, reading.free, reading.refusals_left) = (true, free(), REFUSALS_MAX);
        } else if reading.is_low && reading.free >= self.floor.saturating_add(RESERVE_BYTES) {
            // A filesystem that cannot set space aside does without.
            let _ = File::create(self.folder.join(RESERVE_FILE))
                .map(|file| fallocate(file, FallocateFlags::empty(), 0, RESERVE_BYTES));
            reading.is_low = false;
        }
    }

    fn report_if(&self, is_news: bool, Reading { free, is_low, .. }: &Reading) {
        match (is_news, is_low) {
            (true, true) => tracing::error!(
                free,
                needed = self.floor.saturating_add(RESERVE_BYTES),
                "the disk is nearly full, so new work is refused"
            ),
            (true, false) => tracing::info!(free, "the disk has room again"),
            (false, _) => {}
        }
    }
}
