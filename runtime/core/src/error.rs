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
