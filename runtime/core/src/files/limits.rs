//! `[limits]`, each with its default.

use std::{num::NonZeroU32, time::Duration};

use agtp_wire::FrameLimits;
use serde::Deserialize;

const KIB: u32 = 1024;
const MIB: u32 = 1024 * KIB;
const GIB: u64 = 1024 * 1024 * 1024;
const DAY: u32 = 24 * 3600;
pub(crate) const NAME_HOLD_SECONDS: u32 = 90 * DAY;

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

/// One key of `[limits]`, as the reference shows it.
pub struct LimitEntry {
    /// The heading that it stands under.
    pub group: &'static str,
    /// Its key.
    pub name: &'static str,
    /// `None` if it is off unless it is set.
    pub default: Option<u64>,
    /// What it bounds, then "Past it:", and what happens then.
    pub about: &'static str,
}

/// The type of a field of [`Limits`].
trait Number {
    fn number(self) -> Option<u64>;
}

impl Number for Limit {
    fn number(self) -> Option<u64> {
        Some(self.0.get().into())
    }
}

impl Number for DiskLimit {
    fn number(self) -> Option<u64> {
        Some(self.0)
    }
}

impl Number for Option<Limit> {
    fn number(self) -> Option<u64> {
        self?.number()
    }
}

const fn limit(number: u32) -> Limit {
    Limit(NonZeroU32::new(number).expect("no default is 0"))
}

