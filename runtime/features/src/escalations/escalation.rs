//! Escalations as rows: raised, pending, and then decided or expired.

use std::time::Duration;

use agtp_core::{
    directory::{PeerRecipient, Recipient, View, mailbox_of},
    error::StoreError,
    failures::invalid,
    files::{Limits, OPERATOR},
    ids::new_id,
    request::CallerKey,
    rows::{Rows, Table},
    shard::{BackgroundWork, FeatureMessage, Transaction},
};
use agtp_model::{AgentId, Digest, Escalation, Failure, Timestamp, Topic};
use serde_json::{Value, json};

use super::{
    at_peer::{AT_PEER, AtPeer},
    pauses::{begin_pause, end_pause, pause_holder},
    rows::{
        BY_FINGERPRINT, COUNTS, Decision, ESCALATIONS, EscalationRow, PENDING, Pause,
        UNPROVEN_COUNTS, Verdict, pending_key,
    },
};
use crate::inbox;

const WAIT_DEFAULT: Duration = Duration::from_secs(24 * 3600);

/// Where an escalation comes from.
pub enum EscalationOrigin {
    /// An ESCALATE about one of its sender's own tasks. It may be a step of a run.
    Request {
        /// The task that it pauses.
        task_id: String,
        /// The run that waits for it.
        run: Option<String>,
        /// Whether it came through the HTTP gateway.
        is_over_http: bool,
    },
    /// The host, which has no task to pause and no inbox.
    Host,
    /// The host, about work that waits for the decision.
    SetAside(BackgroundWork),
    /// A durable handler, whose run waits for the decision.
    Run {
        /// The run.
        run_id: String,
        /// The run's caller.
        caller: CallerKey,
    },
    /// A handler, with its turn's caller and task.
    Turn {
        /// The turn's caller.
        caller: CallerKey,
        /// The task that it pauses.
        task_id: Option<String>,
        /// Whether the turn came through the HTTP gateway.
        is_over_http: bool,
    },
}

/// Who decides an escalation.
pub enum Decider {
    /// An agent of this host.
    Here(Recipient),
    /// An agent of a peer.
    AtPeer(PeerRecipient),
}

/// Its recipient and deadline, if it could be raised now. `parties` are the agent that escalates, the
/// caller whose work it is, and those that act for that caller. `principal` is the caller's.
pub fn recipient_and_deadline(
    limits: &Limits,
    now: Timestamp,
    view: &View<'_>,
    escalation: &Escalation,
    parties: &[AgentId],
    principal: Option<&str>,
) -> Result<(Decider, Timestamp), Failure> {
    let at_peer = escalation.recipient.as_ref().zip(parties.first());
    let at_peer =
        at_peer.map(|(named, sender)| view.peer_recipient(named, *sender, true)).transpose()?;
    let decider = match at_peer.flatten() {
        Some(recipient) => Decider::AtPeer(recipient),
        None => Decider::Here(local_recipient(view, escalation, parties, principal)?),
    };
    let deadline =
        escalation.deadline.map_or(now.plus(WAIT_DEFAULT), |deadline| deadline.moment(now));
    if deadline <= now {
        return Err(invalid("deadline has passed; give a later time"));
    }
    Ok((decider, deadline.min(now.plus(limits.retention_seconds.duration()))))
}

fn local_recipient(
    view: &View<'_>,
    escalation: &Escalation,
    parties: &[AgentId],
    principal: Option<&str>,
) -> Result<Recipient, Failure> {
    let recipient = match &escalation.recipient {
        Some(named) => Recipient::named(view, named)?,
        None => Recipient::named(view, &overseer_of(view, parties.first().copied())?)?,
    };
    // Nobody has the key of an agent that a call has created.
    if recipient.agent.profile.public_key.is_none() || recipient.agent.holder.is_some() {
        return Err(invalid(
            "recipient has no key, so it could never CONFIRM; name an agent that has one",
        ));
    }
    let is_a_party = match recipient.principal.as_deref() {
        Some(named) => principal == Some(named),
        None => parties.contains(&recipient.agent.id()) && !recipient.agent.is_an_overseer(),
    };
    if is_a_party { Err(self_approval()) } else { Ok(recipient) }
}

/// Whom an agent's escalations go to by default: its tenant, or the operator.
pub(super) fn overseer_of(view: &View<'_>, agent: Option<AgentId>) -> Result<String, Failure> {
    let agent = agent.map(|id| view.agent(id)).transpose()?.flatten();
    let tenant = agent.and_then(|agent| agent.tenant_id);
    Ok(tenant.map_or_else(|| OPERATOR.to_owned(), |id| id.to_string()))
}

