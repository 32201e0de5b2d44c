//! A host's log on standard error, and its spans over OTLP. Neither can hold a request up.

mod otlp;

use clap::ValueEnum;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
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
        let spans = otlp::is_exporting().then(otlp::exporter).transpose()?;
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
