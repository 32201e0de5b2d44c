//! Checks that a durable handler's step records lead one to the next, and that its last record leads to
//! them all. Memory holds only the runs that are open at one point of the log.

use std::collections::HashMap;

use agtp_model::AuditId;

use super::{Checked, report::Findings};

#[derive(Default)]
pub(super) struct Runs {
    /// By run: how many step records it has so far, and the last of them.
    open: HashMap<String, (u64, AuditId)>,
}

impl Runs {
    /// Call it only while the file has had every record so far.
    pub(super) fn add(&mut self, entry: &Checked, findings: &mut Findings) {
        let facts = &entry.facts;
        let is_a_step = facts.step.as_ref().is_some_and(|step| step.kind.is_some());
        let Some(run) = facts.run_id.as_ref().filter(|_| is_a_step || facts.run_records.is_some())
        else {
            return;
        };
        let (count, last) = self.open.remove(run).unzip();
        let count = count.unwrap_or(0);
        if let Some(last) =
            last.filter(|last| facts.prior_actions.iter().all(|prior| prior.audit_id != *last))
        {
            findings.broken(
                entry.place,
                format!("it does not lead to {last}, the step record before it in the run {run}"),
            );
        }
        match facts.run_records {
            None => drop(self.open.insert(run.clone(), (count + 1, entry.id))),
            Some(stated) if stated == count => {
                findings.runs += 1;
                findings.run_steps += count;
            }
            Some(stated) => findings.broken(
                entry.place,
                format!(
                    "it ends the run {run} after {stated} step records, and the log has {count}"
                ),
            ),
        }
    }
}
