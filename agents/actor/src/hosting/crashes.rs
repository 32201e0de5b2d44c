//! The budget for crashes: back off, and then give up.

use std::time::{Duration, Instant};

/// A crash this long after the last one is a first one again.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(5);

/// Counts crashes that have no success between them.
#[derive(Default)]
pub(super) struct Crashes {
    in_a_row: u32,
    last: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Response {
    GoOn,
    Pause(Duration),
    Park,
}

impl Crashes {
    pub(super) fn forgive(&mut self) {
        self.in_a_row = 0;
    }

    pub(super) fn note(&mut self, now: Instant, allowed: u32) -> Response {
        if self.last.replace(now).is_some_and(|last| now - last > FORGOTTEN_AFTER) {
            self.forgive();
        }
        self.in_a_row += 1;
        match self.in_a_row {
            count if count >= allowed => {
                self.forgive();
                Response::Park
            }
            1 => Response::GoOn,
            count => Response::Pause(
                FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(count - 2)).min(PAUSE_MAX),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_until_the_agent_is_parked() {
        let mut crashes = Crashes::default();
        let start = Instant::now();
        let pause = |millis| Response::Pause(Duration::from_millis(millis));
        let responses = [0, 40, 41, 42, 43, 44]
            .map(|second| crashes.note(start + Duration::from_secs(second), 5));
        assert_eq!(
            responses,
            [Response::GoOn, Response::GoOn, pause(50), pause(100), pause(200), Response::Park]
        );
    }
}
