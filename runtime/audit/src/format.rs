//! An export is JSON Lines. Each part of it is a [`Head`], and then the entries that its
//! checkpoint adds. A later export to the same file appends a part.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use agtp_model::Digest;
use agtp_wire::log::{Checkpoint, Filter};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

pub(crate) const VERSION: u32 = 1;
/// No entry comes near this.
const LINE_BYTES_MAX: u64 = 4 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) agtp_export: u32,
    pub(crate) checkpoint: Checkpoint,
    /// They lead from a key that the auditor holds to later ones. They bring no trust of their own.
    #[serde(default)]
    pub(crate) key_rotations: Vec<String>,
    #[serde(default)]
    pub(crate) filter: Filter,
    /// From the checkpoint of the part before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) consistency: Vec<Digest>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Row<'a> {
    pub(crate) position: u64,
    #[serde(borrow)]
    pub(crate) entry: Cow<'a, str>,
    /// Of inclusion. Only a filtered export needs it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) proof: Vec<Digest>,
}

/// Closes a part of a filtered export, whose entries cannot show that they are all there.
pub(crate) const END: &str = "{\"agtp_end\":true}\n";

pub(crate) fn is_end(line: &str) -> bool {
    line.len() < 64 && line.contains("\"agtp_end\"")
}

pub(crate) fn is_head(line: &str) -> bool {
    line.contains("\"agtp_export\"")
}

/// Reads a file of any size by its lines.
pub(crate) struct Lines {
    file: BufReader<Box<dyn Read + Send>>,
    pub(crate) number: u64,
    /// Where the last line ends that has its line break.
    pub(crate) whole_bytes: u64,
}

impl Lines {
    /// Reads UTF-8, or UTF-16 as PowerShell saves it.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self::of(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(File::open(path)?)))
    }

    /// Reads the bytes as they are, so that `whole_bytes` is a place in the file.
    pub(crate) fn open_undecoded(path: &Path) -> io::Result<Self> {
        Ok(Self::of(File::open(path)?))
    }

    fn of(file: impl Read + Send + 'static) -> Self {
        Self {
            file: BufReader::with_capacity(256 * 1024, Box::new(file)),
            number: 0,
            whole_bytes: 0,
        }
    }

    /// The next line that is not blank, and whether it has its line break.
    pub(crate) fn next(&mut self) -> io::Result<Option<(String, bool)>> {
        loop {
            let mut bytes = Vec::with_capacity(1280);
            if self.file.by_ref().take(LINE_BYTES_MAX).read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            let is_whole = bytes.ends_with(b"\n");
            self.number += 1;
            self.whole_bytes += if is_whole { bytes.len() as u64 } else { 0 };
            let mut line = String::from_utf8(bytes)
                .unwrap_or_else(|odd| String::from_utf8_lossy(odd.as_bytes()).into_owned());
            line.truncate(line.trim_end().len());
            line.drain(..line.len() - line.trim_start_matches(['\u{feff}', ' ', '\t']).len());
            if !line.is_empty() {
                return Ok(Some((line, is_whole)));
            }
        }
    }
}

/// One line of an export, in ASCII, so that no change of encoding can harm it.
pub(crate) fn to_line(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("our lines have text keys");
    if json.is_ascii() {
        return json + "\n";
    }
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect::<String>() + "\n"
}
