//! The actor of a session that is in use. It opens the session, decides on each request that cannot
//! plainly enter, and ends the session when that lapses.
//!
//! A request that changes its session does so in its own seal, since the change must commit with
//! its record. The row is the truth, and the actor reads it for every message.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, ResponseActFuture, Supervised};
use agtp_core::{
    request::{CallerKey, Dispatcher, InternalCall},
    shard::{Shard, Transaction},
};
use agtp_model::{AgentId, Digest, Failure, ScopeSet};
use serde_json::json;

use super::{
    occupancy::{Inside, Occupancy},
    rows::SessionRow,
    session::{end, find, open},
};

/// Lets requests into one session.
pub struct SessionActor {
    shard: Arc<Shard>,
    dispatcher: Arc<Dispatcher>,
    occupancy: Arc<Occupancy>,
    session: Digest,
}

impl SessionActor {
    pub(super) fn new(
        shard: &Arc<Shard>,
        dispatcher: &Arc<Dispatcher>,
        occupancy: &Arc<Occupancy>,
        session: Digest,
    ) -> Self {
        Self {
            shard: Arc::clone(shard),
            dispatcher: Arc::clone(dispatcher),
            occupancy: Arc::clone(occupancy),
            session,
        }
    }

    fn is_busy(&self) -> bool {
        self.occupancy.is_busy(self.session)
    }
}

impl Actor for SessionActor {
    type Context = Context<Self>;
}

/// The requests that were inside still are, and an end that was cut short is tried again by its timer.
impl Supervised for SessionActor {}

pub(super) struct Enter {
    pub(super) id: String,
    pub(super) caller: CallerKey,
    /// The agent whose handler is to run.
    pub(super) target: Option<AgentId>,
    /// Whether the request is an A2A message.
    pub(super) is_a_conversation: bool,
}

pub(super) struct Admission {
    /// The most that requests in the session may do.
    pub(super) scopes: Option<ScopeSet>,
    pub(super) inside: Inside,
}

impl Message for Enter {
    type Result = Result<Admission, Failure>;
}

impl Handler<Enter> for SessionActor {
    type Result = Result<Admission, Failure>;

    fn handle(
        &mut self,
        Enter { id, caller, target, is_a_conversation }: Enter,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let scopes = self.shard.transaction(|tx| {
            let Some(row) = find(tx, &id)? else {
                let mut row = SessionRow { is_a_conversation, ..SessionRow::new(tx, id, caller) };
                return open(tx, &mut row).map(|()| None);
            };
            row.admit(tx, &caller, target, self.is_busy())
        })?;
        Ok(Admission { scopes, inside: self.occupancy.enter(self.session) })
    }
}

/// Ends the session with this id if it is over, by a TERMINATE that gives it a last record.
pub(super) struct EndIfLapsed(pub(super) String);

impl Message for EndIfLapsed {
    type Result = Result<(), Failure>;
}

impl Handler<EndIfLapsed> for SessionActor {
    type Result = ResponseActFuture<Self, Result<(), Failure>>;

    fn handle(&mut self, EndIfLapsed(id): EndIfLapsed, _: &mut Context<Self>) -> Self::Result {
        let shard = Arc::clone(&self.shard);
        let dispatcher = Arc::clone(&self.dispatcher);
        let is_busy = self.is_busy();
        Box::pin(actix::fut::wrap_future(async move {
            let reason = shard.transaction(|tx| {
                still_open(tx, &id)?.map_or(Ok(None), |row| row.end_reason(tx, is_busy))
            })?;
            let Some(reason) = reason else { return Ok(()) };
            let input = json!({"session_id": id, "reason": reason});
            dispatcher
                .call(InternalCall::itself(shard.host_id()), "TERMINATE", "/session", &input, None)
                .await;
            // A method policy that refuses TERMINATE must not keep sessions for ever.
            shard.transaction(|tx| {
                still_open(tx, &id)?.map_or(Ok(()), |mut row| end(tx, &mut row, reason).map(drop))
            })
        }))
    }
}

fn still_open(tx: &mut Transaction<'_>, id: &str) -> Result<Option<SessionRow>, Failure> {
    Ok(find(tx, id)?.filter(|row| row.ended.is_none()))
}
