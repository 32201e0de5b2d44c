//! Which failures are worth another try, and how long to pause before it. Everything that the host
//! retries takes its answer from here.

use std::time::Duration;

use serde_json::Value;

use crate::{Failure, Reason};

/// How one kind of work is retried. Its owner decides how many tries it gets.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    first_pause: Duration,
    /// No pause is longer.
    pub pause_max: Duration,
    retries_after: &'static [Cause],
}

/// A cause of failure that may pass.
#[derive(Clone, Copy, Debug)]
enum Cause {
    /// The failure says that it is `retryable`.
    MarkedRetryable,
    /// The failure in its `cause` says so.
    InnerFailureRetryable,
    TimedOut,
    /// The host is overloaded, or a handler has crashed.
    HostFault,
    AnyServerError,
    UpstreamDown,
    /// The agent was suspended while its work waited.
    CallerSuspended,
    /// A reload took the endpoint away for a while.
    EndpointMissing,
    StateFull,
}

impl RetryPolicy {
    /// For a recipe's step or undo. A caller may be waiting, so the pauses are short.
    pub const STEP: Self = Self {
        first_pause: Duration::from_millis(100),
        pause_max: Duration::from_secs(5),
        retries_after: &[
            Cause::MarkedRetryable,
            Cause::TimedOut,
            Cause::HostFault,
            Cause::UpstreamDown,
        ],
    };

    /// For a durable handler's call. Only a refusal that did nothing, and says so, is repeated.
    pub const RUN_CALL: Self = Self {
        first_pause: Duration::from_millis(250),
        pause_max: Duration::from_secs(5),
        retries_after: &[Cause::MarkedRetryable],
    };

    /// For a delegated task that has a callback. It is tried until its deadline, so only a failure
    /// that asks for it is retried.
    pub const DELEGATION: Self = Self {
        first_pause: Duration::from_millis(250),
        pause_max: Duration::from_secs(30),
        retries_after: &[Cause::MarkedRetryable, Cause::InnerFailureRetryable],
    };

    /// For handing a notification to its agent.
    pub const DELIVERY: Self = Self {
        first_pause: Duration::from_secs(1),
        pause_max: Duration::from_secs(300),
        retries_after: &[
            Cause::MarkedRetryable,
            Cause::TimedOut,
            Cause::AnyServerError,
            Cause::CallerSuspended,
        ],
    };

    /// For firing a reminder.
    pub const REMINDER: Self = Self {
        first_pause: Duration::from_secs(1),
        pause_max: Duration::from_secs(256),
        retries_after: &[
            Cause::TimedOut,
            Cause::AnyServerError,
            Cause::CallerSuspended,
            Cause::EndpointMissing,
            Cause::StateFull,
        ],
    };

    /// Whether another try may succeed.
    pub fn is_worth_retrying(&self, failure: &Failure) -> bool {
        self.retries_after.iter().any(|cause| cause.explains(failure))
    }

    /// The pause before the next try, after so many failures. It doubles with each.
    pub fn pause_after(&self, failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
        self.first_pause.saturating_mul(factor).min(self.pause_max)
    }
}

impl Cause {
    fn explains(self, failure: &Failure) -> bool {
        let detail = |name| failure.details.get(name).unwrap_or(&Value::Null);
        match self {
            Self::MarkedRetryable => failure.may_be_repeated(),
            Self::InnerFailureRetryable => detail("cause")["retryable"] == true,
            Self::TimedOut => failure.status == 408,
            Self::HostFault => matches!(failure.status, 500 | 503),
            Self::AnyServerError => failure.status >= 500,
            Self::UpstreamDown => {
                matches!(detail("upstream_status").as_u64(), Some(429 | 500..))
                    || failure
                        .is_any_of(&[Reason::UpstreamTimeout, Reason::UpstreamConnectionError])
            }
            Self::CallerSuspended => failure.status == 401,
            Self::EndpointMissing => matches!(failure.status, 404 | 405),
            Self::StateFull => failure.is(Reason::StateFull),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_their_limit() {
        let seconds = |failures| RetryPolicy::DELIVERY.pause_after(failures).as_secs();
        assert_eq!([1, 2, 3, 9, 10, u32::MAX].map(seconds), [1, 2, 4, 256, 300, 300]);
    }

    #[test]
    fn each_policy_retries_what_may_pass_for_its_work() {
        let policies = [
            RetryPolicy::STEP,
            RetryPolicy::DELEGATION,
            RetryPolicy::DELIVERY,
            RetryPolicy::REMINDER,
        ];
        let overloaded = Failure::new(503, "agent-overloaded", "").retry_after(1);
        let upstream =
            |status| Failure::new(422, Reason::UpstreamError, "").with("upstream_status", status);
        for (failure, expected) in [
            (Failure::new(422, "sold_out", ""), [false; 4]),
            (overloaded.clone(), [true; 4]),
            (Failure::internal(), [true, false, true, true]),
            (
                Failure::new(550, "task-failed", "").with("cause", overloaded),
                [false, true, true, true],
            ),
            (upstream(503), [true, false, false, false]),
            (upstream(404), [false; 4]),
            (Failure::new(409, Reason::StateFull, ""), [false, false, false, true]),
        ] {
            assert_eq!(
                policies.map(|policy| policy.is_worth_retrying(&failure)),
                expected,
                "{failure}"
            );
        }
    }
}
