//! `PURGE /hosting/bodies`. The event comes last, so the log never says more than is so.

use std::sync::Arc;

use agtp_core::{
    failures::{agent_not_found, invalid},
    request::{Authorizer, Method, MethodCall, Reply},
    setup::MethodSpec,
    shard::Shard,
};
use agtp_model::{AgentId, AuditId, Digest, EventType, Failure, Impact};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    Bodies, account_of, principal_hash, remove,
    rows::{BY_PARTY, KEPT, LOST_BODY_ERASURES},
    salt,
};

/// Others wait for the lock on shared rows meanwhile.
const ERASED_PER_COMMIT: usize = 128;

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// Erases the bodies that this agent sent or answered.
    agent_id: Option<AgentId>,
    /// Erases the bodies of what was done for this principal.
    #[schemars(length(min = 1, max = 1024))]
    principal_id: Option<String>,
    /// Why, for the event. Others may read that, so name nobody.
    #[schemars(length(max = 1024))]
    reason: Option<String>,
}

struct Erasure {
    agent: Option<AgentId>,
    principal_hash: Option<Digest>,
    /// A tenant erases only what its own endpoints have kept.
    tenant: Option<AgentId>,
    authorized_by: Authorizer,
    reason: Option<String>,
}

/// PURGE: erases the kept bodies of an agent or a principal, for an administrator.
pub(crate) fn purge_method() -> Method<Arc<Bodies>> {
    let about = "Erases the kept bodies of an agent or a principal, for an administrator.";
    let spec = MethodSpec::new("PURGE", &["/hosting/bodies"], about);
    let spec = MethodSpec {
        impact: Impact::Irreversible,
        is_open: true,
        refuses_delegation: true,
        ..spec
    };
    Method::new(spec, Bodies::purge)
}

impl Bodies {
    async fn purge(self: &Arc<Self>, input: Input, call: MethodCall<'_>) -> Result<Reply, Failure> {
        let power = call.require_admin()?;
        let principal_hash = match (input.agent_id, &input.principal_id) {
            (Some(id), None) => {
                let agent = self.shard.view().agent(id)?;
                // The host's administrators may name the agent of a peer, too.
                if !power.covers(agent.and_then(|agent| agent.tenant_id)) {
                    return Err(agent_not_found());
                }
                None
            }
            (None, Some(id)) => Some(self.shard.transaction(|tx| principal_hash(tx, id))?),
            _ => return Err(invalid("give one of agent_id and principal_id")),
        };
        let erasure = Erasure {
            agent: input.agent_id,
            principal_hash,
            tenant: power.tenant,
            authorized_by: power.authorized_by,
            reason: input.reason,
        };
        let erase = move |shard: &Shard| erasure.carry_out(shard);
        let (records, audit_id) = self.node.run_blocking(true, &self.shard, erase).await?;
        Ok(Reply::result(json!({"erased_records": records, "audit_id": audit_id})))
    }
}

impl Erasure {
    fn carry_out(self, shard: &Shard) -> Result<(usize, AuditId), Failure> {
        let party = self.agent.map(|agent| Digest(agent.0)).or(self.principal_hash);
        let erased = party.map_or(Ok(0), |party| erase(shard, party, self.tenant))?;
        shard.transaction(|tx| {
            let mut event =
                self.authorized_by.note(tx, shard.host_id(), EventType::BodiesErased)?;
            event.subject_agent_id = self.agent;
            event.principal_hash = self.principal_hash;
            event.tenant_id = self.tenant;
            event.reason = self.reason;
            event.erased_records = Some(erased as u64);
            tx.scrub_removed_rows();
            Ok((erased, tx.append_event(event)?))
        })
    }
}

/// With an agent's state go the bodies that it, or its tenant, has kept of it.
pub(crate) fn erase_of_agent(shard: &Shard, agent: AgentId) -> Result<(), Failure> {
    let account = account_of(&*shard.view().known(agent)?);
    erase(shard, Digest(agent.0), Some(account)).map(drop)
}

/// Repeats the erasures that came after the backup from which the store was restored.
pub(crate) fn finish_restore(shard: &Shard) -> Result<(), Failure> {
    // It is made at the first start, so that every backup has it.
    shard.transaction(|tx| salt(tx).map(drop))?;
    for found in shard.rows().scan(LOST_BODY_ERASURES.all()) {
        let (number, event) = found?;
        let erasure = Erasure {
            agent: event.subject_agent_id,
            principal_hash: event.principal_hash,
            tenant: event.tenant_id,
            authorized_by: Authorizer::of(&event),
            reason: event.reason,
        };
        erasure.carry_out(shard)?;
        shard.transaction(|tx| {
            tx.delete(&LOST_BODY_ERASURES.key(number));
            Ok(())
        })?;
    }
    Ok(())
}

/// Returns how many records had bodies. With an account, only that one's are erased.
fn erase(shard: &Shard, party: Digest, account: Option<AgentId>) -> Result<usize, Failure> {
    let mut erased = 0;
    let mut last = None;
    loop {
        let keys = shard.transaction(|tx| {
            let keys = tx.keys(BY_PARTY.under(party).after(last), ERASED_PER_COMMIT)?;
            for (_, id) in &keys {
                let kept = tx.get(&KEPT.key(*id))?;
                if let Some(kept) =
                    kept.filter(|kept| account.is_none_or(|own| own == kept.account))
                {
                    remove(tx, *id, &kept)?;
                    erased += 1;
                }
            }
            Ok(keys)
        })?;
        if keys.len() < ERASED_PER_COMMIT {
            return Ok(erased);
        }
        last = keys.last().copied();
    }
}
