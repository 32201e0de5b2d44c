//! `/metrics`, in Prometheus's text format. Only tenants and witnesses add series, and each adds few.

use std::sync::atomic::Ordering::Relaxed;

use agtp_core::{directory::Mark, failures::internal};
use agtp_features::audit::WitnessStanding;
use agtp_model::Failure;
use prometheus::{
    TextEncoder,
    proto::{Bucket, Histogram, Metric, MetricFamily, MetricType},
};

use super::{Admin, tenant_metrics};
use crate::{
    cluster::cluster_metrics,
    families::{counted, counter, family, gauge, gauged, labelled, summary},
};

pub(crate) const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const COUNTED_MAX: usize = 1000;

pub(crate) fn render(admin: &Admin) -> Result<String, Failure> {
    let meter = admin.node.meter();
    let (open, turned_away) = admin.connections.counts();
    let (waiting, longest) = admin.pipeline.agents().queue_depths();
    let parked = admin.shard.directory().names(Some(Mark::Parked), None).take(COUNTED_MAX).count();
    let store = admin.shard.statistics();
    let (open_runs, blocked_runs) = agtp_features::runs::count_runs(admin.shard.rows())?;
    let mut families = vec![
        responses(admin),
        latencies(admin),
        counter(
            "unanswered_total",
            "Requests closed with no reply, past a limit's allowance of refusals.",
            meter.unanswered.load(Relaxed),
        ),
        gauge("connections", "Open connections.", open as f64),
        counter(
            "connections_turned_away_total",
            "Connections refused or closed to make room.",
            turned_away,
        ),
        gauge(
            "awake_agents",
            "Agents that have an actor.",
            admin.pipeline.agents().awake_count() as f64,
        ),
        gauge(
            "waiting_requests",
            "Requests that are with an agent, waiting or running.",
            waiting as f64,
        ),
        gauge("waiting_requests_max", "The most that are with any one agent.", longest as f64),
        counter(
            "agent_restarts_total",
            "Crashes, after each of which an agent went on from its committed state.",
            meter.crashes.load(Relaxed),
        ),
        counter(
            "drifted_outputs_total",
            "Answers of upstreams that broke their schema, and were passed on.",
            meter.drifted_outputs.load(Relaxed),
        ),
        gauge(
            "parked_agents",
            "Agents that crashed too often to be run, up to 1000.",
            parked as f64,
        ),
        summary("commit_batches", "Batches per sync.", store.batches as f64, store.syncs),
        summary(
            "sync_seconds",
            "Time to write and sync a group of batches.",
            store.sync_time.as_secs_f64(),
            store.syncs,
        ),
        gauge(
            "held_reminders",
            "Reminders that wait for their endpoint or for the operator, up to 1000.",
            admin.reminders.held_count(COUNTED_MAX) as f64,
        ),
        gauge("open_runs", "Runs that have not ended.", open_runs as f64),
        gauge(
            "blocked_runs",
            "Runs that wait for an operator to resume or cancel them.",
            blocked_runs as f64,
        ),
        gauge("log_entries", "Durable records and events.", admin.shard.log().size() as f64),
        gauge(
            "log_unindexed_entries",
            "Old entries that the search index still lacks. Searches are slower meanwhile.",
            store.unindexed_entries as f64,
        ),
        gauge(
            "disk_free_bytes",
            "Free space on the store's filesystem.",
            admin.node.disk().free_bytes() as f64,
        ),
        gauge(
            "disk_low",
            "1 while new work is refused for lack of space.",
            admin.node.disk().is_low().into(),
        ),
        gauge(
            "compaction_lacks_room",
            "1 while a compaction is due and waits for free space, so erased bytes may remain.",
            store.lacks_room_to_compact.into(),
        ),
    ];
    families.extend(witnesses(admin));
    families.extend(admin.cluster.iter().flat_map(|standing| cluster_metrics(&standing.borrow())));
    families.extend(tenant_metrics::families(admin)?);
    // The encoder refuses a family with no samples, as that of responses is at first.
    families.retain(|family| !family.get_metric().is_empty());
    TextEncoder::new().encode_to_string(&families).map_err(internal)
}

fn responses(admin: &Admin) -> MetricFamily {
    let metrics =
        admin.node.meter().statuses().map(|(status, count)| {
            labelled(counted(count as f64), &[("status", &status.to_string())])
        });
    family(
        "responses_total",
        "Responses that left the host.",
        MetricType::COUNTER,
        metrics.collect(),
    )
}

fn witnesses(admin: &Admin) -> [MetricFamily; 3] {
    let standings = admin.witnesses.standings();
    let by_witness = |name, help, kind, read: fn(&WitnessStanding) -> Metric| {
        let each =
            standings.iter().map(|(key, own)| labelled(read(own), &[("witness", key.name())]));
        family(name, help, kind, each.collect())
    };
    [
        by_witness(
            "witness_failing",
            "1 while a witness cannot be reached, or refuses to cosign.",
            MetricType::GAUGE,
            |own| gauged(own.fault.is_some().into()),
        ),
        by_witness(
            "witness_failures_total",
            "Checkpoints that a witness was sent, and did not cosign.",
            MetricType::COUNTER,
            |own| counted(own.failures as f64),
        ),
        by_witness(
            "witness_cosigned_entries",
            "The size of the last checkpoint that a witness has cosigned since the host started.",
            MetricType::GAUGE,
            |own| gauged(own.size as f64),
        ),
    ]
}

fn latencies(admin: &Admin) -> MetricFamily {
    let mut so_far = 0;
    let [bounded @ .., _] = admin.node.meter().latencies().map(|(micros, count)| {
        so_far += count;
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(micros as f64 / 1e6);
        bucket.set_cumulative_count(so_far);
        bucket
    });
    let mut histogram = Histogram::default();
    // The last bucket has no bound. The encoder writes it from the count.
    histogram.set_bucket(bounded.into());
    histogram.set_sample_count(so_far);
    histogram.set_sample_sum(admin.node.meter().latency_micros.load(Relaxed) as f64 / 1e6);
    let mut metric = Metric::default();
    metric.set_histogram(histogram);
    let help = "From a request's last byte until its response was durable.";
    family("response_seconds", help, MetricType::HISTOGRAM, vec![metric])
}
