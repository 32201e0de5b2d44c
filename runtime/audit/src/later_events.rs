//! The lifecycle events that an export has beyond an earlier log, for a host that is being restored.

use std::path::Path;

use agtp_model::Timestamp;
use agtp_wire::{
    log::{Facts, Kind, merkle},
    signed::{Decision, Event, KeySet, LogHead, SignedEntry},
};

use crate::{
    Error, Evidence,
    format::{self, Lines, Row},
};

/// An export that has been verified, and begins with the earlier log.
pub struct LaterLog {
    /// Where it ends.
    pub head: LogHead,
    /// When its last entry was signed.
    pub last_signed_at: Timestamp,
    /// How often the signing key was rotated after the earlier log.
    pub rotations: u64,
}

/// Verifies a whole export, and gives `each` of its later events, the oldest first, and the id of each thing
/// that a later CONFIRM accepted or rejected. Those count only if this returns `Ok`. `keys` must have the host's first key.
pub fn later_events(
    path: &Path,
    mut keys: KeySet,
    earlier: LogHead,
    mut each: impl FnMut(Event),
    mut each_decided: impl FnMut(String),
) -> Result<LaterLog, Error> {
    let unfit = |cause: &dyn std::fmt::Display| Error::Unfit(path.to_owned(), cause.to_string());
    let report = crate::verify(path, &Evidence { keys: keys.clone(), ..Evidence::default() })?;
    if let Some(fault) = report.fault {
        return Err(unfit(&format!("it is broken ({fault}); use another export")));
    }
    // Other doubts are about records on other hosts, or are settled below.
    let checkpoint = report.checkpoint.filter(|_| report.filter.is_none());
    let checkpoint = checkpoint
        .ok_or_else(|| unfit(&"it is not a whole export; give one that was made with no filter"))?;
    if checkpoint.size() < earlier.size {
        return Err(unfit(&"it is older than the backup; give a later export, or --accept-loss"));
    }

    let mut lines = Lines::open(path).map_err(Error::at(path))?;
    let mut tree = merkle::Frontier::default();
    let mut size = 0;
    let mut rotations = 0;
    let mut last_signed_at = Timestamp::default();
    while let Some((line, _)) = lines.next().map_err(Error::at(path))? {
        if format::is_head(&line) {
            continue;
        }
        let row: Row<'_> = serde_json::from_str(&line).map_err(|cause| unfit(&cause))?;
        let entry = SignedEntry::parse(&row.entry).map_err(|cause| unfit(&cause))?;
        let facts: Facts = entry.payload().map_err(|cause| unfit(&cause))?;
        tree.push(merkle::leaf(facts.archived_audit_id.unwrap_or(entry.audit_id())));
        size += 1;
        last_signed_at = facts.issued_at;
        if size == earlier.size && tree.root() != earlier.root {
            return Err(unfit(
                &"it does not begin with the backup's log; give an export of the host that was backed up",
            ));
        }
        match facts.kind() {
            Kind::Rotation => {
                keys.follow(&[row.entry.to_string()]);
                rotations += u64::from(size > earlier.size);
            }
            Kind::Event if size > earlier.size => {
                each(entry.payload().map_err(|cause| unfit(&cause))?)
            }
            Kind::Record if size > earlier.size && facts.decision != Some(Decision::Deferred) => {
                facts.target_id.into_iter().for_each(&mut each_decided)
            }
            _ => {}
        }
    }
    // So what was read here is what the host signed for, even if the file changed since it was verified.
    if checkpoint.verify(&keys).is_err()
        || (size, tree.root()) != (checkpoint.size(), checkpoint.root())
    {
        return Err(unfit(
            &"it is unfinished, or its checkpoint is not this host's; use another export",
        ));
    }
    Ok(LaterLog { head: LogHead { root: checkpoint.root(), size }, last_signed_at, rotations })
}
