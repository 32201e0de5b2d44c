//! Who is looking, and what `[audit] read_acl` lets them read.

use agtp_model::{AgentId, AuditId, Failure};
use agtp_storage::Entry;
use agtp_wire::signed::Record;

use crate::{
    deployment::ReadAcl,
    error::internal,
    floor::{Ask, Audience},
    history,
    host::Host,
    pipeline::{Exchange, Peer},
    rows::Owner,
};

/// A caller that may read something. An agent that is out of service is nobody.
pub(in crate::floor) struct Viewer {
    pub(super) caller: Option<Owner>,
    pub(super) is_operator: bool,
    /// Present if it may read only what is about this agent.
    only: Option<AgentId>,
}

impl Viewer {
    pub(in crate::floor) fn admit(
        host: &Host,
        ask: &Ask<'_>,
        exchange: &Exchange,
    ) -> Result<Self, Failure> {
        let (setup, is_operator) = (host.setup(), Audience::of(host, ask) == Audience::Operator);
        let agent = ask.agent.as_ref().filter(|agent| agent.may_call().is_ok());
        let caller = exchange.ties.owner.clone().filter(|_| agent.is_some());
        let in_person = agent
            .filter(|_| {
                caller.as_ref().is_some_and(|caller| caller.is_proven && caller.via.is_empty())
            })
            .filter(|_| !matches!(ask.peer, Peer::Gateway(_)));
        let mut keys =
            ask.peer.key().into_iter().chain(in_person.and_then(|agent| agent.profile.public_key));
        let is_listed =
            keys.any(|key| setup.config.audit.read_acl_operator_keys.contains(&key.fingerprint()));
        let only = match (setup.config.audit.read_acl, in_person) {
            (ReadAcl::Public, _) => None,
            _ if is_operator || is_listed => None,
            (ReadAcl::AgentOnly, Some(agent)) => Some(agent.id()),
            (mode, _) if ask.peer.key().is_some() || ask.proven().is_ok() => {
                return Err(forbidden(mode));
            }
            (mode, _) => {
                let explanation = "this host does not show its records to everyone; sign the request, or present a client certificate";
                return Err(Failure::new(401, "inspect-unauthenticated", explanation)
                    .with("read_acl", mode));
            }
        };
        Ok(Self { caller, is_operator, only })
    }

    pub(in crate::floor) fn require_own(&self, agent: AgentId) -> Result<(), Failure> {
        self.only_if_own(Some(()), |own, ()| own == agent).map(drop)
    }

    pub(super) fn require_all(&self) -> Result<(), Failure> {
        self.only_if_own(None, |_, ()| false).map(drop)
    }

    /// A limited reader gets one refusal for what is another's and for what is not there.
    pub(super) fn only_if_own<T>(
        &self,
        found: Option<T>,
        is_own: impl Fn(AgentId, &T) -> bool,
    ) -> Result<Option<T>, Failure> {
        match self.only {
            Some(own) if !found.as_ref().is_some_and(|found| is_own(own, found)) => {
                Err(forbidden(ReadAcl::AgentOnly))
            }
            _ => Ok(found),
        }
    }

    /// The receipt of a call that it made is an agent's own too, since it was sent that.
    pub(super) fn entry(&self, host: &Host, id: AuditId) -> Result<(u64, Entry), Failure> {
        let is_own = |own: AgentId, (_, entry): &(u64, Entry)| {
            entry.stream.owner == own.0
                || history::payload::<Record>(entry).is_ok_and(|record| {
                    record.caller_agent_id == Some(own)
                        && record.caller_proof.is_some_and(|proof| proof.is_proven())
                })
        };
        self.only_if_own(host.store.find(&id.0).map_err(internal)?, is_own)?.ok_or_else(|| {
            Failure::new(
                404,
                "audit-record-not-found",
                "this host has no record or event with that Audit-ID; check it, and the host",
            )
        })
    }

    /// Whether it may see what was made for an owner. An agent in person also sees what others
    /// did for it.
    pub(super) fn may_see(&self, owner: &Owner) -> bool {
        let is_own = |caller: &Owner| {
            caller == owner
                || (caller.agent == owner.agent
                    && caller.is_proven
                    && caller.via.is_empty()
                    && caller.principal.is_none())
        };
        self.is_operator || self.caller.as_ref().is_some_and(is_own)
    }
}

fn forbidden(mode: ReadAcl) -> Failure {
    let explanation = match mode {
        ReadAcl::AgentOnly => {
            "an agent in service may read only what is its own; ask for that, or as an operator"
        }
        _ => {
            "only operators and the auditors that they list may read this host's records; ask its operator"
        }
    };
    Failure::new(403, "inspect-forbidden", explanation).with("read_acl", mode)
}
