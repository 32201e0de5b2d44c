//! All that is wrong with a folder, gathered so that one reading reports it all.

use crate::error::Error;

/// What checking a deployment found. Each names a file, and where it can, a line.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// A host refuses to serve with any of these.
    pub faults: Vec<Error>,
    /// Endpoints and policy entries that name a verb which the catalog lacks, and documents whose
    /// packages have changed. A host serves without them.
    pub skipped: Vec<Error>,
    /// What has no effect here, or is unfit for a public address.
    pub warnings: Vec<Error>,
}

impl Findings {
    /// Gives back a success, and notes a fault.
    pub fn keep<T>(&mut self, outcome: Result<T, Error>) -> Option<T> {
        outcome.map_err(|fault| self.faults.push(fault)).ok()
    }

    /// Logs what a host can live with, and returns the rest.
    pub fn settle(mut self) -> Result<(), Error> {
        for finding in self.skipped.iter().chain(&self.warnings) {
            tracing::warn!("{}", finding.to_string().replace(char::is_control, " "));
        }
        match self.faults.len() {
            0 => Ok(()),
            1 => Err(self.faults.remove(0)),
            _ => Err(Error::Several(self.faults)),
        }
    }
}
