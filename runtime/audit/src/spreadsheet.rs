//! Entries as CSV, in which nobody's text can become a formula.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use agtp_client::LogEntry;
use agtp_wire::signed::SignedEntry;
use serde_json::Value;

/// The fields of a payload that get a column, after the position and the Audit-ID.
const FIELDS: [&str; 26] = [
    "issued_at",
    "agent_id",
    "sequence",
    "caller_agent_id",
    "caller_proof",
    "method",
    "path",
    "status",
    "task_id",
    "session_id",
    "request_id",
    "event_type",
    "new_status",
    "reason",
    "actor",
    "authorized_by",
    "principal_id",
    "stated_principal_id",
    "originating_principal_id",
    "tenant_id",
    "run_id",
    "step_kind",
    "target_id",
    "decision",
    "cost",
    "setup_digest",
];

pub(crate) struct Spreadsheet(csv::Writer<File>);

impl Spreadsheet {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create(path)?;
        // Without the mark, Excel does not read it as UTF-8.
        file.write_all("\u{feff}".as_bytes())?;
        // Quoted, so that a program which splits at semicolons finds none outside a cell.
        let mut writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(file);
        writer.write_record(["position", "audit_id"].into_iter().chain(FIELDS))?;
        Ok(Self(writer))
    }

    pub(crate) fn add(&mut self, entry: &LogEntry) -> io::Result<()> {
        let signed = SignedEntry::parse(&entry.entry).map_err(io::Error::other)?;
        let mut payload: Value = signed.payload().map_err(io::Error::other)?;
        if !payload["archived_audit_id"].is_null() {
            return Ok(());
        }
        if payload["run_id"].is_null() {
            payload["run_id"] = payload.pointer("/step/run_id").cloned().unwrap_or_default();
        }
        payload["step_kind"] = payload.pointer("/step/kind").cloned().unwrap_or_default();
        let first = [entry.position.to_string(), signed.audit_id().to_string()];
        Ok(self
            .0
            .write_record(first.into_iter().chain(FIELDS.map(|field| cell(&payload[field]))))?)
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn cell(value: &Value) -> String {
    const OPENERS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    match value {
        Value::Null => String::new(),
        Value::String(text)
            if text.starts_with(char::is_control) || text.trim_start().starts_with(OPENERS) =>
        {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
