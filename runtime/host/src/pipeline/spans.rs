//! A set of seconds, kept as a few ranges.

use serde::{Deserialize, Serialize};

/// Seconds this close together share a range.
const GAP_SECONDS_MAX: i64 = 3;
/// With gaps that wide, this many ranges cover more than the signature window before and after now.
const SPANS_MAX: usize = 256;

/// The first and last second of each range, in order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Spans(Vec<(i64, i64)>);

impl Spans {
    /// The seconds from `first` to `last`.
    pub(crate) fn of(first: i64, last: i64) -> Self {
        Self(vec![(first, last)])
    }

    pub(crate) fn contains(&self, second: i64) -> bool {
        let place = self.0.partition_point(|(_, last)| *last < second);
        self.0.get(place).is_some_and(|(first, _)| *first <= second)
    }

    /// Removes a second, if no later one is held.
    pub(crate) fn remove_last(&mut self, second: i64) {
        if let Some((first, _)) = self.0.pop_if(|(_, last)| *last == second) {
            self.0.extend((first < second).then_some((first, second - 1)));
        }
    }

    /// Adds a second. If that makes too many ranges, the one farthest from `now` is dropped.
    pub(crate) fn add(&mut self, second: i64, now: i64) {
        let mut first = second;
        let mut last = second;
        let start = self.0.partition_point(|span| span.1 + GAP_SECONDS_MAX < first);
        let end = self.0.partition_point(|span| span.0 - GAP_SECONDS_MAX <= last);
        for span in self.0.drain(start..end) {
            first = first.min(span.0);
            last = last.max(span.1);
        }
        self.0.insert(start, (first, last));
        if let [(_, oldest), .., (newest, _)] = self.0[..]
            && self.0.len() > SPANS_MAX
        {
            self.0.remove(if now - oldest >= newest - now { 0 } else { SPANS_MAX });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_far_ahead_covers_nothing_between_and_crowds_nothing_out() {
        let mut spans = Spans::default();
        (0..1000).for_each(|step| spans.add(1_000_000 + step * 10, 1_010_000));
        [100, 102, 110].into_iter().for_each(|second| spans.add(second, second));
        let held = Vec::from_iter((0..200).filter(|second| spans.contains(*second)));
        assert_eq!((held, spans.0.len()), (vec![100, 101, 102, 110], SPANS_MAX));
    }
}
