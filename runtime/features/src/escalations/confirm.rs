//! CONFIRM: a signed attestation, which also decides an escalation or acknowledges a notification.

use std::sync::Arc;

use agtp_core::{
    directory::mailbox_of,
    failures::internal,
    ids::new_id,
    request::{Answer, Method, MethodCall, Reply},
    setup::{HOST_OR_AGENT, MethodSpec},
    shard::{Confirmation, Shard, Transaction},
};
use agtp_model::{AgentId, AuditId, Digest, Failure, Impact, Proof, Timestamp, canonical};
use agtp_wire::signed;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Escalations, action_id,
    escalation::{decide, find, self_approval},
    rows::{Decision, EscalationRow, Verdict, attestation_key},
};
use crate::inbox;

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// An escalation, a notification, or the Audit-ID or Action-ID of a record of this host.
    #[schemars(length(min = 1, max = 256))]
    target_id: String,
    status: ConfirmStatus,
    /// Why.
    #[schemars(length(max = 4096))]
    reason: Option<String>,
    /// The caller's own statement. The host's attestation has its hash.
    attestation: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Stance")]
enum ConfirmStatus {
    Accepted,
    Rejected,
    /// Leaves the target as it is, for a later decision.
    Deferred,
}

struct Confirmer {
    agent: AgentId,
    mailbox: AgentId,
    /// Those whose escalations it may decide.
    mailboxes: Vec<AgentId>,
    /// The client of the gateway, or the person at the console.
    principal: Option<String>,
    is_in_console: bool,
}

enum Target {
    Escalation(Box<EscalationRow>),
    Notification,
    Record,
}

/// What the host signs for a CONFIRM.
#[derive(Serialize)]
struct Attestation<'a> {
    document_type: &'static str,
    attestation_id: String,
    target_id: &'a str,
    target_type: &'static str,
    status: ConfirmStatus,
    reason: Option<&'a str>,
    confirmed_by: AgentId,
    /// The hash of an escalation's context.
    #[serde(skip_serializing_if = "Option::is_none")]
    context_hash: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    principal_id: Option<&'a str>,
    /// The hash of the caller's own statement.
    attestation_hash: Option<Digest>,
    timestamp: Timestamp,
    server_id: &'a str,
}

/// CONFIRM: attests to an escalation, a notification or a record.
pub(crate) fn confirm_method() -> Method<Arc<Escalations>> {
    let spec = MethodSpec::new(
        "CONFIRM",
        HOST_OR_AGENT,
        "Attests to an escalation, a notification or a record.",
    );
    Method::new(
        MethodSpec { impact: Impact::Irreversible, ignores_pause: true, ..spec },
        Escalations::confirm,
    )
}

impl Escalations {
    async fn confirm(
        self: &Arc<Self>,
        input: Input,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let agent = call.in_person()?.id();
        let is_in_console = call.caller.proof == Proof::Console;
        let confirmer = Confirmer {
            agent,
            mailbox: mailbox_of(agent, call.http_principal()),
            mailboxes: call.mailboxes()?,
            principal: call
                .inherited
                .principal
                .clone()
                .filter(|_| is_in_console || call.is_over_http()),
            is_in_console,
        };
        let is_a_record = self.is_a_record(&input.target_id, confirmer.mailbox).await?;
        Ok(Answer::at_commit(move |tx, _| {
            attest(tx, &confirmer, is_a_record, &input).map(Reply::result)
        }))
    }

    async fn is_a_record(&self, id: &str, mailbox: AgentId) -> Result<bool, Failure> {
        if let Ok(id) = id.parse::<AuditId>() {
            let find = move |shard: &Shard| Ok(shard.log().find(id)?.is_some());
            return self.node.run_blocking(true, &self.shard, find).await;
        }
        let Some(made) = action_id::time_of(id) else { return Ok(false) };
        // The ids of escalations and notifications look the same, and cost far less to find.
        let is_other = self.shard.transaction(|tx| {
            Ok(find(tx, id)?.is_some()
                || inbox::has(tx, mailbox, id)?
                || tx
                    .get_unexpired(&attestation_key(mailbox, id))?
                    .is_some_and(|it| it["target_type"] != "record"))
        })?;
        let id = id.to_owned();
        let find = move |shard: &Shard| action_id::has_action(shard, &id, made);
        // Anyone's made-up id can cost a read of the log, so this shares the strangers' threads.
        Ok(!is_other && self.node.run_blocking(false, &self.shard, find).await?)
    }
}

