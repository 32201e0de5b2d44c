//! Counts the replies that leave the host, and how long each took to become durable.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use serde_json::{Value, json};

use super::failing::Failing;

/// Each bucket ends at twice the one before: from 128 microseconds to over a minute.
const BUCKETS: usize = 20;
const FIRST_BOUND_MICROS: u64 = 128;
const STATUSES: usize = 600;

/// Totals since the start. Whoever wants a rate takes the difference of two readings.
pub struct Meter {
    latencies: [AtomicU64; BUCKETS],
    statuses: [AtomicU64; STATUSES],
    pub latency_micros: AtomicU64,
    /// Requests whose connection was closed with no reply and no record.
    pub unanswered: AtomicU64,
    pub crashes: AtomicU64,
    /// Answers of upstreams that broke their schema, and were passed on.
    pub drifted_outputs: AtomicU64,
    /// Where the recent errors were.
    pub failing: Failing,
}

impl Default for Meter {
    fn default() -> Self {
        Self {
            latencies: Default::default(),
            statuses: [const { AtomicU64::new(0) }; STATUSES],
            latency_micros: 0.into(),
            unanswered: 0.into(),
            crashes: 0.into(),
            drifted_outputs: AtomicU64::default(),
            failing: Failing::default(),
        }
    }
}

impl Meter {
    pub fn note(&self, status: u16, latency: Duration) {
        let micros = u64::try_from(latency.as_micros()).unwrap_or(u64::MAX);
        let bucket = (micros / FIRST_BOUND_MICROS)
            .checked_ilog2()
            .map_or(0, |doublings| doublings as usize + 1);
        self.latencies[bucket.min(BUCKETS - 1)].fetch_add(1, Relaxed);
        self.latency_micros.fetch_add(micros, Relaxed);
        self.statuses[usize::from(status).min(STATUSES - 1)].fetch_add(1, Relaxed);
    }

    /// Each bucket's bound in microseconds, and its count. The last takes all that is longer too.
    pub fn latencies(&self) -> [(u64, u64); BUCKETS] {
        std::array::from_fn(|bucket| {
            (FIRST_BOUND_MICROS << bucket, self.latencies[bucket].load(Relaxed))
        })
    }

    /// Those that have been given, with their counts.
    pub fn statuses(&self) -> impl Iterator<Item = (u16, u64)> {
        (0..)
            .zip(&self.statuses)
            .map(|(status, count)| (status, count.load(Relaxed)))
            .filter(|(_, count)| *count > 0)
    }

    /// For the console.
    pub fn reading(&self) -> Value {
        let buckets =
            self.latencies().map(|(bound, count)| json!({"under_micros": bound, "count": count}));
        let sum = |wanted: fn(u16) -> bool| {
            self.statuses()
                .filter(|(status, _)| wanted(*status))
                .map(|(_, count)| count)
                .sum::<u64>()
        };
        let refusals = sum(|status| status < 500 && !agtp_wire::is_success(status));
        json!({"latencies": buckets, "refusals": refusals, "failures": sum(|status| status >= 500)})
    }
}