macro_rules! limits {
    ($($group:literal { $($(#[doc = $about:literal])+ $name:ident: $type:ty = $default:expr,)+ })+) => {
        /// `[limits]`. docs/reference/limits.md is made from the comments of its fields.
        #[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Limits {
            $($($(#[doc = $about])+ pub $name: $type,)+)+
        }

        impl Default for Limits {
            fn default() -> Self {
                const { Self { $($($name: $default,)+)+ } }
            }
        }

        impl Limits {
            /// Every limit, with its default.
            pub fn entries() -> Vec<LimitEntry> {
                let defaults = Self::default();
                vec![$($(LimitEntry {
                    group: $group,
                    name: stringify!($name),
                    default: defaults.$name.number(),
                    about: concat!($($about),+),
                },)+)+]
            }
        }
    };
}

limits! {
    "Messages" {
        /// The size of a request's headers.
        /// Past it: 400 `header-too-large`, and the connection is closed.
        header_bytes: Limit = limit(64 * KIB),
        /// The number of a request's headers.
        /// Past it: 400 `header-too-large`, and the connection is closed.
        header_fields: Limit = limit(100),
        /// The size of a request's path, with its query.
        /// Past it: 400 `path-too-long`, and the connection is closed.
        path_bytes: Limit = limit(2048),
        /// The size of a request id, a task id, a session id or an idempotency key.
        /// Past it: 400 `value-too-long`.
        id_bytes: Limit = limit(256),
        /// The size of a request's body.
        /// Past it: 400 `body-too-large` before the body is read, and the connection is closed.
        body_bytes: Limit = limit(8 * MIB),
        /// How deeply a body's objects and arrays may nest. It can be 120 at most.
        /// Past it: 400 `invalid-body`.
        nesting_depth: Limit = limit(64),
        /// The memory for all messages over 64 KiB, as sent and as parsed. Messages between agents
        /// count, and so do the outputs that runs hold. Unproven senders get a quarter of it.
        /// Past it: 503 `host-overloaded`.
        buffered_bytes: Limit = limit(256 * MIB),
        /// The size of an upstream service's answer.
        /// Past it: 422 `upstream_malformed_response`.
        upstream_response_bytes: Limit = limit(8 * MIB),
    }
    "Connections" {
        /// Open connections. The system's limit on open files may allow fewer.
        /// Past it: The address with the most unproven connections loses its oldest. If all are
        /// proven, the new connection is closed.
        connections: Limit = limit(16_384),
        /// The connections of one proven agent.
        /// Past it: Its oldest is closed.
        connections_per_agent: Option<Limit> = None,
        /// The connections from one address that have proven no key.
        /// Past it: Its oldest is closed.
        unproven_connections_per_address: Option<Limit> = None,
        /// The time for a TLS handshake.
        /// Past it: The connection is closed.
        handshake_seconds: Limit = limit(10),
        /// How long a message may make no progress. A request must also average 16 KiB a second.
        /// Past it: The connection is closed.
        stall_seconds: Limit = limit(10),
        /// How long a connection may have no request.
        /// Past it: The connection is closed.
        idle_connection_seconds: Limit = limit(60),
    }
    "Rates" {
        /// The proven requests of one agent, from outside the host.
        /// Past it: A few get 429 with `Retry-After`. After that the connection is closed, with no
        /// reply and no record.
        agent_requests_per_second: Option<Limit> = None,
        /// The proven requests of all the agents of one owner under one registrar, from outside the
        /// host.
        /// Past it: As for `agent_requests_per_second`.
        owner_requests_per_second: Option<Limit> = None,
        /// The unproven requests from one address. Keyless, suspended and retired agents count as
        /// unproven. Each registrar but the host's own has this rate too.
        /// Past it: As for `agent_requests_per_second`.
        unproven_requests_per_second: Limit = limit(200),
        /// The unproven requests from all addresses.
        /// Past it: As for `agent_requests_per_second`.
        unproven_requests_per_second_total: Limit = limit(2000),
        /// The signed requests of one caller in five minutes.
        /// Past it: 429 `signature-rate-exceeded`.
        signatures_per_caller: Limit = limit(1_000_000),
        /// The signed requests of all callers in five minutes.
        /// Past it: 429 `signature-rate-exceeded`.
        signatures_total: Limit = limit(4_000_000),
    }
    "Agents and turns" {
        /// The time for a request, with its wait for the agent.
        /// Past it: 408 `deadline-exceeded`, and nothing is written. A request that has not begun
        /// after half of this time gets 503 `agent-overloaded`.
        handler_seconds: Limit = limit(60),
        /// The requests that wait for one agent. ESCALATE and critical notifications have as many
        /// places again.
        /// Past it: 503 `agent-overloaded`.
        waiting_requests_per_agent: Limit = limit(1024),
        /// How deeply calls between agents may nest.
        /// Past it: 409 `call-depth-exceeded`.
        call_depth: Limit = limit(16),
        /// The calls that one turn makes.
        /// Past it: 409 `too-many-calls`.
        calls_per_turn: Limit = limit(64),
        /// The keys and values of one agent's state, with those of its sessions.
        /// Past it: A turn that grows the state gets 409 `state-full`, and writes nothing. Reads
        /// and removals still work.
        state_bytes_per_agent: DiskLimit = DiskLimit(GIB),
        /// The request and response bodies that are kept for auditors, for one agent.
        /// Past it: An endpoint that keeps its bodies answers 409 `kept-bodies-full`.
        kept_body_bytes_per_agent: DiskLimit = DiskLimit(GIB),
        /// The reminders of one agent.
        /// Past it: 409 `too-many-reminders`, and nothing is written.
        reminders_per_agent: Limit = limit(1000),
        /// How many turns of one agent may crash in a row. Turns that die together count as one.
        /// Past it: 503 `agent-parked`, until the agent is restarted.
        crashes_before_parking: Limit = limit(5),
        /// How many plain handlers run at once, each in a worker process. Node's workers count too.
        /// Past it: A request waits for a worker. After half of its time it gets 503
        /// `worker-unavailable`.
        python_workers: Limit = limit(64),
        /// The agents that are in memory.
        /// Past it: Agents that have no request go to sleep until their next.
        awake_agents: Limit = limit(10_000),
        /// How long an agent stays in memory with no request, and a tenant's worker runs with no
        /// work.
        /// Past it: The agent sleeps until its next request, and the worker ends.
        idle_agent_seconds: Limit = limit(60),
        /// How long a retired or deprecated agent keeps its name.
        /// Past it: Another agent can have the name.
        name_hold_seconds: Limit = limit(NAME_HOLD_SECONDS),
    }
    "Runs" {
        /// The operations of one run. It may get as many signals.
        /// Past it: The run fails with 409 `too-many-operations`. A signal gets 409
        /// `too-many-signals`.
        run_operations: Limit = limit(10_000),
        /// The size of one run's journal and chunks. Its signals may take as much again.
        /// Past it: The run fails with 409 `run-too-large`. A signal gets 409 `too-many-signals`.
        run_bytes: Limit = limit(64 * MIB),
        /// How long a run may last.
        /// Past it: 408 `run-expired`.
        run_seconds: Limit = limit(30 * DAY),
        /// The open runs that one agent answers.
        /// Past it: 429 `too-many-runs`, and no run begins.
        runs_per_agent: Limit = limit(250_000),
        /// The open runs of one caller.
        /// Past it: 429 `too-many-runs`, and no run begins.
        runs_per_caller: Limit = limit(500_000),
        /// All open runs.
        /// Past it: 429 `too-many-runs`, and no run begins.
        runs_total: Limit = limit(1_000_000),
        /// The runs that are in memory.
        /// Past it: The others stay `queued`.
        running_runs: Limit = limit(20_000),
    }
    "Sessions" {
        /// The open sessions of one caller.
        /// Past it: 429 `too-many-sessions`.
        sessions_per_agent: Limit = limit(1000),
        /// How long a session may have no request.
        /// Past it: 410 `session-expired`.
        idle_session_seconds: Limit = limit(1800),
        /// How long a session may last in all.
        /// Past it: 410 `session-expired`.
        session_seconds: Limit = limit(30 * DAY),
        /// The open A2A contexts of one caller. The limits on sessions do not apply to those.
        /// Past it: 429 `too-many-sessions`.
        conversations_per_caller: Limit = limit(1_000_000),
        /// How long an A2A context may have no request.
        /// Past it: 410 `session-expired`.
        idle_conversation_seconds: Limit = limit(7 * DAY),
    }
    "Idempotency" {
        /// How long an idempotency key is remembered.
        /// Past it: The key is free again.
        idempotency_seconds: Limit = limit(DAY),
        /// The keys of one caller that have not expired.
        /// Past it: A new key gets 429 `too-many-keys`, and nothing runs.
        idempotency_keys_per_caller: Limit = limit(10_000_000),
        /// The replies that are kept for one caller's keys. Only bodies over 512 bytes count.
        /// Past it: The oldest bodies are dropped. Their keys stay used, and a repeat gets 409
        /// `reply-not-kept`.
        kept_reply_bytes_per_caller: DiskLimit = DiskLimit(GIB / 4),
    }
    "Work between agents" {
        /// The notifications in one inbox. Unproven senders can fill only half of it, and the host
        /// itself may add as many again.
        /// Past it: 503 `inbox-full`.
        notifications_per_agent: Limit = limit(10_000),
        /// How often the host tries to deliver a notification.
        /// Past it: It becomes a failed delivery.
        delivery_attempts: Limit = limit(12),
        /// The failed deliveries that are kept.
        /// Past it: The oldest is dropped.
        failed_deliveries: Limit = limit(10_000),
        /// The pending escalations of one agent.
        /// Past it: 429 `too-many-escalations`.
        escalations_per_agent: Limit = limit(1000),
        /// The delegated tasks of one agent that have a callback.
        /// Past it: 429 `too-many-delegations`.
        delegations_per_agent: Limit = limit(256),
        /// The negotiated contracts of one agent.
        /// Past it: 429 `too-many-contracts`.
        contracts_per_agent: Limit = limit(100),
        /// How many combinations the host tries as it looks for a recipe.
        /// Past it: 463 `composition-impossible`.
        planner_tries: Limit = limit(200_000),
        /// How long the host keeps what agents have sent each other.
        /// Past it: Notifications and escalations expire. Failed deliveries, decisions,
        /// attestations and ended contracts are forgotten.
        retention_seconds: Limit = limit(7 * DAY),
        /// How long the host believes what a peer has said of its agent. It can be 55 at most.
        /// Past it: The peer is asked again.
        peer_recheck_seconds: Limit = limit(30),
        /// How long a run keeps trying to call a peer.
        /// Past it: The call fails with 503 `peer-unreachable`.
        peer_retry_seconds: Limit = limit(3600),
    }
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
