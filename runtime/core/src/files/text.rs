//! Text files, as people really save them.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use agtp_model::json;
use rlsp_yaml_parser::encoding;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::Error;

const FILE_BYTES_MAX: u64 = 64 * 1024 * 1024;

/// Reads UTF-8 or UTF-16, with or without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::file(path, "there is no such file; check the path"),
            _ => Error::file(
                path,
                format!("it cannot be read ({cause}); check the path and its permissions"),
            ),
        })?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(Error::file(path, "it is over 64 MiB; check that it is the right file"));
    }
    // YAML's rule for telling encodings apart needs no byte-order mark, and suits any text file.
    let text = encoding::decode(&bytes)
        .map_err(|_| Error::file(path, "it is neither UTF-8 nor UTF-16; save it as UTF-8"))?;
    Ok(encoding::normalize_line_breaks(text.trim_start_matches('\u{feff}').to_owned()))
}

pub(crate) fn read_json(path: &Path) -> Result<Value, Error> {
    json::parse(read_text(path)?.as_bytes(), json::DEPTH_DEFAULT)
        .map_err(|cause| Error::file(path, format!("it is not valid JSON ({cause}); correct it")))
}

pub(crate) fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    parse_toml(path, &read_text(path)?)
}

pub(crate) fn parse_toml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Error> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| before.matches('\n').count() + 1);
        let fault = match (error.message(), error.span().and_then(|span| text.get(span))) {
            ("duplicate key", Some(key)) => {
                format!("{key:.80} is further up already; put its settings there, and keep one")
            }
            (message, _) => advise(&message.replace('\n', ", ")),
        };
        Error::File { path: path.to_owned(), line, fault }
    })
}

/// serde names an unknown key or value first, and then the known ones, each in backticks.
pub(crate) fn advise(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown = quoted.next().filter(|_| message.starts_with("unknown "));
    let nearest = unknown.and_then(|unknown| {
        let scored =
            quoted.map(|known| (strsim::jaro_winkler(&unknown.to_lowercase(), known), known));
        scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0))
    });
    match (unknown, nearest) {
        (Some(unknown), Some((_, known))) => {
            format!("`{unknown}` is unknown here; did you mean `{known}`?")
        }
        _ => format!("{message}; correct it"),
    }
}

/// Writes and syncs a file that must not exist yet.
pub fn create(path: &Path, content: &(impl AsRef<[u8]> + ?Sized), mode: u32) -> Result<(), Error> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write = || {
        fs::create_dir_all(folder)?;
        let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
        file.write_all(content.as_ref())?;
        file.sync_all()?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|cause| Error::unwritable(path, &cause))
}

/// Writes a file in one step, whether or not it exists.
pub fn replace(path: &Path, text: &str, mode: u32) -> Result<(), Error> {
    let draft = path.with_added_extension("partial");
    // It may be left from a crash. If it cannot go, `create` says so.
    let _ = fs::remove_file(&draft);
    create(&draft, text, mode)?;
    let put_in_place =
        || fs::rename(&draft, path).and_then(|()| File::open(path.with_file_name("."))?.sync_all());
    put_in_place().map_err(|cause| Error::unwritable(path, &cause))
}

pub(super) const PRIVATE: u32 = 0o600;
pub(crate) const PUBLIC: u32 = 0o644;
