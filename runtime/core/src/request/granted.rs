//! A request as it came, and the same once its caller has been authorized.

use std::{sync::Arc, time::Instant};

use agtp_agent::hosting::Clock;
use agtp_model::{Authority, Failure, Proof, Reason};
use agtp_wire::{Request, body::Format, header, signed::Delegation};

use super::{
    administrator::Administrator,
    caller::{Caller, CallerKey},
    inherited::Inherited,
    source::Source,
};
use crate::{
    failures::{unnamed, unproven},
    ids::new_id,
    setup::Setup,
};

/// A request and where it came from. It never changes.
pub struct Incoming<'a> {
    /// The request.
    pub request: &'a Request,
    /// Where it came from.
    pub source: &'a Source,
    /// The id that its response will have.
    pub response_id: String,
    /// How the caller wants the response's body written.
    pub format: Format,
}

/// The verb and the path that a request was routed by, after the method policy.
#[derive(Clone)]
pub struct RequestLine {
    /// The verb.
    pub verb: String,
    /// The whole path.
    pub path: String,
}

/// The ids that tie a request to earlier ones. Headers give them, or else the body does.
#[derive(Default)]
pub struct RequestIds {
    /// Its session.
    pub session_id: Option<String>,
    /// Its task.
    pub task_id: Option<String>,
    /// The idempotency key that it states.
    pub idempotency_key: Option<String>,
    /// Whether its body is an envelope. The response's is one too then.
    pub is_enveloped: bool,
}

/// When a request must have ended.
#[derive(Clone, Copy, Default)]
pub enum TimeLimit {
    /// Only its endpoint's own time limit applies.
    #[default]
    None,
    /// By its `TTL` header.
    Ttl(Instant),
    /// With the request that made it.
    Inherited(Instant),
}

/// A request whose caller has been identified and authorized. Decisions read this, and never the record.
pub struct Granted<'a> {
    /// The request.
    pub incoming: &'a Incoming<'a>,
    /// The setup that it was routed with.
    pub setup: Arc<Setup>,
    /// What it was routed by.
    pub line: RequestLine,
    /// Who sent it.
    pub caller: Caller,
    /// The most that it may do. Present if the caller is an agent that is believed.
    pub authority: Option<Authority>,
    /// Present if the caller is an administrator, in person.
    pub administrator: Option<Administrator>,
    /// The delegation that it comes under, which has been verified.
    pub chain: Option<Delegation>,
    /// Its session, task and key.
    pub ids: RequestIds,
    /// What it hands down to the work that is done for it.
    pub inherited: Inherited,
    /// When it must have ended.
    pub time_limit: TimeLimit,
}

impl<'a> Incoming<'a> {
    /// Gives a request the id of its response.
    pub fn new(request: &'a Request, source: &'a Source) -> Self {
        let format = Format::accepted(request.headers.get(header::ACCEPT));
        Self { request, source, response_id: new_id(), format }
    }

    /// A header's value.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.request.headers.get(name)
    }
}

impl TimeLimit {
    /// The moment, if there is one.
    pub fn deadline(self) -> Option<Instant> {
        match self {
            Self::None => None,
            Self::Ttl(deadline) | Self::Inherited(deadline) => Some(deadline),
        }
    }

    /// Refuses a request whose `TTL` has run out.
    pub fn check_ttl(self, clock: &Clock) -> Result<(), Failure> {
        match self {
            Self::Ttl(deadline) if deadline <= clock.instant() => Err(Failure::new(
                408,
                Reason::DeadlineExceeded,
                "the TTL ran out, and nothing was done; give a longer one",
            )),
            _ => Ok(()),
        }
    }
}

impl Granted<'_> {
    /// Its caller, for work that needs one.
    pub fn caller_key(&self) -> Result<&CallerKey, Failure> {
        self.caller.key.as_ref().ok_or_else(unnamed)
    }

    /// Its authority, for work that needs a caller.
    pub fn named(&self) -> Result<&Authority, Failure> {
        self.authority.as_ref().ok_or_else(unnamed)
    }

    /// Its authority, for work that needs proof of the caller's key whatever the policy says.
    pub fn proven(&self) -> Result<&Authority, Failure> {
        let authority = self.named()?;
        authority.proof().is_proven().then_some(authority).ok_or_else(|| {
            unproven("this method needs proof of the caller's key; sign the request")
        })
    }

    /// Like [`proven`](Self::proven), and refuses an agent that acts for the caller too.
    pub fn in_person(&self) -> Result<&Authority, Failure> {
        self.refuse_on_behalf().and_then(|()| self.proven())
    }

    /// Refuses a request that another agent makes on its caller's behalf.
    pub fn refuse_on_behalf(&self) -> Result<(), Failure> {
        match self.incoming.source.via() {
            [] => Ok(()),
            _ => Err(Failure::new(
                403,
                "not-on-behalf",
                "this cannot be done on a caller's behalf; call as the agent itself",
            )),
        }
    }

    /// Whether its caller is a client of the HTTP gateway, also where a step or an agent acts for that.
    pub fn is_over_http(&self) -> bool {
        self.caller.proof == Proof::Gateway
    }

    /// The principal of such a client, which has a mailbox of its own.
    pub fn http_principal(&self) -> Option<&str> {
        self.inherited.principal.as_deref().filter(|_| self.is_over_http())
    }
}
