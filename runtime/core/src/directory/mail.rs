//! Where an inbox's mail goes, and recipients on other hosts.

use agtp_model::{AgentId, Failure, encode_segment, quote};

use super::{
    View,
    address::{AgentAddress, Location},
};
use crate::setup::PEER_MAILBOX_PREFIX;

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

/// An agent of a peer that may be sent a notification or an escalation.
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
            None => mailbox.0.starts_with(PEER_MAILBOX_PREFIX).then_some(MailRoute::Peer),
        })
    }

    /// Whether the text is the URI of a peer's agent.
    pub fn is_at_a_peer(&self, text: &str) -> bool {
        let address = AgentAddress::read(&self.directory.node, &self.setup(), text);
        matches!(address.location, Location::Peer(_))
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
        let section = peer.section();
        let fault = match sender.as_ref().map(|sender| &sender.tenant) {
            None => "only a proven agent of this host can send to a peer's".to_owned(),
            Some(Some(tenant)) if !peer.is_open_to(&tenant.row.name) => {
                format!("the operator can add this tenant to {section} tenants")
            }
            _ if !peer.declares(&label) => {
                format!("the operator can add it to {section} agents")
            }
            _ => {
                let uri = format!("agtp://{}/agents/{}", peer.address(), encode_segment(&label));
                return Ok(Some(PeerRecipient { mailbox: peer.mailbox(), uri }));
            }
        };
        let explanation = format!("{} may not be sent this; {fault}", quote(text));
        Err(Failure::new(403, "peer-call-forbidden", explanation))
    }
}
