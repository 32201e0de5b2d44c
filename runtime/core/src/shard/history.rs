//! Reads of the log that INSPECT, the console and the registrar share.

use agtp_model::{AgentId, AuditId, Digest, Failure, Timestamp};
use agtp_storage::{Entry, Stream, TreeHash};
use agtp_wire::{
    log::{Checkpoint, InclusionProof, Tile},
    signed::SignedEntry,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::Shard;
use crate::{error::StoreError, failures::internal, rows::event_stream};

/// Fewer would match many entries.
const PREFIX_DIGITS_MIN: usize = 8;

/// A shard's log, to read.
#[derive(Clone, Copy)]
pub struct Log<'a>(&'a Shard);

/// The log's Merkle tree at one size.
pub struct LogTree<'a>(agtp_storage::Snapshot<'a>);

/// The payload that takes an archived record's place in an export.
#[derive(Serialize)]
struct ArchivedRecord {
    archived_audit_id: AuditId,
    agent_id: AgentId,
    sequence: u64,
    issued_at: Timestamp,
}

impl Shard {
    /// Its records and events.
    pub fn log(&self) -> Log<'_> {
        Log(self)
    }
}

impl<'a> Log<'a> {
    /// How many entries are on disk.
    pub fn size(self) -> u64 {
        self.0.store.size()
    }

    /// Signs the log as it is on disk.
    pub fn checkpoint(self) -> Result<Checkpoint, Failure> {
        // With a view, so that no key signs for a size at which it had handed over.
        let view = self.0.view();
        let size = self.size();
        let keyring = self.0.keyring();
        drop(view);
        let root = self.tree(size)?.0.root().map_err(internal)?;
        let identity = self.0.log_identity();
        let signers = [&keyring.signer].into_iter().chain(&identity.signer);
        Ok(Checkpoint::sign(&identity.origin, (size, Digest(root)), signers))
    }

    /// A tile's bytes, if the log reaches that far. An entry of a bundle is an Audit-ID.
    pub fn tile(self, tile: Tile) -> Result<Option<Vec<u8>>, Failure> {
        let size = self.size();
        let Some(spans) = tile.spans(size) else { return Ok(None) };
        let tree = self.tree(size)?;
        let mut bytes = Vec::new();
        for span in spans {
            if tile.level.is_some() {
                bytes.extend(tree.0.subtree(span).map_err(internal)?);
                continue;
            }
            for found in self.entries(span) {
                let id = found?.1.id();
                bytes.extend((id.len() as u16).to_be_bytes().into_iter().chain(id));
            }
        }
        Ok(Some(bytes))
    }

