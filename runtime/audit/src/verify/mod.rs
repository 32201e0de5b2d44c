//! Checks an export. Signatures are checked on every core, and all else in the order of the log.

mod buckets;
mod callers;
mod chains;
mod coverage;
mod priors;
mod receipt;
mod report;
mod runs;
mod witnesses;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
};

use agtp_model::{AgentId, AuditId, Digest, Invalid, PublicKey};
use agtp_wire::{
    log::{Checkpoint, Facts, Kind, VerifierKey, merkle},
    signed::{KeySet, SignedEntry, Unverified},
};
use rayon::prelude::*;
pub use receipt::check_bodies;
pub use report::{AgentReport, Finding, Report, Verdict};
pub use witnesses::Cosigner;

use self::{
    callers::{Callers, KeyUse},
    chains::Chains,
    coverage::Coverage,
    priors::Priors,
    report::{Findings, Place},
};
use crate::{
    Error,
    format::{self, Head, Lines, Row},
};

const LINES_PER_BATCH: usize = 2048;
const BYTES_PER_BATCH: usize = 8 * 1024 * 1024;

/// What the auditor holds that did not come from the export.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Evidence {
    /// The host's keys. The first that it ever had is enough.
    pub keys: KeySet,
    /// Checkpoints that were saved earlier.
    pub checkpoints: Vec<Checkpoint>,
    /// Attribution-Records that were saved earlier.
    pub receipts: Vec<String>,
    /// The keys that some agents were born with, from their Geneses.
    pub caller_keys: HashMap<AgentId, PublicKey>,
    /// Exports of other hosts, whose records this one may build on. Each needs a `verify` of its own.
    pub peers_exports: Vec<PathBuf>,
    /// The log's own key, which must have signed the last checkpoint.
    pub log_key: Option<VerifierKey>,
    /// The witnesses that the auditor trusts. No two have one key.
    pub witnesses: Vec<VerifierKey>,
    /// How many of them must have cosigned the last checkpoint.
    pub quorum: usize,
    /// Whether the auditor asked for the whole log. A file can claim to be less, since nobody
    /// signs its filter; it is then not found intact.
    pub expects_whole: bool,
}

/// Lines that can be checked with the same keys.
struct Batch {
    head: Option<(u64, Result<Head, Invalid>)>,
    lines: Vec<(u64, String)>,
    keys: KeySet,
}

/// An entry, as far as it can be checked on its own.
struct Checked {
    place: Place,
    id: AuditId,
    leaf: Digest,
    proof: Vec<Digest>,
    key_id: String,
    signature: Result<(), Unverified>,
    key_use: KeyUse,
    facts: Facts,
}

impl Checked {
    fn is_archived(&self) -> bool {
        self.facts.archived_audit_id.is_some()
    }
}

/// Checks an export, or a file with one signed entry on each line.
pub fn verify(path: &Path, evidence: &Evidence) -> Result<Report, Error> {
    let lines = Lines::open(path).map_err(Error::at(path))?;
    let mut reader =
        Reader { lines, keys: evidence.keys.clone(), held: None, filtered_parts: 0, ends: 0 };
    let mut audit = Audit::new(evidence);
    for other in &evidence.peers_exports {
        audit.priors.add_export(other)?;
    }
    let mut unchecked = reader.next().map_err(Error::at(path))?;
    let mut checked = None;
    match &unchecked {
        Some(Batch { head: Some((_, Ok(head))), .. }) if head.agtp_export > format::VERSION => {
            return Err(Error::Unfit(
                path.to_owned(),
                "a later version wrote it; upgrade agtp-host".to_owned(),
            ));
        }
        Some(Batch { head: None, lines, .. })
            if lines.iter().all(|(_, line)| check(0, line, &evidence.keys).is_err()) =>
        {
            let cause = "it holds neither an export nor signed entries; give the JSON Lines that `agtp-host audit export` wrote";
            return Err(Error::Unfit(path.to_owned(), cause.to_owned()));
        }
        None => return Err(Error::Unfit(path.to_owned(), "it is empty; export again".to_owned())),
        _ => {}
    }
    let scratch = std::env::temp_dir();
    // One batch is read, the one before it checked and the one before that applied, all at once.
    while (unchecked.is_some() || checked.is_some()) && audit.findings.fault.is_none() {
        let in_order = || {
            checked
                .take()
                .map_or(Ok(()), |batch| audit.apply(batch))
                .map_err(Error::at(&scratch))?;
            reader.next().map_err(Error::at(path))
        };
        let in_parallel = || {
            unchecked.take().map(|Batch { head, lines, keys }| {
                let entries = lines
                    .par_iter()
                    .with_max_len(16)
                    .map(|(number, line)| check(*number, line, &keys))
                    .collect();
                (head, entries, keys)
            })
        };
        let (next, now_checked) = rayon::join(in_order, in_parallel);
        unchecked = next?;
        checked = now_checked;
    }
    if reader.ends < reader.filtered_parts {
        audit
            .findings
            .doubt(Place::default(), "this filtered export was not finished; run it again");
    }
    if evidence.expects_whole && audit.coverage.extent() != coverage::Extent::Whole {
        audit
            .findings
            .doubt(Place::default(), "it is not a whole export; export again, with no filter");
    }
    if evidence.expects_whole && audit.findings.archived > 0 {
        audit.findings.doubt(
            Place::default(),
            "some records are archived; have them brought back, and export to a new file",
        );
    }
    audit.finish(&reader.keys, evidence).map_err(Error::at(&scratch))
}

