//! The replay: the handler is given the journal's outcomes in their order, and must ask for the same
//! operations as before. If it does not, the run is blocked.

use std::{collections::VecDeque, time::Duration};

use agtp_agent::hosting::{OperationOutcome, VERSION_KEY};
use agtp_model::Timestamp;

use super::Pass;
use crate::runs::{
    chunks::Origin,
    durable::{Event, Halt, journal::Begun, recorder::Seen},
};

/// How long a handler may take to begin an operation that the journal has, while it waits for others.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Replay {
    /// The journal's operations that the handler has not begun yet.
    expected: VecDeque<Begun>,
    /// The outcome that ends the stretch in hand. `None` if that stretch is the journal's last.
    next_end: Option<(u32, OperationOutcome, Timestamp)>,
}

impl Pass<'_> {
    /// Reads the journal up to the next outcome. If it has nothing more to replay, the pass goes live.
    pub(super) fn load_next_stretch(&mut self) -> Result<(), Halt> {
        let mut replay = self.replay.take().unwrap_or_default();
        let mut seen = None::<Seen>;
        while replay.next_end.is_none()
            && let Some(entry) = self.driver.journal.read_next(self.runs.shard.rows())?
        {
            match entry.event {
                Event::Stretch(stretch) => {
                    if self.driver.journal.length == 1 {
                        self.port.shared.lock().now = stretch.now;
                    }
                    seen.get_or_insert_default().append(stretch.seen);
                    replay.expected.extend(stretch.began);
                }
                Event::Ended(number, outcome) => {
                    replay.next_end = Some((number, outcome, entry.at))
                }
                Event::Waiting(_) | Event::Refused => {}
            }
        }
        if seen.is_none() && replay.next_end.is_none() && replay.expected.is_empty() {
            return self.go_live();
        }
        self.port.shared.lock().recorder.begin_stretch(Some(seen.unwrap_or_default()));
        self.replay = Some(replay);
        Ok(())
    }

    /// The journal's own note of an operation that the handler has begun again. `None` if the pass is live.
    pub(super) fn match_with_journal(&mut self, asked: &Begun) -> Result<Option<Begun>, Halt> {
        let Some(replay) = &mut self.replay else { return Ok(None) };
        let number = asked.number;
        Err(Halt::Blocked(match replay.expected.pop_front() {
            Some(stored) if stored.is_same_as(asked) => return Ok(Some(stored)),
            Some(stored) if (stored.kind, &stored.name) == (asked.kind, &asked.name) => {
                format!(
                    "operation {number} is {stored}, and the handler now gives it other input; take what varies, such as the time, from a step"
                )
            }
            Some(stored) => format!(
                "the journal has {stored} as operation {number}, and the handler now asks for {asked}"
            ),
            None => format!(
                "the handler now asks for {asked} as operation {number}, which the journal does not have at this point"
            ),
        }))
    }

    /// The handler has come to the end of a replayed stretch.
    pub(super) fn replay_next(&mut self) -> Result<Option<Duration>, Halt> {
        let Some(replay) = &mut self.replay else { return Ok(None) };
        let is_needed = |begun: &&Begun| {
            replay.next_end.as_ref().is_none_or(|(number, ..)| begun.number <= *number)
        };
        if let Some(missing) = replay.expected.front().filter(is_needed) {
            let waited = self.runs.node.clock().instant() - self.busy_since;
            return PATIENCE.checked_sub(waited).map(Some).ok_or_else(|| {
                Halt::Blocked(format!("the journal has {missing} as operation {}, and the handler no longer asks for it", missing.number))
            });
        }
        let next_end = replay.next_end.take();
        let effects = self.cx.take_effects().map_err(|cause| Halt::Blocked(cause.to_string()))?;
        self.port.shared.lock().recorder.check_replayed(&effects)?;
        match next_end {
            Some((number, outcome, at)) => {
                self.deliver_end(number, outcome, at);
                self.load_next_stretch()?;
            }
            None => self.go_live()?,
        }
        Ok(None)
    }

    /// Refuses a handler that has ended while the journal has more.
    pub(super) fn check_replay_has_ended(&self, deed: &str) -> Result<(), Halt> {
        let Some(replay) = &self.replay else { return Ok(()) };
        Err(Halt::Blocked(match replay.expected.front() {
            Some(next) => format!(
                "the journal has {next} as operation {}, and the handler has now {deed} before it",
                next.number
            ),
            None => format!("the handler has now {deed}, where it waited for an operation before"),
        }))
    }

    fn go_live(&mut self) -> Result<(), Halt> {
        self.replay = None;
        let journal = &self.driver.journal;
        if journal.length > 0 && !self.run.is_an_approval {
            let version =
                self.runs.shard.state_value(self.run.request.agent.state_id, VERSION_KEY)?;
            self.cx.check_version(version.as_deref()).map_err(Halt::Blocked)?;
        }
        self.to_activate.extend(self.open.keys());
        let mut shared = self.port.shared.lock();
        shared.recorder.begin_stretch(None);
        shared.journal = (journal.length, journal.bytes);
        shared.chunks.discard(&self.runs.shard, Origin::Stretch(journal.length))?;
        Ok(())
    }
}
