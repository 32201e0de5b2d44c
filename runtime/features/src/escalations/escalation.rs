//! Escalations: raised, pending while their task is paused, and then decided or expired.

mod pauses;

use std::time::Duration;

use agtp_model::{AgentId, Digest, Escalation, Failure, Timestamp, Topic};
pub(crate) use pauses::check_not_paused;
use serde_json::{Value, json};

use crate::{
    change::Change,
    directory::View,
    error::invalid,
    host::{Host, new_id},
    inbox::{self, Recipient, mailbox},
    rows::{self, Decision, EscalationRow, Owner, Pause, Verdict},
    set_aside::Work,
};

const RECIPIENT_DEFAULT: &str = "operator";
const WAIT_DEFAULT: Duration = Duration::from_secs(24 * 3600);

/// Where an escalation comes from.
pub(crate) enum Origin {
    /// An ESCALATE about one of its sender's own tasks. It may be a step of a run.
    Request { task_id: String, run: Option<String>, is_over_http: bool },
    /// The host, which has no task to pause and no inbox.
    Host,
    /// The host, about work that waits for the decision.
    SetAside(Work),
    /// A handler, with its turn's caller and task.
    Turn { caller: Owner, task_id: Option<String>, is_over_http: bool },
}

/// Its recipient and deadline, if it could be raised now. `parties` are the agent that escalates, the
/// caller whose work it is, and those that act for that caller. `principal` is the caller's.
pub(crate) fn terms(
    host: &Host,
    view: &View<'_>,
    escalation: &Escalation,
    parties: &[AgentId],
    principal: Option<&str>,
) -> Result<(Recipient, Timestamp), Failure> {
    let recipient =
        Recipient::named(host, view, escalation.recipient.as_deref().unwrap_or(RECIPIENT_DEFAULT))?;
    if recipient.agent.profile.public_key.is_none() {
        return Err(invalid(
            "recipient has no key, so it could never CONFIRM; name an agent that has one",
        ));
    }
    let is_a_party = match recipient.principal.as_deref() {
        Some(named) => principal == Some(named),
        None => parties.contains(&recipient.agent.id()) && !recipient.agent.is_operator(),
    };
    if is_a_party {
        return Err(self_approval());
    }
    let now = host.clock.now();
    let deadline =
        escalation.deadline.map_or(now.plus(WAIT_DEFAULT), |deadline| deadline.moment(now));
    if deadline <= now {
        return Err(invalid("deadline has passed; give a later time"));
    }
    Ok((recipient, deadline.min(now.plus(host.limits.retention_seconds.duration()))))
}

/// Stores and routes an escalation. A request that has been made before gets the one that it made,
/// unless that lapsed undecided.
pub(crate) fn raise(
    change: &mut Change<'_>,
    id: String,
    (escalator, origin): (&Owner, Origin),
    escalation: Escalation,
) -> Result<EscalationRow, Failure> {
    let fingerprint = match &origin {
        Origin::Request { task_id, run, .. } => {
            let Escalation { reason, context, recipient, priority, .. } = &escalation;
            Some(Digest::of(
                json!([escalator, task_id, run, reason, context, recipient, priority]).to_string(),
            ))
        }
        Origin::Turn { .. } | Origin::Host | Origin::SetAside(_) => None,
    };
    if let Some(fingerprint) = fingerprint
        && let Some(earlier) = change.get::<String>(&rows::escalated(fingerprint))?
        && let Some(earlier) =
            find(change, &earlier)?.filter(|earlier| earlier.verdict() != Some(Verdict::Expired))
    {
        return Ok(earlier);
    }
    let caller = if let Origin::Turn { caller, .. } = &origin { caller } else { escalator };
    let parties = [&[escalator.agent, caller.agent][..], &caller.via].concat();
    let (recipient, deadline) =
        terms(change.host, change.view, &escalation, &parties, caller.principal.as_deref())?;
    let most = change.host.limits.escalations_per_agent.get();
    let is_over_http = matches!(origin, Origin::Request { is_over_http: true, .. });
    if !mailbox::count_up(change, counted(escalator), mailbox_of(escalator, is_over_http), most)? {
        let explanation =
            format!("this agent has {most} escalations pending; wait until some are decided");
        return Err(Failure::new(429, "too-many-escalations", explanation).retry_after(60));
    }
    let set_aside = if let Origin::SetAside(work) = &origin { Some(work.clone()) } else { None };
    let holds_the_proven = caller.is_proven;
    let (holder, task_id, only_at, run) = match origin {
        Origin::Request { task_id, run, is_over_http } => {
            (pauses::holder(escalator, is_over_http), Some(task_id), None, run)
        }
        Origin::Turn { caller, task_id, is_over_http } => {
            (pauses::holder(&caller, is_over_http), task_id, Some(escalator.agent), None)
        }
        Origin::Host | Origin::SetAside(_) => (escalator.agent, None, None, None),
    };
    if let Some(task_id) = &task_id {
        let pause =
            Pause { escalation: id.clone(), deadline, holds_the_proven, only_at, refusal: None };
        pauses::begin(change, holder, task_id, pause)?;
    }
    let Escalation { reason, priority, context, .. } = escalation;
    let row = EscalationRow {
        id,
        escalator: escalator.clone(),
        is_over_http,
        recipient: recipient.agent.id(),
        recipient_name: match &recipient.principal {
            Some(principal) => format!("{principal}@{}", recipient.agent.profile.name),
            None => recipient.agent.profile.name.to_string(),
        },
        recipient_principal: recipient.principal,
        pauses: task_id.as_ref().map(|_| holder),
        task_id,
        reason,
        priority,
        context,
        fingerprint,
        run,
        set_aside,
        created_at: change.now,
        deadline,
        decision: None,
    };
    fingerprint.inspect(|fingerprint| change.put(&rows::escalated(*fingerprint), &row.id));
    change.put(&rows::escalation(&row.id), &row);
    change.put(&rows::pending_place(row.recipients_mailbox(), priority, &row.id), &());
    change.set_timer(deadline, &rows::escalation(&row.id));
    let mut alert = inbox::compose(
        change,
        (alert_id(&row.id), Topic::Escalation),
        (escalator.agent, escalator.is_proven),
        row.to_json(),
    );
    alert.expiry = deadline;
    inbox::post(change, &[row.recipients_mailbox()], alert)?;
    Ok(row)
}

