//! Retention: old records leave the store, and lifecycle events and rotations never do.

use std::{fs, path::Path};

use agtp_core::{error::Error, files::Deployment, rows::record_stream, shard::entry_payload};
use agtp_model::{AgentId, Timestamp};
use agtp_storage::{Archive, Moved, Store};
use agtp_wire::log::Facts;
use serde::Serialize;

/// What went to an archive, or came back.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Archived {
    /// How many epochs.
    pub epochs: u64,
    /// How many records those have.
    pub records: u64,
    /// How many archived epochs could not come back, since the folder lacks them.
    pub epochs_not_found: u64,
}

/// Moves the records of every whole epoch that ended before a time. Its host may be running.
pub fn archive(
    deployment: &Deployment,
    folder: &Path,
    before: Timestamp,
) -> Result<Archived, Error> {
    fs::create_dir_all(folder).map_err(|cause| Error::unwritable(folder, &cause))?;
    with_archive(deployment, folder, |archive| {
        archive.put_away(
            |last| entry_payload::<Facts>(last).is_ok_and(|last| last.issued_at < before),
            stays,
        )
    })
}

/// Brings back the records that are in a folder.
pub fn unarchive(deployment: &Deployment, folder: &Path) -> Result<Archived, Error> {
    with_archive(deployment, folder, |archive| archive.bring_back(stays))
}

fn with_archive(
    deployment: &Deployment,
    folder: &Path,
    work: impl FnOnce(&Archive) -> Result<Moved, agtp_storage::Error>,
) -> Result<Archived, Error> {
    if !folder.is_dir() {
        return Err(Error::file(folder, "there is no such folder; check the path"));
    } else if !Store::exists(&deployment.data()) {
        return Err(Error::Refused(
            "this deployment has never been served, so it has no log".to_owned(),
        ));
    }
    let moved = work(&Archive::open(&deployment.data(), folder)?)?;
    Ok(Archived {
        epochs: moved.epochs,
        records: moved.entries,
        epochs_not_found: moved.epochs_not_found,
    })
}

fn stays(stream: agtp_storage::Stream) -> bool {
    stream != record_stream(AgentId(stream.owner))
}
