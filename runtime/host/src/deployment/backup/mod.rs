//! A deployment in one file, and old records in a folder of their own.
//!
//! A backup is a tar file: its version, the store's chunks, the folder's files, and last a seal in
//! which the registrar signs for all that came before.

mod archive;
mod catch_up;
mod create;
mod encryption;
mod restore;

use agtp_model::{Digest, Timestamp};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

pub use self::{
    archive::{Archived, archive, unarchive},
    catch_up::CaughtUp,
    create::{BackedUp, BackupOptions, back_up},
    encryption::BackupRecipient,
    restore::{RestoreOptions, Restored, restore},
};

const VERSION: u32 = 1;
const VERSION_FILE: &str = "agtp-backup";
const CHUNKS: &str = "store";
const FILES: &str = "files";
const SEAL_FILE: &str = "seal.jws";
/// A larger file of the folder is left out, and no chunk is as large.
const MEMBER_BYTES_MAX: u64 = 256 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
struct Seal {
    agtp_backup_digest: Digest,
    made_at: Timestamp,
}

/// Hashes each member's name, mode and content, in order.
#[derive(Default)]
struct Contents(Sha256);

impl Contents {
    fn add(&mut self, name: &std::path::Path, mode: u32, content: &[u8]) {
        self.0.update(Digest::of(name.as_os_str().as_encoded_bytes()));
        self.0.update(mode.to_be_bytes());
        self.0.update(Digest::of(content));
    }

    fn digest(&self) -> Digest {
        Digest(self.0.clone().finalize().into())
    }
}

fn damaged(backup: &std::path::Path, cause: &str) -> crate::Error {
    crate::Error::Refused(format!(
        "{} is no backup, or is damaged ({cause}); use another copy",
        backup.display()
    ))
}
