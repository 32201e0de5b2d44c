//! Merges layers into one table, which leaves out what has been replaced or removed.
//!
//! Commits and reads go on meanwhile. The new table counts only once the manifest names it, and the
//! old files go only after that, so a crash at any point loses nothing.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use super::{
    Live, Value,
    changes::Changes,
    extent::ExtentFile,
    gaps::after,
    layers::{Layer, changes_path, table_path},
    manifest::Manifest,
    saving::UNSAVED_BYTES_ABOUT,
    table::{Root, Table, TableWriter},
};
use crate::{Error, StateSize, error::Result, files};

/// Its value is a token that each erasure replaces.
pub(crate) const ERASURE: &[u8] = b"Merasure";
/// So few dead bytes are not worth a compaction, however little is live.
const DEAD_BYTES_ALLOWED: u64 = 16 * 1024 * 1024;
/// A table joins a merge unless it is over this many times all the newer layers together. So there
/// are few tables, and a byte is rewritten only a few times.
const SIZE_RATIO: u64 = 2;
/// A merge looks at the free disk each time that it has written this much.
const BYTES_PER_MEASURE: u64 = 4 * 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The changes, and the small tables below them.
    Recent,
    /// The same, and the journal.
    RecentAndJournal,
    /// Every layer, and the journal. No file then has a byte that was dead when it began.
    Whole,
}

impl Live {
    /// Of what has been saved.
    pub(crate) fn size(&self) -> StateSize {
        let live_bytes = self.manifest.lock().live_bytes;
        StateSize { live_bytes, file_bytes: self.layers.read().file_bytes() }
    }

    pub(crate) fn is_mostly_dead(&self) -> bool {
        let StateSize { live_bytes, file_bytes } = self.size();
        file_bytes > 2 * live_bytes + DEAD_BYTES_ALLOWED
    }

    pub(crate) fn has_too_many_changes(&self) -> bool {
        self.layers.read().top.is_full() || self.has_frozen_changes()
    }

    /// Whether an idle store should move its journal and its changes to a table.
    pub(crate) fn is_worth_settling(&self) -> bool {
        self.layers.read().top.has_many() && files::has_room(&self.folder, UNSAVED_BYTES_ABOUT)
    }

    /// Whether erased bytes may still be in a file.
    pub(crate) fn has_erasure_to_finish(&self) -> Result<bool> {
        Ok(self.get(ERASURE)? != self.manifest.lock().erasure)
    }

    /// It gives up with [`Error::Closed`] once `goes_on` says no.
    pub(crate) fn compact(&self, depth: Depth, goes_on: impl Fn() -> bool) -> Result<()> {
        let _alone = self.compacting.lock();
        if depth == Depth::RecentAndJournal {
            self.wipe_journal()?;
        }
        // What an interrupted compaction froze is merged first, so that no crashes can pile them up.
        if depth != Depth::Whole || self.has_frozen_changes() {
            self.merge_layers(Depth::Recent, &goes_on)?;
        }
        if depth == Depth::Whole {
            let erasure = self.get(ERASURE)?;
            self.check_room(self.size().live_bytes)?;
            self.wipe_journal()?;
            self.merge_layers(Depth::Whole, &goes_on)?;
            // Only now, so that after a crash before this the erasure still counts as unfinished.
            files::sync(&self.folder)?;
            self.with_manifest(|manifest| {
                manifest.erasure = erasure;
                self.publish(manifest)
            })?;
        }
        Ok(())
    }

