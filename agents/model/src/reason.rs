//! The reasons of failures that the host or its client acts on. Any other reason is only passed along.

use std::borrow::Cow;

use crate::Failure;

/// A failure's `reason`, where that decides what happens next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// An agent was too busy to begin a turn.
    AgentOverloaded,
    /// Nobody decided an approval by its deadline.
    ApprovalExpired,
    /// The recipient of an approval rejected it.
    ApprovalRejected,
    /// A call would have had to wait for a turn that is waiting for it.
    CallCycle,
    /// Calls or recipes are nested too deeply.
    CallDepthExceeded,
    /// A delegation token has expired, or is not valid yet.
    ChainExpired,
    /// An agent has no record yet.
    ChainHeadNotFound,
    /// A run failed, and its steps were undone.
    CompositionFailed,
    /// The time for a request or a task ran out.
    DeadlineExceeded,
    /// A recipe waits for a signal that has not come yet.
    NoSignal,
    /// Work was begun, and how it ended is not known.
    OutcomeUnknown,
    /// Another host could not be asked.
    PeerUnreachable,
    /// A run was cancelled.
    RunCancelled,
    /// A signal did not come in time.
    SignalTimedOut,
    /// An agent's state is at its limit.
    StateFull,
    /// A step did not end in time.
    StepTimedOut,
    /// An upstream service refused the host's credentials.
    UpstreamAuthenticationFailed,
    /// An upstream service could not be reached, or broke off.
    UpstreamConnectionError,
    /// An upstream service answered with an error.
    UpstreamError,
    /// An upstream service's answer could not be read.
    UpstreamMalformedResponse,
    /// An upstream service did not answer in time.
    UpstreamTimeout,
    /// No worker could take a request.
    WorkerUnavailable,
}

impl Reason {
    /// The ways in which a call to an HTTP API or an MCP server can fail.
    pub const UPSTREAM: [Self; 5] = [
        Self::UpstreamTimeout,
        Self::UpstreamConnectionError,
        Self::UpstreamMalformedResponse,
        Self::UpstreamAuthenticationFailed,
        Self::UpstreamError,
    ];

    /// As a response spells it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::AgentOverloaded => "agent-overloaded",
            Self::ApprovalExpired => "approval-expired",
            Self::ApprovalRejected => "approval-rejected",
            Self::CallCycle => "call-cycle",
            Self::CallDepthExceeded => "call-depth-exceeded",
            Self::ChainExpired => "chain-expired",
            Self::ChainHeadNotFound => "chain-head-not-found",
            Self::CompositionFailed => "composition_failed",
            Self::DeadlineExceeded => "deadline-exceeded",
            Self::NoSignal => "no-signal",
            Self::OutcomeUnknown => "outcome-unknown",
            Self::PeerUnreachable => "peer-unreachable",
            Self::RunCancelled => "run-cancelled",
            Self::SignalTimedOut => "signal-timed-out",
            Self::StateFull => "state-full",
            Self::StepTimedOut => "step-timed-out",
            Self::UpstreamAuthenticationFailed => "upstream_authentication_failed",
            Self::UpstreamConnectionError => "upstream_connection_error",
            Self::UpstreamError => "upstream_error",
            Self::UpstreamMalformedResponse => "upstream_malformed_response",
            Self::UpstreamTimeout => "upstream_timeout",
            Self::WorkerUnavailable => "worker-unavailable",
        }
    }
}

impl From<Reason> for Cow<'static, str> {
    fn from(reason: Reason) -> Self {
        reason.as_str().into()
    }
}

impl Failure {
    /// Whether it has this reason.
    pub fn is(&self, reason: Reason) -> bool {
        self.reason == reason.as_str()
    }

    /// Whether it has one of these reasons.
    pub fn is_any_of(&self, reasons: &[Reason]) -> bool {
        reasons.iter().any(|reason| self.is(*reason))
    }
}
