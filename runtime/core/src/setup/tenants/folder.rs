//! A tenant's files on disk. They are copies of what the store has, so a missing one is made again.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use agtp_model::{AgentId, Digest};

use super::archive::Code;
use crate::{
    error::Error,
    files::{Deployment, TENANTS_FOLDER},
};

/// `.tenants/ID`, which has `versions/`, `packages/` and `scratch/`.
#[derive(Clone)]
pub struct TenantFolder(PathBuf);

impl TenantFolder {
    /// Its path has every link resolved, as the sandbox needs.
    pub fn of(deployment: &Deployment, tenant: AgentId) -> Result<Self, Error> {
        let all = deployment.root().join(TENANTS_FOLDER);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&all);
        let resolved = made.and_then(|()| all.canonicalize());
        Ok(Self(
            resolved
                .map_err(|cause| Error::unwritable(&all, &cause))?
                .join(format!("{tenant:.32}")),
        ))
    }

    /// A remote worker's, at a path that has every link resolved.
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// Where a version's files are, once they have been written.
    pub fn version(&self, version: Digest) -> PathBuf {
        self.0.join("versions").join(format!("{version:.32}"))
    }

    pub(super) fn packages(&self) -> PathBuf {
        self.0.join("packages")
    }

    /// Where its processes may write.
    pub fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    /// Writes a version's files, unless they are there as they should be.
    pub fn write(&self, version: Digest, code: &Code) -> Result<(), Error> {
        let folder = self.version(version);
        let write = |(path, content): (&String, &Vec<u8>)| {
            let path = folder.join(path);
            if fs::read(&path).is_ok_and(|found| found == *content) {
                return Ok(());
            }
            let above = path.with_file_name("");
            fs::create_dir_all(&above)?;
            // In one step, since a worker of the same version may be reading it.
            let draft = tempfile::NamedTempFile::new_in(above)?;
            fs::write(&draft, content)?;
            draft.persist(path).map(drop).map_err(io::Error::from)
        };
        code.files.iter().try_for_each(write).map_err(|cause| Error::unwritable(&folder, &cause))
    }

    /// Removes every version and every installation of packages but these. What cannot go is tried
    /// again at the next deploy.
    pub(super) fn keep_only(&self, kept: &BTreeSet<PathBuf>) {
        let below = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        for entry in below(&self.0.join("versions")).chain(below(&self.packages())) {
            if !kept.contains(&entry.path()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    /// Removes all of it.
    pub fn remove(&self) -> Result<(), Error> {
        match fs::remove_dir_all(&self.0) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::unwritable(&self.0, &cause))
            }
            _ => Ok(()),
        }
    }
}
