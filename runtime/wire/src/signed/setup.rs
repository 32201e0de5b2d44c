//! What a `setup_digest` is made of.

use std::collections::BTreeMap;

use agtp_model::Digest;
use serde::{Deserialize, Serialize};

/// The hashes of files and folders, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SetupParts(pub BTreeMap<String, Digest>);

impl SetupParts {
    /// From the hashes of files, by their paths. The files below one top folder become one part, so
    /// that the parts are few and tell no file's name.
    pub fn of_files(files: impl IntoIterator<Item = (String, Digest)>) -> Self {
        let mut parts = Self::default();
        let mut folders = BTreeMap::<String, Self>::new();
        for (path, digest) in files {
            match path.split_once('/') {
                Some((top, _)) => folders.entry(format!("{top}/")).or_default(),
                None => &mut parts,
            }
            .0
            .insert(path, digest);
        }
        parts.0.extend(folders.into_iter().map(|(name, files)| (name, files.digest())));
        parts
    }

    /// The hash of the lines that `sha256sum` would print for them, in the order of their names.
    pub fn digest(&self) -> Digest {
        let lines = self.0.iter().map(|(name, digest)| format!("{digest}  {name}\n"));
        Digest::of(String::from_iter(lines))
    }
}
