//! Who is looking, and what `[audit] read_acl` lets them read.

use agtp_model::{AgentId, AuditId, Failure, Proof};
use agtp_storage::Entry;
use agtp_wire::{
    log::{Filter, Kind},
    signed::Record,
};

use super::{
    administrator::Administrator, audience::Audience, caller::CallerKey, granted::Granted,
};
use crate::{
    files::ReadAcl,
    rows::kind_of,
    shard::{Log, try_payload},
};

/// A caller that may read something. An agent that is out of service is nobody.
pub struct Viewer {
    /// Who it is, if it named an agent.
    pub caller: Option<CallerKey>,
    /// Whether it may read everything.
    pub is_operator: bool,
    /// Whether it is that, or has a key that the operator has listed.
    is_auditor: bool,
    /// The host's, or `Public` for one who may read everything.
    mode: ReadAcl,
    /// The caller, if it has proven its own key and nobody acts for it.
    in_person: Option<AgentId>,
    administrator: Option<Administrator>,
    is_over_http: bool,
    has_proof: bool,
}

impl Viewer {
    /// The caller of a request. Even one that may read nothing of the log may see its own runs.
    pub fn of(granted: &Granted<'_>) -> Self {
        let setup = &granted.setup;
        let certificate_key = granted.incoming.source.key();
        let is_operator = Audience::of(granted) == Audience::Operator;
        let agent = granted.caller.agent.as_ref().filter(|agent| agent.may_call().is_ok());
        let caller = granted.caller.key.clone().filter(|_| agent.is_some());
        let is_itself =
            caller.as_ref().is_some_and(|caller| caller.is_proven && caller.via.is_empty());
        let in_person = agent.filter(|_| is_itself && !granted.is_over_http());
        // A tenant can give an agent any public key, and its handlers call as that agent without it.
        let own_key = in_person
            .filter(|agent| agent.tenant_id.is_none())
            .and_then(|agent| agent.profile.public_key);
        let mut keys = certificate_key.into_iter().chain(own_key);
        let is_listed =
            keys.any(|key| setup.config.audit.read_acl_operator_keys.contains(&key.fingerprint()));
        Self {
            caller,
            is_operator,
            is_auditor: is_operator || is_listed,
            mode: if is_operator || is_listed {
                ReadAcl::Public
            } else {
                setup.config.audit.read_acl
            },
            in_person: in_person.map(|agent| agent.id()),
            administrator: granted.administrator.clone(),
            is_over_http: granted.is_over_http(),
            has_proof: certificate_key.is_some() || granted.proven().is_ok(),
        }
    }

    /// Refuses a caller that may read nothing of the log.
    pub fn admit(granted: &Granted<'_>) -> Result<Self, Failure> {
        let viewer = Self::of(granted);
        let may_read_something = match viewer.mode {
            ReadAcl::Public | ReadAcl::Parties => true,
            ReadAcl::AgentOnly => viewer.in_person.is_some(),
            ReadAcl::OperatorOnly => false,
        };
        viewer.require(may_read_something).map(|()| viewer)
    }

    /// Refuses it unless it may read this agent's chain.
    pub fn require_records_of(&self, agent: AgentId) -> Result<(), Failure> {
        self.require(self.is(agent))
    }

    /// Refuses it unless it may read this agent's lifecycle stream.
    pub fn require_events_of(&self, agent: AgentId) -> Result<(), Failure> {
        self.require(self.mode == ReadAcl::Parties || self.is(agent))
    }

    /// Refuses unless it may read every entry that passes the filter.
    pub fn require_entries(&self, filter: &Filter) -> Result<(), Failure> {
        let has_no_records = filter.kind.is_some_and(|kind| kind != Kind::Record);
        let mut parties = [filter.agent_id, filter.caller_agent_id].into_iter().flatten();
        self.require(
            (self.mode == ReadAcl::Parties && has_no_records)
                || parties.any(|agent| self.is(agent))
                || self.tenant().is_some_and(|own| filter.tenant_id == Some(own)),
        )
    }

    /// Under `agent_only`, what is another's and what is not there get the same refusal.
    pub fn only_if_own<T>(
        &self,
        found: Option<T>,
        is_own: impl FnOnce(&T) -> bool,
    ) -> Result<Option<T>, Failure> {
        self.require(found.as_ref().map_or(self.mode == ReadAcl::Parties, is_own)).map(|()| found)
    }

    /// An entry and its position in the log, if it may read that.
    pub fn entry(&self, log: Log<'_>, id: AuditId) -> Result<(u64, Entry), Failure> {
        self.only_if_own(log.find(id)?, |(_, entry)| self.may_read(entry))?.ok_or_else(not_found)
    }

    /// Whether it may read this entry.
    pub fn may_read(&self, entry: &Entry) -> bool {
        self.mode == ReadAcl::Public
            || (self.mode == ReadAcl::Parties && kind_of(entry.stream) != Kind::Record)
            || self.is_a_party_to(entry)
    }

