//! Checks that each record named in `prior_actions` comes earlier, on the chain that is named.

use std::{collections::HashMap, io};

use agtp_model::AuditId;

use super::{
    Checked,
    buckets::{Buckets, Item, NONE, place_of},
    chains::Chains,
    coverage::Extent,
    report::{Findings, Place},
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
                        "it builds on {}, which another host holds for the agent {agent}",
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
