//! The text of an imported file. It has a stamp, by which a later import knows whether it was edited.

use agtp_model::Digest;
use agtp_openapi::Converted;
use agtp_wire::body::Format;
use serde_json::{Value, json};

const STAMP: &str = "Imported from ";

/// A file that an import would write.
pub(super) struct Rendered {
    /// From the endpoints' folder.
    pub(super) name: String,
    pub(super) text: String,
    pub(super) stamp: Stamp,
}

#[derive(PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) api_name: String,
    /// Of the file as it was written.
    pub(super) digest: String,
}

impl Stamp {
    fn of(api_name: &str, unstamped: &str) -> Self {
        Self { api_name: api_name.to_owned(), digest: format!("{:.16}", Digest::of(unstamped)) }
    }

    /// A file's stamp, and whether the rest of the file still fits it.
    pub(super) fn read(text: &str) -> Option<(Self, bool)> {
        let (place, line) =
            text.lines().enumerate().take(2).find(|(_, line)| line.contains(STAMP))?;
        let (api_name, digest) =
            line.split_once(STAMP)?.1.trim_end_matches([',', '"']).split_once(" as ")?;
        let rest = text.split_inclusive('\n').enumerate().filter(|(each, _)| *each != place);
        let stamp = Self { api_name: api_name.to_owned(), digest: digest.to_owned() };
        let is_unedited =
            stamp == Self::of(api_name, &rest.map(|(_, line)| line).collect::<String>());
        Some((stamp, is_unedited))
    }

    fn words(&self) -> String {
        format!("{STAMP}{} as {}", self.api_name, self.digest)
    }
}

impl Rendered {
    /// As TOML, or as YAML if it has a value that TOML cannot hold, such as null.
    pub(super) fn endpoint(converted: &Converted, api_name: &str) -> Self {
        let breaks_line = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
        let note = |note: &String| format!("# REVIEW: {}\n", note.replace(breaks_line, " "));
        let toml = toml::to_string(&json!({"endpoint": converted.endpoint})).ok();
        let (ending, fields) = match toml.filter(|text| text.parse::<toml::Table>().is_ok()) {
            Some(text) => ("toml", text),
            None => (
                "yaml",
                String::from_utf8_lossy(&Format::Yaml.encode(&converted.endpoint)).into_owned(),
            ),
        };
        let text = format!("{}\n{fields}", converted.review.iter().map(note).collect::<String>());
        let stamp = Stamp::of(api_name, &text);
        Self {
            name: format!("{}.{ending}", converted.file_stem),
            text: format!("# {}\n{text}", stamp.words()),
            stamp,
        }
    }

    pub(super) fn shared(name: &str, definitions: &Value, api_name: &str) -> Self {
        let text = format!("{definitions:#}\n");
        let stamp = Stamp::of(api_name, &text);
        let text = text.replacen('\n', &format!("\n  \"$comment\": \"{}\",\n", stamp.words()), 1);
        Self { name: name.to_owned(), text, stamp }
    }
}
