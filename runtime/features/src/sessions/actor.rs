//! The actor of a session that is in use. It lets requests in, knows whether any is under way,
//! and writes the last record when the session lapses.

use std::sync::{Arc, Weak};

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use agtp_model::{AgentId, Digest, Failure, ScopeSet};

use serde_json::json;

use super::{end, find, mismatch, open};
use crate::{
    change::Change,
    error::internal,
    host::Host,
    pipeline::Hosted,
    registry::Permit,
    rows::{self, Owner, SessionRow},
};

/// It keeps nothing that must last, so a successor goes on from the row.
pub(crate) struct SessionActor {
    host: Arc<Host>,
    /// Each request that has been let in holds this until it is sealed.
    under_way: Weak<()>,
}

/// A request's place in a session.
pub(crate) struct Entered {
    pub(crate) scopes: Option<ScopeSet>,
    hash: Digest,
    _under_way: Arc<()>,
    _permit: Permit<SessionActor>,
}

/// Lets a request into its caller's session, which is opened if the id is new.
pub(crate) async fn enter(
    host: &Arc<Host>,
    id: &str,
    caller: &Owner,
    target: Option<AgentId>,
) -> Result<Entered, Failure> {
    let hash = Digest::of(id);
    let permit =
        host.admit::<SessionActor>(hash, host.limits.waiting_requests_per_agent.get()).await?;
    let entering = Enter { id: id.to_owned(), caller: caller.clone(), target };
    let (scopes, under_way) = permit.address.send(entering).await.map_err(internal)??;
    Ok(Entered { scopes, hash, _under_way: under_way, _permit: permit })
}

/// If this fails, the session's timer has it tried again.
pub(super) async fn wind_up(host: Arc<Host>, id: String) {
    if let Ok(permit) = host.admit::<SessionActor>(Digest::of(&id), usize::MAX).await {
        let _ = permit.address.send(WindUp(id)).await;
    }
}

impl Entered {
    /// What an agent's keys in this session begin with. See [`rows::state`].
    pub(crate) fn space(&self) -> Vec<u8> {
        [&[rows::IN_SESSION], &self.hash.0[..]].concat()
    }

    pub(crate) fn hash(&self) -> Digest {
        self.hash
    }
}

impl SessionActor {
    pub(crate) fn new(host: Arc<Host>) -> Self {
        Self { host, under_way: Weak::new() }
    }

    fn is_busy(&self) -> bool {
        self.under_way.strong_count() > 0
    }
}

impl Actor for SessionActor {
    type Context = Context<Self>;
}

struct Enter {
    id: String,
    caller: Owner,
    /// The agent whose handler is to run.
    target: Option<AgentId>,
}

impl Message for Enter {
    type Result = Result<(Option<ScopeSet>, Arc<()>), Failure>;
}

impl Handler<Enter> for SessionActor {
    type Result = <Enter as Message>::Result;

    fn handle(
        &mut self,
        Enter { id, caller, target }: Enter,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let scopes = self.host.change(|change| {
            let Some(row) = find(change, &id)? else {
                return open(change, &mut SessionRow::new(change, id, caller)).map(|()| None);
            };
            row.check_open(change, &caller, self.is_busy())?;
            row.check_not_suspended()?;
            match row.responder.zip(target) {
                Some((responder, target)) if responder != target => Err(mismatch()),
                _ => Ok(row.scopes),
            }
        })?;
        let under_way = self.under_way.upgrade().unwrap_or_default();
        self.under_way = Arc::downgrade(&under_way);
        Ok((scopes, under_way))
    }
}

struct WindUp(String);

impl Message for WindUp {
    type Result = Result<(), Failure>;
}

impl Handler<WindUp> for SessionActor {
    type Result = ResponseFuture<Result<(), Failure>>;

    fn handle(&mut self, WindUp(id): WindUp, _: &mut Context<Self>) -> Self::Result {
        let (host, is_busy) = (Arc::clone(&self.host), self.is_busy());

        Box::pin(async move {
            let reason = host.change(|change| match still_open(change, &id)? {
                Some(row) => Ok(row.ending(&host, change.view, is_busy)?.map(String::from)),
                None => Ok(None),
            })?;
            let Some(reason) = reason else { return Ok(()) };
            let input = json!({"session_id": id, "reason": reason});
            Hosted::itself(host.agent_id)
                .call(&host, ("TERMINATE", "/session"), &input, None)
                .await;
            // A method policy that refuses TERMINATE must not keep sessions for ever.
            host.change(|change| {
                still_open(change, &id)?
                    .map_or(Ok(()), |mut row| end(change, &mut row, &reason).map(drop))
            })
        })
    }
}

fn still_open(change: &mut Change<'_>, id: &str) -> Result<Option<SessionRow>, Failure> {
    Ok(find(change, id)?.filter(|row| row.ended.is_none()))
}
