//! From a project's folder to the archive that is deployed.

use std::{
    fs::{self, File},
    io::Read,
    path::Path,
};

use agtp_server::{ARCHIVE_BYTES_MAX, Code, DEPLOYED_PATHS, UNPACKED_BYTES_MAX};
use flate2::{Compression, write::GzEncoder};

use crate::stop::Stop;

/// What tools leave in a folder. Names that begin with a dot, such as `.env`, are left out too.
const LEFT_OUT: [&str; 2] = ["__pycache__", "node_modules"];
/// Files that look as if they were deployed, and what is instead.
const NEAR_MISSES: [(&str, &str); 7] = [
    ("recipes", "agtp-recipes.toml"),
    ("recipes.toml", "agtp-recipes.toml"),
    ("pyproject.toml", "requirements.txt"),
    ("uv.lock", "requirements.txt"),
    ("poetry.lock", "requirements.txt"),
    ("pnpm-lock.yaml", "package-lock.json"),
    ("yarn.lock", "package-lock.json"),
];

struct Packer<'a> {
    root: &'a Path,
    tar: tar::Builder<GzEncoder<Vec<u8>>>,
    bytes: u64,
}

/// Packs a folder, or reads an archive that is made already. The host's own check is made here first.
pub(in crate::commands) fn read(path: &Path) -> Result<Vec<u8>, Stop> {
    let archive = if path.is_dir() {
        let tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        let mut packer = Packer { root: path, tar, bytes: 0 };
        let mut present =
            DEPLOYED_PATHS.iter().filter(|name| path.join(name).symlink_metadata().is_ok());
        present.try_for_each(|name| packer.add(Path::new(name)))?;
        packer.tar.into_inner()?.finish()?
    } else {
        let mut archive = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(ARCHIVE_BYTES_MAX as u64 + 1).read_to_end(&mut archive));
        read.map_err(|cause| unreadable(path, &cause))?;
        archive
    };
    Code::unpack(&archive).map_err(|cause| Stop::Usage(format!("{}: {cause}", path.display())))?;
    Ok(archive)
}

/// A line for each file that its author may think is deployed.
pub(super) fn near_misses(folder: &Path) -> impl Iterator<Item = String> {
    let missed = NEAR_MISSES
        .iter()
        .filter(|(has, lacks)| folder.join(has).exists() && !folder.join(lacks).exists());
    missed.map(|(has, lacks)| format!("{has} is not deployed; a deploy reads {lacks}"))
}

impl Packer<'_> {
    fn add(&mut self, below: &Path) -> Result<(), Stop> {
        let path = self.root.join(below);
        let failed = |cause| unreadable(&path, &cause);
        let about = path.symlink_metadata().map_err(failed)?;
        if about.is_dir() {
            for entry in fs::read_dir(&path).map_err(failed)? {
                let name = entry.map_err(failed)?.file_name();
                if !name.as_encoded_bytes().starts_with(b".")
                    && !LEFT_OUT.iter().any(|other| name == *other)
                {
                    self.add(&below.join(name))?;
                }
            }
            return Ok(());
        }
        self.bytes += about.len();
        let path = path.display();
        if !about.is_file() {
            return Err(Stop::Usage(format!(
                "{path} is a link or no plain file; put the file itself there"
            )));
        } else if self.bytes > UNPACKED_BYTES_MAX {
            return Err(Stop::Usage(format!(
                "with {path} the deploy is over 32 MiB; leave out data and libraries"
            )));
        }
        let content = fs::read(self.root.join(below)).map_err(failed)?;
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        Ok(self.tar.append_data(&mut header, below, &*content)?)
    }
}

fn unreadable(path: &Path, cause: &std::io::Error) -> Stop {
    Stop::Usage(format!(
        "{} cannot be read ({cause}); check its name and its permissions",
        path.display()
    ))
}
