//! What an escalation does to its task. The task is paused until the decision, and after anything but
//! an acceptance it stays blocked.

use std::sync::Arc;

use agtp_core::{
    directory::mailbox_of,
    request::{CallerKey, Granted, SealPart, SealParts},
    shard::{Shard, Transaction},
};
use agtp_model::{AgentId, Failure, quote};

use super::{
    Escalations,
    rows::{EscalationRow, Pause, Refusal, Verdict, pauses_key},
};

/// Under whom a caller's pauses are kept. Each client of the gateway has tasks of its own, even one that
/// has no principal.
pub(crate) fn pause_holder(caller: &CallerKey, is_over_http: bool) -> AgentId {
    let client = is_over_http.then(|| caller.principal.as_deref().unwrap_or_default());
    mailbox_of(caller.agent, client)
}

pub(crate) fn begin_pause(
    tx: &mut Transaction<'_>,
    holder: AgentId,
    task_id: &str,
    pause: Pause,
) -> Result<(), Failure> {
    let key = pauses_key(holder, task_id);
    let mut pauses: Vec<Pause> = tx.get(&key)?.unwrap_or_default();
    pauses.push(pause);
    tx.put(&key, &pauses);
    Ok(())
}

/// For an escalation that has just been decided.
pub(crate) fn end_pause(tx: &mut Transaction<'_>, row: &EscalationRow) -> Result<(), Failure> {
    let Some((holder, task_id)) = row.pauses.zip(row.task_id.as_ref()) else { return Ok(()) };
    let key = pauses_key(holder, task_id);
    let mut pauses: Vec<Pause> = tx.get(&key)?.unwrap_or_default();
    let Some(own) = pauses.extract_if(.., |pause| pause.escalation == row.id).last() else {
        return Ok(());
    };
    let recipient = row.recipients_mailbox();
    if row.verdict() == Some(Verdict::Accepted) {
        // A refusal is overruled only later, and not by just anyone whom the refused may choose.
        let is_operator = tx.view.agent(row.recipient)?.is_some_and(|agent| agent.is_operator());
        let overrules = |refusal: Refusal| {
            refusal.at <= row.created_at && (is_operator || refusal.by == recipient)
        };
        pauses.retain(|other| !(own.covers(other) && other.refusal.is_some_and(overrules)));
    } else if row.run.is_none() {
        // A run's approval has a task of its own, which ends with the step.
        pauses.retain(|other| {
            !(own.covers(other) && other.refusal.is_some_and(|earlier| earlier.by == recipient))
        });
        let refusal = Refusal { at: tx.now.min(row.deadline), by: recipient };
        pauses.push(Pause { refusal: Some(refusal), ..own });
    }
    if pauses.is_empty() {
        tx.delete(&key)
    } else {
        tx.put(&key, &pauses)
    }
    Ok(())
}

/// The check that a request's task is not paused. It is made again when the request's work begins.
struct PauseCheck {
    shard: Arc<Shard>,
    caller: CallerKey,
    is_over_http: bool,
    task_id: String,
    target: AgentId,
}

impl Escalations {
    /// Refuses a request whose task waits for a decision, or has been refused. An undo always passes.
    pub fn check_not_paused(
        &self,
        granted: &Granted<'_>,
        target: AgentId,
        parts: &mut SealParts,
    ) -> Result<(), Failure> {
        let (Some(caller), Some(task_id), false) =
            (&granted.caller.key, &granted.ids.task_id, granted.incoming.source.is_undo())
        else {
            return Ok(());
        };
        let check = PauseCheck {
            shard: Arc::clone(&self.shard),
            caller: caller.clone(),
            is_over_http: granted.is_over_http(),
            task_id: task_id.clone(),
            target,
        };
        check.check_before_work()?;
        parts.push(Box::new(check));
        Ok(())
    }
}

impl SealPart for PauseCheck {
    fn check_before_work(&self) -> Result<(), Failure> {
        let Self { shard, caller, task_id, .. } = self;
        // What the gateway's agent pauses with its own key binds all of its clients.
        let holders =
            [caller.agent].into_iter().chain(self.is_over_http.then(|| pause_holder(caller, true)));
        let mut pauses = Vec::new();
        for holder in holders {
            pauses.extend(shard.rows().get(&pauses_key(holder, task_id))?.unwrap_or_default());
        }
        pauses.retain(|pause| {
            (pause.holds_the_proven || !caller.is_proven)
                && pause.only_at.is_none_or(|agent| agent == self.target)
        });
        let is_pending =
            |pause: &&Pause| pause.refusal.is_none() && pause.deadline > shard.clock().now();
        let task = quote(task_id);
        if let Some(pause) = pauses.iter().find(is_pending) {
            let explanation = format!(
                "the task {task} waits for an escalation to be decided; send this again after that"
            );
            return Err(Failure::new(409, "task-paused", explanation)
                .with("escalation_id", &pause.escalation)
                .with("deadline", pause.deadline));
        }
        pauses.last().map_or(Ok(()), |pause| {
        let explanation = format!(
            "an escalation of the task {task} was rejected or has expired; ESCALATE it again with a new context, to the same recipient or an operator, and go on once that is accepted"
        );
        Err(Failure::new(409, "task-rejected", explanation).with("escalation_id", &pause.escalation))
    })
    }
}

impl Pause {
    /// Whether it holds up every request that the other does.
    fn covers(&self, other: &Self) -> bool {
        (self.holds_the_proven || !other.holds_the_proven)
            && self.only_at.is_none_or(|agent| other.only_at == Some(agent))
    }
}
