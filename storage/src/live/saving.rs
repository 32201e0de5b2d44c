//! Moves writes from memory to the layers, so that the journal's files can be written over.

use std::{fs::File, sync::atomic::Ordering::SeqCst};

use bytes::Bytes;

use super::{Live, Space, Write, manifest::Manifest};
use crate::{Durability, error::Result, files};

const KEYS_PER_BLOCK: usize = 256;
/// With this many in memory, the journal turns early.
const KEYS_WAITING_MAX: usize = 32_768;
/// What a key takes in a table beside itself and its value, with some to spare.
const BYTES_PER_KEY: usize = 16;
/// More than can wait in memory, but for one group.
pub(super) const UNSAVED_BYTES_ABOUT: u64 = 40 * 1024 * 1024;

impl Live {
    /// The writer's work between two groups. Returns whether there is a new pass to [`save`](Self::save).
    /// A pass is saved only when its file is wanted, since by then most of it is out of date.
    pub(crate) fn tidy(&self) -> Result<bool> {
        let mut journal = self.journal.lock();
        let keys = self.unsaved.read().writes.len();
        if !journal.is_full() && keys < KEYS_WAITING_MAX {
            return Ok(false);
        }
        let is_news = self.due.fetch_max(journal.earlier_pass(), SeqCst) < journal.earlier_pass();
        if journal.is_overfull() || keys >= 4 * KEYS_WAITING_MAX {
            self.save()?;
        }
        if self.saved.load(SeqCst) >= journal.earlier_pass() {
            journal.turn()?;
        }
        Ok(is_news)
    }

    /// Frees the journal's earlier file. A key that has been written since needs no saving, since
    /// the later file has it. Any crash in here is mended by the journal, which is still whole.
    pub(crate) fn save(&self) -> Result<()> {
        let due = self.due.load(SeqCst);
        self.with_manifest(|manifest| {
            if manifest.saved >= due {
                return Ok(());
            }
            self.move_to_layers(manifest, |_, write| write.serial <= due)?;
            manifest.saved = due;
            self.publish(manifest)
        })
    }

    /// Moves what waits in memory, so that what it has replaced counts as dead. The journal still
    /// has it, so nothing need be synced. New blocks of the log stay, since they replace nothing
    /// and most will be in an epoch's file before they need saving.
    pub(crate) fn save_early(&self) -> Result<()> {
        if !files::has_room(&self.folder, UNSAVED_BYTES_ABOUT) {
            return Ok(());
        }
        let is_a_new_block = |key: &[u8], write: &Write| {
            key.starts_with(&[Space::Blocks as u8]) && write.value.is_some()
        };
        self.with_manifest(|manifest| {
            self.move_to_layers(manifest, |key, write| !is_a_new_block(key, write))
        })
    }

    /// The serial number of the newest commit.
    pub(crate) fn committed(&self) -> u64 {
        self.unsaved.read().committed
    }

    /// Syncs the note of how far the journal has come, and in `process` mode the journal first.
    pub(crate) fn sync_progress(&self) -> Result<()> {
        let Some(reached) = self.reached.get() else { return Ok(()) };
        if self.durability != Durability::Synced {
            let committed = self.committed();
            self.with_manifest(|_| self.sync_journal())?;
            reached.write(committed)?;
        }
        reached.sync()
    }

    /// After one failure nothing more is published, since the files may not be as it would say.
    pub(super) fn with_manifest<T>(
        &self,
        work: impl FnOnce(&mut Manifest) -> Result<T>,
    ) -> Result<T> {
        let mut manifest = self.manifest.lock();
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        work(&mut manifest).inspect_err(|error| _ = self.failure.set(error.clone()))
    }

    /// Moves each key that is chosen, with its newest write.
    pub(super) fn move_to_layers(
        &self,
        manifest: &mut Manifest,
        is_chosen: impl Fn(&[u8], &Write) -> bool,
    ) -> Result<()> {
        let unsaved = self.unsaved.read();
        let chosen = unsaved.writes.iter().filter(|(key, write)| is_chosen(key, write));
        let chosen: Vec<(Bytes, Write)> =
            chosen.map(|(key, write)| (Bytes::copy_from_slice(key), write.clone())).collect();
        drop(unsaved);
        let layers = self.layers.read().clone();
        for block in chosen.chunks(KEYS_PER_BLOCK) {
            let mut writes = Vec::new();
            for (key, Write { value, .. }) in block {
                let old = layers.get(key)?.map(|old| weight(key, old.len()));
                let new = value.as_ref().map(|new| weight(key, new.len()));
                manifest.live_bytes =
                    (manifest.live_bytes + new.unwrap_or(0)).saturating_sub(old.unwrap_or(0));
                if old.or(new).is_some() {
                    writes.push((key.clone(), value.clone()));
                }
            }
            layers.top.append(writes)?;
            let mut unsaved = self.unsaved.write();
            for (key, Write { serial, .. }) in block {
                unsaved.newest_moved = unsaved.newest_moved.max(*serial);
                if unsaved.writes.get(&key[..]).is_some_and(|now| now.serial == *serial) {
                    unsaved.writes.remove(&key[..]);
                }
            }
        }
        Ok(())
    }

    /// Makes the layers, as they are now, those that the next start finds.
    pub(super) fn publish(&self, manifest: &mut Manifest) -> Result<()> {
        let layers = self.layers.read().clone();
        // The layers must never be ahead of the journal.
        self.sync_journal()?;
        layers.top.file.sync()?;
        manifest.layers = layers.all().map(|layer| layer.listed()).collect();
        manifest.publish(&self.folder)?;
        self.saved.store(manifest.saved, SeqCst);
        Ok(())
    }

    fn sync_journal(&self) -> Result<()> {
        Ok(self.unsynced.iter().try_for_each(File::sync_data)?)
    }
}

/// What a key and its value add to `live_bytes`.
pub(super) fn weight(key: &[u8], value_bytes: usize) -> u64 {
    (BYTES_PER_KEY + key.len() + value_bytes) as u64
}
