//! The hashes of the program and the files that a setup is loaded from.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::Path,
    sync::LazyLock,
};

use agtp_model::Digest;
use agtp_wire::signed::{Record, SetupParts};
use agtp_workers::Language;
use sha2::{Digest as _, Sha256};

use super::recipes::recipes_file;
use crate::files::{CONFIG_FILE, Config, Deployment, RECIPES_FILE};

/// As deep as the workers' files may lie.
const DEPTH_MAX: usize = 16;

static PROGRAM: LazyLock<Option<Digest>> =
    LazyLock::new(|| hash_file("/proc/self/exe".as_ref()).ok());

/// The code and configuration that answer for an agent.
#[derive(Clone, Copy, Default)]
pub struct SetupDigests {
    /// The host's.
    pub host: Digest,
    /// The version of its tenant's code.
    pub version: Option<Digest>,
}

impl SetupDigests {
    /// Has a record name them.
    pub fn write_to(self, record: &mut Record) {
        record.setup_digest = Some(self.version.unwrap_or(self.host));
        record.host_setup_digest = self.version.map(|_| self.host);
    }
}

impl Deployment {
    /// Hashes this program, and the files that it would load now. One that cannot be read is left
    /// out, since loading it fails too.
    pub fn setup_parts(&self) -> SetupParts {
        let root = self.root();
        let (_, config) = Config::read(&self.config_file(), &mut Default::default());
        let mut files = vec![
            (CONFIG_FILE.to_owned(), self.config_file()),
            (RECIPES_FILE.to_owned(), recipes_file(root, &config)),
        ];
        files.extend(config.catalog.path.map(|path| ("catalog".to_owned(), root.join(path))));
        let mut paths = Vec::new();
        list_files(root, "endpoints", &is_a_document, &mut paths);
        list_files(root, "handlers", &is_code, &mut paths);
        files.extend(paths.into_iter().map(|path| (path.clone(), root.join(path))));
        let files =
            files.into_iter().filter_map(|(name, path)| Some((name, hash_file(&path).ok()?)));
        SetupParts::of_files(files.chain(PROGRAM.map(|digest| ("program".to_owned(), digest))))
    }
}

fn is_a_document(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    ["toml", "json", "yaml", "yml"].iter().any(|known| ending.eq_ignore_ascii_case(known))
}

fn is_code(path: &Path) -> bool {
    Language::ALL.iter().any(|language| language.has_file(path))
}

fn list_files(root: &Path, folder: &str, is_wanted: &dyn Fn(&Path) -> bool, all: &mut Vec<String>) {
    for entry in fs::read_dir(root.join(folder)).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some(name) = name.to_str().filter(|name| !name.starts_with('.')) else { continue };
        let path = entry.path();
        let place = format!("{folder}/{name}");
        if !path.is_dir() {
            all.extend(is_wanted(&path).then_some(place));
        } else if place.matches('/').count() < DEPTH_MAX
            && name != "node_modules"
            && !path.join("pyvenv.cfg").exists()
        {
            list_files(root, &place, is_wanted, all);
        }
    }
}

fn hash_file(path: &Path) -> io::Result<Digest> {
    // Opening a pipe would wait for its writer.
    if !path.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let mut file = BufReader::with_capacity(64 * 1024, File::open(path)?);
    let mut hash = Sha256::new();
    while let piece @ [_, ..] = file.fill_buf()? {
        hash.update(piece);
        let length = piece.len();
        file.consume(length);
    }
    Ok(Digest(hash.finalize().into()))
}
