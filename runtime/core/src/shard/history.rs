//! Reads of the log that INSPECT, the console and the registrar share.

use agtp_model::{AgentId, AuditId, Digest, Failure};
use agtp_storage::{Entry, Snapshot, Stream, TreeHash};
use agtp_wire::{
    log::{Checkpoint, InclusionProof},
    signed::SignedEntry,
};
use serde_json::{Value, json};

use crate::{error::internal, host::Host};

impl Host {
    /// Signs the log as it is on disk.
    pub(crate) fn checkpoint(&self) -> Result<Checkpoint, Failure> {
        // With a view, so that no key signs for a size at which it had handed over.
        let (size, keys) = {
            let _view = self.directory.view();
            (self.store.size(), self.keys())
        };
        let root = self.tree(size)?.root().map_err(internal)?;
        Ok(Checkpoint::sign(&self.server_id, (size, Digest(root)), &keys.signer))
    }

    pub(crate) fn tree(&self, size: u64) -> Result<Snapshot<'_>, Failure> {
        self.store.snapshot(size).map_err(out_of_range)
    }

    /// What a Genesis carries to show that this log has the event of its issue.
    pub(crate) fn anchor_of(&self, agent: AgentId) -> Result<Value, Failure> {
        let (position, entry) = self.link(crate::rows::events(agent), 1)?;
        let checkpoint = self.checkpoint()?;
        let proof = proof(self.tree(checkpoint.size())?.inclusion(position))?;
        let log_key = Some(checkpoint.verify(&self.keys().all).map_err(internal)?);
        Ok(json!(InclusionProof { entry: line(&entry)?, position, proof, checkpoint, log_key }))
    }

    /// What takes an archived record's place in an export. It is signed, so that nobody but the
    /// host can pass a record off as archived.
    pub(crate) fn stand_in(&self, entry: &Entry) -> String {
        let facts = json!({"archived_audit_id": AuditId(entry.id()), "agent_id": AgentId(entry.stream.owner), "sequence": entry.sequence, "issued_at": self.clock.now()});
        self.keys().signer.sign(facts.to_string().as_bytes())
    }

    pub(crate) fn length(&self, stream: Stream) -> Result<u64, Failure> {
        Ok(self.store.head(stream).map_err(internal)?.map_or(0, |head| head.sequence))
    }

    /// An entry at or before its stream's head. The newest may not be durable yet, so this waits.
    pub(crate) fn link(&self, stream: Stream, sequence: u64) -> Result<(u64, Entry), Failure> {
        let find = || self.store.entry(stream, sequence).map_err(internal);
        let mut found = find()?;
        if found.is_none() {
            self.store.barrier().wait().map_err(internal)?;
            found = find()?;
        }
        found.ok_or_else(|| internal(format!("entry {sequence} of a stream is missing")))
    }
}

pub(crate) fn proof(
    hashes: Result<Vec<TreeHash>, agtp_storage::Error>,
) -> Result<Vec<Digest>, Failure> {
    Ok(hashes.map_err(out_of_range)?.into_iter().map(Digest).collect())
}

/// An entry's signed bytes, as text.
pub(crate) fn line(entry: &Entry) -> Result<String, Failure> {
    entry.bytes().map(|bytes| SignedEntry::line_of(bytes).to_string()).ok_or_else(|| {
        let explanation = "this record is archived; its inclusion can still be proven, and the operator can bring it back";
        Failure::new(410, "record-archived", explanation).with("audit_id", AuditId(entry.id())).with("sequence", entry.sequence)
    })
}

pub(crate) fn payload<T: serde::de::DeserializeOwned>(entry: &Entry) -> Result<T, Failure> {
    SignedEntry::parse(&line(entry)?).and_then(|entry| entry.payload()).map_err(internal)
}

/// An entry as INSPECT shows it: its signed bytes, and beside them their payload.
pub(crate) fn present((position, entry): (u64, Entry)) -> Result<Value, Failure> {
    let line = line(&entry)?;
    let (format, text) = line.split_once(':').unwrap_or(("jws", &line));
    let mut shown = json!({"format": format, "audit_id": AuditId(entry.id()), "position": position, format: text});
    shown["payload"] = payload(&entry)?;
    Ok(shown)
}

fn out_of_range(cause: agtp_storage::Error) -> Failure {
    match cause {
        agtp_storage::Error::BeyondTheLog => Failure::new(
            422,
            "beyond-the-log",
            "size is more than the log has, or less than what it should cover; take it from a checkpoint that is new enough",
        ),
        other => internal(other),
    }
}