    /// A record whose kept bodies it may read. No `read_acl` makes those public.
    pub fn entry_with_bodies(&self, log: Log<'_>, id: AuditId) -> Result<Entry, Failure> {
        let (_, entry) = self.entry(log, id)?;
        // A handler that calls on behalf of its caller writes the request, and gets the response.
        let is_the_sender = |record: Record| match record.via_agent_ids.last() {
            Some(handler) => self.is(*handler),
            None => self.made(&record),
        };
        if self.is_auditor
            || self.is(AgentId(entry.stream.owner))
            || try_payload(&entry).is_some_and(is_the_sender)
        {
            return Ok(entry);
        }
        Err(self.refusal("bodies are read only by the agent that answered, the one that sent the request, operators and listed auditors; prove that you are one"))
    }

    /// Whether it is an operator, or has a key that the operator has listed.
    pub fn is_auditor(&self) -> bool {
        self.is_auditor
    }

    /// Whether it may be told what this agent is called, whatever the host discloses.
    pub fn may_name(&self, agent: AgentId) -> bool {
        self.is_auditor || self.is(agent)
    }

    fn is_a_party_to(&self, entry: &Entry) -> bool {
        let has_sent = |record: Record| {
            self.made(&record) || record.via_agent_ids.last().is_some_and(|last| self.is(*last))
        };
        self.is(AgentId(entry.stream.owner)) || try_payload(entry).is_some_and(has_sent)
    }

    /// For a proof, which has only hashes.
    pub fn position(&self, log: Log<'_>, id: AuditId) -> Result<u64, Failure> {
        let found = match self.mode {
            ReadAcl::Parties => log.find(id)?.ok_or_else(not_found),
            _ => self.entry(log, id),
        };
        found.map(|(position, _)| position)
    }

    /// Whether it is this agent in person, or an administrator of its tenant.
    pub fn is(&self, agent: AgentId) -> bool {
        self.in_person == Some(agent) || self.administers(agent)
    }

    /// Whether it is an operator, or an administrator of this agent's tenant.
    pub fn oversees(&self, agent: AgentId) -> bool {
        self.is_operator || self.administers(agent)
    }

    /// The tenant of which it is an administrator.
    pub fn tenant(&self) -> Option<AgentId> {
        self.administrator.as_ref()?.power().tenant
    }

    fn administers(&self, agent: AgentId) -> bool {
        self.administrator.as_ref().is_some_and(|admin| admin.has_in_tenant(agent))
    }

    /// Whether it may see what was made for an owner. An agent in person also sees what others
    /// did for it.
    pub fn may_see(&self, owner: &CallerKey) -> bool {
        let is_own = |caller: &CallerKey| {
            caller == owner || (self.is(owner.agent) && caller.principal.is_none())
        };
        self.is_operator || self.caller.as_ref().is_some_and(is_own)
    }

    /// Whether a record names it as the caller. The gateway's clients are told apart by their principals.
    fn made(&self, record: &Record) -> bool {
        let is_this_client = |caller: &CallerKey| {
            self.is_over_http
                && caller.via.is_empty()
                && record.caller_proof == Some(Proof::Gateway)
                && record.caller_agent_id == Some(caller.agent)
                && record.principal_id == caller.principal
        };
        record.caller_agent_id.is_some_and(|caller| self.is(caller))
            || self.caller.as_ref().is_some_and(is_this_client)
    }

    fn require(&self, is_allowed: bool) -> Result<(), Failure> {
        let explanation = match self.mode {
            _ if is_allowed => return Ok(()),
            ReadAcl::Public => return Ok(()),
            _ if self.tenant().is_some() => {
                "a tenant's administrator reads only what its own agents answered or called; name one with --agent, or use `audit export` for the tenant's part of the log"
            }
            ReadAcl::Parties => {
                "a record is read by the agent that answered, its caller, operators and listed auditors; prove that you are one, \
                 or have the operator add your key to [audit] read_acl_operator_keys, or set read_acl = \"public\""
            }
            _ if !self.has_proof => {
                "this host does not show its records to everyone; sign the request, or present a client certificate"
            }
            ReadAcl::AgentOnly => {
                "an agent in service may read only what is its own; ask for that, or as an operator"
            }
            ReadAcl::OperatorOnly => {
                "only operators and the auditors that they list may read this host's records; ask its operator"
            }
        };
        Err(self.refusal(explanation))
    }

    fn refusal(&self, explanation: &str) -> Failure {
        let refusal = match self.has_proof {
            true => Failure::new(403, "inspect-forbidden", explanation),
            false => Failure::new(401, "inspect-unauthenticated", explanation),
        };
        refusal.with("read_acl", self.mode)
    }
}

fn not_found() -> Failure {
    Failure::new(
        404,
        "audit-record-not-found",
        "this host has no record or event with that Audit-ID; check it, and the host",
    )
}