/// Whether an agent waits for a decision, or is to make one.
pub(crate) fn has_pending(tx: &mut Transaction<'_>, agent: AgentId) -> Result<bool, StoreError> {
    Ok(tx.get(&COUNTS.key(agent))?.is_some() || !tx.keys(PENDING.under(agent), 1)?.is_empty())
}

/// Stores and routes an escalation. A request that has been made before gets the one that it made,
/// unless that lapsed undecided. `zone` is the one that the work is held to.
pub fn raise(
    tx: &mut Transaction<'_>,
    id: String,
    escalator: &CallerKey,
    origin: EscalationOrigin,
    escalation: Escalation,
    zone: Option<String>,
) -> Result<EscalationRow, Failure> {
    let fingerprint = match &origin {
        EscalationOrigin::Request { task_id, run, .. } => {
            let Escalation { reason, context, recipient, priority, .. } = &escalation;
            Some(Digest::of(
                json!([escalator, task_id, run, reason, context, recipient, priority]).to_string(),
            ))
        }
        _ => None,
    };
    if let Some(fingerprint) = fingerprint
        && let Some(earlier) = tx.get(&BY_FINGERPRINT.key(fingerprint))?
        && let Some(earlier) =
            find(tx, &earlier)?.filter(|earlier| earlier.verdict() != Some(Verdict::Expired))
    {
        tx.record_notes().add_escalation(
            earlier.id.clone(),
            earlier.context_hash(),
            earlier.task_id.as_ref(),
        );
        return Ok(earlier);
    }
    let caller = match &origin {
        EscalationOrigin::Turn { caller, .. } | EscalationOrigin::Run { caller, .. } => caller,
        _ => escalator,
    };
    let parties = [&[escalator.agent, caller.agent][..], &caller.via].concat();
    let (recipient, deadline) = recipient_and_deadline(
        tx.limits(),
        tx.now,
        &tx.view,
        &escalation,
        &parties,
        caller.principal.as_deref(),
    )?;
    let most = tx.limits().escalations_per_agent.get();
    let is_over_http = matches!(origin, EscalationOrigin::Request { is_over_http: true, .. });
    let foreigner = tx.view.caller(escalator.agent)?.filter(|agent| agent.home.is_some());
    let is_by_a_stranger = foreigner.as_ref().is_some_and(|it| it.home_of_stranger().is_some());
    let (counts, counted) = quota(escalator, is_over_http, is_by_a_stranger);
    if !inbox::count_up_in_mailbox(tx, counts, counted, most)? {
        let who = if is_by_a_stranger { "strangers have" } else { "this agent has" };
        let explanation = format!("{who} {most} escalations pending; wait until some are decided");
        return Err(Failure::new(429, "too-many-escalations", explanation).retry_after(60));
    }
    let set_aside =
        if let EscalationOrigin::SetAside(work) = &origin { Some(work.clone()) } else { None };
    let holds_the_proven = caller.is_proven;
    let (holder, task_id, only_at, run) = match origin {
        EscalationOrigin::Request { task_id, run, is_over_http } => {
            (pause_holder(escalator, is_over_http), Some(task_id), None, run)
        }
        EscalationOrigin::Turn { caller, task_id, is_over_http } => {
            (pause_holder(&caller, is_over_http), task_id, Some(escalator.agent), None)
        }
        EscalationOrigin::Run { run_id, .. } => (escalator.agent, None, None, Some(run_id)),
        EscalationOrigin::Host | EscalationOrigin::SetAside(_) => {
            (escalator.agent, None, None, None)
        }
    };
    if let Some(task_id) = &task_id {
        let pause =
            Pause { escalation: id.clone(), deadline, holds_the_proven, only_at, refusal: None };
        begin_pause(tx, holder, task_id, pause)?;
    }
    let Escalation { reason, priority, context, .. } = escalation;
    let (recipient, recipient_name, recipient_principal, at_peer) = match recipient {
        Decider::Here(Recipient { agent, principal }) => {
            let name = &agent.profile.name;
            let name = principal.as_ref().map_or(name.to_string(), |own| format!("{own}@{name}"));
            (agent.id(), name, principal, None)
        }
        Decider::AtPeer(PeerRecipient { mailbox, uri }) => {
            (mailbox, uri.clone(), None, Some(AtPeer { uri, zone, parties }))
        }
    };
    let row = EscalationRow {
        id,
        escalator: escalator.clone(),
        foreign_name: foreigner.map(|agent| agent.shown_name()),
        is_by_a_stranger,
        is_over_http,
        recipient,
        recipient_name,
        recipient_principal,
        pauses: task_id.as_ref().map(|_| holder),
        task_id,
        reason,
        priority,
        context,
        fingerprint,
        run,
        set_aside,
        created_at: tx.now,
        deadline,
        decision: None,
    };
    tx.record_notes().add_escalation(row.id.clone(), row.context_hash(), row.task_id.as_ref());
    fingerprint.inspect(|fingerprint| tx.put(&BY_FINGERPRINT.key(*fingerprint), &row.id));
    tx.put(&ESCALATIONS.key(&row.id), &row);
    tx.put(&pending_key(&row), &());
    tx.set_timer(deadline, &ESCALATIONS.key(&row.id));
    if let Some(at_peer) = at_peer {
        tx.put(&AT_PEER.key(&row.id), &at_peer);
        tx.set_timer(tx.now, &AT_PEER.key(&row.id));
        return Ok(row);
    }
    let mut alert = inbox::compose(
        tx,
        alert_id(&row.id),
        Topic::Escalation,
        (escalator.agent, escalator.is_proven),
        row.to_json(),
    );
    alert.expiry = deadline;
    inbox::post(tx, &[row.recipients_mailbox()], alert)?;
    Ok(row)
}

