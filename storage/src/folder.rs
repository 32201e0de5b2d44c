//! The store's folder: its lock, its format file and its parts.

use std::{
    fs::{self, File, TryLockError},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{Error, error::Result, files};

const FORMAT_VERSION: u32 = 2;

/// A process that was just killed, or a tool that only looks, lets go within this many tries.
const LOCK_TRIES: u32 = 40;
const LOCK_PAUSE: Duration = Duration::from_millis(25);

/// A folder that this process alone may use.
pub(crate) struct Folder {
    root: PathBuf,
    _lock: File,
}

/// It is read first, so that a newer format is refused before anything else is looked at.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Format {
    version: u32,
    #[serde(default)]
    pub(crate) entries_per_epoch: u64,
    /// Of `entries_per_epoch`. Format 1 has none.
    checksum: Option<u32>,
}

impl Folder {
    pub(crate) fn lock(root: &Path) -> Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(root)?;
        let lock = File::options().create(true).append(true).open(root.join("lock"))?;
        if lock_patiently(&lock)? {
            Ok(Self { root: root.to_owned(), _lock: lock })
        } else {
            Err(Error::InUse(root.to_owned()))
        }
    }

    /// For a process that rewrites epochs: their folder, their size, and the right to do so.
    pub(crate) fn lock_epochs(root: &Path) -> Result<(PathBuf, u64, File)> {
        let epochs = epochs(root);
        let lock = File::open(&epochs)?;
        if !lock_patiently(&lock)? {
            return Err(Error::InUse(epochs));
        }
        Ok((epochs, Format::read(root)?.entries_per_epoch, lock))
    }

    pub(crate) fn is_locked(root: &Path) -> bool {
        File::open(root.join("lock"))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub(crate) fn holds_store(root: &Path) -> bool {
        root.join("format").exists() || state(root).exists() || first_state(root).exists()
    }

    pub(crate) fn remove_store(&self) -> Result<()> {
        let root = &self.root;
        let folders = [
            state(root),
            state(root).with_extension("new"),
            first_state(root),
            self.epochs(),
            self.index(),
            self.labels(),
        ];
        folders
            .iter()
            .chain(&[self.tree(), root.join("format")])
            .try_for_each(|part| files::remove(part))
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn epochs(&self) -> PathBuf {
        epochs(&self.root)
    }

    pub(crate) fn tree(&self) -> PathBuf {
        tree(&self.root)
    }

    pub(crate) fn labels(&self) -> PathBuf {
        self.root.join("labels")
    }

    pub(crate) fn index(&self) -> PathBuf {
        self.root.join("index")
    }
}

impl Format {
    pub(crate) fn read(root: &Path) -> Result<Self> {
        let bytes = fs::read(root.join("format")).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::damaged("its format file is missing"),
            _ => error.into(),
        })?;
        match rmp_serde::from_slice::<Self>(&bytes) {
            Ok(Self { version, .. }) if version > FORMAT_VERSION => {
                Err(Error::NewerFormat { found: version, known: FORMAT_VERSION })
            }
            Ok(format) if format == Self::current(format.entries_per_epoch) => Ok(format),
            Ok(format @ Self { version: 1, entries_per_epoch: 1.., checksum: None })
                if first_state(root).exists() =>
            {
                Ok(format)
            }
            _ => Err(Error::damaged("its format file is unreadable, or its state is missing")),
        }
    }

    pub(crate) fn is_first(&self) -> bool {
        self.version == 1
    }

    pub(crate) fn current(entries_per_epoch: u64) -> Self {
        let checksum = Some(crc32fast::hash(&entries_per_epoch.to_be_bytes()));
        Self { version: FORMAT_VERSION, entries_per_epoch, checksum }
    }

    pub(crate) fn publish(&self, root: &Path) -> Result<()> {
        let bytes = rmp_serde::to_vec_named(self).map_err(Error::damaged)?;
        files::publish(&root.join("format"), |file| Ok(file.write_all(&bytes)?))
    }
}

pub(crate) fn epochs(root: &Path) -> PathBuf {
    root.join("epochs")
}

pub(crate) fn tree(root: &Path) -> PathBuf {
    root.join("tree")
}

pub(crate) fn state(root: &Path) -> PathBuf {
    root.join("state")
}

/// Where format 1 kept its state.
pub(crate) fn first_state(root: &Path) -> PathBuf {
    root.join("live")
}

/// Returns whether it got the lock, after a short wait for a holder that is on its way out.
fn lock_patiently(file: &File) -> Result<bool> {
    for _ in 0..LOCK_TRIES {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PAUSE),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    Ok(false)
}
