//! Checks that each record named in `prior_actions` comes earlier, on the chain that is named.

use std::{collections::HashMap, env, io, path::Path};

use agtp_model::AuditId;
use agtp_wire::{log::Facts, signed::SignedEntry};

use super::{
    Checked,
    buckets::{Buckets, Item, NONE, place_of},
    chains::Chains,
    coverage::Extent,
    report::{Findings, Place},
};
use crate::{
    Error,
    format::{Lines, Row},
};

/// Each record with no place, and each reference to one with the place of the record that makes it.
#[derive(Default)]
pub(super) struct Priors(Buckets);

impl Priors {
    pub(super) fn add(&mut self, entry: &Checked) -> io::Result<()> {
        for prior in &entry.facts.prior_actions {
            self.0.add(prior.audit_id.0, prior.agent_id, entry.place)?;
        }
        self.0.add(entry.id.0, entry.facts.agent_id, Place::default())
    }

    /// Takes in the records of another host's export, as if they came first.
    pub(super) fn add_export(&mut self, path: &Path) -> Result<(), Error> {
        let mut lines = Lines::open(path).map_err(Error::at(path))?;
        while let Some((line, _)) = lines.next().map_err(Error::at(path))? {
            // That file's own check tells of a line that cannot be read.
            let Ok(row) = serde_json::from_str::<Row<'_>>(&line) else { continue };
            let Ok(entry) = SignedEntry::parse(&row.entry) else { continue };
            let Ok(facts) = entry.payload::<Facts>() else { continue };
            let id = facts.archived_audit_id.unwrap_or(entry.audit_id());
            self.0
                .add(id.0, facts.agent_id, Place::default())
                .map_err(Error::at(&env::temp_dir()))?;
        }
        Ok(())
    }

    pub(super) fn finish(
        self,
        extent: Extent,
        chains: &Chains,
        findings: &mut Findings,
    ) -> io::Result<()> {
        let mut first_fault = None::<Item>;
        for mut bucket in self.0.into_each().filter(|bucket| bucket.placed > 0) {
            // Memory goes to these, and not to the records that nobody names.
            let mut named = HashMap::new();
            bucket.read(|(id, _, [line, _])| {
                if line != NONE {
                    named.insert(id, None);
                }
            })?;
            bucket.read(|item @ (id, agent, [line, _])| match named.get_mut(&id) {
                Some(owner) if line == NONE => *owner = Some(agent),
                Some(owner) if *owner == Some(agent) => {}
                Some(None) if extent != Extent::Whole => findings.priors_outside += 1,
                Some(None) if !chains.has(agent) => findings.doubt(
                    place_of(item),
                    format!(
                        "it builds on {}, which another host holds for the agent {agent}; give a later export of that host with --peer",
                        AuditId(id)
                    ),
                ),
                Some(_) if first_fault.is_none_or(|(.., [first, _])| line < first) => {
                    first_fault = Some(item)
                }
                _ => {}
            })?;
        }
        if let Some(item @ (id, agent, _)) = first_fault {
            let id = AuditId(id);
            findings.broken(
                place_of(item),
                format!("it builds on {id}, which is not an earlier record of the agent {agent}"),
            );
        }
        Ok(())
    }
}