    /// The tree over the first `size` entries.
    pub fn tree(self, size: u64) -> Result<LogTree<'a>, Failure> {
        self.0.store.snapshot(size).map(LogTree).map_err(out_of_range)
    }

    /// The proof that this log has the event of an agent's issue, which its Genesis can carry.
    pub fn anchor_of(self, agent: AgentId) -> Result<InclusionProof, Failure> {
        let (position, entry) = self.entry(event_stream(agent), 1)?;
        let checkpoint = self.checkpoint()?;
        let proof = self.tree(checkpoint.size())?.inclusion(position)?;
        let log_key = Some(checkpoint.verify(&self.0.keyring().all).map_err(internal)?);
        Ok(InclusionProof { entry: entry_line(&entry)?, position, proof, checkpoint, log_key })
    }

    /// What takes an archived record's place in an export. It is signed, so that nobody but the
    /// host can pass a record off as archived.
    pub fn archive_marker(self, entry: &Entry) -> String {
        let marker = ArchivedRecord {
            archived_audit_id: AuditId(entry.id()),
            agent_id: AgentId(entry.stream.owner),
            sequence: entry.sequence,
            issued_at: self.0.clock().now(),
        };
        self.0.keyring().signer.sign(json!(marker).to_string().as_bytes())
    }

    /// The newest entry of a stream, even if that is not on disk yet.
    pub fn head(self, stream: Stream) -> Result<Option<agtp_storage::Head>, StoreError> {
        Ok(self.0.store.head(stream)?)
    }

    /// How many entries a stream has.
    pub fn length(self, stream: Stream) -> Result<u64, StoreError> {
        Ok(self.head(stream)?.map_or(0, |head| head.sequence))
    }

    /// An entry at or before its stream's head, with its position. If it is not on disk yet, this waits.
    pub fn entry(self, stream: Stream, sequence: u64) -> Result<(u64, Entry), Failure> {
        let find = || self.0.store.entry(stream, sequence).map_err(internal);
        let mut found = find()?;
        if found.is_none() {
            self.0.barrier().wait().map_err(internal)?;
            found = find()?;
        }
        found.ok_or_else(|| internal(format!("entry {sequence} of a stream is missing")))
    }

    /// The entry that has this id, with its position.
    pub fn find(self, id: AuditId) -> Result<Option<(u64, Entry)>, StoreError> {
        Ok(self.0.store.find(&id.0)?)
    }

    /// The first two entries whose ids begin with these hex digits, among those that are `wanted`.
    pub fn find_by_prefix(
        self,
        prefix: &str,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Vec<(u64, Entry)>, StoreError> {
        let ends = [format!("{prefix:0<64}"), format!("{prefix:f<64}")];
        let [Ok(first), Ok(last)] = ends.map(|id| id.parse::<AuditId>()) else {
            return Ok(Vec::new());
        };
        let mut found = match prefix.len() {
            PREFIX_DIGITS_MIN.. => self.0.store.find_between([&first.0, &last.0], 16)?,
            _ => Vec::new(),
        };
        found.retain(|(_, entry)| wanted(entry));
        found.truncate(2);
        Ok(found)
    }

    pub(super) fn store(self) -> &'a agtp_storage::Store {
        &self.0.store
    }

    /// The entries at some positions.
    pub fn entries(
        self,
        positions: std::ops::Range<u64>,
    ) -> impl Iterator<Item = Result<(u64, Entry), StoreError>> {
        self.0.store.entries(positions).map(|found| found.map_err(StoreError))
    }
}

impl LogTree<'_> {
    /// The proof that it has the entry at this position.
    pub fn inclusion(&self, position: u64) -> Result<Vec<Digest>, Failure> {
        proof(self.0.inclusion(position))
    }

    /// The proof that it grew from the tree of an earlier size.
    pub fn consistency(&self, earlier_size: u64) -> Result<Vec<Digest>, Failure> {
        proof(self.0.consistency(earlier_size))
    }
}

fn proof(hashes: Result<Vec<TreeHash>, agtp_storage::Error>) -> Result<Vec<Digest>, Failure> {
    Ok(hashes.map_err(out_of_range)?.into_iter().map(Digest).collect())
}

/// An entry's signed bytes, as text.
pub fn entry_line(entry: &Entry) -> Result<String, Failure> {
    entry.bytes().map(|bytes| SignedEntry::line_of(bytes).to_string()).ok_or_else(|| {
        let explanation = "this record is archived; its inclusion can still be proven, and the operator can bring it back";
        Failure::new(410, "record-archived", explanation).with("audit_id", AuditId(entry.id())).with("sequence", entry.sequence)
    })
}

/// What an entry says.
pub fn entry_payload<T: serde::de::DeserializeOwned>(entry: &Entry) -> Result<T, Failure> {
    SignedEntry::parse(&entry_line(entry)?).and_then(|entry| entry.payload()).map_err(internal)
}

/// The same for an entry that may be archived, damaged, or of another kind. None of those is logged.
pub fn try_payload<T: serde::de::DeserializeOwned>(entry: &Entry) -> Option<T> {
    SignedEntry::parse(&SignedEntry::line_of(entry.bytes()?)).ok()?.payload().ok()
}

/// An entry as INSPECT shows it: its signed bytes, and beside them their payload.
pub fn show_entry((position, entry): (u64, Entry)) -> Result<Value, Failure> {
    let line = entry_line(&entry)?;
    let (format, text) = line.split_once(':').unwrap_or(("jws", &line));
    let mut shown = json!({"format": format, "audit_id": AuditId(entry.id()), "position": position, format: text});
    shown["payload"] = entry_payload(&entry)?;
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
