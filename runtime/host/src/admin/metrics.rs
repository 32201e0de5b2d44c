//! `/metrics`, in Prometheus's text format. No label comes from a request, so the series are few.

use std::{fmt::Display, sync::atomic::Ordering::Relaxed};

use crate::{directory::Mark, host::Host};

pub(super) const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const PARKED_COUNTED_MAX: usize = 1000;

#[derive(Default)]
struct Page(String);

impl Page {
    /// Each sample comes with what follows the family's name.
    fn family<T: Display>(
        &mut self,
        (name, kind, help): (&str, &str, &str),
        samples: impl IntoIterator<Item = (String, T)>,
    ) {
        self.0 += &format!("# HELP agtp_{name} {help}\n# TYPE agtp_{name} {kind}\n");
        self.0.extend(
            samples.into_iter().map(|(rest, value)| format!("agtp_{name}{rest} {value}\n")),
        );
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family((name, "gauge", help), [(String::new(), value)]);
    }

    fn counter(&mut self, name: &str, help: &str, value: impl Display) {
        self.family((name, "counter", help), [(String::new(), value)]);
    }
}

pub(super) fn render(host: &Host) -> String {
    let (mut page, meter) = (Page::default(), &host.meter);
    let statuses =
        meter.statuses().map(|(status, count)| (format!("{{status=\"{status}\"}}"), count));
    page.family(("responses_total", "counter", "Responses that left the host."), statuses);
    page.family(
        (
            "response_seconds",
            "histogram",
            "From a request's last byte until its response was durable.",
        ),
        latencies(host),
    );
    page.counter(
        "unanswered_total",
        "Requests closed with no reply, past a limit's allowance of refusals.",
        meter.unanswered.load(Relaxed),
    );

    let (open, turned_away) = host.places.counts();
    page.gauge("connections", "Open connections.", open);
    page.counter(
        "connections_turned_away_total",
        "Connections refused or closed to make room.",
        turned_away,
    );

    let (waiting, longest) = host.registry.queue_depths();
    page.gauge("awake_agents", "Agents that have an actor.", host.registry.awake_count());
    page.gauge("waiting_requests", "Requests that are with an agent, waiting or running.", waiting);
    page.gauge("waiting_requests_max", "The most that are with any one agent.", longest);
    page.counter(
        "agent_restarts_total",
        "Crashes, after each of which an agent went on from its committed state.",
        meter.crashes.load(Relaxed),
    );
    let parked = host.store.scan(&Mark::Parked.prefix(), None).take(PARKED_COUNTED_MAX).count();
    page.gauge("parked_agents", "Agents that crashed too often to be run, up to 1000.", parked);

    let store = host.store.statistics();
    let summary = |sum: f64| [("_sum".to_owned(), sum), ("_count".to_owned(), store.syncs as f64)];
    page.family(("commit_batches", "summary", "Batches per sync."), summary(store.batches as f64));
    page.family(
        ("sync_seconds", "summary", "Time to write and sync a group of batches."),
        summary(store.sync_time.as_secs_f64()),
    );
    page.gauge("log_entries", "Durable records and events.", host.store.size());
    page.gauge("disk_free_bytes", "Free space on the store's filesystem.", host.disk.free_bytes());
    page.gauge(
        "disk_low",
        "1 while new work is refused for lack of space.",
        u8::from(host.disk.is_low()),
    );
    page.0
}

fn latencies(host: &Host) -> Vec<(String, f64)> {
    let (buckets, mut so_far) = (host.meter.latencies(), 0);
    let mut samples = Vec::new();
    for (place, (micros, count)) in buckets.into_iter().enumerate() {
        so_far += count;
        let bound = if place + 1 == buckets.len() {
            "+Inf".to_owned()
        } else {
            (micros as f64 / 1e6).to_string()
        };
        samples.push((format!("_bucket{{le=\"{bound}\"}}"), so_far as f64));
    }
    samples.extend([
        ("_sum".to_owned(), host.meter.latency_micros.load(Relaxed) as f64 / 1e6),
        ("_count".to_owned(), so_far as f64),
    ]);
    samples
}