struct Reader {
    lines: Lines,
    keys: KeySet,
    /// A head that ended the batch before.
    held: Option<(u64, String)>,
    filtered_parts: u64,
    ends: u64,
}

impl Reader {
    fn next(&mut self) -> io::Result<Option<Batch>> {
        let mut head = self.held.take();
        let mut lines = Vec::new();
        let mut bytes = 0;
        while lines.len() < LINES_PER_BATCH && bytes < BYTES_PER_BATCH && self.held.is_none() {
            let Some((line, _)) = self.lines.next()? else { break };
            bytes += line.len();
            match (format::is_head(&line), (self.lines.number, line)) {
                (true, line) if head.is_none() && lines.is_empty() => head = Some(line),
                (true, line) => self.held = Some(line),
                (false, (_, line)) if format::is_end(&line) => self.ends += 1,
                (false, line) => lines.push(line),
            }
        }
        let read = |line: &str| {
            serde_json::from_str::<Head>(line)
                .map_err(|cause| Invalid::new(format!("it is not the head of an export: {cause}")))
        };
        let head = head.map(|(number, line)| (number, read(&line)));
        if let Some((_, Ok(head))) = &head {
            self.keys.follow(&head.key_rotations);
            self.filtered_parts += u64::from(!head.filter.is_empty());
        }
        Ok((head.is_some() || !lines.is_empty()).then(|| Batch {
            head,
            lines,
            keys: self.keys.clone(),
        }))
    }
}

fn check(number: u64, line: &str, keys: &KeySet) -> Result<Checked, (Place, Invalid)> {
    let mut place = Place { line: Some(number), ..Place::default() };
    let row = line.starts_with('{').then(|| serde_json::from_str::<Row<'_>>(line)).transpose();
    let row = row.map_err(|cause| {
        (place, Invalid::new(format!("it is not an entry of an export: {cause}")))
    })?;
    place.position = row.as_ref().map(|row| row.position);
    let (text, proof) = row.map_or((line.into(), Vec::new()), |row| (row.entry, row.proof));
    let entry = SignedEntry::parse(&text).map_err(|cause| (place, cause))?;
    let id = entry.audit_id();
    let signature = entry.check(keys);
    place.audit_id = Some(id);
    if let Err(forged @ Unverified::Forged(_)) = &signature {
        return Err((place, Invalid::new(forged.to_string())));
    }
    let facts: Facts = entry.payload().map_err(|cause| (place, cause))?;
    let id = facts.archived_audit_id.unwrap_or(id);
    Ok(Checked {
        place,
        id,
        leaf: merkle::leaf(id),
        proof,
        key_id: entry.key_id().to_owned(),
        signature,
        key_use: KeyUse::of(&entry, &facts).map_err(|cause| (place, cause))?,
        facts,
    })
}

type CheckedBatch =
    (Option<(u64, Result<Head, Invalid>)>, Vec<Result<Checked, (Place, Invalid)>>, KeySet);

/// All that depends on what came before.
struct Audit<'a> {
    coverage: Coverage<'a>,
    callers: Callers<'a>,
    chains: Chains,
    priors: Priors,
    runs: runs::Runs,
    findings: Findings,
}

impl<'a> Audit<'a> {
    fn new(evidence: &'a Evidence) -> Self {
        Self {
            coverage: Coverage::new(evidence),
            callers: Callers::new(evidence),
            chains: Chains::default(),
            priors: Priors::default(),
            runs: runs::Runs::default(),
            findings: Findings::default(),
        }
    }

    fn apply(&mut self, (head, entries, keys): CheckedBatch) -> io::Result<()> {
        match head {
            Some((line, Ok(head))) => {
                self.coverage.begin_part(line, head, &keys, &mut self.findings)
            }
            Some((line, Err(cause))) => {
                self.findings.broken(Place { line: Some(line), ..Place::default() }, cause)
            }
            None => {}
        }
        for entry in entries {
            match entry {
                _ if self.findings.fault.is_some() => break,
                Ok(entry) => self.apply_entry(&entry)?,
                Err((place, cause)) => self.findings.broken(place, cause),
            }
        }
        Ok(())
    }

    fn apply_entry(&mut self, entry: &Checked) -> io::Result<()> {
        self.findings.signature(entry.place, entry.signature.clone());
        self.findings.archived += u64::from(entry.is_archived());
        if let Some(restore) = entry.facts.restore {
            self.findings.restores += 1;
            self.findings.last_restore = Some(restore);
        }
        self.coverage.check_place(entry, &mut self.findings);
        self.chains.add(entry, self.coverage.extent(), &mut self.findings);
        self.coverage.add(entry, &mut self.findings);
        self.callers.add(entry, self.coverage.extent(), &mut self.findings)?;
        if self.coverage.extent() == coverage::Extent::Whole && self.findings.archived == 0 {
            self.runs.add(entry, &mut self.findings);
        }
        if entry.facts.kind() == Kind::Record { self.priors.add(entry) } else { Ok(()) }
    }

    fn finish(mut self, keys: &KeySet, evidence: &Evidence) -> io::Result<Report> {
        let extent = self.coverage.extent();
        let has_history = self.coverage.has_saved_evidence();
        let head = self.coverage.finish(keys, &mut self.findings);
        witnesses::check(head.as_ref().map(|head| &head.checkpoint), evidence, &mut self.findings);
        self.priors.finish(extent, &self.chains, &mut self.findings)?;
        self.callers.finish(&mut self.findings)?;
        Ok(self.findings.into_report(extent, head, has_history, self.chains))
    }
}
