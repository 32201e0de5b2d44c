//! Sessions: opened, entered, suspended and ended. None depends on a connection.

mod actor;
mod methods;
mod occupancy;
mod rows;
mod session;
mod timers;

use std::{sync::Arc, time::Duration};

use agtp_core::{
    actors::{Actors, Permit},
    failures::internal,
    files::Limits,
    request::{CallerKey, Dispatcher, Granted, Receipt, SealPart, SealParts},
    rows::Rows,
    setup::SessionRule,
    shard::{Shard, Transaction},
};
use agtp_model::{AgentId, Contract, Digest, Failure};

pub(crate) use self::session::check_still_open;
pub use self::{
    actor::SessionActor,
    session::{add_to_root, check_not_ended},
};
use self::{
    actor::{Admission, Enter},
    occupancy::{Inside, Occupancy},
    rows::SESSIONS,
};
pub(crate) use self::{
    methods::{establish_method, resume_method, suspend_method, terminate_method},
    session::check_open_if_known,
    timers::end_all_of,
};

/// So close to its end, a session is entered through its actor, which also decides when it has lapsed.
const ABOUT_TO_LAPSE: Duration = Duration::from_secs(5);

/// The sessions of one shard.
pub struct Sessions {
    shard: Arc<Shard>,
    limits: Limits,
    actors: Actors<Digest, SessionActor>,
    occupancy: Arc<Occupancy>,
}

/// A request's place in a session, until it is sealed.
struct Entered {
    rows: Rows,
    session: Digest,
    _inside: Inside,
    _permit: Permit<SessionActor>,
}

impl Sessions {
    pub(crate) fn new(
        shard: &Arc<Shard>,
        dispatcher: &Arc<Dispatcher>,
        limits: Limits,
    ) -> Arc<Self> {
        let occupancy = Arc::default();
        let make = {
            let occupancy = Arc::clone(&occupancy);
            let shard = Arc::clone(shard);
            let dispatcher = Arc::clone(dispatcher);
            move |session| SessionActor::new(&shard, &dispatcher, &occupancy, session)
        };
        Arc::new(Self {
            shard: Arc::clone(shard),
            limits,
            actors: shard.registry().on_demand("session", make),
            occupancy,
        })
    }

    /// The actors of the sessions in use, by the hash of a session's id.
    pub fn actors(&self) -> &Actors<Digest, SessionActor> {
        &self.actors
    }

    /// Lets a request into the session that it names, which is opened if the id is new. The session
    /// may narrow its authority. Returns the hash of the session's id.
    pub async fn enter(
        &self,
        granted: &mut Granted<'_>,
        target: AgentId,
        rule: SessionRule,
        contract: &Contract,
        receipt: &mut Receipt,
        parts: &mut SealParts,
    ) -> Result<Option<Digest>, Failure> {
        let (Some(id), Some(caller), Some(authority)) =
            (&granted.ids.session_id, &granted.caller.key, &mut granted.authority)
        else {
            return Ok(None);
        };
        let target = match rule {
            SessionRule::Outside => return Ok(None),
            SessionRule::Inside => None,
            SessionRule::InsideWithTarget => Some(target),
        };
        let session = Digest::of(id);
        let permit =
            self.actors.admit(session, self.limits.waiting_requests_per_agent.get()).await?;
        let Admission { scopes, inside } = match self.enter_directly(session, caller, target) {
            Some(admission) => admission,
            None => {
                let is_a_conversation = granted.incoming.source.task_message().is_some();
                let enter =
                    Enter { id: id.clone(), caller: caller.clone(), target, is_a_conversation };
                permit.address.send(enter).await.map_err(internal)??
            }
        };
        parts.push(Box::new(Entered {
            rows: self.shard.rows().clone(),
            session,
            _inside: inside,
            _permit: permit,
        }));
        if let Some(scopes) = scopes {
            *authority = authority.within(&scopes);
            receipt.note_scope(authority.scope());
            authority.authorize(&contract.required_scopes, false)?;
        }
        Ok(Some(session))
    }

    /// For a session that is open and is not about to lapse, this spares a lock and two changes of
    /// thread. If someone ends the session meanwhile, the request's seal finds that.
    fn enter_directly(
        &self,
        session: Digest,
        caller: &CallerKey,
        target: Option<AgentId>,
    ) -> Option<Admission> {
        let tx = self.shard.begin();
        let row = tx.committed().get(&SESSIONS.key(session)).ok()??;
        if row.expires_at(tx.limits()) <= tx.now.plus(ABOUT_TO_LAPSE) {
            return None;
        }
        let scopes = row.admit(&tx, caller, target, false).ok()?;
        Some(Admission { scopes, inside: self.occupancy.enter(session) })
    }
}

impl SealPart for Entered {
    fn check_before_work(&self) -> Result<(), Failure> {
        check_not_ended(&self.rows, self.session)
    }

    fn check(&self, tx: &mut Transaction<'_>) -> Result<(), Failure> {
        tx.lock();
        check_not_ended(&self.rows, self.session)
    }
}
