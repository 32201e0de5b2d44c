//! The version of an agent's state, and the way from an old one to the code's.

use serde::de::DeserializeOwned;

use super::{State, StateError, TYPED, VERSION, encode};

/// What a migration starts from.
pub struct OldState<'a> {
    pub(crate) version: u32,
    pub(crate) state: &'a State,
}

impl OldState<'_> {
    /// The version that wrote it.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The typed state, read as the type that it then had.
    pub fn typed<T: DeserializeOwned + Default>(&self) -> Result<T, StateError> {
        Ok(self.state.read_as(TYPED)?.unwrap_or_default())
    }

    /// The keys and values, which the migration may change.
    pub fn keys(&self) -> &State {
        self.state
    }
}

impl State {
    /// Names the code's version. If the state has an older one, that is returned, and writes are
    /// allowed until [`end_migration`](Self::end_migration).
    #[doc(hidden)]
    pub fn begin_migration(&self, version: u32) -> Result<Option<u32>, StateError> {
        let stored = self.read_as(VERSION)?;
        if let Some(newer) = stored.filter(|stored| *stored > version) {
            return Err(StateError::Newer(newer));
        }
        self.version.set(Some(version));
        match stored {
            Some(stored) if stored < version => {
                self.is_migrating.set(true);
                self.write(VERSION.to_vec(), Some(encode(&version)?))?;
                Ok(Some(stored))
            }
            _ => Ok(None),
        }
    }

    #[doc(hidden)]
    pub fn end_migration(&self) {
        self.is_migrating.set(false);
    }

    /// Code that has named no version has the first, and so must not see state of a later one.
    #[doc(hidden)]
    pub fn assume_first_version(&self) -> Result<(), StateError> {
        if self.version.get().is_none() {
            self.begin_migration(1)?;
            self.end_migration();
        }
        Ok(())
    }

    /// Whether its turn may write, and no code can be too old for it.
    #[doc(hidden)]
    pub fn takes_any_codes_writes(&self) -> bool {
        self.commits && matches!(self.read_as::<u32>(VERSION), Ok(None | Some(..=1)))
    }

    /// Refuses a stored version that the code cannot go on with. A run checks this after a replay,
    /// since the version may have changed while it waited.
    pub(crate) fn check_version(&self, stored: Option<&[u8]>) -> Result<(), String> {
        let Some(stored) =
            stored.map(super::decode::<u32>).transpose().map_err(|cause| cause.to_string())?
        else {
            return Ok(());
        };
        match self.version.get().unwrap_or(1) {
            own if stored > own => Err(StateError::Newer(stored).to_string()),
            own if stored < own && self.commits => Err(format!(
                "the state has version {stored} and the code has {own}; call a writing endpoint of the agent to migrate it"
            )),
            _ => Ok(()),
        }
    }

    /// An agent's first write gives its state a version.
    pub(super) fn stamp(&self) -> Result<(), StateError> {
        match self.read(VERSION)? {
            Some(_) => Ok(()),
            None => self.write(VERSION.to_vec(), Some(encode(&self.version.get().unwrap_or(1))?)),
        }
    }
}
