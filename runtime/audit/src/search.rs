//! Searches an export, for an auditor who does not take the host's word that nothing was left out.

use std::{collections::VecDeque, path::Path};

use agtp_client::LogEntry;
use agtp_wire::{
    log::{Facts, Filter},
    signed::{KeySet, SignedEntry},
};

use crate::{
    Error,
    format::{self, Head, Lines},
};

/// The newest `most` entries that pass, the newest first, and how many records are archived. It adds
/// to `keys` those that they have handed over to. It checks no signature of an entry.
pub fn search(
    path: &Path,
    filter: &Filter,
    most: usize,
    keys: &mut KeySet,
) -> Result<(Vec<LogEntry>, u64), Error> {
    let mut lines = Lines::open(path).map_err(Error::at(path))?;
    let mut found = VecDeque::new();
    let mut archived = 0;
    while let Some((line, _)) = lines.next().map_err(Error::at(path))? {
        let unfit = || {
            let cause =
                "is not part of an export; give a file that `audit export` wrote as JSON Lines";
            Error::Unfit(path.to_owned(), format!("line {} {cause}", lines.number))
        };
        if format::is_head(&line) {
            keys.follow(&serde_json::from_str::<Head>(&line).map_err(|_| unfit())?.key_rotations);
        } else if !format::is_end(&line) {
            let entry: LogEntry = serde_json::from_str(&line).map_err(|_| unfit())?;
            let facts = SignedEntry::parse(&entry.entry).and_then(|signed| signed.payload());
            let facts: Facts = facts.map_err(|_| unfit())?;
            if facts.archived_audit_id.is_some() {
                archived += 1;
            } else if filter.matches(&facts) {
                found.push_front(entry);
                found.truncate(most);
            }
        }
    }
    if lines.number == 0 {
        return Err(Error::Unfit(path.to_owned(), "it is empty; export again".to_owned()));
    }
    Ok((found.into(), archived))
}
