//! What a handler logs. A line waits a moment for its turn's record, so that it can carry the Audit-ID.

use std::{sync::Arc, time::Duration};

use agtp_agent::hosting::LogLevel;
use agtp_model::AuditId;
use parking_lot::Mutex;
use tracing::field::display;

use crate::{directory::Agent, setup::tenants::Activity, shard::Shard};

/// A slow or noisy handler's lines are written without their Audit-ID past one of these.
const WAIT_MAX: Duration = Duration::from_secs(2);
const BYTES_HELD_MAX: usize = 64 * 1024;
const LINE_CHARS_MAX: usize = 8192;

/// The lines of one turn, or of one pass of a run.
pub struct HandlerLog {
    agent: String,
    /// Present for a tenant's agent, whose lines go to that tenant's log.
    tenant: Option<Arc<Activity>>,
    response_id: String,
    run_id: Option<String>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    lines: Vec<(LogLevel, String)>,
    bytes: usize,
    has_a_timer: bool,
    /// Whether lines have been written since the last record, with only the `response_id`.
    has_written_early: bool,
}

impl HandlerLog {
    /// For the handler that helps to make this response.
    pub fn new(agent: &Agent, response_id: &str, run_id: Option<&str>) -> Arc<Self> {
        Arc::new(Self {
            agent: agent.profile.name.to_string(),
            tenant: agent.tenant.as_ref().map(|tenant| Arc::clone(&tenant.activity)),
            response_id: response_id.to_owned(),
            run_id: run_id.map(String::from),
            held: Mutex::default(),
        })
    }

    /// Each line becomes an entry of the log, or in a traceback an indented part of one. So none can
    /// pose as the host's.
    pub fn add(self: &Arc<Self>, shard: &Shard, level: LogLevel, text: &str) {
        let mut held = self.held.lock();
        for line in text.lines() {
            let line = format!("{line:.LINE_CHARS_MAX$}")
                .replace('\t', "    ")
                .replace(char::is_control, "\u{fffd}");
            held.bytes += size_of::<String>() + line.len();
            match held.lines.last_mut() {
                Some((LogLevel::Error, traceback)) if level == LogLevel::Error => {
                    traceback.extend(["\n    ", &line])
                }
                _ => held.lines.push((level, line)),
            }
            if held.bytes > BYTES_HELD_MAX {
                self.write(&mut held, None);
            }
        }
        if !std::mem::replace(&mut held.has_a_timer, true) {
            let this = Arc::downgrade(self);
            let clock = shard.clock().clone();
            shard.spawn(async move || {
                clock.sleep(WAIT_MAX).await;
                if let Some(this) = this.upgrade() {
                    let mut held = this.held.lock();
                    held.has_a_timer = false;
                    this.write(&mut held, None);
                }
            });
        }
    }

    /// Writes the lines that have waited for this record.
    pub(super) fn note_record(&self, audit_id: AuditId) {
        let mut held = self.held.lock();
        self.write(&mut held, Some(audit_id));
        if std::mem::take(&mut held.has_written_early) {
            tracing::info!(agent = %self.agent, %audit_id, response_id = %self.response_id, "the handler's earlier lines belong to this record");
        }
    }

    fn write(&self, held: &mut Held, audit_id: Option<AuditId>) {
        held.bytes = 0;
        if let Some(tenant) = &self.tenant {
            let lines = held.lines.drain(..);
            return lines
                .for_each(|(level, line)| tenant.log(level, Some(&self.agent), audit_id, &line));
        }
        let agent = display(&self.agent);
        let run = self.run_id.as_ref().map(display);
        let response_id = audit_id.is_none().then_some(display(&self.response_id));
        held.has_written_early |= audit_id.is_none() && !held.lines.is_empty();
        let audit_id = audit_id.map(display);
        for (level, line) in held.lines.drain(..) {
            match level {
                LogLevel::Info => tracing::info!(agent, audit_id, response_id, run, "{line}"),
                LogLevel::Warn => tracing::warn!(agent, audit_id, response_id, run, "{line}"),
                LogLevel::Error => tracing::error!(agent, audit_id, response_id, run, "{line}"),
            }
        }
    }
}

impl Drop for HandlerLog {
    fn drop(&mut self) {
        self.write(&mut self.held.lock(), None);
    }
}
