//! The two folders in which a child may write.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt, chown},
    path::{Path, PathBuf},
};

use rustix::{process::Gid, thread::set_thread_groups};

use crate::{Launcher, installation::entries};

/// In the deployment, with a folder for each child.
pub const SCRATCH_FOLDER: &str = ".scratch";
const TEMPORARY: &str = "tmp";

/// The child may write in these but not in their parent, so it cannot put a link in their place.
pub(crate) struct Scratch {
    /// It lasts, so that a package's cache does.
    pub(crate) home: PathBuf,
    pub(crate) temporary: PathBuf,
}

impl Scratch {
    /// Call it on a thread that is about to end, since it may change the thread's groups.
    pub(crate) fn make(child: &Launcher) -> io::Result<Self> {
        let name = match child.identity {
            Some((user, _)) => format!("{}.{user}", child.name),
            None => child.name.clone(),
        };
        let all = match child.budget() {
            Some(budget) => budget.scratch.clone(),
            None => child.sandbox.folder.join(SCRATCH_FOLDER),
        };
        let own = all.join(name);
        let scratch = Self { home: own.join("home"), temporary: own.join(TEMPORARY) };
        let make = || {
            for folder in [&scratch.home, &scratch.temporary] {
                DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            }
            let Some((_, group)) = child.identity else { return Ok(()) };
            // A member of a group can give it a folder, so the host needs no CAP_CHOWN.
            set_thread_groups(&[Gid::from_raw(group)])?;
            for folder in [&scratch.home, &scratch.temporary] {
                chown(folder, None, Some(group))?;
                fs::set_permissions(folder, Permissions::from_mode(0o770))?;
            }
            [&all, &own]
                .iter()
                .try_for_each(|way| fs::set_permissions(way, Permissions::from_mode(0o711)))
        };
        match make() {
            Ok(()) => Ok(scratch),
            Err(cause) => Err(io::Error::other(format!(
                "its scratch folder {} cannot be set up: {cause}. The host must be able to write there, and for uid and gid it needs CAP_SETUID and CAP_SETGID",
                own.display()
            ))),
        }
    }
}

/// Empties the `TMPDIR` of each child of a deployment, as far as the host may. Call it while none runs.
pub fn clear_temporary_files(deployment: &Path) {
    for own in entries(&deployment.join(SCRATCH_FOLDER)) {
        let _ = fs::remove_dir_all(own.join(TEMPORARY));
    }
}
