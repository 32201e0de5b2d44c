//! What a transaction has done that the record which it commits with must say.

use agtp_model::Digest;
use agtp_wire::signed::{Decision, RaisedEscalation, Record};

/// A record is sent in a header.
const ESCALATIONS_NAMED_MAX: usize = 32;

/// They go with the transaction, so a record never tells of work that was discarded.
#[derive(Default)]
pub struct RecordNotes {
    escalations: Vec<RaisedEscalation>,
    /// The task that the first of those pauses.
    paused_task: Option<String>,
    confirmation: Option<Confirmation>,
}

/// What a CONFIRM has said, and of what.
pub struct Confirmation {
    /// The escalation, notification or record.
    pub target_id: String,
    /// What it has said.
    pub decision: Decision,
    /// The hash of an escalation's context.
    pub context_hash: Option<Digest>,
    /// The run that waited for it.
    pub run_id: Option<String>,
    /// The task that waited for it.
    pub task_id: Option<String>,
}

impl RecordNotes {
    /// Notes an escalation that has been raised.
    pub fn add_escalation(
        &mut self,
        escalation_id: String,
        context_hash: Digest,
        task_id: Option<&String>,
    ) {
        self.paused_task = self.paused_task.take().or(task_id.cloned());
        if self.escalations.len() < ESCALATIONS_NAMED_MAX {
            self.escalations.push(RaisedEscalation { escalation_id, context_hash });
        }
    }

    /// Notes a CONFIRM that has taken effect.
    pub fn set_confirmation(&mut self, confirmation: Confirmation) {
        self.confirmation = Some(confirmation);
    }

    pub(super) fn write_to(self, record: &mut Record) {
        let mut escalations = self.escalations.into_iter();
        if let Some(first) = escalations.next() {
            record.escalation_id = Some(first.escalation_id);
            record.context_hash = Some(first.context_hash);
            record.task_id = record.task_id.take().or(self.paused_task);
            record.further_escalations = escalations.collect();
        }
        if let Some(confirmation) = self.confirmation {
            record.target_id = Some(confirmation.target_id);
            record.decision = Some(confirmation.decision);
            record.context_hash = confirmation.context_hash;
            record.run_id = confirmation.run_id;
            record.task_id = confirmation.task_id.or(record.task_id.take());
        }
    }
}
