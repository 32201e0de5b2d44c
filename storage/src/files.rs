//! Files that appear whole and synced, or not at all.

use std::{
    fs::{self, File},
    io::{self, BufWriter},
    path::Path,
};

use crate::error::Result;

const BUFFER_BYTES: usize = 256 * 1024;
const LEFT_FOR_COMMITS: u64 = 24 * 1024 * 1024;

/// Writes `path` through a temporary name, so a crash never leaves half of it.
pub(crate) fn publish(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
) -> Result<()> {
    let draft = path.with_extension("partial");
    let mut file = BufWriter::with_capacity(BUFFER_BYTES, File::create(&draft)?);
    let write = || {
        fill(&mut file)?;
        Ok(file.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?)
    };
    // Half a file may be what has filled the disk.
    write().inspect_err(|_: &crate::Error| drop(fs::remove_file(&draft)))?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), sync)
}

/// Removes a file or a whole folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause.into()),
        _ => Ok(()),
    }
}

/// Syncs a file, or the names in a folder.
pub(crate) fn sync(path: &Path) -> Result<()> {
    Ok(File::open(path)?.sync_all()?)
}

/// Has the next reads come from the disk. After a sync that failed, the system goes on showing
/// bytes that it has given up writing.
pub(crate) fn distrust_cache(file: &File) -> io::Result<()> {
    file.sync_data()?;
    Ok(rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?)
}

/// How much more the filesystem of this path can take, if it says.
pub fn free_bytes(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Whether housekeeping may write so much, and still leave room for commits.
pub(crate) fn has_room(path: &Path, bytes: u64) -> bool {
    free_bytes(path).is_none_or(|free| free >= bytes.saturating_add(LEFT_FOR_COMMITS))
}