/// Those that wait in one mailbox, or in any, after the escalation with the id `after`.
pub fn all_pending(
    rows: &Rows,
    mailbox: Option<AgentId>,
    after: Option<&str>,
) -> Result<impl Iterator<Item = Result<EscalationRow, StoreError>>, StoreError> {
    let after = after.map(|id| rows.get(&ESCALATIONS.key(id))).transpose()?.flatten();
    let range = mailbox.map_or(PENDING.all(), |mailbox| PENDING.under(mailbox));
    let keys = rows.keys(range.after(after.as_ref().map(EscalationRow::place_in_line)));
    Ok(keys.filter_map(|key| key.and_then(|(.., id)| rows.get(&ESCALATIONS.key(&id))).transpose()))
}

/// One of those.
pub fn one_pending(
    rows: &Rows,
    mailbox: Option<AgentId>,
    id: &str,
) -> Result<Option<EscalationRow>, StoreError> {
    let is_there = |row: &EscalationRow| mailbox.is_none_or(|own| own == row.recipients_mailbox());
    Ok(rows.get(&ESCALATIONS.key(id))?.filter(|row| row.decision.is_none() && is_there(row)))
}

/// What one asked, and any reason for its decision, until it is forgotten.
pub(crate) fn context_and_reason(rows: &Rows, id: &str) -> Result<Option<Value>, StoreError> {
    Ok(rows.get(&ESCALATIONS.key(id))?.map(|row| {
        let reason = row.decision.and_then(|decision| decision.reason);
        json!({"context": row.context, "reason": reason})
    }))
}

/// An escalation as it stands. One whose deadline has passed is expired here, ahead of its timer.
pub fn find(tx: &mut Transaction<'_>, id: &str) -> Result<Option<EscalationRow>, Failure> {
    match tx.get(&ESCALATIONS.key(id))? {
        Some(row) if row.decision.is_none() && row.deadline <= tx.now => {
            let lapse = Decision::new(Verdict::Expired, tx.now);
            decide(tx, row, lapse).map(Some)
        }
        row => Ok(row),
    }
}

/// Takes back an escalation that nobody waits for any more. It then counts as expired.
pub(crate) fn withdraw(tx: &mut Transaction<'_>, id: &str) -> Result<(), Failure> {
    expire(tx, id, "its run no longer waits for it")
}

/// Ends one that is waiting, with no decision.
pub(crate) fn expire(tx: &mut Transaction<'_>, id: &str, reason: &str) -> Result<(), Failure> {
    let Some(row) = find(tx, id)?.filter(|row| row.decision.is_none()) else { return Ok(()) };
    let decision =
        Decision { reason: Some(reason.to_owned()), ..Decision::new(Verdict::Expired, tx.now) };
    decide(tx, row, decision).map(drop)
}

/// Frees or blocks the task, and tells the agent that escalated.
pub(super) fn decide(
    tx: &mut Transaction<'_>,
    mut row: EscalationRow,
    decision: Decision,
) -> Result<EscalationRow, Failure> {
    row.decision = Some(decision);
    end_pause(tx, &row)?;
    let key = ESCALATIONS.key(&row.id);
    tx.put(&key, &row);
    tx.clear_timer(row.deadline, &key);
    tx.set_timer(tx.now.plus(tx.limits().retention_seconds.duration()), &key);
    tx.delete(&pending_key(&row));
    let (counts, counted) = quota(&row.escalator, row.is_over_http, row.is_by_a_stranger);
    inbox::count_down_in_mailbox(tx, counts, counted)?;
    inbox::remove(tx, row.recipients_mailbox(), &alert_id(&row.id))?;
    // The outcome of a step is its run's. The caller's handler must not take it for one of its own.
    if let Some(run_id) = row.run.clone() {
        tx.send(FeatureMessage::WorkMayContinue(BackgroundWork::Run { run_id }))?;
    } else if let Some(work) = row.set_aside.clone() {
        tx.send(FeatureMessage::WorkMayContinue(work))?;
    } else if row.escalator.agent != tx.view.host_id() || row.pauses.is_some() {
        let outcome = inbox::compose(
            tx,
            new_id(),
            Topic::EscalationOutcome,
            (row.recipient, true),
            row.to_json(),
        );
        inbox::post(tx, &[row.escalators_mailbox()], outcome)?;
    }
    Ok(row)
}

