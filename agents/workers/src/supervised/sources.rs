//! One language's files of `handlers/`, read once, so that every worker of a set runs the same code
//! whatever is edited meanwhile.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use agtp_model::Invalid;
use serde_json::{Map, Value, json};

use super::Language;
use crate::frame;

const BYTES_MAX: u64 = 8 * 1024 * 1024;
const DEPTH_MAX: usize = 16;

/// What a worker is to run.
pub(crate) struct Sources {
    language: Language,
    /// By path. Each byte of a file is one character of its text.
    files: Map<String, Value>,
    /// Whether a file may define a `Kind`.
    pub(super) may_declare: bool,
}

impl Sources {
    pub(crate) fn read(root: &Path, language: Language) -> Result<Self, Invalid> {
        let mut files = Map::new();
        let mut room = BYTES_MAX;
        collect(root, "handlers", language, &mut files, &mut room).map_err(unreadable)?;
        let may_declare =
            files.values().flat_map(Value::as_str).any(|text| language.may_declare(text));
        Ok(Self { language, files, may_declare })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The first frame that a worker gets. It is not kept, since the package is larger than most code.
    pub(super) fn frame(&self) -> Result<Vec<u8>, Invalid> {
        let frame =
            json!({"type": "sources", "package": self.language.package(), "files": self.files});
        frame::encode(&frame).map_err(unreadable)
    }
}

fn unreadable(cause: io::Error) -> Invalid {
    Invalid::new(format!("the handlers folder cannot be read: {cause}"))
}

fn collect(
    root: &Path,
    folder: &str,
    language: Language,
    files: &mut Map<String, Value>,
    room: &mut u64,
) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let entry = entry?;
        let name = entry.file_name();
        let path = entry.path();
        let Some(name) = name.to_str().filter(|name| !name.starts_with('.')) else { continue };
        let place = format!("{folder}/{name}");
        if path.is_dir()
            && place.matches('/').count() < DEPTH_MAX
            && name != "node_modules"
            && !path.join("pyvenv.cfg").exists()
        {
            collect(root, &place, language, files, room)?;
        } else if path.is_file() && language.has_file(&path) {
            let mut bytes = Vec::new();
            let length = File::open(path)?.take(*room + 1).read_to_end(&mut bytes)?;
            let too_much = || {
                io::Error::other(
                    "it has over 8 MiB of code; keep libraries in a virtualenv or node_modules",
                )
            };
            *room = room.checked_sub(length as u64).ok_or_else(too_much)?;
            files.insert(place, bytes.into_iter().map(char::from).collect::<String>().into());
        }
    }
    Ok(())
}
