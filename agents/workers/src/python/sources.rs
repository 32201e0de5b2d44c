//! The Python files of `handlers/`, read once, so that every worker of a set runs the same code
//! whatever is edited meanwhile.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use agtp_model::Invalid;
use serde_json::{Map, Value, json};

use crate::frame;

const BYTES_MAX: u64 = 8 * 1024 * 1024;
const DEPTH_MAX: usize = 16;

/// The first frame that a Python worker gets. Each byte of a file is one character of its text.
pub(super) fn snapshot(root: &Path) -> Result<Vec<u8>, Invalid> {
    let mut files = Map::new();
    let mut room = BYTES_MAX;
    collect(root, "handlers", &mut files, &mut room)
        .and_then(|()| frame::encode(&json!({"type": "sources", "files": files})))
        .map_err(|cause| Invalid::new(format!("the handlers folder cannot be read: {cause}")))
}

fn collect(
    root: &Path,
    folder: &str,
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
            && !path.join("pyvenv.cfg").exists()
        {
            collect(root, &place, files, room)?;
        } else if path.is_file() && path.extension().is_some_and(|ending| ending == "py") {
            let mut bytes = Vec::new();
            let length = File::open(path)?.take(*room + 1).read_to_end(&mut bytes)?;
            let too_much =
                || io::Error::other("it has over 8 MiB of Python; keep libraries in a virtualenv");
            *room = room.checked_sub(length as u64).ok_or_else(too_much)?;
            files.insert(place, bytes.into_iter().map(char::from).collect::<String>().into());
        }
    }
    Ok(())
}
