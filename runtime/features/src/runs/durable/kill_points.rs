//! Crashes that a test asks for. The pass is dropped and the run is replayed, as after a real one.

use parking_lot::Mutex;

use crate::runs::Runs;

/// When in an operation's life its run is killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KillMoment {
    /// It has been begun and stored, and its work has not started.
    Before,
    /// Its work is done, and its outcome has not been stored. So a step runs again.
    During,
    /// Its outcome has been stored, and the handler has not heard of it.
    After,
}

#[derive(Default)]
pub(in crate::runs) struct KillPoints(Mutex<Vec<(KillMoment, String)>>);

impl KillPoints {
    /// Whether a run is to be killed now. Each kill happens once.
    pub(super) fn take(&self, moment: KillMoment, begun: &super::journal::Begun) -> bool {
        let mut points = self.0.lock();
        let is_meant = |name: &str| {
            begun.name.as_deref().map_or_else(|| begun.kind.to_string() == name, |own| own == name)
        };
        let place = points.iter().position(|(when, name)| *when == moment && is_meant(name));
        place.map(|place| points.remove(place)).is_some()
    }
}

impl Runs {
    /// Kills the next run that comes to this moment of an operation with this name. It is for tests.
    pub fn kill_at(&self, moment: KillMoment, name: &str) {
        self.kill_points.0.lock().push((moment, name.to_owned()));
    }

    /// How many such kills have yet to happen.
    pub fn kills_pending(&self) -> usize {
        self.kill_points.0.lock().len()
    }
}
