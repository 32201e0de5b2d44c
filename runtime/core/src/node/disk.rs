//! Stops new work before the store's disk is full, and lets it go on once there is room.
//!
//! Even a refusal writes a record. So a reserve file is deleted when the disk runs low, to make room
//! for those records.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use agtp_agent::hosting::Clock;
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

/// Watches the free space under the store.
pub struct Disk {
    folder: PathBuf,
    floor: u64,
    clock: Clock,
    reading: Mutex<Measurement>,
}

/// Who sent a request. This decides how it is treated while the disk is nearly full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SenderClass {
    /// It has proven nothing.
    Stranger,
    /// An agent that has proven who it is.
    Proven,
    /// A registrar that the host trusts, other than its own.
    OtherRegistrar,
    /// The host's own registrar.
    OwnRegistrar,
}

struct Measurement {
    at: Instant,
    free: u64,
    is_low: bool,
    refusals_left: [u32; 2],
}

impl Measurement {
    fn can_answer(&self) -> bool {
        !self.is_low || self.free >= BYTES_TO_ANSWER
    }
}

fn is_enough_to_go_on(free: u64, floor: u64) -> bool {
    free >= floor.saturating_add(RESERVE_BYTES)
}

fn refusal() -> Failure {
    let explanation = "this host's disk is nearly full, so it takes no new work and nothing was done; it goes on once its operator has made room";
    Failure::new(503, "disk-full", explanation).retry_after(30)
}

impl Disk {
    /// Opening the store writes too.
    pub fn make_room_to_open(folder: &Path, floor: u64) {
        if agtp_storage::free_bytes(folder).is_some_and(|free| free < floor) {
            Self::give_up_reserve(folder);
        }
    }

    /// Whether a host that started now would take new work.
    pub fn has_room_to_start(folder: &Path, floor: u64) -> bool {
        agtp_storage::free_bytes(folder).is_none_or(|free| is_enough_to_go_on(free, floor))
    }

    fn give_up_reserve(folder: &Path) {
        // There may be none.
        let _ = fs::remove_file(folder.join(RESERVE_FILE));
    }

    pub(crate) fn new(folder: PathBuf, floor: u64, clock: Clock) -> Self {
        let reading =
            Measurement { at: clock.instant(), free: 0, is_low: true, refusals_left: REFUSALS_MAX };
        let disk = Self { folder, floor, clock, reading: Mutex::new(reading) };
        disk.measure(&mut disk.reading.lock());
        disk.report_if(disk.is_low(), &disk.reading.lock());
        disk
    }

    /// Whether there is too little space to take new work.
    pub fn is_low(&self) -> bool {
        self.read().is_low
    }

    /// The free space when it was last measured.
    pub fn free_bytes(&self) -> u64 {
        self.read().free
    }

    /// Waits while the disk is nearly full. Work that the host begins by itself calls this first.
    pub async fn wait_for_room(&self) {
        while self.is_low() {
            self.clock.sleep(PAUSE).await;
        }
    }

    /// Lets a request on, refuses it, or with `None` has its connection closed. A registrar can
    /// still revoke, erase and back up.
    pub fn check(&self, sender: SenderClass) -> Option<Result<(), Failure>> {
        let mut reading = self.read();
        if !reading.can_answer() {
            return None;
        } else if !reading.is_low || sender == SenderClass::OwnRegistrar {
            return Some(Ok(()));
        }
        let left = &mut reading.refusals_left[usize::from(sender != SenderClass::Stranger)];
        *left = left.checked_sub(1)?;
        if sender == SenderClass::OtherRegistrar {
            return Some(Ok(()));
        }
        Some(Err(refusal()))
    }

    /// For what a request writes before [`check`](Self::check). It gives up the reserve if need be.
    pub fn check_early(&self) -> Result<(), Failure> {
        self.read().can_answer().then_some(()).ok_or_else(refusal)
    }

    fn read(&self) -> MutexGuard<'_, Measurement> {
        let mut reading = self.reading.lock();
        if self.clock.instant().saturating_duration_since(reading.at) > READING_AGE_MAX {
            let was_low = reading.is_low;
            self.measure(&mut reading);
            self.report_if(reading.is_low != was_low, &reading);
        }
        reading
    }

    fn measure(&self, reading: &mut Measurement) {
        let free = || agtp_storage::free_bytes(&self.folder).unwrap_or(u64::MAX);
        reading.at = self.clock.instant();
        reading.free = free();
        if !reading.is_low && reading.free < self.floor {
            Self::give_up_reserve(&self.folder);
            reading.is_low = true;
            reading.free = free();
            reading.refusals_left = REFUSALS_MAX;
        } else if reading.is_low && is_enough_to_go_on(reading.free, self.floor) {
            // A filesystem that cannot set space aside does without.
            let _ = File::create(self.folder.join(RESERVE_FILE))
                .map(|file| fallocate(file, FallocateFlags::empty(), 0, RESERVE_BYTES));
            reading.is_low = false;
        }
    }

    fn report_if(&self, is_news: bool, Measurement { free, is_low, .. }: &Measurement) {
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
