//! A host's log on standard error, and its spans over OTLP. Neither can hold a request up.

use std::env;

use clap::ValueEnum;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::{Level, level_filters::LevelFilter};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    Layer,
    filter::{Targets, filter_fn},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::stop::Stop;

/// Past this, log lines are dropped: a stalled reader of the log must not stall the host.
const LOG_LINES_WAITING_MAX: usize = 4096;
const LAST_EXPORT: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    /// One object to a line
    Json,
}

/// Dropping it sends what is waiting.
pub(crate) struct Telemetry {
    spans: Option<SdkTracerProvider>,
    _writers: Vec<WorkerGuard>,
}

impl Telemetry {
    pub(crate) fn start(level: LevelFilter, format: LogFormat) -> Result<Self, Stop> {
        Self::start_with(level, format, false)
    }

    /// The usual log, and a line for each request on standard output.
    pub(crate) fn for_development() -> Result<Self, Stop> {
        Self::start_with(LevelFilter::INFO, LogFormat::Text, true)
    }

    fn start_with(
        level: LevelFilter,
        format: LogFormat,
        shows_requests: bool,
    ) -> Result<Self, Stop> {
        let lossy = || NonBlockingBuilder::default().buffered_lines_limit(LOG_LINES_WAITING_MAX);
        let (writer, guard) = lossy().finish(std::io::stderr());
        let mut _writers = vec![guard];
        let requests = shows_requests.then(|| {
            let (writer, guard) = lossy().finish(std::io::stdout());
            _writers.push(guard);
            let lines = fmt::layer()
                .with_writer(writer)
                .with_target(false)
                .with_level(false)
                .without_time();
            lines.with_filter(Targets::new().with_target(agtp_server::REQUEST_LOG, Level::DEBUG))
        });
        let log = fmt::layer().with_writer(writer).with_target(false);
        let log = match format {
            LogFormat::Text => log.boxed(),
            LogFormat::Json => log.json().flatten_event(true).boxed(),
        };
        // At debug level, other crates' lines can hold headers and messages.
        let theirs = ["hyper", "hyper_util", "quinn", "quinn_proto", "reqwest", "rmcp", "sled"]
            .map(|name| (name, level.min(LevelFilter::ERROR)));
        let log = log.with_filter(
            Targets::new().with_default(level.min(LevelFilter::DEBUG)).with_targets(theirs),
        );
        let spans = is_exporting().then(exporter).transpose()?;
        let export = spans.as_ref().map(|spans| {
            let layer = tracing_opentelemetry::layer().with_tracer(spans.tracer("agtp-host"));
            let layer = layer
                .with_location(false)
                .with_threads(false)
                .with_tracked_inactivity(false)
                .with_target(false);
            layer.with_filter(filter_fn(|about| {
                about.is_span()
                    && (about.target().starts_with("agtp_") && *about.level() == Level::TRACE)
            }))
        });
        // A program that embeds us may have set up a subscriber of its own.
        let _ = tracing_subscriber::registry().with(log).with(requests).with(export).try_init();
        Ok(Self { spans, _writers })
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        // A collector that is down has been logged already.
        let _ = self.spans.as_ref().map(|spans| spans.shutdown_with_timeout(LAST_EXPORT));
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

fn is_exporting() -> bool {
    let has_endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        .or(variable("OTEL_EXPORTER_OTLP_ENDPOINT"))
        .is_some();
    let is_chosen = variable("OTEL_TRACES_EXPORTER")
        .map_or(has_endpoint, |names| names.split(',').any(|name| name.trim() == "otlp"));
    is_chosen && variable("OTEL_SDK_DISABLED").is_none_or(|disabled| disabled != "true")
}

/// The SDK reads the other `OTEL_` variables itself. It sends from a thread of its own, and drops
/// spans when its queue is full.
fn exporter() -> Result<SdkTracerProvider, Stop> {
    let protocol =
        variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or(variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
    if protocol.is_some_and(|protocol| protocol != "http/protobuf") {
        return Err(Stop::Usage("spans are sent only as http/protobuf; set OTEL_EXPORTER_OTLP_PROTOCOL to that, with the collector's port 4318".to_owned()));
    }
    let exporter = SpanExporter::builder().with_http().build();
    let exporter = exporter.map_err(|cause| {
        Stop::Usage(format!("spans cannot be exported ({cause}); check the OTEL_ variables"))
    })?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    let resource = if is_named {
        Resource::builder()
    } else {
        Resource::builder().with_service_name("agtp-host")
    };
    Ok(SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build())
}
