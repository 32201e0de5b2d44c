//! Whom a DELEGATE names: its target, and its callback.

use std::sync::Arc;

use agtp_core::{
    directory::{Agent, AgentAddress, Found, Location, Recipients},
    failures::agent_not_found,
    node::Node,
    shard::Shard,
};
use agtp_model::{AgentId, AgentName, Failure, Reason, quote};

/// The agent that a name, an id or a URI stands for, here or at a peer that is declared to have it.
pub(crate) async fn find_target(
    node: &Node,
    shard: &Shard,
    text: &str,
) -> Result<Arc<Agent>, Failure> {
    let setup = shard.setup();
    let AgentAddress { label, location } = AgentAddress::read(node, &setup, text);
    let unreachable = || {
        Failure::new(
            550,
            Reason::PeerUnreachable,
            "the target's host could not be asked; try again shortly",
        )
        .retry_after(5)
    };
    let local = || shard.view().named(label.parse::<AgentName>().ok()?.as_str()).transpose();
    let (local, peer) = match &location {
        Location::Unstated => (local(), setup.peers.declaring(&label)),
        Location::Here => (local(), None),
        Location::Peer(peer) if peer.is_listed() => (None, peer.declares(&label).then_some(peer)),
        Location::Peer(_) | Location::Elsewhere => {
            let explanation = format!(
                "{} is on another host, which is not a peer of this one; use a peer's address as [peers] gives it, or ask the operator to add that host",
                quote(text)
            );
            return Err(Failure::new(404, "agent-not-found", explanation));
        }
    };
    let id = match (label.parse(), local.transpose()?, peer) {
        (Ok(id), ..) => Some(id),
        (_, Some(agent), _) => return Ok(agent),
        (.., Some(peer)) => {
            peer.id_of(&label, node.clock().instant()).await.map_err(|_| unreachable())?
        }
        _ => None,
    };
    let is_at_location = |agent: &Agent| match &location {
        Location::Peer(peer) => agent.home.as_ref().is_some_and(|home| home.peer == peer.name),
        Location::Here => agent.home.is_none(),
        _ => true,
    };
    let is_declared = |agent: &Agent| {
        let Some(home) = &agent.home else { return true };
        setup.peers.named(&home.peer).is_some_and(|peer| {
            peer.declares(agent.profile.name.as_str()) || peer.declares(&agent.id().to_string())
        })
    };
    match shard.directory().resolve(id.ok_or_else(agent_not_found)?).await? {
        Found::Agent(agent) if is_at_location(&agent) && is_declared(&agent) => Ok(agent),
        Found::Unavailable => Err(unreachable()),
        _ => Err(agent_not_found()),
    }
}

/// Who is notified of the outcome.
pub(crate) fn find_callback(
    node: &Node,
    shard: &Shard,
    text: &str,
    delegator: AgentId,
) -> Result<Recipients, Failure> {
    // A peer's agent has an inbox here too, but no name.
    let setup = shard.setup();
    if AgentAddress::read(node, &setup, text)
        .local_label()
        .is_some_and(|label| label.parse() == Ok(delegator))
    {
        return Ok(Recipients::one(delegator));
    }
    let recipients = Recipients::named(&shard.view(), text);
    recipients.map_err(|mut failure| {
        failure.explanation = format!("callback: {}", failure.explanation);
        failure
    })
}
