//! A TOML, JSON or YAML file that remembers its text, so that faults can name their lines.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use agtp_model::json;
use agtp_wire::body::Format;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use super::{Findings, text};
use crate::error::Error;

/// How many faults of one table are reported in one reading.
const FAULTS_MAX: usize = 32;

/// Reads a JSON, YAML or TOML file, as its ending says. Any other is read as YAML.
pub fn read_document(path: &Path) -> Result<Value, Error> {
    SourceFile::read(path).map(|(_, value)| value)
}

/// A file's text, kept so that a fault in it can be given with its line.
#[derive(Clone, Default)]
pub struct SourceFile {
    pub(crate) path: PathBuf,
    text: Arc<str>,
    /// How many lines to pass over when a key is looked for.
    skipped: usize,
}

impl SourceFile {
    pub(crate) fn read(path: &Path) -> Result<(Self, Value), Error> {
        let text = text::read_text(path)?;
        let unreadable = |format: &str, cause: String| {
            let digits = cause
                .split_once("line ")
                .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
            let line = digits.and_then(|digits| digits.parse().ok()).or(Some(1));
            Error::File {
                path: path.to_owned(),
                line,
                fault: format!("it is not valid {format} ({cause:.300}); correct it"),
            }
        };
        let value = match ending(path).as_str() {
            "toml" => from_toml_table(text::parse_toml(path, &text)?).into(),
            "json" => json::parse(text.as_bytes(), json::DEPTH_DEFAULT)
                .map_err(|cause| unreadable("JSON", cause.to_string()))?,
            _ => Format::Yaml
                .decode(text.as_bytes(), json::DEPTH_DEFAULT)
                .map_err(|cause| unreadable("YAML", cause.to_string()))?,
        };
        Ok((Self { path: path.to_owned(), text: text.into(), skipped: 0 }, value))
    }

    /// One line of a module. Every fault is put on that.
    pub(crate) fn at_line(path: PathBuf, line: Option<usize>) -> Self {
        Self { path, text: Arc::default(), skipped: line.unwrap_or(1).saturating_sub(1) }
    }

    /// The same file from one of its `[[name]]` tables on, counted from 0.
    pub(crate) fn at_table(&self, name: &str, place: usize) -> Self {
        let is_heading = |line: &str| {
            line.split('#')
                .next()
                .is_some_and(|code| code.replace([' ', '\t', '"'], "") == format!("[[{name}]]"))
        };
        let heading = self
            .text
            .lines()
            .enumerate()
            .skip(self.skipped)
            .filter(|(_, line)| is_heading(line))
            .nth(place);
        Self { skipped: heading.map_or(self.skipped, |(line, _)| line), ..self.clone() }
    }

    /// A fault on the line of a key, given with the keys that it is under.
    pub fn fault(&self, keys: &[&str], fault: impl ToString) -> Error {
        let lines: Vec<_> = self.text.lines().collect();
        let found = keys.iter().fold(self.skipped, |from, key| {
            lines
                .iter()
                .skip(from)
                .position(|line| names_key(line, key))
                .map_or(from, |later| from + later)
        });
        Error::File { path: self.path.clone(), line: Some(found + 1), fault: fault.to_string() }
    }

    /// Reads the value at `keys`. A part that does not fit is reported and left out, so that the
    /// parts after it are checked too.
    pub(crate) fn typed<T: DeserializeOwned>(
        &self,
        keys: &[&str],
        mut value: Value,
        findings: &mut Findings,
    ) -> Option<T> {
        let mut left_out = Vec::new();
        while left_out.len() < FAULTS_MAX {
            let error = match serde_path_to_error::deserialize(&value) {
                Ok(typed) => return Some(typed),
                Err(error) => error,
            };
            let below = error.path().iter().map_while(|segment| match segment {
                Segment::Map { key } => Some(key.as_str()),
                _ => None,
            });
            let (below, message): (Vec<_>, _) = (below.collect(), error.inner().to_string());
            let all = [keys, &below].concat();
            // An older name of a field begins with the field's own, as impact_tier does.
            let missing =
                message.strip_prefix("missing field `").map(|name| name.trim_end_matches('`'));
            if !missing
                .is_some_and(|name| left_out.iter().any(|key: &String| key.starts_with(name)))
            {
                let subject = all
                    .last()
                    .filter(|_| !message.starts_with("unknown field"))
                    .map(|key| format!("{key}: "));
                findings
                    .faults
                    .push(self.fault(&all, subject.unwrap_or_default() + &text::advise(&message)));
            }
            let (last, parents) = below.split_last()?;
            let parent = parents.iter().try_fold(&mut value, |value, key| value.get_mut(key))?;
            parent.as_object_mut()?.remove(*last)?;
            left_out.push((*last).to_owned());
        }
        None
    }
}

pub(super) fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn names_key(line: &str, key: &str) -> bool {
    let is_key_at = |(start, _): (usize, _)| {
        let before = &line[..start];
        let after = &line[start + key.len()..];
        !before.ends_with(|c: char| c.is_alphanumeric() || c == '_')
            && after.trim_start_matches(['"', '\'', ' ', '\t']).starts_with(['=', ':', ']', '.'])
    };
    !line.trim_start().starts_with('#') && line.match_indices(key).any(is_key_at)
}

/// Dates and times become RFC 3339 text, which JSON can carry.
pub(crate) fn from_toml_table(table: toml::Table) -> Map<String, Value> {
    table.into_iter().map(|(key, value)| (key, from_toml(value))).collect()
}

fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Boolean(truth) => truth.into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(table) => from_toml_table(table).into(),
        toml::Value::Datetime(mut moment) => {
            // TOML lets the seconds be left out, and RFC 3339 does not.
            if let Some(time) = &mut moment.time {
                time.second.get_or_insert(0);
            }
            moment.to_string().into()
        }
        other => other.to_string().into(),
    }
}
