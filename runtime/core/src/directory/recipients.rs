//! From the text in a request to the agents of this host that it names.

use std::sync::Arc;

use agtp_model::{AgentId, AgentName, Digest, Failure, Status, quote};
use agtp_wire::Uri;

use super::{View, address::AgentAddress, agent::Agent};
use crate::files::{Holder, PRINCIPAL_BYTES_MAX};

/// An agent that is in service, or as `PRINCIPAL@AGENT` one client of the HTTP gateway.
pub struct Recipient {
    /// The agent.
    pub agent: Arc<Agent>,
    /// The gateway's client, if the text named one.
    pub principal: Option<String>,
}

/// Whom a notification goes to: one agent, or the members of a group.
pub struct Recipients {
    /// The agents.
    pub agents: Vec<AgentId>,
    principal: Option<String>,
    /// Whether the text named a group.
    pub is_group: bool,
}

impl Recipient {
    /// Reads a name, an id, a URI or `PRINCIPAL@AGENT`.
    pub fn named(view: &View<'_>, text: &str) -> Result<Self, Failure> {
        let Some((principal, label)) =
            text.rsplit_once('@').filter(|_| text.parse::<Uri>().is_err())
        else {
            return Ok(Self { agent: agent_named(view, text)?, principal: None });
        };
        let agent = agent_named(view, label)?;
        if agent.profile.name != view.setup().config.http.agent()
            || !(1..=PRINCIPAL_BYTES_MAX).contains(&principal.len())
        {
            let explanation = format!(
                "{} is no principal of the HTTP gateway's agent; name an agent alone",
                quote(text)
            );
            return Err(Failure::new(404, "recipient-not-found", explanation));
        }
        Ok(Self { agent, principal: Some(principal.to_owned()) })
    }

    /// A principal that names the agent as which it calls means itself.
    pub fn as_meant(
        view: &View<'_>,
        text: String,
        sender: AgentId,
        principal: Option<&str>,
    ) -> String {
        let is_own = |_: &&str| agent_named(view, &text).is_ok_and(|agent| agent.id() == sender);
        principal.filter(is_own).map(|principal| format!("{principal}@{sender}")).unwrap_or(text)
    }
}

impl Recipients {
    /// One [`Recipient`], or the members of a group that are not retired.
    pub fn named(view: &View<'_>, text: &str) -> Result<Self, Failure> {
        let setup = view.setup();
        let group = setup.config.groups.get(text.strip_prefix("group:").unwrap_or(text));
        match (Recipient::named(view, text), group) {
            (Err(failure), Some(members)) if failure.status == 404 => {
                let members = members
                    .iter()
                    .map(|name| view.named(name.as_str()))
                    .collect::<Result<Vec<_>, _>>()?;
                let members = members
                    .into_iter()
                    .flatten()
                    .filter(|agent| agent.standing.status != Status::Retired);
                let agents: Vec<_> = members.map(|agent| agent.id()).collect();
                if agents.is_empty() {
                    Err(failure)
                } else {
                    Ok(Self { agents, principal: None, is_group: true })
                }
            }
            (one, _) => one
                .map(|Recipient { agent, principal }| Self { principal, ..Self::one(agent.id()) }),
        }
    }

    /// One agent.
    pub fn one(agent: AgentId) -> Self {
        Self { agents: vec![agent], principal: None, is_group: false }
    }

    /// Refuses a sender if one of them serves only some other caller.
    pub fn check_holders(&self, view: &View<'_>, sender: Option<&Holder>) -> Result<(), Failure> {
        self.agents
            .iter()
            .try_for_each(|id| view.agent(*id)?.map_or(Ok(()), |agent| agent.check_holder(sender)))
    }

    /// The inbox of each.
    pub fn mailboxes(&self) -> Vec<AgentId> {
        self.agents.iter().map(|agent| mailbox_of(*agent, self.principal.as_deref())).collect()
    }
}

/// The agent, which is in service, that a name, an id or a URI stands for.
fn agent_named(view: &View<'_>, text: &str) -> Result<Arc<Agent>, Failure> {
    let setup = view.setup();
    let address = AgentAddress::read(&view.directory.node, &setup, text);
    let Some(label) = address.local_label() else {
        let explanation = format!(
            "{} is on another host, which is not a peer of this one; name an agent of this host, or ask the operator to add that one",
            quote(text)
        );
        return Err(Failure::new(404, "recipient-not-found", explanation));
    };
    let agent = match (label.parse(), label.parse::<AgentName>()) {
        (Ok(id), _) => view.agent(id)?,
        (_, Ok(name)) => view.named(name.as_str())?,
        _ => None,
    };
    let unknown = || {
        let explanation = format!(
            "{} is no recipient on this host; DISCOVER /agents lists its agents",
            quote(text)
        );
        Failure::new(404, "recipient-not-found", explanation)
    };
    let agent = agent.ok_or_else(unknown)?;
    agent.may_serve().map(|()| agent)
}

/// How many bytes of a principal's mailbox are those of its agent's id.
pub const MAILBOX_AGENT_BYTES: usize = 8;

/// The id under which a recipient's inbox, escalations and tasks are stored. An agent's is its own id.
///
/// The gateway's principals all call as one agent, and each has a mailbox of its own. That is
/// [`mailbox_prefix`] and then a hash of the principal.
pub fn mailbox_of(agent: AgentId, principal: Option<&str>) -> AgentId {
    let Some(principal) = principal else { return agent };
    let mut id = Digest::of_parts(&[&agent.0, principal.as_bytes()]).0;
    let prefix = mailbox_prefix(agent);
    id[..prefix.len()].copy_from_slice(&prefix);
    AgentId(id)
}

/// What the mailboxes of an agent's principals begin with: the start of its id, so that all can be
/// found, and then zeros, which tell them from any agent's id.
pub fn mailbox_prefix(agent: AgentId) -> [u8; 16] {
    std::array::from_fn(|index| if index < MAILBOX_AGENT_BYTES { agent.0[index] } else { 0 })
}