/// Signs the attestation, does what it means for its target, and returns its receipt. A repeat gets
/// the first receipt.
fn attest(
    tx: &mut Transaction<'_>,
    by: &Confirmer,
    is_a_record: bool,
    input: &Input,
) -> Result<Value, Failure> {
    let Confirmer { agent, mailbox: confirmer, ref mailboxes, .. } = *by;
    let principal = by.principal.as_deref();
    let key = attestation_key(confirmer, &input.target_id);
    if let Some(earlier) = tx.get_unexpired(&key)? {
        match ConfirmStatus::deserialize(&earlier["status"]).map_err(internal)? {
            stance if stance == input.status => return Ok(earlier),
            ConfirmStatus::Deferred => {}
            stance => return Err(already(&json!(stance))),
        }
    }
    let target = if is_a_record {
        Target::Record
    } else {
        find_target(tx, confirmer, mailboxes, &input.target_id)?
    };
    let escalation = if let Target::Escalation(row) = &target { Some(row) } else { None };
    let context_hash = escalation.map(|row| row.context_hash());
    tx.record_notes().set_confirmation(Confirmation {
        target_id: input.target_id.clone(),
        decision: match input.status {
            ConfirmStatus::Accepted => signed::Decision::Accepted,
            ConfirmStatus::Rejected => signed::Decision::Rejected,
            ConfirmStatus::Deferred => signed::Decision::Deferred,
        },
        context_hash,
        run_id: escalation.and_then(|row| row.run.clone()),
        task_id: escalation.and_then(|row| row.task_id.clone()),
    });
    let mut receipt = json!(Attestation {
        document_type: "agtp-attestation",
        attestation_id: new_id(),
        target_id: &input.target_id,
        target_type: match target {
            Target::Escalation(_) => "escalation",
            Target::Notification => "notification",
            Target::Record => "record",
        },
        status: input.status,
        reason: input.reason.as_deref(),
        confirmed_by: agent,
        context_hash,
        principal_id: principal,
        attestation_hash: input
            .attestation
            .as_ref()
            .map(|own| Digest::of(canonical::to_bytes(own))),
        timestamp: tx.now,
        server_id: tx.server_id(),
    });
    let signed = tx.keyring().signer.sign(&canonical::to_bytes(&receipt));
    receipt["attestation"] = signed.clone().into();
    match (target, input.status) {
        (Target::Record, _) | (_, ConfirmStatus::Deferred) => {}
        (Target::Escalation(row), stance) => {
            let verdict = if stance == ConfirmStatus::Accepted {
                Verdict::Accepted
            } else {
                Verdict::Rejected
            };
            let administrator = match row.recipient == agent {
                true => None,
                false => Some((agent, tx.view.known(agent)?.profile.name.to_string())),
            };
            let decision = Decision {
                administrator,
                verdict,
                reason: input.reason.clone(),
                attestation: Some(signed),
                decided_at: tx.now,
                person: by.principal.clone().filter(|_| by.is_in_console),
            };
            decide(tx, *row, decision)?;
        }
        (Target::Notification, ConfirmStatus::Rejected) => {
            inbox::fail(tx, confirmer, &input.target_id, "rejected")?
        }
        (Target::Notification, ConfirmStatus::Accepted) => {
            inbox::remove(tx, confirmer, &input.target_id)?
        }
    }
    tx.put_until(&key, &receipt, tx.now.plus(tx.limits().retention_seconds.duration()));
    Ok(receipt)
}

fn find_target(
    tx: &mut Transaction<'_>,
    confirmer: AgentId,
    mailboxes: &[AgentId],
    id: &str,
) -> Result<Target, Failure> {
    match find(tx, id)? {
        Some(row) if !mailboxes.contains(&row.recipients_mailbox()) => Err(Failure::new(
            403,
            "not-the-recipient",
            "only an escalation's recipient decides it; call as that agent",
        )),
        Some(row) if row.decision.is_some() => Err(already(&row.status())),
        // An earlier release let such an escalation be raised.
        Some(row)
            if row.escalators_mailbox() == confirmer
                && !tx.view.known(row.recipient)?.is_an_overseer() =>
        {
            Err(self_approval())
        }
        Some(row) => Ok(Target::Escalation(Box::new(row))),
        None if inbox::has(tx, confirmer, id)? => Ok(Target::Notification),
        None => {
            let explanation = "target_id is no escalation, no notification in the caller's inbox and no Audit-ID or Action-ID of this host; check it";
            Err(Failure::new(404, "target-not-found", explanation))
        }
    }
}

fn already(status: &Value) -> Failure {
    Failure::new(
        409,
        "already-resolved",
        format!("the target is {status} already, and that is final"),
    )
    .with("resolution", status)
}
