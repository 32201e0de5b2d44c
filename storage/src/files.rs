//! Files that appear whole and synced, or not at all.

use std::{
    fs::{self, File},
    io::{self, BufWriter},
    path::Path,
};

use crate::error::Result;

const BUFFER_BYTES: usize = 256 * 1024;

/// Writes `path` through a temporary name, so a crash never leaves half of it.
pub(crate) fn publish(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
) -> Result<()> {
    let draft = path.with_extension("partial");
    let mut file = BufWriter::with_capacity(BUFFER_BYTES, File::create(&draft)?);
    fill(&mut file)?;
    file.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), sync)
}

/// Syncs a file, or the names in a folder.
pub(crate) fn sync(path: &Path) -> Result<()> {
    Ok(File::open(path)?.sync_all()?)
}
