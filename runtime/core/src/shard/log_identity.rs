//! The name and the key by which witnesses and monitors know the log. Neither changes when the signing
//! key is rotated.

use agtp_model::SecretKey;
use agtp_wire::{log::VerifierKey, signed::Signer};
use serde::{Deserialize, Serialize};

use crate::{
    error::StoreError,
    rows::{Rows, Table},
};

/// Present in a store that was restored.
pub const LOG_NAME: Table<(), LogName> = Table::single_writer(b"log-name");

/// What follows the server id in the log's origin. A restored log may have lost entries that witnesses
/// have seen, so it takes a name of its own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LogName {
    suffix: String,
    /// That of the log which it continues.
    previous_suffix: String,
}

/// A log's origin, and its own key.
pub struct LogIdentity {
    /// The first line of its checkpoints.
    pub origin: String,
    /// The origin of the log that was backed up, if this one was restored.
    pub previous_origin: String,
    /// `None` if the deployment has no `log.key`, and none could be written.
    pub(super) signer: Option<Signer>,
}

impl LogName {
    /// The name after a restore. `has_served` says whether any checkpoint can have had this one.
    #[must_use]
    pub fn after_restore(self, has_served: bool) -> Self {
        let previous_suffix = if has_served { self.suffix } else { self.previous_suffix };
        Self { suffix: format!("/restored-{:016x}", rand::random::<u64>()), previous_suffix }
    }
}

impl LogIdentity {
    /// For the store that has these rows, or for one that is yet to be made.
    pub fn new(
        server_id: &str,
        rows: Option<&Rows>,
        key: Option<&SecretKey>,
    ) -> Result<Self, StoreError> {
        let stored = rows.map(|rows| rows.get(&LOG_NAME.key(()))).transpose()?;
        let name = stored.flatten().unwrap_or_default();
        // A verifier key has a plus after its name.
        let base = server_id.replace('+', "_");
        Ok(Self {
            origin: format!("{base}{}", name.suffix),
            previous_origin: format!("{base}{}", name.previous_suffix),
            signer: key.map(Signer::new),
        })
    }

    /// What a witness is given to check its checkpoints with.
    pub fn verifier_key(&self) -> Option<VerifierKey> {
        Some(VerifierKey::of_log(&self.origin, self.signer.as_ref()?.public_key()))
    }
}
