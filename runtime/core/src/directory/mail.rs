//! Where an inbox's mail goes, and recipients on other hosts.

use agtp_model::{AgentId, Failure, encode_segment, quote};

use super::{
    View,
    address::{AgentAddress, Location},
};

/// Who takes the notifications of an inbox. One that has none keeps them until they are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MailRoute {
    /// Its agent's `NOTIFY /` handler.
    Handler,
    /// The webhook that has its agent's name.
    Webhook,
    /// A peer, whose outgoing mail it holds.
    Peer,
}

/// An agent of a peer that may be notified.
pub struct PeerRecipient {
    /// Where its mail waits.
    pub mailbox: AgentId,
    /// Its URI.
    pub uri: String,
}

impl View<'_> {
    /// Who takes the mail of an inbox.
    pub fn mail_route(&self, mailbox: AgentId) -> Result<Option<MailRoute>, Failure> {
        let setup = self.setup();
        Ok(match self.agent(mailbox)? {
            Some(agent) if agent.inbox_handler().is_some() => Some(MailRoute::Handler),
            Some(agent) => {
                setup.webhooks.contains_key(&agent.profile.name).then_some(MailRoute::Webhook)
            }
            None => setup
                .peers
                .hosts
                .iter()
                .any(|it| it.mailbox() == mailbox)
                .then_some(MailRoute::Peer),
        })
    }

    /// `None` unless the text is the URI of a peer's agent. It refuses a sender that may not call that.
    pub fn peer_recipient(
        &self,
        text: &str,
        sender: AgentId,
        is_proven: bool,
    ) -> Result<Option<PeerRecipient>, Failure> {
        let setup = self.setup();
        let AgentAddress { label, location } =
            AgentAddress::read(&self.directory.node, &setup, text);
        let Location::Peer(peer) = location else { return Ok(None) };
        let sender = self.agent(sender)?.filter(|_| is_proven);
        let name = &peer.name;
        let fault = match sender.as_ref().map(|sender| &sender.tenant) {
            None => "only a proven agent of this host can notify a peer's".to_owned(),
            Some(Some(tenant)) if !peer.is_open_to(&tenant.row.name) => {
                format!("the operator can add this tenant to [peers.{name}] tenants")
            }
            _ if !peer.declares(&label) => {
                format!("the operator can add it to [peers.{name}] agents")
            }
            _ => {
                let uri = format!("agtp://{}/agents/{}", peer.address(), encode_segment(&label));
                return Ok(Some(PeerRecipient { mailbox: peer.mailbox(), uri }));
            }
        };
        let explanation = format!("{} may not be notified; {fault}", quote(text));
        Err(Failure::new(403, "peer-call-forbidden", explanation))
    }
}
