//! From the text in a request to the agents of this host that it names.

use std::sync::Arc;

use agtp_model::{AgentId, AgentName, Failure, Status, quote};
use agtp_wire::Uri;

use super::mailbox;
use crate::{
    access_tokens::PRINCIPAL_BYTES_MAX,
    directory::{Agent, View},
    host::Host,
    peers::Address,
};

/// An agent that is in service, or as `PRINCIPAL@AGENT` one client of the HTTP gateway.
pub(crate) struct Recipient {
    pub(crate) agent: Arc<Agent>,
    pub(crate) principal: Option<String>,
}

pub(crate) struct Recipients {
    pub(crate) agents: Vec<AgentId>,
    principal: Option<String>,
    pub(crate) is_group: bool,
}

impl Recipient {
    pub(crate) fn named(host: &Host, view: &View<'_>, text: &str) -> Result<Self, Failure> {
        let Some((principal, label)) =
            text.rsplit_once('@').filter(|_| text.parse::<Uri>().is_err())
        else {
            return Ok(Self { agent: agent_named(host, view, text)?, principal: None });
        };
        let agent = agent_named(host, view, label)?;
        if agent.profile.name != host.setup().config.http.agent()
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
    pub(crate) fn as_meant(
        host: &Host,
        text: String,
        sender: AgentId,
        principal: Option<&str>,
    ) -> String {
        let is_own = |_: &&str| {
            agent_named(host, &host.directory.view(), &text).is_ok_and(|agent| agent.id() == sender)
        };
        principal.filter(is_own).map(|principal| format!("{principal}@{sender}")).unwrap_or(text)
    }
}

impl Recipients {
    /// One [`Recipient`], or the members of a group that are not retired.
    pub(crate) fn named(host: &Host, view: &View<'_>, text: &str) -> Result<Self, Failure> {
        let setup = host.setup();
        let group = setup.config.groups.get(text.strip_prefix("group:").unwrap_or(text));
        match (Recipient::named(host, view, text), group) {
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

    pub(crate) fn one(agent: AgentId) -> Self {
        Self { agents: vec![agent], principal: None, is_group: false }
    }

    pub(crate) fn mailboxes(&self) -> Vec<AgentId> {
        self.agents.iter().map(|agent| mailbox::of(*agent, self.principal.as_deref())).collect()
    }
}

/// The agent, which is in service, that a name, an id or a URI stands for.
fn agent_named(host: &Host, view: &View<'_>, text: &str) -> Result<Arc<Agent>, Failure> {
    let setup = host.setup();
    let address = Address::read(host, &setup, text);
    let Some(label) = address.local_label() else {
        let explanation = format!(
            "{} is on another host, and this host delivers only to its own agents; send the request to that host, or name an agent of this one",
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
