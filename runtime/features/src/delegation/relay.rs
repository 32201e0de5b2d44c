//! Passes a DELEGATE on to the peer that hosts its target. That host checks the chain for itself.

use agtp_client::{Call, Error};
use agtp_core::request::{CallOutcome, Inherited};
use agtp_model::{Cost, Failure, Reason, SideEffects};
use agtp_wire::{header, signed::PriorAction};
use serde_json::json;

use super::{
    Delegations,
    rows::DelegationRow,
    task::{WaitingRequest, task_failed},
};

/// The peer's verdict on the chain, and on the task, stand as they are.
pub(crate) fn explain_peer_failure(task: &DelegationRow, failure: Failure) -> Failure {
    match failure.status {
        550 => failure.with("delegation_id", &task.id),
        455..=457 | 462 | 551 => failure,
        _ => task_failed(task, failure),
    }
}

impl Delegations {
    pub(super) async fn pass_on(
        &self,
        peer: &str,
        task: &DelegationRow,
        outer: &WaitingRequest,
    ) -> CallOutcome {
        let now = self.shard.clock().instant();
        // Only the peer knows its endpoints' deadlines, so the task's own is the one to wait for.
        let own = task.deadline.since(self.shard.clock().now());
        // The peer's own word on a missed deadline is worth a short wait.
        let give_up_at =
            outer.deadline.unwrap_or(now + own + self.node.limits().stall_seconds.duration());
        let sent = tokio::select! {
            sent = self.send(peer, task, outer) => sent,
            () = self.shard.clock().sleep_until(give_up_at) => Err(Error::TimedOut(give_up_at - now)),
        };
        sent.unwrap_or_else(|cause| {
            tracing::warn!(peer, cause = ?cause.to_string(), "a delegation could not be passed on");
            let mut failure = Failure::new(
                503,
                Reason::PeerUnreachable,
                "the target's host gave no answer that could be believed",
            )
            .retry_after(5);
            if !matches!(cause, Error::Unreachable(..) | Error::Usage(_)) {
                failure.side_effects = SideEffects::Unknown;
            }
            CallOutcome::unrecorded(failure)
        })
    }

    async fn send(
        &self,
        peer: &str,
        task: &DelegationRow,
        outer: &WaitingRequest,
    ) -> Result<CallOutcome, Error> {
        let setup = self.shard.setup();
        let keyring = self.shard.keyring();
        let client = setup
            .peers
            .named(peer)
            .and_then(|peer| peer.relays(keyring.signer.public_key(), &keyring.credentials))
            .map(|relays| relays.as_itself);
        let client = client
            .ok_or_else(|| agtp_model::Invalid::new("it is no longer in the configuration"))?;
        let body = json!({"target_agent_id": task.chain.delegate(), "task": task.steps, "authority_scope": task.scope,
        "delegation_token": task.chain, "deadline": outer.stated_deadline});
        let Inherited { zone, budget, traceparent, .. } =
            Inherited::from_row(&self.budgets, self.shard.rows(), &task.inherited)?;
        // All that is left goes with it, and what the peer does not say that it spared stays spent.
        let (lent, budget_limit) =
            budget.as_ref().map(|budget| budget.lend(self.shard.clock().now())).unzip();
        let ttl = outer
            .deadline
            .map(|deadline| deadline.saturating_duration_since(self.shard.clock().instant()));
        let headers = [
            (header::BUDGET_LIMIT, budget_limit),
            (header::TRACEPARENT, traceparent),
            (header::TTL, ttl.map(|ttl| ttl.as_millis().min(u32::MAX.into()).to_string())),
            (header::ZONE_ID, zone),
            (header::IDEMPOTENCY_KEY, task.key.map(|key| key.id.to_string())),
            (header::TASK_ID, task.task_id.clone()),
        ];
        let call = Call::new("DELEGATE", "/".parse()?).json(&body);
        let call = headers
            .iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)))
            .fold(call, |call, (name, value)| call.header(name, value));
        self.shard.durable().await.map_err(agtp_model::Invalid::new)?;
        let reply = client.send(&call).await;
        let used = match &reply {
            Ok(reply) if reply.record().repeat_of.is_none() => {
                Some(reply.record().budget_spent.clone().unwrap_or_default())
            }
            Err(Error::Unreachable(..) | Error::Usage(_)) => Some(Cost::default()),
            _ => None,
        };
        if let (Some(budget), Some(lent), Some(used)) = (budget, lent, used) {
            budget.refund(&lent, &used);
        }
        let reply = reply?;
        let record = Some(PriorAction::new(reply.record().agent_id, reply.record().audit_id()));
        Ok(match reply.failure() {
            Some(failure) => CallOutcome {
                status: failure.status,
                record,
                side_effects: failure.side_effects,
                result: Err(failure),
            },
            None => CallOutcome {
                status: 200,
                record,
                side_effects: SideEffects::Committed,
                result: Ok(reply.json()?),
            },
        })
    }
}
