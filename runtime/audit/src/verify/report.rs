//! What a verification found, and what it could not have found.

use std::fmt;

use std::collections::BTreeMap;

use agtp_model::{AgentId, AuditId, Status};
use agtp_wire::{
    log::{Checkpoint, Filter},
    signed::{KeySet, Restore, Unverified},
};
use serde::Serialize;

use super::{chains::Chains, coverage::Extent, witnesses::Cosigner};
use crate::format::Head;

/// The outcome of a verification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Every check held.
    Intact,
    /// Something that the auditor holds failed a check.
    Broken,
    /// Nothing failed, but something that a check needs is not there.
    Indeterminate,
}

/// The result of [`verify`](crate::verify).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The outcome.
    pub verdict: Verdict,
    /// The first check that failed. Nothing after it was checked.
    pub fault: Option<Finding>,
    /// The first check that could not be made.
    pub doubt: Option<Finding>,
    /// How many records were read.
    pub records: u64,
    /// How many of those are archived, so that only their places and ids were checked.
    pub archived: u64,
    /// How many have their caller's own signature, which was checked.
    pub signed_calls: u64,
    /// For each agent whose Genesis was given: how many records name it as their caller with no such
    /// signature. One that has none is left out.
    pub unsigned_calls: BTreeMap<AgentId, u64>,
    /// How many ended runs of durable handlers were linked to their step records. It takes a whole log.
    pub runs: u64,
    /// How many step records those had.
    pub run_steps: u64,
    /// How many lifecycle events were read.
    pub events: u64,
    /// How many changes of key were.
    pub rotations: u64,
    /// How often the host was restored from a backup.
    pub restores: u64,
    /// The checkpoint that the file ends at. Without one, a verdict rests on trust in its holder.
    pub checkpoint: Option<Checkpoint>,
    /// Those of the auditor's witnesses that have cosigned it.
    pub cosigners: Vec<Cosigner>,
    /// The filter that the file states, if it has one. Nobody signs it.
    pub filter: Option<Filter>,
    /// What a file of this kind cannot show, whatever the verdict.
    pub not_proven: Vec<String>,
    /// Every agent in it, by id.
    pub agents: Vec<AgentReport>,
}

/// How much a file has of one agent.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AgentReport {
    /// The agent.
    pub agent_id: AgentId,
    /// How many records.
    pub records: u64,
    /// The last of them.
    pub head: Option<AuditId>,
    /// How many lifecycle events.
    pub events: u64,
    /// Where the last of them left it.
    pub status: Option<Status>,
}

/// A check that failed or could not be made, and where.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The line of the file, from 1.
    pub line: Option<u64>,
    /// The position in the log, from 0.
    pub position: Option<u64>,
    /// The entry.
    pub audit_id: Option<AuditId>,
    /// What is wrong.
    pub cause: String,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub(super) line: Option<u64>,
    pub(super) position: Option<u64>,
    pub(super) audit_id: Option<AuditId>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) fault: Option<Finding>,
    doubt: Option<Finding>,
    pub(super) priors_outside: u64,
    pub(super) archived: u64,
    pub(super) signed_calls: u64,
    /// Those of them whose key the auditor has only from the host.
    pub(super) calls_by_stated_keys: u64,
    pub(super) unchecked_calls: u64,
    pub(super) unsigned_by_agent: BTreeMap<AgentId, u64>,
    pub(super) runs: u64,
    pub(super) run_steps: u64,
    pub(super) has_loose_events: bool,
    pub(super) cosigners: Vec<Cosigner>,
    pub(super) restores: u64,
    pub(super) last_restore: Option<Restore>,
}

impl Findings {
    pub(super) fn broken(&mut self, place: Place, cause: impl ToString) {
        self.fault.get_or_insert_with(|| place.with(cause));
    }

    pub(super) fn doubt(&mut self, place: Place, cause: impl ToString) {
        self.doubt.get_or_insert_with(|| place.with(cause));
    }

    pub(super) fn signature(&mut self, place: Place, checked: Result<(), Unverified>) {
        match checked {
            Ok(()) => {}
            Err(cause @ Unverified::UnknownKey(_)) => self.doubt(place, cause),
            Err(cause) => self.broken(place, cause),
        }
    }

