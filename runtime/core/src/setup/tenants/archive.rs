//! A deploy's archive: a gzipped tar file of plain files.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    path::{Component, Path},
};

use agtp_model::{Digest, Invalid, quote};
use agtp_wire::signed::SetupParts;
use flate2::read::GzDecoder;
use tar::EntryType;

use crate::files::RECIPES_FILE;

/// What a deploy may have: two folders, and then files.
pub const DEPLOYED_PATHS: [&str; 6] = [
    "handlers",
    "endpoints",
    RECIPES_FILE,
    "requirements.txt",
    "package.json",
    "package-lock.json",
];
/// In base64 this still fits the default `body_bytes`.
pub const ARCHIVE_BYTES_MAX: usize = 5 * 1024 * 1024;
/// The size of the tar file within.
pub const UNPACKED_BYTES_MAX: u64 = 32 * 1024 * 1024;
const ENTRIES_MAX: usize = 2000;
const PATH_BYTES_MAX: usize = 255;

/// The files of one version. Every path is relative, and stays inside the version's folder.
pub struct Code {
    pub(super) files: BTreeMap<String, Vec<u8>>,
}

impl Code {
    /// Reads an archive, and refuses anything in it but the files of a deploy.
    pub fn unpack(archive: &[u8]) -> Result<Self, Invalid> {
        if archive.len() > ARCHIVE_BYTES_MAX {
            return Err(too_large());
        }
        let mut tar = tar::Archive::new(GzDecoder::new(archive).take(UNPACKED_BYTES_MAX));
        let read = read_files(&mut tar);
        if tar.into_inner().limit() == 0 {
            return Err(too_large());
        }
        let files = read.map_err(|cause| match cause.downcast::<Invalid>() {
            Ok(refusal) => refusal,
            Err(cause) => Invalid::new(format!(
                "the archive is no whole .tar.gz file ({cause}); make it again"
            )),
        })?;
        let is_a_folder_too = |path: &&String| {
            let below = format!("{path}/");
            files.range(below.clone()..).next().is_some_and(|(next, _)| next.starts_with(&below))
        };
        if let Some(path) = files.keys().find(is_a_folder_too) {
            return Err(Invalid::new(format!(
                "the archive has {} as a file and as a folder; keep one",
                quote(path)
            )));
        } else if files.is_empty() {
            return Err(Invalid::new(format!(
                "there is nothing to deploy; give a folder with any of {}",
                DEPLOYED_PATHS.join(", ")
            )));
        }
        Ok(Self { files })
    }

    /// The hashes of its files and folders. The version's name is the digest of these.
    pub fn parts(&self) -> SetupParts {
        let hashed = |(path, content): (&String, _)| (path.clone(), Digest::of(content));
        SetupParts::of_files(self.files.iter().map(hashed))
    }
}

fn read_files(tar: &mut tar::Archive<impl Read>) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let mut files = BTreeMap::new();
    for (count, entry) in tar.entries()?.enumerate() {
        let mut entry = entry?;
        let written = entry.path()?.into_owned();
        let refuse = |cause: &str| {
            let cause = format!("the archive has {}, {cause}", quote(&written.to_string_lossy()));
            io::Error::other(Invalid::new(cause))
        };
        match entry.header().entry_type() {
            _ if count == ENTRIES_MAX => return Err(io::Error::other(too_large())),
            EntryType::Directory | EntryType::XGlobalHeader => continue,
            EntryType::Regular => {}
            _ => return Err(refuse("which is a link or no plain file; put the file itself there")),
        }
        let path = checked_path(&written).map_err(|cause| refuse(&cause))?;
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        if files.insert(path, content).is_some() {
            return Err(refuse("twice; keep one"));
        }
    }
    Ok(files)
}

fn checked_path(written: &Path) -> Result<String, String> {
    let mut parts = Vec::new();
    for part in written.components() {
        match part {
            Component::CurDir => {}
            Component::Normal(name) => {
                parts.push(name.to_str().ok_or("whose name is not UTF-8; rename it")?)
            }
            _ => {
                return Err(
                    "which leads out of its folder; give paths with no .. and no / in front"
                        .to_owned(),
                );
            }
        }
    }
    let (folders, files) = DEPLOYED_PATHS.split_at(2);
    let is_deployed = match &parts[..] {
        [file] => files.contains(file),
        [folder, ..] => folders.contains(folder),
        [] => false,
    };
    let path = parts.join("/");
    if !is_deployed {
        Err(format!("and a deploy has only {}; leave it out", DEPLOYED_PATHS.join(", ")))
    } else if path.len() > PATH_BYTES_MAX || path.contains(char::is_control) {
        Err(format!(
            "whose path is over {PATH_BYTES_MAX} bytes or has a control character; rename it"
        ))
    } else {
        Ok(path)
    }
}

fn too_large() -> Invalid {
    Invalid::new(
        "a deploy may have 2,000 files and 32 MiB, and 5 MiB once compressed; list libraries in requirements.txt or package.json, and leave out data",
    )
}
