//! What a tenant has only while the host runs: its log, its counts and its processes.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use agtp_agent::hosting::{Clock, LogLevel};
use agtp_model::{AgentName, AuditId, Timestamp};
use agtp_sandbox::ProcessBudget;
use agtp_workers::{Machines, Workers};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, Semaphore};

use super::folder::TenantFolder;

/// The oldest lines make room past this.
const LOG_BYTES_MAX: usize = 256 * 1024;
/// So many of a tenant's lines go to the host's own log too.
const FORWARDED_PER_SECOND: u32 = 100;
/// How many of a tenant's requests pass in one round of the host's threads.
const REQUESTS_PER_ROUND: usize = 2;

/// One tenant's, whatever code it runs.
pub struct Activity {
    /// Its workers on the host's machine, and all that they start.
    pub processes: Arc<ProcessBudget>,
    /// Its remote workers.
    pub machines: Arc<Machines>,
    /// Held by whatever changes the tenant, so that one change is made at a time.
    pub changing: Arc<tokio::sync::Mutex<()>>,
    /// When the check of its last deploy ended.
    pub last_check: Mutex<Option<Instant>>,
    /// The requests that its agents have answered since the host started.
    pub answered: AtomicU64,
    /// Those of them that ended with a 408 or a status from 500 up.
    pub failed: AtomicU64,
    /// The requests that were over its rate.
    pub throttled: AtomicU64,
    /// The workers of all its versions count against these ones' limits.
    pub(super) seats: Workers,
    log: Arc<Log>,
    turnstile: Semaphore,
}

/// A line of a tenant's log.
#[derive(Clone, Serialize)]
pub struct LogLine {
    /// Its place in the log. Later lines have greater numbers, across restarts too.
    pub number: i64,
    /// When it was written.
    pub time: Timestamp,
    /// `info`, `warn` or `error`.
    pub level: &'static str,
    /// The agent whose handler wrote it. A worker's own lines have none.
    pub agent: Option<String>,
    /// The record of the turn that it belongs to.
    pub audit_id: Option<AuditId>,
    /// The line. A traceback has several.
    pub text: String,
}

struct Log {
    tenant: AgentName,
    clock: Clock,
    lines: Mutex<Lines>,
    added: Notify,
}

#[derive(Default)]
struct Lines {
    kept: VecDeque<LogLine>,
    bytes: usize,
    /// A second, and how many lines were written in it.
    forwarded: (i64, u32),
}

impl Activity {
    /// For a tenant that has just been made, or whose host has just started.
    pub fn new(tenant: &AgentName, folder: &TenantFolder, clock: &Clock) -> Arc<Self> {
        let log = Arc::new(Log {
            tenant: tenant.clone(),
            clock: clock.clone(),
            lines: Mutex::default(),
            added: Notify::new(),
        });
        let report = {
            let log = Arc::clone(&log);
            move |line: &str| log.add(LogLevel::Warn, None, None, line)
        };
        let processes = ProcessBudget::new(folder.scratch(), report);
        Arc::new(Self {
            machines: Machines::new(Arc::clone(&processes)),
            processes,
            changing: Arc::default(),
            last_check: Mutex::default(),
            answered: 0.into(),
            failed: 0.into(),
            throttled: 0.into(),
            seats: Workers::default(),
            log,
            turnstile: Semaphore::new(REQUESTS_PER_ROUND),
        })
    }

    /// Ends all its processes, wherever they run.
    pub fn end_workers(&self) {
        self.processes.end_all();
        self.machines.end_all();
    }

    /// Adds a line to its log.
    pub fn log(&self, level: LogLevel, agent: Option<&str>, audit_id: Option<AuditId>, text: &str) {
        self.log.add(level, agent, audit_id, text);
    }

    /// The lines that it still has after the one with this number.
    pub fn lines_after(&self, number: i64) -> Vec<LogLine> {
        let lines = self.log.lines.lock();
        let first = lines.kept.partition_point(|line| line.number <= number);
        lines.kept.range(first..).cloned().collect()
    }

    /// Waits until it has a line after the one with this number.
    pub async fn await_line_after(&self, number: i64) {
        loop {
            let added = self.log.added.notified();
            if self.log.lines.lock().kept.back().is_some_and(|last| last.number > number) {
                return;
            }
            added.await;
        }
    }

    /// Counts a response of one of its agents, and returns whether that counts as a failure.
    pub(crate) fn count_response(&self, status: u16) -> bool {
        let has_failed = status == 408 || status >= 500;
        self.answered.fetch_add(1, Relaxed);
        self.failed.fetch_add(has_failed.into(), Relaxed);
        has_failed
    }

    /// Lets a request go on in the tenant's turn. Each tenant has the same few places, and a request
    /// keeps its place until all else that is ready on its thread has run once. So on an idle host this
    /// takes no time, and on an overloaded one every tenant gets as many requests through as any other.
    pub async fn take_turn(&self) {
        let _place = self.turnstile.acquire().await;
        tokio::task::yield_now().await;
    }
}

impl Log {
    fn add(&self, level: LogLevel, agent: Option<&str>, audit_id: Option<AuditId>, text: &str) {
        let weight = |line: &LogLine| size_of::<LogLine>() + line.text.len();
        let time = self.clock.now();
        let mut lines = self.lines.lock();
        let line = LogLine {
            number: lines.kept.back().map_or(0, |last| last.number + 1).max(time.unix_micros()),
            time,
            level: match level {
                LogLevel::Info => "info",
                LogLevel::Warn => "warn",
                LogLevel::Error => "error",
            },
            agent: agent.map(String::from),
            audit_id,
            text: text.to_owned(),
        };
        lines.bytes += weight(&line);
        lines.kept.push_back(line);
        while lines.bytes > LOG_BYTES_MAX && lines.kept.len() > 1 {
            lines.bytes -= lines.kept.pop_front().as_ref().map_or(0, weight);
        }
        let (second, count) = lines.forwarded;
        let count = if second == time.unix_seconds() { count.saturating_add(1) } else { 1 };
        lines.forwarded = (time.unix_seconds(), count);
        drop(lines);
        self.added.notify_waiters();
        if count <= FORWARDED_PER_SECOND {
            let audit_id = audit_id.map(tracing::field::display);
            tracing::info!(tenant = %self.tenant, agent, audit_id, line = ?text, "a tenant's log");
        }
    }
}
