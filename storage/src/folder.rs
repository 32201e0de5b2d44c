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

use crate::{Error, error::Result, files, history::ENTRIES_PER_BLOCK, live::Live};

const FORMAT_VERSION: u32 = 1;

/// A process that was just killed, or a tool that only looks, lets go within this many tries.
const LOCK_TRIES: u32 = 40;
const LOCK_PAUSE: Duration = Duration::from_millis(25);

/// A folder that this process alone may use.
pub(crate) struct Folder {
    root: PathBuf,
    lock: File,
}

/// Kept outside sled, so that a newer format is refused before sled touches anything.
#[derive(Serialize, Deserialize)]
struct Format {
    version: u32,
    #[serde(default)]
    entries_per_epoch: u64,
}

impl Folder {
    pub(crate) fn lock(root: &Path) -> Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(root)?;
        let lock = File::options().create(true).append(true).open(root.join("lock"))?;
        if lock_patiently(&lock)? {
            Ok(Self { root: root.to_owned(), lock })
        } else {
            Err(Error::InUse(root.to_owned()))
        }
    }

    /// For a process that rewrites epochs: their folder, their size, and the right to do so.
    pub(crate) fn lock_epochs(root: &Path) -> Result<(PathBuf, u64, File)> {
        // The format file is never replaced, so it can serve as this lock.
        let folder = Self { root: root.to_owned(), lock: File::open(root.join("format"))? };
        if !lock_patiently(&folder.lock)? {
            return Err(Error::InUse(folder.epochs()));
        }
        Ok((folder.epochs(), folder.read_format()?, folder.lock))
    }

    pub(crate) fn is_locked(root: &Path) -> bool {
        File::open(root.join("lock"))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub(crate) fn holds_store(root: &Path) -> bool {
        root.join("format").exists() || root.join("live").exists()
    }

    /// Opens the live database and returns it with the store's epoch size. A store is created
    /// only where no part of one exists.
    pub(crate) fn open(&self, options: crate::Options) -> Result<(Live, u64)> {
        let (live, unborn) = (self.root.join("live"), self.root.join("live.new"));
        if !Self::holds_store(&self.root) {
            self.create(&unborn, options.entries_per_epoch)?;
        }
        let entries_per_epoch = self.read_format()?;
        if !live.exists() && unborn.exists() {
            fs::rename(&unborn, &live)?;
            files::sync(&self.root)?;
        }
        fs::create_dir_all(self.index())?;
        Ok((Live::open(&live, options.durability, entries_per_epoch)?, entries_per_epoch))
    }

    pub(crate) fn epochs(&self) -> PathBuf {
        self.root.join("epochs")
    }

    pub(crate) fn tree(&self) -> PathBuf {
        self.root.join("tree")
    }

    pub(crate) fn index(&self) -> PathBuf {
        self.root.join("index")
    }

    /// The format file comes last: without it, `unborn` is what a crash in here left behind.
    fn create(&self, unborn: &Path, entries_per_epoch: u64) -> Result<()> {
        fs::create_dir_all(self.epochs())?;
        if fs::read_dir(self.epochs())?.next().is_some() {
            return Err(Error::damaged("it has history, but no format file or live database"));
        }
        if unborn.exists() {
            fs::remove_dir_all(unborn)?;
        }
        Live::create(unborn)?;
        let format = Format {
            version: FORMAT_VERSION,
            entries_per_epoch: entries_per_epoch.max(1).next_multiple_of(ENTRIES_PER_BLOCK),
        };
        let bytes = rmp_serde::to_vec_named(&format).map_err(Error::damaged)?;
        files::publish(&self.root.join("format"), |file| Ok(file.write_all(&bytes)?))?;
        files::sync(&self.root.join(".."))
    }

    fn read_format(&self) -> Result<u64> {
        let bytes = fs::read(self.root.join("format")).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::damaged("its format file is missing"),
            _ => error.into(),
        })?;
        match rmp_serde::from_slice(&bytes) {
            Ok(Format { version, .. }) if version > FORMAT_VERSION => {
                Err(Error::NewerFormat { found: version, known: FORMAT_VERSION })
            }
            Ok(Format { entries_per_epoch: entries @ 1.., .. }) => Ok(entries),
            _ => Err(Error::damaged("its format file is unreadable")),
        }
    }
}

/// Returns whether it got the lock, after a short wait for a holder that is on its way out.
pub(crate) fn lock_patiently(file: &File) -> Result<bool> {
    for _ in 0..LOCK_TRIES {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PAUSE),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    Ok(false)
}
