//! A `.agent` package, in the format of agentpk: a ZIP archive with `manifest.yaml` and `checksums.sha256`.
//! Nothing in it is unpacked or run.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Cursor, Read},
    path::Path,
};

use agtp_model::Digest;
use agtp_wire::body::Format;
use serde::Deserialize;
use zip::ZipArchive;

use crate::error::Error;

const MANIFEST: &str = "manifest.yaml";
const CHECKSUMS: &str = "checksums.sha256";
const PACKED_BYTES_MAX: u64 = 64 << 20;
const UNPACKED_BYTES_MAX: u64 = 256 << 20;
const FILES_MAX: usize = 10_000;
const MANIFEST_BYTES_MAX: usize = 256 << 10;

/// A package whose files are those that its checksums list.
#[derive(Clone)]
pub struct Package {
    /// What it says of its agent.
    pub manifest: PackageManifest,
    /// Of the whole file.
    pub hash: Digest,
    pub(super) bytes: Vec<u8>,
}

/// The fields of `manifest.yaml` that an identity is made from.
#[derive(Clone, Debug, Deserialize)]
pub struct PackageManifest {
    /// The agent's name.
    pub name: String,
    /// The version of its code.
    pub version: String,
    /// What it does.
    pub description: String,
    organization: Option<String>,
    author: Option<String>,
    capabilities: Option<Capabilities>,
    #[serde(rename = "_package")]
    packing: Packing,
}

#[derive(Clone, Debug, Deserialize)]
struct Capabilities {
    tools: Option<Vec<Tool>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Tool {
    id: String,
}

#[derive(Clone, Debug, Deserialize)]
struct Packing {
    format: String,
    format_version: String,
}

impl Package {
    /// Reads and checks one.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|it| it.take(PACKED_BYTES_MAX + 1).read_to_end(&mut bytes));
        read.map_err(|cause| {
            Error::file(path, format!("it cannot be read ({cause}); check its name"))
        })?;
        if bytes.len() as u64 > PACKED_BYTES_MAX {
            return Err(Error::file(path, "it is over 64 MiB; pack less"));
        }
        let manifest = check(&bytes).map_err(|cause| {
            Error::file(
                path,
                format!("{cause}; get a sound copy, or pack it again with `agentpk pack`"),
            )
        })?;
        Ok(Self { manifest, hash: Digest::of(&bytes), bytes })
    }
}

impl std::fmt::Debug for Package {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Package").field("hash", &self.hash).finish_non_exhaustive()
    }
}

impl PackageManifest {
    /// Its organization, or else its author.
    pub fn owner(&self) -> Option<&String> {
        [&self.organization, &self.author].into_iter().flatten().find(|it| !it.trim().is_empty())
    }

    /// The ids of its tools.
    pub fn capabilities(&self) -> Vec<&str> {
        let tools = self.capabilities.iter().flat_map(|it| it.tools.iter().flatten());
        tools.map(|tool| tool.id.as_str()).collect()
    }
}

fn check(packed: &[u8]) -> Result<PackageManifest, String> {
    let mut files = unpack(packed)?;
    let checksums = files.remove(CHECKSUMS).ok_or(format!("it has no {CHECKSUMS}"))?;
    let manifest = files.get(MANIFEST).cloned().ok_or(format!("it has no {MANIFEST}"))?;
    for line in String::from_utf8_lossy(&checksums).lines().filter(|line| !line.trim().is_empty()) {
        let (hash, name) =
            line.split_once("  ").ok_or(format!("{CHECKSUMS} has a line with no name"))?;
        let found = files.remove(name).map(Digest::of);
        if found.is_none() || found != hash.trim_start_matches("sha256:").parse().ok() {
            return Err(format!("{name:.200?} is missing, or is not what {CHECKSUMS} says"));
        }
    }
    if let Some(name) = files.keys().next() {
        return Err(format!("{name:.200?} is not in {CHECKSUMS}"));
    }
    if manifest.len() > MANIFEST_BYTES_MAX {
        return Err(format!("{MANIFEST} is over 256 KiB"));
    }
    let unfit = |cause: &dyn std::fmt::Display| format!("{MANIFEST} cannot be read ({cause})");
    let manifest = Format::Yaml.decode(&manifest, 32).map_err(|cause| unfit(&cause))?;
    let manifest = PackageManifest::deserialize(manifest).map_err(|cause| unfit(&cause))?;
    let Packing { format, format_version } = &manifest.packing;
    if format != "agent-package-format" || !format_version.starts_with("1.") {
        return Err("its format is not version 1 of agent-package-format".to_owned());
    }
    Ok(manifest)
}

fn unpack(packed: &[u8]) -> Result<BTreeMap<String, Vec<u8>>, String> {
    let damaged =
        |cause: &dyn std::fmt::Display| format!("it is not a sound ZIP archive ({cause})");
    let mut archive = ZipArchive::new(Cursor::new(packed)).map_err(|cause| damaged(&cause))?;
    let too_much = || format!("it has over {FILES_MAX} files, or over 256 MiB in them");
    if archive.len() > FILES_MAX {
        return Err(too_much());
    }
    let mut files = BTreeMap::new();
    let mut room = UNPACKED_BYTES_MAX;
    for place in 0..archive.len() {
        let file = archive.by_index(place).map_err(|cause| damaged(&cause))?;
        let name = String::from_utf8_lossy(file.name_raw()).into_owned();
        let mut content = Vec::new();
        file.take(room + 1).read_to_end(&mut content).map_err(|cause| damaged(&cause))?;
        room = room.checked_sub(content.len() as u64).ok_or_else(too_much)?;
        if !(name.ends_with('/') && content.is_empty()) {
            files.insert(name, content);
        }
    }
    Ok(files)
}
