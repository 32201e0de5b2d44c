//! `[limits]`, each with its default.

use std::{num::NonZeroU32, time::Duration};

use agtp_wire::FrameLimits;
use serde::Deserialize;

pub(crate) const NAME_HOLD_SECONDS: u32 = 90 * 24 * 3600;

/// A limit: a whole number of at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "i64")]
pub struct Limit(pub NonZeroU32);

impl Limit {
    /// As a count.
    pub fn get(self) -> usize {
        self.0.get() as usize
    }

    /// As a number of seconds.
    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0.get().into())
    }
}

impl TryFrom<i64> for Limit {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let limit = u32::try_from(number).ok().and_then(NonZeroU32::new);
        limit.map(Self).ok_or_else(|| format!("a limit is a whole number from 1 to {}", u32::MAX))
    }
}

/// A limit on stored bytes, which may be far above what a [`Limit`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "i64")]
pub struct DiskLimit(u64);

impl DiskLimit {
    pub fn get(self) -> u64 {
        self.0
    }
}

impl TryFrom<i64> for DiskLimit {
    type Error = &'static str;

    fn try_from(number: i64) -> Result<Self, &'static str> {
        let limit = u64::try_from(number).ok().filter(|bytes| *bytes > 0);
        limit.map(Self).ok_or("a limit is a whole number of at least 1")
    }
}

macro_rules! limits {
    ($($name:ident = $default:expr,)* ; $($disk:ident = $bytes:expr,)* ; $($unset:ident,)*) => {
        /// docs/operations.md says what each bounds, and what happens past it.
        #[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Limits {
            $(#[doc = "A count, a size or a number of seconds."] pub $name: Limit,)*
            $(#[doc = "A number of bytes on disk."] pub $disk: DiskLimit,)*
            $(#[doc = "A limit that is off unless it is set."] pub $unset: Option<Limit>,)*
        }

        impl Default for Limits {
            fn default() -> Self {
                Self {
                    $($name: const { Limit(NonZeroU32::new($default).expect("no default is 0")) },)*
                    $($disk: DiskLimit($bytes),)*
                    $($unset: None,)*
                }
            }
        }
    };
}

limits! {
    header_bytes = 64 * 1024,
    header_fields = 100,
    path_bytes = 2048,
    id_bytes = 256,
    body_bytes = 8 * 1024 * 1024,
    nesting_depth = 64,
    buffered_bytes = 256 * 1024 * 1024,
    connections = 16_384,
    handshake_seconds = 10,
    stall_seconds = 10,
    idle_connection_seconds = 60,
    handler_seconds = 60,
    waiting_requests_per_agent = 1024,
    call_depth = 16,
    calls_per_turn = 64,
    reminders_per_agent = 1000,
    sessions_per_agent = 1000,
    idle_session_seconds = 1800,
    conversations_per_caller = 1_000_000,
    idle_conversation_seconds = 7 * 24 * 3600,
    session_seconds = 30 * 24 * 3600,
    notifications_per_agent = 10_000,
    delivery_attempts = 12,
    failed_deliveries = 10_000,
    escalations_per_agent = 1000,
    delegations_per_agent = 256,
    contracts_per_agent = 100,
    run_operations = 10_000,
    run_bytes = 64 * 1024 * 1024,
    run_seconds = 30 * 24 * 3600,
    runs_per_agent = 250_000,
    runs_per_caller = 500_000,
    runs_total = 1_000_000,
    running_runs = 20_000,
    planner_tries = 200_000,
    retention_seconds = 7 * 24 * 3600,
    idempotency_seconds = 24 * 3600,
    idempotency_keys_per_caller = 10_000_000,
    peer_recheck_seconds = 30,
    peer_retry_seconds = 3600,
    crashes_before_parking = 5,
    python_workers = 64,
    upstream_response_bytes = 8 * 1024 * 1024,
    awake_agents = 10_000,
    idle_agent_seconds = 60,
    unproven_requests_per_second = 200,
    unproven_requests_per_second_total = 2000,
    signatures_per_caller = 1_000_000,
    signatures_total = 4_000_000,
    name_hold_seconds = NAME_HOLD_SECONDS,
    ;
    state_bytes_per_agent = 1024 * 1024 * 1024,
    kept_reply_bytes_per_caller = 256 * 1024 * 1024,
    kept_body_bytes_per_agent = 1024 * 1024 * 1024,
    ;
    agent_requests_per_second,
    owner_requests_per_second,
    connections_per_agent,
    unproven_connections_per_address,
}

impl Limits {
    /// The limits that the codec holds a message to.
    pub fn frames(&self) -> FrameLimits {
        let mut frames = FrameLimits::default();
        frames.header_bytes = self.header_bytes.get();
        frames.header_fields = self.header_fields.get();
        frames.path_bytes = self.path_bytes.get();
        frames.body_bytes = self.body_bytes.get();
        frames
    }
}
