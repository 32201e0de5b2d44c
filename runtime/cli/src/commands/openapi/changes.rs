//! What an import would change in a folder. No edit of an operator's is ever lost.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use agtp_server::{read_document, read_text};
use serde::Serialize;
use serde_json::Value;

use super::render::{Rendered, Stamp};

const DIFFERENCES_MAX: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Change {
    Added,
    Unchanged,
    /// The document has changed, and the file has no edit.
    Changed,
    /// The file has an edit, and the document has not changed.
    Edited,
    /// Both have, or no import of this API wrote the file.
    Conflict,
    /// The document no longer has its operation.
    Gone,
}

#[derive(Serialize)]
pub(super) struct FileChange<'a> {
    pub(super) file: PathBuf,
    pub(super) change: Change,
    /// The first places in which the file and the document differ.
    pub(super) differences: Vec<String>,
    #[serde(skip)]
    new: Option<(PathBuf, &'a str)>,
}

impl<'a> FileChange<'a> {
    /// `fields` is what the new file holds.
    pub(super) fn of(out: &Path, new: &'a Rendered, fields: &Value) -> Self {
        let path = out.join(&new.name);
        // An endpoint's ending follows from its values, so the last import may have chosen the other.
        let endings = if new.name.ends_with(".json") { &[][..] } else { &["toml", "yaml"] };
        let mut candidates = endings.iter().map(|ending| path.with_extension(ending));
        let file = candidates.find(|file| file.exists()).unwrap_or(path.clone());
        let old = read_text(&file).unwrap_or_default();
        let change =
            match Stamp::read(&old).filter(|(stamp, _)| stamp.api_name == new.stamp.api_name) {
                _ if !file.exists() => Change::Added,
                _ if old == new.text => Change::Unchanged,
                Some((_, true)) => Change::Changed,
                Some((stamp, false)) if stamp == new.stamp => Change::Edited,
                _ => Change::Conflict,
            };
        let mut differences = Vec::new();
        if !matches!(change, Change::Added | Change::Unchanged)
            && let Ok(old) = read_document(&file)
        {
            compare(old.get("endpoint").unwrap_or(&old), fields, "", &mut differences);
        }
        Self { file, change, differences, new: Some((path, &new.text)) }
    }

    /// The files of an earlier import whose operations are not among `stems`.
    pub(super) fn gone(out: &Path, api_name: &str, stems: &BTreeSet<&str>) -> Vec<Self> {
        let mut files = Vec::from_iter(
            fs::read_dir(out).into_iter().flatten().flatten().map(|entry| entry.path()),
        );
        files.sort();
        files.retain(|file| {
            file.extension().is_some_and(|ending| ending == "toml" || ending == "yaml")
        });
        files.retain(|file| {
            !stems.contains(&*file.file_stem().unwrap_or_default().to_string_lossy())
        });
        let gone = |file: PathBuf| {
            let (stamp, is_unedited) = Stamp::read(&read_text(&file).ok()?)?;
            let change = if is_unedited { Change::Gone } else { Change::Conflict };
            (stamp.api_name == api_name).then(|| Self {
                file,
                change,
                differences: Vec::new(),
                new: None,
            })
        };
        files.into_iter().filter_map(gone).collect()
    }

    pub(super) fn apply(&self) -> io::Result<()> {
        if matches!(self.change, Change::Changed | Change::Gone) {
            fs::remove_file(&self.file)?;
        }
        let Some((path, text)) = &self.new else { return Ok(()) };
        match self.change {
            Change::Added | Change::Changed => {
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::write(path, text)
            }
            Change::Conflict => fs::write(path.with_added_extension("new"), text),
            _ => Ok(()),
        }
    }

    pub(super) fn describe(&self) -> String {
        let what = match self.change {
            Change::Added => "is new",
            Change::Unchanged => "is unchanged",
            Change::Changed => "has changed in the document",
            Change::Edited => "has your edits, which stay",
            Change::Conflict if self.new.is_none() => {
                "has your edits, and its operation is gone; remove it"
            }
            Change::Conflict => {
                "differs, and stays; --update writes the document's version beside it, as .new"
            }
            Change::Gone => "is no longer in the document",
        };
        let places = if self.differences.is_empty() {
            String::new()
        } else {
            format!(": {}", self.differences.join(", "))
        };
        format!("{} {what}{places}", self.file.display())
    }
}

fn compare(old: &Value, new: &Value, at: &str, differences: &mut Vec<String>) {
    match (old, new) {
        _ if old == new || differences.len() == DIFFERENCES_MAX => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in BTreeSet::from_iter(old.keys().chain(new.keys()))
                .into_iter()
                .filter(|key| *key != "$comment")
            {
                let [old, new] = [old, new].map(|fields| fields.get(key).unwrap_or(&Value::Null));
                compare(old, new, format!("{at}.{key}").trim_start_matches('.'), differences);
            }
        }
        (Value::Null, _) => differences.push(format!("+{at}")),
        (_, Value::Null) => differences.push(format!("-{at}")),
        _ => differences.push(at.to_owned()),
    }
}