/// The escalation that has this place among those that wait, as it was last stored.
pub(crate) fn at_place(
    store: &agtp_storage::Store,
    place: &[u8],
) -> Result<Option<EscalationRow>, Failure> {
    let id = place.get(rows::pending(Default::default()).len() + 1..).unwrap_or_default();
    rows::get(store, &rows::escalation(&String::from_utf8_lossy(id)))
        .map_err(crate::error::internal)
}

/// An escalation as it stands. One whose deadline has passed is expired here, ahead of its timer.
pub(crate) fn find(change: &mut Change<'_>, id: &str) -> Result<Option<EscalationRow>, Failure> {
    match change.get::<EscalationRow>(&rows::escalation(id))? {
        Some(row) if row.decision.is_none() && row.deadline <= change.now => {
            let lapse = Decision {
                verdict: Verdict::Expired,
                reason: None,
                attestation: None,
                decided_at: change.now,
            };
            decide(change, row, lapse).map(Some)
        }
        row => Ok(row),
    }
}

/// Frees or blocks the task, and tells the agent that escalated.
pub(crate) fn decide(
    change: &mut Change<'_>,
    mut row: EscalationRow,
    decision: Decision,
) -> Result<EscalationRow, Failure> {
    row.decision = Some(decision);
    pauses::end(change, &row)?;
    let key = rows::escalation(&row.id);
    change.put(&key, &row);
    change.clear_timer(row.deadline, &key);
    change.set_timer(change.now.plus(change.host.limits.retention_seconds.duration()), &key);
    change.delete(&rows::pending_place(row.recipients_mailbox(), row.priority, &row.id));
    mailbox::count_down(change, counted(&row.escalator), row.escalators_mailbox())?;
    inbox::remove(change, row.recipients_mailbox(), &alert_id(&row.id))?;
    // The outcome of a step is its run's. The caller's handler must not take it for one of its own.
    if let Some(run) = row.run.clone() {
        change.then(move |host| crate::runs::wake(host, run));
    } else if let Some(work) = row.set_aside.clone() {
        change.then(move |host| work.wake(host));
    } else if row.escalator.agent != change.host.agent_id || row.pauses.is_some() {
        let outcome = inbox::compose(
            change,
            (new_id(), Topic::EscalationOutcome),
            (row.recipient, true),
            row.to_json(),
        );
        inbox::post(change, &[row.escalators_mailbox()], outcome)?;
    }
    Ok(row)
}

/// Expires one that is pending, or forgets one that was decided long ago.
pub(crate) fn look_at(change: &mut Change<'_>, key: &[u8]) -> Result<(), Failure> {
    let Some(row) = change.get::<EscalationRow>(key)? else { return Ok(()) };
    if row.decision.is_none() {
        return find(change, &row.id).map(drop);
    }
    change.delete(key);
    if let Some(index) = row.fingerprint.map(rows::escalated)
        && change.get(&index)? == Some(row.id)
    {
        change.delete(&index);
    }
    Ok(())
}

pub(crate) fn self_approval() -> Failure {
    let explanation = "nobody but an operator approves its own work; escalate to another recipient";
    Failure::new(403, "self-approval", explanation)
}

/// Not the escalation's own, so that acknowledging the notification decides nothing.
fn alert_id(escalation: &str) -> String {
    format!("{escalation}-alert")
}

/// Whoever only states an agent's id must not use up that agent's own room to escalate.
fn counted(escalator: &Owner) -> &'static str {
    if escalator.is_proven { "escalations" } else { "unproven-escalations" }
}

fn mailbox_of(escalator: &Owner, is_over_http: bool) -> AgentId {
    mailbox::of(escalator.agent, escalator.principal.as_deref().filter(|_| is_over_http))
}

impl EscalationRow {
    pub(crate) fn escalators_mailbox(&self) -> AgentId {
        mailbox_of(&self.escalator, self.is_over_http)
    }

    pub(crate) fn recipients_mailbox(&self) -> AgentId {
        mailbox::of(self.recipient, self.recipient_principal.as_deref())
    }

    pub(crate) fn verdict(&self) -> Option<Verdict> {
        self.decision.as_ref().map(|decision| decision.verdict)
    }

    pub(crate) fn status(&self) -> Value {
        self.verdict().map_or(json!("pending_review"), |verdict| json!(verdict))
    }

    pub(crate) fn to_json(&self) -> Value {
        let mut all = json!({
            "escalation_id": self.id,
            "status": self.status(),
            "task_id": self.task_id,
            "escalated_by": self.escalator.agent,
            "escalator_is_proven": self.escalator.is_proven && self.escalator.via.is_empty(),
            "routed_to": self.recipient_name,
            "reason": self.reason,
            "priority": self.priority,
            "context": self.context,
            "created_at": self.created_at,
            "deadline": self.deadline,
        });
        if let Some(principal) = &self.escalator.principal {
            all["principal_id"] = json!(principal);
        }
        if let Some(Decision { reason, attestation, decided_at, .. }) = &self.decision {
            (all["decision_reason"], all["attestation"], all["decided_at"]) =
                (json!(reason), json!(attestation), json!(decided_at));
        }
        all
    }
}
