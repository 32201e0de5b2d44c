//! An escalation whose recipient is on another host. It waits here like any other, and is sent there
//! again and again until the answer has a decision. The peer knows a repeat by its content.

use std::{sync::Arc, time::Duration};

use agtp_core::{request::InternalCall, rows::Table, shard::Transaction};
use agtp_model::{AgentId, Failure, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Escalations,
    escalation::{decide, expire, find},
    rows::{Decision, ESCALATIONS, EscalationRow, Verdict},
};

/// By the id of an escalation that waits for a peer.
pub(super) const AT_PEER: Table<String, AtPeer> = Table::shared(b"escalation-at-peer/");

const PAUSE_MIN: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(60);
const ANSWER_TIME_MAX: Duration = Duration::from_secs(10);
const TEXT_BYTES_MAX: usize = 16 * 1024;

#[derive(Serialize, Deserialize)]
pub(super) struct AtPeer {
    pub(super) uri: String,
    /// The zone that the work is held to.
    pub(super) zone: Option<String>,
    /// Those whose work it is, who may not accept it.
    pub(super) parties: Vec<AgentId>,
}

/// What the peer says of it. Any other status is pending.
#[derive(Deserialize)]
struct Answer {
    status: Verdict,
    decision_reason: Option<String>,
    attestation: Option<String>,
    decided_by: Option<AgentId>,
}

impl Escalations {
    /// The next try is set before this one is made, so no crash loses it.
    pub(super) fn ask_peer(
        self: &Arc<Self>,
        tx: &mut Transaction<'_>,
        id: &str,
    ) -> Result<(), Failure> {
        let key = AT_PEER.key(id);
        let row = tx.get(&ESCALATIONS.key(id))?.filter(|row| row.decision.is_none());
        let Some((row, at_peer)) = row.zip(tx.get(&key)?) else {
            tx.delete(&key);
            return Ok(());
        };
        tx.set_timer(next_try(row.created_at, tx.now), &key);
        let this = Arc::clone(self);
        tx.after_commit(move || {
            if this.being_sent.lock().insert(row.id.clone()) {
                Arc::clone(&this.shard).spawn(async move || {
                    // The next try does it, if this cannot.
                    let _ = this.send(&row, at_peer).await;
                    this.being_sent.lock().remove(&row.id);
                });
            }
        });
        Ok(())
    }

    async fn send(&self, row: &EscalationRow, at_peer: AtPeer) -> Result<(), Failure> {
        let AtPeer { uri, zone, parties } = at_peer;
        let mut call = InternalCall::itself(row.escalator.agent);
        call.deadline = Some(self.shard.clock().instant() + ANSWER_TIME_MAX);
        call.inherited.zone = zone;
        let input = json!({
            "task_id": row.id, "reason": row.reason, "priority": row.priority, "context": row.context,
            "recipient": uri.rsplit('/').next(), "deadline": row.deadline,
        });
        let answer = match self.dispatcher.call(call, "ESCALATE", &uri, &input, None).await.result {
            Ok(answer) => Answer::deserialize(answer).ok(),
            // The peer may be away, or busy.
            Err(failure) if failure.status >= 500 || matches!(failure.status, 408 | 429) => None,
            Err(Failure { status, reason, explanation, .. }) => {
                let reason = format!(
                    "{:.1000}",
                    format!("the peer has refused it: {status} {reason}: {explanation}")
                );
                return self.shard.transaction(|tx| expire(tx, &row.id, &reason));
            }
        };
        let Some(answer) = answer else { return Ok(()) };
        if answer.status == Verdict::Accepted
            && answer.decided_by.is_none_or(|id| parties.contains(&id))
        {
            let reason = "the peer has not shown that anyone but its caller accepted it; name another recipient";
            return self.shard.transaction(|tx| expire(tx, &row.id, reason));
        }
        self.shard.transaction(|tx| {
            let Some(row) = find(tx, &row.id)?.filter(|row| row.decision.is_none()) else {
                return Ok(());
            };
            let bounded = |text: Option<String>| text.filter(|text| text.len() <= TEXT_BYTES_MAX);
            let decision = Decision {
                reason: bounded(answer.decision_reason),
                attestation: bounded(answer.attestation),
                administrator: answer.decided_by.map(|id| (id, row.recipient_name.clone())),
                ..Decision::new(answer.status, tx.now)
            };
            decide(tx, row, decision).map(drop)
        })
    }
}

/// Each try leaves a record on both hosts, so they grow rarer with its age.
fn next_try(raised: Timestamp, now: Timestamp) -> Timestamp {
    now.plus((now.since(raised) / 4).clamp(PAUSE_MIN, PAUSE_MAX))
}
