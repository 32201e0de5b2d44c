//! Passes a DELEGATE on to the peer that hosts its target. That host checks the chain for itself.

use agtp_client::{Call, Error};
use agtp_model::{Cost, Failure, SideEffects};
use agtp_wire::{header, signed::PriorAction};
use serde_json::json;

use super::task::{Outer, failed};
use crate::{governance::Inherited, host::Host, pipeline::Called, rows::DelegationRow};

pub(super) async fn pass_on(
    host: &Host,
    peer: &str,
    task: &DelegationRow,
    outer: &Outer,
) -> Called {
    let now = host.clock.instant();
    // Only the peer knows its endpoints' deadlines, so the task's own is the one to wait for.
    let own = task.deadline.since(host.clock.now());
    // The peer's own word on a missed deadline is worth a short wait.
    let give_up_at = outer.deadline.unwrap_or(now + own + host.limits.stall_seconds.duration());
    let sent = tokio::select! {
        sent = send(host, peer, task, outer) => sent,
        () = host.clock.sleep_until(give_up_at) => Err(Error::TimedOut(give_up_at - now)),
    };
    sent.unwrap_or_else(|cause| {
        tracing::warn!(peer, cause = ?cause.to_string(), "a delegation could not be passed on");
        let mut failure = Failure::new(
            503,
            "peer-unreachable",
            "the target's host gave no answer that could be believed",
        )
        .retry_after(5);
        if !matches!(cause, Error::Unreachable(..) | Error::Usage(_)) {
            failure.side_effects = SideEffects::Unknown;
        }
        Called::unrecorded(failure)
    })
}

/// The peer's verdict on the chain, and on the task, stand as they are.
pub(super) fn explain(task: &DelegationRow, failure: Failure) -> Failure {
    match failure.status {
        550 => failure.with("delegation_id", &task.id),
        455..=457 | 462 | 551 => failure,
        _ => failed(task, failure),
    }
}

async fn send(
    host: &Host,
    peer: &str,
    task: &DelegationRow,
    outer: &Outer,
) -> Result<Called, Error> {
    let setup = host.setup();
    let client = setup.peers.named(peer).and_then(|peer| peer.relay(host));
    let client =
        client.ok_or_else(|| agtp_model::Invalid::new("it is no longer in the configuration"))?;
    let body = json!({"target_agent_id": task.chain.delegate(), "task": task.steps, "authority_scope": task.scope,
        "delegation_token": task.chain, "deadline": outer.stated_deadline});
    let Inherited { zone, purse, traceparent, .. } = Inherited::from_row(host, &task.inherited)?;
    // All that is left goes with it, and what the peer does not say that it spared stays spent.
    let (lent, budget) = purse.as_ref().map(|purse| purse.lend(host.clock.now())).unzip();
    let ttl =
        outer.deadline.map(|deadline| deadline.saturating_duration_since(host.clock.instant()));
    let headers = [
        (header::BUDGET_LIMIT, budget),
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
    host.store.barrier().durable().await.map_err(agtp_model::Invalid::new)?;
    let reply = client.send(&call).await;
    let used = match &reply {
        Ok(reply) if reply.record().repeat_of.is_none() => {
            Some(reply.record().budget_spent.clone().unwrap_or_default())
        }
        Err(Error::Unreachable(..) | Error::Usage(_)) => Some(Cost::default()),
        _ => None,
    };
    if let (Some(purse), Some(lent), Some(used)) = (purse, lent, used) {
        purse.refund(&lent, &used);
    }
    let reply = reply?;
    let record = Some(PriorAction::new(reply.record().agent_id, reply.record().audit_id()));
    Ok(match reply.failure() {
        Some(failure) => Called {
            status: failure.status,
            record,
            side_effects: failure.side_effects,
            outcome: Err(failure),
        },
        None => Called {
            status: 200,
            record,
            side_effects: SideEffects::Committed,
            outcome: Ok(reply.json()?),
        },
    })
}
