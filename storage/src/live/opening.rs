//! Makes the state's folder, and opens it. Opening changes none of its files.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::Path,
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    Live, Unsaved, database,
    extent::ExtentFile,
    journal::Journal,
    layers::{Layer, Layers, changes_path},
    manifest::{Listed, Manifest, Shape},
    reached::Reached,
};
use crate::{Durability, Error, Options, error::Result, files};

/// Room for a database that has as many changes as there may be.
const SLED_DISK_BYTES: u64 = 256 * 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Another process may be writing meanwhile.
    Read,
    Write,
}

impl Access {
    /// Opens a file that the store must have.
    pub(super) fn open(self, path: &Path) -> Result<File> {
        File::options().read(true).write(self == Self::Write).open(path).map_err(
            |cause| match cause.kind() {
                ErrorKind::NotFound => Error::damaged(format!("{} is missing", path.display())),
                _ => cause.into(),
            },
        )
    }
}

impl Live {
    pub(crate) fn create(folder: &Path) -> Result<()> {
        fs::create_dir(folder)?;
        Journal::create(folder)?;
        publish_first(Manifest { mark: rand::random(), ..Manifest::default() }, folder)
    }

    /// sled's files go below `scratch`, and are removed again when this is dropped.
    pub(crate) fn open(
        folder: &Path,
        access: Access,
        scratch: &Path,
        options: Options,
    ) -> Result<Self> {
        let reached = Reached::read(folder);
        let manifest = Manifest::read(folder)?;
        // To a reader, what the writer replaces meanwhile looks like damage.
        let has_changed =
            || access == Access::Read && Manifest::read(folder).is_ok_and(|now| now != manifest);
        let or_busy = |error| if has_changed() { Error::Busy } else { error };
        let mut unsaved = Unsaved { committed: manifest.saved, ..Unsaved::default() };
        let journal = Journal::open(
            folder,
            access,
            manifest.mark,
            options.entries_per_epoch,
            manifest.saved..=reached,
            |serial, writes| unsaved.add(serial, writes),
        )
        .map_err(or_busy)?;
        if has_changed() {
            return Err(Error::Busy);
        }
        if access == Access::Write && !files::has_room(folder, SLED_DISK_BYTES) {
            remove_files(folder, |name| name.starts_with(database::PREFIX))?;
        }
        let cache = Arc::default();
        let layers =
            Layers::open(folder, &manifest.layers, access, scratch, &cache).map_err(or_busy)?;
        let is_synced = options.durability == Durability::Synced;
        Ok(Self {
            folder: folder.to_owned(),
            durability: options.durability,
            compacting: Mutex::default(),
            unsynced: if is_synced { Vec::new() } else { journal.handles()?.into() },
            journal: journal.into(),
            saved: manifest.saved.into(),
            due: manifest.saved.into(),
            manifest: manifest.into(),
            unsaved: unsaved.into(),
            layers: layers.into(),
            cache,
            reached: Default::default(),
            failure: Default::default(),
        })
    }

    /// Clears away what a crash has left. Call it once the whole store has opened, and before any commit.
    pub(crate) fn begin(&self) -> Result<()> {
        // The last process may have renamed the manifest, and then failed to sync that.
        files::sync(&self.folder)?;
        self.journal.lock().clear_strays()?;
        let reached = Reached::open(&self.folder)?;
        reached.write(self.unsaved.read().committed)?;
        self.reached.get_or_init(|| reached);

        let mut in_use = Vec::new();
        for layer in self.layers.read().all() {
            in_use.push(layer.file().path.clone());
            if let Layer::Changes(changes) = layer {
                in_use.push(changes.database.path().to_owned());
            }
        }
        remove_files(&self.folder, |name| {
            let is_a_layer = name.starts_with(database::PREFIX)
                || [".changes", ".table"].iter().any(|ending| name.ends_with(ending));
            is_a_layer && !in_use.iter().any(|path| path.ends_with(name))
        })
    }
}

/// Puts an empty file of changes on top of a new folder's layers, and publishes them.
pub(super) fn publish_first(mut manifest: Manifest, folder: &Path) -> Result<()> {
    let number = manifest.layers.len() as u64;
    ExtentFile::create(changes_path(folder, number))?.sync()?;
    manifest.layers.insert(0, Listed { number, length: 0, shape: Shape::Changes(None) });
    files::sync(folder)?;
    manifest.publish(folder)
}

fn remove_files(folder: &Path, goes: impl Fn(&str) -> bool) -> Result<()> {
    for file in fs::read_dir(folder)? {
        let file = file?;
        if file.file_name().to_str().is_some_and(&goes) {
            files::remove(&file.path())?;
        }
    }
    Ok(())
}
