//! One other host.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_client::{Client, Credentials};
use agtp_model::{AgentId, AgentName, Digest, Invalid, PublicKey};
use agtp_wire::{HostPort, Uri};
use quick_cache::sync::Cache;

use super::dialler::{Dialler, Relays};
use crate::files::PeerSection;

const NAME_REMEMBERED: Duration = Duration::from_secs(30);
pub(super) const NAMES_REMEMBERED_MAX: usize = 1024;
/// What the id of a peer's mailbox begins with. No agent's does, since that is a hash.
pub(crate) const PEER_MAILBOX_PREFIX: &[u8; 16] = b"mail for a peer ";

/// A host that the operator has listed, or has allowed by a pattern.
pub struct PeerHost {
    /// Its name in the settings, or else its address.
    pub name: String,
    pub(super) address: HostPort,
    pub(super) domain: Option<HostPort>,
    pub(crate) declared: PeerSection,
    /// By name, each with the moment until which it holds. Only a listed peer has them.
    pub(super) ids: Option<Cache<String, (AgentId, Instant)>>,
    pub(super) dialler: Arc<Dialler>,
}

impl PeerHost {
    /// Whether `[peers]` has it.
    pub fn is_listed(&self) -> bool {
        self.ids.is_some()
    }

    /// The table of the settings that allows it.
    pub fn section(&self) -> String {
        if self.is_listed() { format!("[peers.{}]", self.name) } else { "[reach]".to_owned() }
    }

    /// Whether the settings list this agent as one of its own.
    pub fn declares(&self, label: &str) -> bool {
        self.declared.agents.iter().any(|agent| agent == label || agent == "*")
    }

    /// Whether the settings let this tenant call it.
    pub fn is_open_to(&self, tenant: &AgentName) -> bool {
        self.declared.tenants.contains(tenant)
    }

    /// The inbox in which notifications for its agents wait to be sent.
    pub fn mailbox(&self) -> AgentId {
        let mut id = Digest::of(&self.name).0;
        id[..PEER_MAILBOX_PREFIX.len()].copy_from_slice(PEER_MAILBOX_PREFIX);
        AgentId(id)
    }

    /// Where it listens, or the domain that leads there.
    pub fn address(&self) -> &HostPort {
        &self.address
    }

    /// The URI of a path there.
    pub fn uri(&self, path: &str) -> Result<Uri, Invalid> {
        format!("agtp://{}{path}", self.address).parse()
    }

    pub(crate) fn asker(&self) -> &Client {
        &self.dialler.asker
    }

    /// The id of its agent of this name, or `None` if it says that it has none.
    pub async fn id_of(
        &self,
        name: &str,
        now: Instant,
    ) -> Result<Option<AgentId>, agtp_client::Error> {
        let remembered = self.ids.as_ref().and_then(|ids| ids.get(name));
        if let Some((id, _)) = remembered.filter(|(_, until)| now < *until) {
            return Ok(Some(id));
        }
        let uri = self.uri(&format!("/agents/{}", agtp_model::encode_segment(name)))?;
        let id = match self.asker().genesis(&uri).await {
            Err(agtp_client::Error::Refused(failure)) if failure.status == 404 => return Ok(None),
            genesis => genesis?.id(),
        };
        self.ids.iter().for_each(|ids| ids.insert(name.to_owned(), (id, now + NAME_REMEMBERED)));
        Ok(Some(id))
    }

    /// For this host's own agent, whose key is `key`. Their caller bounds the wait.
    pub fn relays(&self, key: PublicKey, credentials: &Credentials) -> Option<Relays> {
        self.dialler.relays(key, credentials)
    }
}
