//! One span per request, from its first check until its reply may leave.

use agtp_model::{AuditId, Failure};
use agtp_wire::signed::Record;
use opentelemetry::{
    Context,
    trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState},
};
use tracing::{Span, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The `tracing` target of the one line that each record gets.
pub const REQUEST_LOG: &str = "agtp_requests";

/// Opens a request's span below `parent`, and returns the `traceparent` for work below that. With
/// no exporter there is no span, and the parent is passed on as it came.
pub(crate) fn begin_span(
    method: &str,
    parent: Option<&str>,
    is_remote: bool,
) -> (Span, Option<String>) {
    let span = tracing::trace_span!(
        parent: None,
        "request",
        otel.name = method,
        otel.kind = if is_remote { "server" } else { "internal" },
        otel.status_code = Empty,
    );
    let mut context = parent.and_then(parse);
    if !span.is_disabled() {
        // It fails only for a subscriber that exports nothing.
        let _ = context
            .clone()
            .map(|parent| span.set_parent(Context::new().with_remote_span_context(parent)));
        context = Some(span.context().span().span_context().clone())
            .filter(SpanContext::is_valid)
            .or(context);
    }
    let write = |context: SpanContext| {
        format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), context.trace_flags())
    };
    (span, context.map(write))
}

/// The span of one operation of a run. It ends with that operation's record.
pub struct StepSpan {
    pub(super) span: Span,
    /// For the work below it.
    pub traceparent: Option<String>,
}

impl StepSpan {
    /// Opens a span below that of the run's request.
    pub fn begin(name: &str, parent: Option<&str>) -> Self {
        let (span, traceparent) = begin_span(name, parent, false);
        Self { span, traceparent }
    }
}

/// Only what the record has, so no body and no credential.
pub(crate) fn describe_span(span: &Span, record: &Record, audit_id: AuditId) {
    if span.is_disabled() {
        return;
    }
    let texts = [
        ("agtp.audit_id", Some(audit_id.to_string())),
        ("agtp.agent_id", Some(record.agent_id.to_string())),
        ("agtp.caller_agent_id", record.caller_agent_id.map(|id| id.to_string())),
        ("agtp.method", record.method.clone()),
        ("agtp.path", record.path.clone()),
        ("agtp.server_id", Some(record.server_id.clone())),
        ("agtp.task_id", record.task_id.clone()),
        (
            "agtp.run_id",
            record.run_id.clone().or(record.step.as_ref().map(|step| step.run_id.clone())),
        ),
        ("agtp.reminder", record.reminder.as_ref().map(|reminder| reminder.name.clone())),
    ];
    texts
        .into_iter()
        .filter_map(|(name, text)| Some((name, text?)))
        .for_each(|(name, text)| span.set_attribute(name, text));
    span.set_attribute("agtp.status", i64::from(record.status));
    if record.status >= 500 {
        span.record("otel.status_code", "ERROR");
    }
}

pub(crate) fn log_request(record: &Record, failure: Option<&Failure>, audit_id: AuditId) {
    let step = || {
        let step = record.step.as_ref()?;
        Some(format!(
            "  step {}{}",
            step.number,
            step.name.iter().map(|name| format!(" {name:?}")).collect::<String>()
        ))
    };
    tracing::debug!(
        target: REQUEST_LOG,
        "{} {} {}{}{}  {audit_id}",
        record.status,
        record.method.as_deref().unwrap_or("-"),
        record.path.as_deref().unwrap_or("-"),
        step().unwrap_or_default(),
        failure.map(|failure| format!("  {}", failure.reason)).unwrap_or_default(),
    );
}

/// A malformed one begins a new trace, as W3C Trace Context says.
fn parse(traceparent: &str) -> Option<SpanContext> {
    let is_plain = traceparent.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'));
    let [version, trace, span, flags] =
        <[&str; 4]>::try_from(Vec::from_iter(traceparent.splitn(5, '-').take(4))).ok()?;
    if !is_plain || version == "ff" || [version, trace, span, flags].map(str::len) != [2, 32, 16, 2]
    {
        return None;
    }
    let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()?) & TraceFlags::SAMPLED;
    let context = SpanContext::new(
        TraceId::from_hex(trace).ok()?,
        SpanId::from_hex(span).ok()?,
        flags,
        true,
        TraceState::NONE,
    );
    context.is_valid().then_some(context)
}
