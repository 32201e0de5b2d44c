//! From the text in a request to the agents of this host that it names.

use std::sync::Arc;

use agtp_model::{AgentId, AgentName, Failure, Status, quote};

use crate::{
    directory::{Agent, View},
    host::Host,
    peers::Address,
};

pub(crate) struct Recipients {
    pub(crate) agents: Vec<AgentId>,
    pub(crate) is_group: bool,
}

impl Recipients {
    /// One agent that is in service, or the members of a group that are not retired.
    pub(crate) fn named(host: &Host, view: &View<'_>, text: &str) -> Result<Self, Failure> {
        let setup = host.setup();
        let group = setup.config.groups.get(text.strip_prefix("group:").unwrap_or(text));
        match (agent_named(host, view, text), group) {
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
                if agents.is_empty() { Err(failure) } else { Ok(Self { agents, is_group: true }) }
            }
            (agent, _) => Ok(Self { agents: vec![agent?.id()], is_group: false }),
        }
    }
}

/// The agent, which is in service, that a name, an id or a URI stands for.
pub(crate) fn agent_named(host: &Host, view: &View<'_>, text: &str) -> Result<Arc<Agent>, Failure> {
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
