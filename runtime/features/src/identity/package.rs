//! An Identity Document that names its package's hash is served only while the package has it.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    os::unix::fs::MetadataExt,
    path::Path,
};

use agtp_core::{error::Error, files::Deployment};
use agtp_model::{AgentName, Digest, IdentityDocument};
use quick_cache::sync::Cache;
use sha2::{Digest as _, Sha256};

const FORMATS: [&str; 2] = ["agent", "nomo"];
const HASHES_CACHED: usize = 1024;

/// Hashes by device, inode, length and time of change, which nobody can set back.
pub struct Packages(Cache<(u64, u64, u64, i64, i64), Digest>);

impl Default for Packages {
    fn default() -> Self {
        Self(Cache::new(HASHES_CACHED))
    }
}

impl Packages {
    /// Refuses an agent whose package does not have the hash that its document states.
    pub fn check(
        &self,
        deployment: &Deployment,
        name: &AgentName,
        document: &IdentityDocument,
    ) -> Result<(), Error> {
        let Some(stated) =
            document.document().get("package_integrity_hash").filter(|hash| !hash.is_null())
        else {
            return Ok(());
        };
        let paths = FORMATS.map(|format| deployment.agent_file(name, format));
        let path = paths.iter().find(|path| path.exists()).unwrap_or(&paths[0]);
        let stated = stated
            .as_str()
            .and_then(|hash| hash.trim_start_matches("sha256:").to_lowercase().parse().ok());
        let fault = match self.hash(path) {
            Ok(hash) if Some(hash) == stated => return Ok(()),
            Ok(hash) => {
                format!("its hash is sha256:{hash}, which is not {name}'s package_integrity_hash")
            }
            Err(cause) => {
                format!("{name} has a package_integrity_hash, and this cannot be read ({cause})")
            }
        };
        Err(Error::file(
            path,
            format!("{fault}; restore the package. Until then its Identity Document is not served"),
        ))
    }

    fn hash(&self, path: &Path) -> std::io::Result<Digest> {
        let file = File::open(path)?;
        let about = file.metadata()?;
        self.0.get_or_insert_with(
            &(about.dev(), about.ino(), about.len(), about.ctime(), about.ctime_nsec()),
            || {
                let mut file = BufReader::new(file);
                let mut hash = Sha256::new();
                while let part @ [_, ..] = file.fill_buf()? {
                    hash.update(part);
                    let length = part.len();
                    file.consume(length);
                }
                Ok(Digest(hash.finalize().into()))
            },
        )
    }
}
