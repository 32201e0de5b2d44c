//! The auditor's side: it copies a host's log into a file, and checks that file with nothing but
//! a public key. docs/auditing.md describes the file and what a verdict means.

mod export;
mod format;
mod later_events;
mod search;
mod spreadsheet;
mod story;
mod verify;

use std::{io, path::PathBuf};

pub use export::{Export, Exported};
pub use later_events::{LaterLog, later_events};
pub use search::search;
pub use story::{Approval, Explained, Signed, Story, explain};
pub use verify::{AgentReport, Cosigner, Evidence, Finding, Report, Verdict, check_bodies, verify};

/// Why a file could not be written or read. What is wrong with its content is in a [`Report`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused.
    #[error("{}: {}; check the path, its permissions and the free space", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// The file is not one that this can be done to.
    #[error("{}: {}", .0.display(), .1)]
    Unfit(PathBuf, String),
    /// The host could not be asked, refused, or gave what does not hold.
    #[error(transparent)]
    Host(#[from] agtp_client::Error),
}

impl Error {
    fn at(path: &std::path::Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::File(path.to_owned(), cause)
    }
}
