//! Counts the replies that leave the host, and how long each took to become durable.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use serde_json::{Value, json};

/// Each bucket ends at twice the one before: from 128 microseconds to over a minute.
const BUCKETS: usize = 20;
const FIRST_BOUND_MICROS: u64 = 128;

/// Totals since the start. Whoever wants a rate takes the difference of two readings.
#[derive(Default)]
pub(crate) struct Meter {
    latencies: [AtomicU64; BUCKETS],
    refusals: AtomicU64,
    failures: AtomicU64,
}

impl Meter {
    pub(crate) fn note(&self, status: u16, latency: Duration) {
        let doublings = (latency.as_micros() / u128::from(FIRST_BOUND_MICROS)).checked_ilog2();
        self.latencies[doublings.map_or(0, |doublings| doublings as usize + 1).min(BUCKETS - 1)]
            .fetch_add(1, Relaxed);
        if !agtp_wire::is_success(status) {
            if status >= 500 { &self.failures } else { &self.refusals }.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn reading(&self) -> Value {
        let buckets = self.latencies.iter().enumerate();
        let buckets = buckets.map(|(number, count)| json!({"under_micros": FIRST_BOUND_MICROS << number, "count": count.load(Relaxed)}));
        json!({"latencies": buckets.collect::<Value>(), "refusals": self.refusals.load(Relaxed), "failures": self.failures.load(Relaxed)})
    }
}