    /// A saved checkpoint that does not hold says nothing against the export.
    pub(super) fn believes(&mut self, saved: &Checkpoint, keys: &KeySet) -> bool {
        let shows_nothing = |cause: &_| {
            self.doubt(
                Place::default(),
                format!("the saved checkpoint of size {} shows nothing: {cause}", saved.size()),
            )
        };
        saved.verify(keys).inspect_err(shows_nothing).is_ok()
    }

    pub(super) fn into_report(
        self,
        extent: Extent,
        head: Option<Head>,
        has_saved_evidence: bool,
        chains: Chains,
    ) -> Report {
        let (checkpoint, filter) = head.map(|head| (head.checkpoint, head.filter)).unzip();
        let is_filtered = matches!(extent, Extent::Chains | Extent::Scattered);
        let outside = format!(
            "that the {} records which prior_actions name outside the file exist",
            self.priors_outside
        );
        let archived = format!(
            "what {} archived records say; the host has given only their ids",
            self.archived
        );
        let lost = self.last_restore.map(|Restore { backup, backup_made_at, .. }| {
            format!("what the host did between its backup of {backup_made_at}, at {} entries, and its restore from that", backup.size)
        });
        let unchecked = format!(
            "that {} calls came from the agents that they name; those had a query, were proven by a certificate, or were made by the host's handlers and runs",
            self.unchecked_calls
        );
        let stated_keys = format!(
            "that the keys which signed {} calls are their agents' own; --genesis gives the key that an agent was born with",
            self.calls_by_stated_keys
        );
        let is_witnessed = !self.cosigners.is_empty();
        let origin = checkpoint.as_ref().map_or("", Checkpoint::origin);
        let elsewhere = format!(
            "that the host never showed another log to other witnesses, or under another origin than {origin}"
        );
        let limits = [
            (is_witnessed, elsewhere.as_str()),
            (lost.is_some(), lost.as_deref().unwrap_or_default()),
            (self.archived > 0, archived.as_str()),
            (
                checkpoint.is_some() && !is_witnessed && !has_saved_evidence,
                "that the host never showed another log; give a checkpoint or a receipt that was saved earlier",
            ),
            (
                checkpoint.is_some() && !is_witnessed && has_saved_evidence,
                "that the host never showed another log, beyond what the saved checkpoints and receipts cover",
            ),
            (
                extent == Extent::Bare,
                "that nothing was cut off the end: there is no checkpoint, so this rests on trust in the file's holder",
            ),
            (
                self.has_loose_events,
                "that no event was left out or moved: these events are not linked",
            ),
            (
                is_filtered,
                "that it has every entry which passes its filter; only a whole export shows that",
            ),
            (
                extent == Extent::Scattered,
                "that the chains hold where the filter leaves gaps in them",
            ),
            (self.priors_outside > 0, outside.as_str()),
            (self.unchecked_calls > 0, unchecked.as_str()),
            (
                self.signed_calls > 0,
                "that a signed call had the body whose hash is in its record; only that body can show it",
            ),
            (self.calls_by_stated_keys > 0, stated_keys.as_str()),
        ];
        let rotations = chains.rotations();
        let agents = chains.into_reports();
        Report {
            verdict: match (&self.fault, &self.doubt) {
                (Some(_), _) => Verdict::Broken,
                (_, Some(_)) => Verdict::Indeterminate,
                _ => Verdict::Intact,
            },
            records: agents.iter().map(|agent| agent.records).sum(),
            archived: self.archived,
            signed_calls: self.signed_calls,
            unsigned_calls: self.unsigned_by_agent,
            runs: self.runs,
            run_steps: self.run_steps,
            events: agents.iter().map(|agent| agent.events).sum(),
            rotations,
            restores: self.restores,
            not_proven: limits
                .into_iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, limit)| limit.to_owned())
                .collect(),
            checkpoint,
            filter: filter.filter(|filter| !filter.is_empty()),
            agents,
            cosigners: self.cosigners,
            fault: self.fault,
            doubt: self.doubt,
        }
    }
}

impl Place {
    fn with(self, cause: impl ToString) -> Finding {
        Finding {
            line: self.line,
            position: self.position,
            audit_id: self.audit_id,
            cause: cause.to_string(),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = [
            self.line.map(|line| format!("line {line}")),
            self.position.map(|position| format!("position {position}")),
            self.audit_id.map(|id| id.to_string()),
        ];
        let place: Vec<_> = place.into_iter().flatten().collect();
        if place.is_empty() {
            f.write_str(&self.cause)
        } else {
            write!(f, "{}: {}", place.join(", "), self.cause)
        }
    }
}
