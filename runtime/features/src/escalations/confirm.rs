//! CONFIRM: a signed attestation, which also decides an escalation or acknowledges a notification.

use std::sync::Arc;

use agtp_model::{AgentId, AuditId, Digest, Failure, canonical};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Ask;
use crate::{
    change::Change,
    error::internal,
    escalations,
    host::{Host, new_id},
    inbox::{self, mailbox},
    pipeline::{Answer, Exchange, Reply},
    rows::{self, Decision, EscalationRow, NoticeRow, Verdict},
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    /// An escalation, a notification, or the Audit-ID of a record of this host.
    #[schemars(length(min = 1, max = 256))]
    target_id: String,
    status: Stance,
    /// Why.
    #[schemars(length(max = 4096))]
    reason: Option<String>,
    /// The caller's own statement. The host's attestation has its hash.
    attestation: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Stance {
    Accepted,
    Rejected,
    /// Leaves the target as it is, for a later decision.
    Deferred,
}

enum Target {
    Escalation(Box<EscalationRow>),
    Notification,
    Record,
}

pub(super) async fn reply(
    host: &Arc<Host>,
    input: Input,
    ask: &Ask<'_>,
    exchange: &Exchange,
) -> Result<Answer, Failure> {
    let agent = ask.in_person(exchange)?.id();
    let principal = exchange.http_principal().map(String::from);
    let confirmer = mailbox::of(agent, principal.as_deref());
    let is_a_record = match input.target_id.parse::<AuditId>() {
        Ok(id) => {
            host.work_slowly(true, move |host| {
                Ok(host.store.find(&id.0).map_err(internal)?.is_some())
            })
            .await?
        }
        Err(_) => false,
    };
    Ok(Answer::at_seal(move |change, _| {
        let key = rows::attestation(confirmer, &input.target_id);
        match change.get_unexpired::<Value>(&key)? {
            Some(earlier) if earlier["status"] == json!(input.status) => {
                return Ok(Reply::result(earlier));
            }
            Some(earlier) if earlier["status"] != json!(Stance::Deferred) => {
                return Err(already(&earlier["status"]));
            }
            _ => {}
        }
        let target =
            if is_a_record { Target::Record } else { find(change, confirmer, &input.target_id)? };
        let receipt = attest(change, agent, principal, &target, &input);
        match (target, input.status) {
            (Target::Record, _) | (_, Stance::Deferred) => {}
            (Target::Escalation(row), stance) => {
                let verdict =
                    if stance == Stance::Accepted { Verdict::Accepted } else { Verdict::Rejected };
                let attestation = receipt["attestation"].as_str().map(String::from);
                escalations::decide(
                    change,
                    *row,
                    Decision { verdict, reason: input.reason, attestation, decided_at: change.now },
                )?;
            }
            (Target::Notification, Stance::Rejected) => {
                inbox::fail(change, confirmer, &input.target_id, "rejected")?
            }
            (Target::Notification, _) => inbox::remove(change, confirmer, &input.target_id)?,
        }
        change.put_until(
            &key,
            &receipt,
            change.now.plus(change.host.limits.retention_seconds.duration()),
        );
        Ok(Reply::result(receipt))
    }))
}

fn find(change: &mut Change<'_>, confirmer: AgentId, id: &str) -> Result<Target, Failure> {
    match escalations::find(change, id)? {
        Some(row) if row.recipients_mailbox() != confirmer => Err(Failure::new(
            403,
            "not-the-recipient",
            "only an escalation's recipient decides it; call as that agent",
        )),
        Some(row) if row.decision.is_some() => Err(already(&row.status())),
        // An earlier release let such an escalation be raised.
        Some(row)
            if row.escalators_mailbox() == confirmer
                && !change.view.known(row.recipient)?.is_operator() =>
        {
            Err(escalations::self_approval())
        }
        Some(row) => Ok(Target::Escalation(Box::new(row))),
        None if change.get::<NoticeRow>(&rows::notice(confirmer, id))?.is_some() => {
            Ok(Target::Notification)
        }
        None => {
            let explanation = "target_id is no escalation, no notification in the caller's inbox and no Audit-ID of this host; check it";
            Err(Failure::new(404, "target-not-found", explanation))
        }
    }
}

/// The receipt: a statement, and that statement signed.
fn attest(
    change: &Change<'_>,
    confirmer: AgentId,
    principal: Option<String>,
    target: &Target,
    input: &Input,
) -> Value {
    let target_type = match target {
        Target::Escalation(_) => "escalation",
        Target::Notification => "notification",
        Target::Record => "record",
    };
    let mut statement = json!({
        "document_type": "agtp-attestation",
        "attestation_id": new_id(),
        "target_id": input.target_id,
        "target_type": target_type,
        "status": input.status,
        "reason": input.reason,
        "confirmed_by": confirmer,
        "attestation_hash": input.attestation.as_ref().map(|own| Digest::of(canonical::to_bytes(own))),
        "timestamp": change.now,
        "server_id": change.host.server_id,
    });
    if let Some(principal) = principal {
        statement["principal_id"] = principal.into();
    }
    statement["attestation"] =
        change.host.keys().signer.sign(&canonical::to_bytes(&statement)).into();
    statement
}

fn already(status: &Value) -> Failure {
    Failure::new(
        409,
        "already-resolved",
        format!("the target is {status} already, and that is final"),
    )
    .with("resolution", status)
}
