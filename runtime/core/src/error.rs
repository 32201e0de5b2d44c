//! Why a host cannot start or go on.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

/// One sentence, with the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file of the deployment is missing, unreadable or wrong.
    #[error("{}{}: {fault}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// The line, where one is to blame.
        line: Option<usize>,
        /// What is wrong, and what to do.
        fault: String,
    },
    /// Each of these, a line apiece.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Several(Vec<Error>),
    /// What was asked makes no sense.
    #[error("{0}")]
    Usage(String),
    /// What was asked cannot be done as things stand.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// A fault in one of the operator's files.
    pub fn file(path: &Path, fault: impl fmt::Display) -> Self {
        Self::File { path: path.to_owned(), line: None, fault: fault.to_string() }
    }

    /// Its file, line and message, for a program to read.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::File { path, line, fault } => {
                serde_json::json!({"file": path.display().to_string(), "line": line, "message": fault})
            }
            other => serde_json::json!({"file": null, "line": null, "message": other.to_string()}),
        }
    }

    /// The same fault with its paths from this folder on, for somebody who knows only what is in it.
    #[must_use]
    pub fn below(self, folder: &Path) -> Self {
        let shorten = |text: String| text.replace(&format!("{}/", folder.display()), "");
        match self {
            Self::File { path, line, fault } => {
                let path = path.strip_prefix(folder).map_or(path.clone(), Path::to_owned);
                Self::File { path, line, fault: shorten(fault) }
            }
            Self::Several(all) => {
                Self::Several(all.into_iter().map(|each| each.below(folder)).collect())
            }
            Self::Usage(fault) => Self::Usage(shorten(fault)),
            Self::Refused(fault) => Self::Refused(shorten(fault)),
        }
    }

    /// A file that could not be written.
    pub fn unwritable(path: &Path, cause: &io::Error) -> Self {
        Self::Refused(format!(
            "cannot write {} ({cause}); check the path and its permissions",
            path.display()
        ))
    }
}

impl From<agtp_storage::Error> for Error {
    fn from(error: agtp_storage::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

/// The store could not be read or written. For a request that is a 500.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct StoreError(#[from] pub agtp_storage::Error);

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        error.0.into()
    }
}
