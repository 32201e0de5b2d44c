//! What an escalation does to its task. The task is paused until the decision, and after anything but
//! an acceptance it stays blocked.

use agtp_model::{AgentId, Failure, quote};

use crate::{
    change::Change,
    error::internal,
    host::Host,
    inbox::mailbox,
    rows::{self, EscalationRow, Owner, Pause, Refusal, Verdict},
};

/// Under whom a caller's pauses are kept. Each client of the gateway has tasks of its own, even one that
/// has no principal.
pub(super) fn holder(caller: &Owner, is_over_http: bool) -> AgentId {
    let client = is_over_http.then(|| caller.principal.as_deref().unwrap_or_default());
    mailbox::of(caller.agent, client)
}

pub(super) fn begin(
    change: &mut Change<'_>,
    holder: AgentId,
    task_id: &str,
    pause: Pause,
) -> Result<(), Failure> {
    let key = rows::pauses(holder, task_id);
    let mut pauses: Vec<Pause> = change.get(&key)?.unwrap_or_default();
    pauses.push(pause);
    change.put(&key, &pauses);
    Ok(())
}

/// For an escalation that has just been decided.
pub(super) fn end(change: &mut Change<'_>, row: &EscalationRow) -> Result<(), Failure> {
    let Some((holder, task_id)) = row.pauses.zip(row.task_id.as_ref()) else { return Ok(()) };
    let key = rows::pauses(holder, task_id);
    let mut pauses: Vec<Pause> = change.get(&key)?.unwrap_or_default();
    let Some(own) = pauses.extract_if(.., |pause| pause.escalation == row.id).last() else {
        return Ok(());
    };
    let recipient = row.recipients_mailbox();
    if row.verdict() == Some(Verdict::Accepted) {
        // A refusal is overruled only later, and not by just anyone whom the refused may choose.
        let is_operator = change.view.known(row.recipient)?.is_operator();
        let overrules = |refusal: Refusal| {
            refusal.at <= row.created_at && (is_operator || refusal.by == recipient)
        };
        pauses.retain(|other| !(own.covers(other) && other.refusal.is_some_and(overrules)));
    } else if row.run.is_none() {
        // A run's approval has a task of its own, which ends with the step.
        pauses.retain(|other| {
            !(own.covers(other) && other.refusal.is_some_and(|earlier| earlier.by == recipient))
        });
        let refusal = Refusal { at: change.now.min(row.deadline), by: recipient };
        pauses.push(Pause { refusal: Some(refusal), ..own });
    }
    if pauses.is_empty() {
        change.delete(&key)
    } else {
        change.put(&key, &pauses)
    }
    Ok(())
}

/// Refuses a request whose task waits for a decision, or has been refused.
pub(crate) fn check_not_paused(
    host: &Host,
    caller: &Owner,
    is_over_http: bool,
    task_id: &str,
    target: AgentId,
) -> Result<(), Failure> {
    // What the gateway's agent pauses with its own key binds all of its clients.
    let holders = [caller.agent].into_iter().chain(is_over_http.then(|| holder(caller, true)));
    let mut pauses = Vec::new();
    for holder in holders {
        let stored: Option<Vec<Pause>> =
            rows::get(&host.store, &rows::pauses(holder, task_id)).map_err(internal)?;
        pauses.extend(stored.unwrap_or_default());
    }
    pauses.retain(|pause| {
        (pause.holds_the_proven || !caller.is_proven)
            && pause.only_at.is_none_or(|agent| agent == target)
    });
    let is_pending = |pause: &&Pause| pause.refusal.is_none() && pause.deadline > host.clock.now();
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

impl Pause {
    /// Whether it holds up every request that the other does.
    fn covers(&self, other: &Self) -> bool {
        (self.holds_the_proven || !other.holds_the_proven)
            && self.only_at.is_none_or(|agent| other.only_at == Some(agent))
    }
}