/// Expires one that is pending, or forgets one that was decided long ago.
pub(crate) fn expire_or_forget(tx: &mut Transaction<'_>, id: &str) -> Result<(), Failure> {
    let key = &ESCALATIONS.key(id);
    let Some(row) = tx.get(key)? else { return Ok(()) };
    if row.decision.is_none() {
        return find(tx, &row.id).map(drop);
    }
    tx.delete(key);
    if let Some(index) = row.fingerprint.map(|fingerprint| BY_FINGERPRINT.key(fingerprint))
        && tx.get(&index)? == Some(row.id)
    {
        tx.delete(&index);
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

/// Where its pending escalations are counted. Anyone can make a stranger, so those share one count.
fn quota(
    escalator: &CallerKey,
    is_over_http: bool,
    is_a_stranger: bool,
) -> (&'static Table<AgentId, usize>, AgentId) {
    let counts = if escalator.is_proven { &COUNTS } else { &UNPROVEN_COUNTS };
    match is_a_stranger {
        true => (counts, AgentId(Digest::of("all strangers").0)),
        false => (counts, escalators_mailbox(escalator, is_over_http)),
    }
}

fn escalators_mailbox(escalator: &CallerKey, is_over_http: bool) -> AgentId {
    mailbox_of(escalator.agent, escalator.principal.as_deref().filter(|_| is_over_http))
}

impl EscalationRow {
    pub(crate) fn escalators_mailbox(&self) -> AgentId {
        escalators_mailbox(&self.escalator, self.is_over_http)
    }

    /// Its key among those that wait.
    pub(super) fn place_in_line(&self) -> (AgentId, u8, &str) {
        (self.recipients_mailbox(), b'0' + self.priority as u8, &self.id)
    }

    pub(crate) fn recipients_mailbox(&self) -> AgentId {
        mailbox_of(self.recipient, self.recipient_principal.as_deref())
    }

    pub(super) fn context_hash(&self) -> Digest {
        agtp_wire::signed::hash_of_context(&self.context)
    }

    pub(crate) fn verdict(&self) -> Option<Verdict> {
        self.decision.as_ref().map(|decision| decision.verdict)
    }

    /// Its decision as a durable handler sees it, once there is one.
    pub(crate) fn decision_for_handler(&self) -> Option<agtp_agent::Decision> {
        let Decision { verdict, reason, attestation, decided_at, administrator, person } =
            self.decision.clone()?;
        let mut decision = agtp_agent::Decision::new(self.id.clone(), decided_at);
        if verdict != Verdict::Expired {
            let (id, name) = administrator.unwrap_or((self.recipient, self.recipient_name.clone()));
            decision.decided_by = Some(id);
            decision.decided_by_name = Some(name);
            decision.principal_id = person.or_else(|| self.recipient_principal.clone());
        }
        decision.reason = reason;
        decision.attestation = attestation;
        Some(decision)
    }

    pub(crate) fn status(&self) -> Value {
        self.verdict().map_or(json!("pending_review"), |verdict| json!(verdict))
    }

    /// As QUERY shows it.
    pub fn to_json(&self) -> Value {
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
            "context_hash": self.context_hash(),
            "created_at": self.created_at,
            "deadline": self.deadline,
        });
        if let Some(name) = &self.foreign_name {
            all["escalator_name"] = json!(name);
        }
        if let Some(run_id) = &self.run {
            all["run_id"] = json!(run_id);
        }
        if let Some(principal) = &self.escalator.principal {
            all["principal_id"] = json!(principal);
        }
        self.add_decision_to(&mut all);
        all
    }

    pub(super) fn add_decision_to(&self, shown: &mut Value) {
        let Some(decision) = self.decision_for_handler() else { return };
        shown["decision_reason"] = json!(decision.reason);
        shown["attestation"] = json!(decision.attestation);
        shown["decided_at"] = json!(decision.decided_at);
        shown["decided_by"] = json!(decision.decided_by);
    }

    /// Whether another host's agent decides it.
    pub fn is_at_a_peer(&self) -> bool {
        self.recipient_name.starts_with("agtp://") && self.recipient_principal.is_none()
    }
}
