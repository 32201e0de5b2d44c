//! The bodies that an endpoint asks to keep. They lie beside the log, which has only their hashes, so
//! they can expire or be erased while the log still verifies.

mod erasure;
mod rows;

use std::{sync::Arc, time::Duration};

use agtp_core::{
    directory::Agent,
    failures::internal,
    node::Node,
    request::{Reply, SealedRecord},
    shard::{Shard, Transaction, entry_payload},
};
use agtp_model::{AgentId, Digest, Failure};
use agtp_storage::Entry;
use agtp_wire::{Request, signed::Record};
use bytes::Bytes;

pub(crate) use self::erasure::{erase_of_agent, finish_restore, purge_method};
pub use self::rows::LOST_BODY_ERASURES;
use self::rows::{BODIES, BY_PARTY, BYTES, KEPT, Kept, PRINCIPAL_SALT};

/// What the rows of one record weigh, beside its bodies.
const ROW_BYTES: u64 = 512;

/// The kept bodies of one shard.
pub struct Bodies {
    node: Arc<Node>,
    shard: Arc<Shard>,
}

/// One of a record's two bodies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Request,
    Response,
}

impl Bodies {
    pub(crate) fn new(node: &Arc<Node>, shard: &Arc<Shard>) -> Arc<Self> {
        Arc::new(Self { node: Arc::clone(node), shard: Arc::clone(shard) })
    }

    /// Returns the bytes that the request's hash is of, unless there is no room to keep them. A request
    /// is then refused, since an endpoint that asks for evidence must not work without it.
    pub fn admit(&self, agent: &Agent, request: &Request) -> Result<Bytes, Failure> {
        let (most, remedy) = match &agent.tenant {
            Some(tenant) => (u64::from(tenant.row.quotas.state_mib) << 20, "state_mib"),
            None => {
                (self.node.limits().kept_body_bytes_per_agent.get(), "kept_body_bytes_per_agent")
            }
        };
        let kept = self.shard.rows().get(&BYTES.key(account_of(agent)))?.unwrap_or(0);
        if kept + request.body.len() as u64 > most {
            let explanation = format!(
                "this endpoint keeps its bodies, and may keep {most} bytes; try again when some have expired, or ask the operator to raise {remedy}"
            );
            return Err(Failure::new(409, "kept-bodies-full", explanation).retry_after(3600));
        }
        let line = format!("{} {}\n", request.method(), request.target());
        Ok([line.as_bytes(), &request.body].concat().into())
    }

    pub(crate) fn on_timer(tx: &mut Transaction<'_>, row: &[u8]) -> Option<Result<(), Failure>> {
        KEPT.parse(row)
            .map(|id| tx.get(&KEPT.key(id))?.map_or(Ok(()), |kept| remove(tx, id, &kept)))
    }
}

/// Keeps what a record that has just been signed says is kept. The last record of a run that was
/// answered with 202 has no request.
pub fn keep(
    tx: &mut Transaction<'_>,
    sealed: &SealedRecord<'_>,
    request: Option<Bytes>,
) -> Result<(), Failure> {
    let record = sealed.record;
    let Some(seconds) = record.bodies_kept_seconds else { return Ok(()) };
    let id = Digest(sealed.audit_id.0);
    // The hash of a stream is of its chunks too, so its last body alone would prove nothing.
    let response = record.chunks.is_none().then(|| sealed.response.body.clone());
    let mut bytes = ROW_BYTES;
    for (side, body) in [(Side::Request, request), (Side::Response, response)] {
        let Some(body) = body else { continue };
        bytes += body.len() as u64;
        tx.put(&BODIES.key((id, side as u8)), &body);
    }
    let agents = [record.agent_id].into_iter().chain(record.caller_agent_id);
    let mut parties = Vec::from_iter(agents.map(|agent| Digest(agent.0)));
    let principals = [&record.principal_id, &record.stated_principal_id].map(Option::as_deref);
    for principal in principals.into_iter().chain([sealed.originating_principal]).flatten() {
        parties.push(principal_hash(tx, principal)?);
    }
    parties.iter().for_each(|party| tx.put(&BY_PARTY.key((*party, id)), &()));
    let account = account_of(&*tx.view.known(record.agent_id)?);
    let until = tx.now.plus(Duration::from_secs(seconds));
    tx.put(&KEPT.key(id), &Kept { until, account, parties, bytes });
    tx.set_timer(until, &KEPT.key(id));
    let in_all = tx.get(&BYTES.key(account))?.unwrap_or(0) + bytes;
    tx.put(&BYTES.key(account), &in_all);
    Ok(())
}

/// The very bytes that the record has the hash of. The caller has checked who is reading.
pub(crate) fn read(shard: &Shard, entry: &Entry, side: Side) -> Result<Reply, Failure> {
    let id = Digest(entry.id());
    let rows = shard.rows();
    let is_kept = rows.get(&KEPT.key(id))?.is_some_and(|kept| kept.until > shard.clock().now());
    let body = rows.get(&BODIES.key((id, side as u8)))?.filter(|_| is_kept).ok_or_else(|| {
        let explanation = "this body is not kept: its endpoint has no keep_bodies, its time is over, or it was erased";
        Failure::new(404, "body-not-kept", explanation)
    })?;
    let record: Record = entry_payload(entry)?;
    let hash = if side == Side::Request { record.request_hash } else { record.result_hash };
    if hash != Some(Digest::of(&body)) {
        return Err(internal(format!("a kept body of {id} does not match its record")));
    }
    Ok(Reply::bytes(body, "application/octet-stream".to_owned()))
}

fn remove(tx: &mut Transaction<'_>, id: Digest, kept: &Kept) -> Result<(), Failure> {
    for side in [Side::Request, Side::Response] {
        tx.delete(&BODIES.key((id, side as u8)));
    }
    kept.parties.iter().for_each(|party| tx.delete(&BY_PARTY.key((*party, id))));
    tx.delete(&KEPT.key(id));
    tx.clear_timer(kept.until, &KEPT.key(id));
    match tx.get(&BYTES.key(kept.account))?.unwrap_or(0).saturating_sub(kept.bytes) {
        0 => tx.delete(&BYTES.key(kept.account)),
        left => tx.put(&BYTES.key(kept.account), &left),
    }
    Ok(())
}

/// A tenant's agents share one allowance.
fn account_of(agent: &Agent) -> AgentId {
    agent.tenant_id.unwrap_or(agent.id())
}

/// Anyone may read the event of an erasure, so that must not let them guess who was erased.
fn principal_hash(tx: &mut Transaction<'_>, principal: &str) -> Result<Digest, Failure> {
    Ok(Digest::of_parts(&[&salt(tx)?.0, principal.as_bytes()]))
}

fn salt(tx: &mut Transaction<'_>) -> Result<Digest, Failure> {
    let key = PRINCIPAL_SALT.key(());
    Ok(tx.get(&key)?.unwrap_or_else(|| {
        let salt = Digest(rand::random());
        tx.put(&key, &salt);
        salt
    }))
}
