//! Moves old epochs to another folder, and back.
//!
//! An archived epoch keeps each entry's stream, sequence and id, so every position, proof and
//! look-up holds. A file is replaced in one step, so the store may be open meanwhile.

use std::{fs, path::Path};

use super::{epoch::Epochs, identify};
use crate::{Entry, Error, Stream, error::Result, folder::Folder};

/// The sealed epochs of a store, which this process alone may rewrite.
pub struct Archive {
    own: Epochs,
    elsewhere: Epochs,
    _lock: fs::File,
}

/// What was moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// How many epochs.
    pub epochs: u64,
    /// How many entries lost or regained their bytes.
    pub entries: u64,
    /// How many archived epochs could not come back, since the folder lacks them.
    pub epochs_not_found: u64,
}

impl Archive {
    /// Pairs a store's folder with the one that holds its archive, which must exist.
    pub fn open(store: &Path, folder: &Path) -> Result<Self> {
        if folder.canonicalize()?.starts_with(store.canonicalize()?) {
            return Err(Error::WrongArchive(folder.to_owned()));
        }
        let (own, entries_per_epoch, _lock) = Folder::lock_epochs(store)?;
        let epochs = |folder| Epochs::new(folder, entries_per_epoch);
        Ok(Self { own: epochs(own), elsewhere: epochs(folder.to_owned()), _lock })
    }

    /// Archives epochs, oldest first, for as long as their last entry `is_old`. Entries of the
    /// streams that `stay` are copied, and remain whole here too.
    pub fn put_away(
        &self,
        is_old: impl Fn(&Entry) -> bool,
        stay: impl Fn(Stream) -> bool,
    ) -> Result<Moved> {
        let mut moved = Moved::default();
        for epoch in (0..).take_while(|epoch| self.own.exists(*epoch)) {
            if self.first_to_go(epoch, &stay)?.is_none_or(|entry| entry.bytes().is_none()) {
                continue;
            }
            if !self.own.read_block(self.own.blocks(epoch).end - 1)?.last().is_some_and(&is_old) {
                break;
            }
            if !self.elsewhere.exists(epoch) {
                self.copy(epoch, &self.own, &self.elsewhere, |entry| entry)?;
            }
            self.check_copy(epoch)?;
            self.copy(epoch, &self.own, &self.own, |entry| match stay(entry.stream) {
                true => entry,
                false => {
                    moved.entries += 1;
                    entry.archived()
                }
            })?;
            moved.epochs += 1;
        }
        Ok(moved)
    }

    /// Brings back every archived epoch that the folder has. Its files are left as they are.
    pub fn bring_back(&self, stay: impl Fn(Stream) -> bool) -> Result<Moved> {
        let mut moved = Moved::default();
        for epoch in (0..).take_while(|epoch| self.own.exists(*epoch)) {
            if self.first_to_go(epoch, &stay)?.is_none_or(|entry| entry.bytes().is_some()) {
                continue;
            }
            if !self.elsewhere.exists(epoch) {
                moved.epochs_not_found += 1;
                continue;
            }
            let missing = self.check_copy(epoch)?;
            self.copy(epoch, &self.elsewhere, &self.own, |entry| entry)?;
            moved.epochs += 1;
            moved.entries += missing;
        }
        Ok(moved)
    }

    /// An epoch is archived whole, so this entry tells whether it is.
    fn first_to_go(&self, epoch: u64, stay: impl Fn(Stream) -> bool) -> Result<Option<Entry>> {
        self.own
            .entries(epoch)
            .find(|entry| entry.as_ref().map_or(true, |entry| !stay(entry.stream)))
            .transpose()
    }

    /// The copy must have the whole of each entry. Returns how many the store lacks.
    fn check_copy(&self, epoch: u64) -> Result<u64> {
        let mut copies = self.elsewhere.entries(epoch);
        let mut missing = 0;
        for own in self.own.entries(epoch) {
            let own = own?;
            let copy = copies.next().and_then(Result::ok);
            missing += u64::from(own.bytes().is_none());
            if copy.filter(|copy| copy.bytes().is_some()).map(Entry::archived)
                != Some(own.archived())
            {
                return Err(Error::WrongArchive(self.elsewhere.path(epoch)));
            }
        }
        Ok(missing)
    }

    fn copy(
        &self,
        epoch: u64,
        from: &Epochs,
        to: &Epochs,
        mut change: impl FnMut(Entry) -> Entry,
    ) -> Result<()> {
        to.write(epoch, |block| {
            Ok(from.read_block(block)?.into_iter().map(&mut change).map(identify).collect())
        })
    }
}