    fn merge_layers(&self, depth: Depth, goes_on: impl Fn() -> bool) -> Result<()> {
        let (number, parts) = self.with_manifest(|manifest| self.freeze(manifest, depth))??;
        let has_the_oldest = parts.len() == self.layers.read().below.len();

        let file = ExtentFile::create(table_path(&self.folder, number))?;
        let mut measured_at = 0;
        let may_go_on = || {
            // Commits, or another program, may have taken the room since it was counted.
            if file.length() >= measured_at + BYTES_PER_MEASURE {
                measured_at = file.length();
                if !files::has_room(&self.folder, 0) {
                    return Err(Error::NoRoomToCompact(self.size().live_bytes));
                }
            }
            goes_on().then_some(()).ok_or(Error::Closed)
        };
        let root = merge(&parts, has_the_oldest, TableWriter::new(Arc::clone(&file)), may_go_on)
            .inspect_err(|_| drop(files::remove(&file.path)))?;
        files::sync(&self.folder)?;
        let table = Table { number, file, root, cache: Arc::clone(&self.cache) };
        self.with_manifest(|manifest| {
            self.layers.write().below.splice(..parts.len(), [Layer::Table(table.into())]);
            self.publish(manifest)
        })?;
        parts.iter().try_for_each(|part| files::remove(&part.file().path))
    }

    /// Has both of the journal's files emptied. Each must be saved first.
    pub(crate) fn wipe_journal(&self) -> Result<()> {
        self.journal.lock().wipe_at_next_turns();
        loop {
            let mut journal = self.journal.lock();
            if !journal.is_to_be_wiped() {
                return Ok(());
            } else if self.saved.load(SeqCst) >= journal.earlier_pass() {
                journal.turn()?;
            } else {
                self.due.fetch_max(journal.earlier_pass(), SeqCst);
                drop(journal);
                self.save()?;
            }
        }
    }

    /// Puts a new file of changes on top. Returns a number for the table, and the layers to merge.
    /// The inner error is a want of room, which has changed nothing.
    fn freeze(&self, manifest: &mut Manifest, depth: Depth) -> Result<Result<(u64, Vec<Layer>)>> {
        if depth == Depth::Whole {
            self.move_to_layers(manifest, |_, _| true)?;
        }
        let freezes = !self.has_frozen_changes();
        let layers = self.layers.read().clone();
        let mut parts = Vec::new();
        let mut bytes = 0;
        for layer in layers.all().skip(usize::from(!freezes)) {
            let length = layer.file().length();
            let is_large_table = matches!(layer, Layer::Table(_)) && length > SIZE_RATIO * bytes;
            if depth == Depth::Recent && is_large_table {
                break;
            }
            bytes += length;
            parts.push(layer);
        }
        let needed = if depth == Depth::Whole { bytes.min(manifest.live_bytes) } else { bytes };
        if let Err(no_room) = self.check_room(needed) {
            return Ok(Err(no_room));
        }
        let newest = layers.all().map(|layer| layer.listed().number).max().unwrap_or(0);
        if freezes {
            let file = ExtentFile::create(changes_path(&self.folder, newest + 2))?;
            let top = Changes::open(newest + 2, file, None, &self.folder)?;
            layers.top.file.sync()?;
            files::sync(&self.folder)?;
            let mut layers = self.layers.write();
            let frozen = std::mem::replace(&mut layers.top, top.into());
            layers.below.insert(0, Layer::Changes(frozen));
        }
        Ok(Ok((newest + 1, parts)))
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        files::has_room(&self.folder, bytes).then_some(()).ok_or(Error::NoRoomToCompact(bytes))
    }

    fn has_frozen_changes(&self) -> bool {
        matches!(self.layers.read().below.first(), Some(Layer::Changes(_)))
    }
}

/// A removal is kept unless the parts include the oldest layer, since it may hide a value below.
fn merge(
    newest_first: &[Layer],
    has_the_oldest: bool,
    mut table: TableWriter,
    mut may_go_on: impl FnMut() -> Result<()>,
) -> Result<Root> {
    let mut fronts = newest_first.iter().map(|part| part.next(&[])).collect::<Result<Vec<_>>>()?;
    while let Some(key) = fronts.iter().flatten().map(|(key, _)| key).min().cloned() {
        may_go_on()?;
        let mut newest = None;
        for (front, part) in fronts.iter_mut().zip(newest_first) {
            if let Some((_, value)) = front.take_if(|(its_key, _)| *its_key == key) {
                newest.get_or_insert(value);
                *front = part.next(&after(&key))?;
            }
        }
        let value = newest.flatten().map(Value::read).transpose()?;
        if value.is_some() || !has_the_oldest {
            table.add(key, value)?;
        }
    }
    table.finish()
}
