//! The other hosts in the configuration. These are the only addresses that the host dials.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_client::{Client, ClientBuilder, Credentials};
use agtp_model::{AgentId, AgentName, PublicKey};
use agtp_wire::HostPort;
use quick_cache::sync::Cache;

use crate::files::{Config, Deployment, Findings, PeerSection, SourceFile, parse_host, read_pem};

/// How long a peer may take to answer a question about an agent.
pub(crate) const LOOK_UP_TIME_MAX: Duration = Duration::from_secs(5);
const NAME_REMEMBERED: Duration = Duration::from_secs(30);
const NAMES_REMEMBERED_MAX: usize = 1024;

#[derive(Default)]
pub struct Peers {
    pub(crate) hosts: Vec<PeerHost>,
}

/// Another host that the operator has listed.
pub struct PeerHost {
    /// Its name in the settings.
    pub name: String,
    pub(crate) address: HostPort,
    pub(crate) domain: Option<HostPort>,
    pub(crate) declared: PeerSection,
    /// By name, each with the moment until which it holds.
    ids: Cache<String, (AgentId, Instant)>,
    /// Has the registrar's certificate and names no agent, so that the peer need not ask back.
    pub(crate) asker: Client,
    builder: ClientBuilder,
    /// With the host's key that it signs with.
    relay: parking_lot::Mutex<Option<(PublicKey, Relays)>>,
}

/// The clients with which this host's own agent calls a peer.
#[derive(Clone)]
pub struct Relays {
    /// Signs each request, and passes on a DELEGATE.
    pub as_itself: Arc<Client>,
    /// Calls for this host's agents. It shows a certificate, since a peer could repeat a signature
    /// to another peer.
    pub for_others: Arc<Client>,
}

impl Peers {
    pub(crate) fn load(
        deployment: &Deployment,
        source: &SourceFile,
        config: &Config,
        findings: &mut Findings,
    ) -> Self {
        let load = |(name, declared): (&String, &PeerSection)| {
            let fault = |key, cause: &dyn std::fmt::Display| {
                source.fault(&["peers", name, key], format!("[peers.{name}] {key}: {cause}"))
            };
            if config.trust.issuers.is_empty() && declared.issuers.is_empty() {
                return Err(source.fault(&["peers"], "no peer's agent can be accepted; put its registrar's key in its issuers, or in [trust] issuers"));
            }
            let address =
                parse_host(&declared.address).map_err(|cause| fault("address", &cause))?;
            let domain = declared.domain.as_deref().map(parse_host).transpose();
            let domain = domain.map_err(|cause| fault("domain", &cause))?;
            let mut builder = Client::builder()
                .home(address.clone())
                .reply_bytes_max(config.limits.upstream_response_bytes.get());
            if let Some(file) = &declared.certificate {
                let pem = read_pem(&deployment.root().join(file));
                builder = builder.trust(&pem.map_err(|_| {
                    fault("certificate", &"it cannot be read; copy the peer's keys/tls.crt there")
                })?);
            }
            builder = declared.signing_key.into_iter().fold(builder, ClientBuilder::signing_key);
            let asker = builder
                .clone()
                .credentials(Credentials::registrar(deployment.registrar_key()?))
                .timeout(LOOK_UP_TIME_MAX);
            let asker = asker.build().map_err(|cause| fault("certificate", &cause))?;
            Ok(PeerHost {
                name: name.clone(),
                address,
                domain,
                ids: Cache::new(NAMES_REMEMBERED_MAX),
                declared: declared.clone(),
                asker,
                builder,
                relay: Default::default(),
            })
        };
        Self {
            hosts: config.peers.iter().map(load).filter_map(|peer| findings.keep(peer)).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    pub fn named(&self, name: &str) -> Option<&PeerHost> {
        self.hosts.iter().find(|peer| peer.name == name)
    }

    /// The peer that a URI's host names, by its address or its domain.
    pub fn at(&self, named: &HostPort) -> Option<&PeerHost> {
        let name = named.host().trim_end_matches('.');
        let is = |own: &HostPort, name: &str| {
            own.host().trim_end_matches('.') == name && own.port() == named.port()
        };
        let has_domain = |peer: &&PeerHost| {
            let mut names = [Some(name), name.strip_prefix("agtp.")].into_iter().flatten();
            peer.domain.as_ref().is_some_and(|own| names.any(|name| is(own, name)))
        };
        let mut hosts = self.hosts.iter();
        hosts.clone().find(|peer| is(&peer.address, name)).or_else(|| hosts.find(has_domain))
    }

    /// The peer that is declared to have an agent of this name or id.
    pub fn declaring(&self, label: &str) -> Option<&PeerHost> {
        self.hosts.iter().find(|peer| peer.declared.agents.iter().any(|agent| agent == label))
    }
}

impl PeerHost {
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
        AgentId::of(format!("peer {}", self.name))
    }

    /// Where it listens.
    pub fn address(&self) -> &HostPort {
        &self.address
    }

    /// The id of its agent of this name, or `None` if it says that it has none.
    pub async fn id_of(
        &self,
        name: &str,
        now: Instant,
    ) -> Result<Option<AgentId>, agtp_client::Error> {
        if let Some((id, _)) = self.ids.get(name).filter(|(_, until)| now < *until) {
            return Ok(Some(id));
        }
        let uri = format!("/agents/{}", agtp_model::encode_segment(name)).parse()?;
        let id = match self.asker.genesis(&uri).await {
            Err(agtp_client::Error::Refused(failure)) if failure.status == 404 => return Ok(None),
            genesis => genesis?.id(),
        };
        self.ids.insert(name.to_owned(), (id, now + NAME_REMEMBERED));
        Ok(Some(id))
    }

    /// For this host's own agent, whose key is `key`. Their caller bounds the wait.
    pub fn relays(&self, key: PublicKey, credentials: &Credentials) -> Option<Relays> {
        let mut relay = self.relay.lock();
        if relay.as_ref().is_none_or(|(used, _)| *used != key) {
            let client = |own| Some(Arc::new(self.builder.clone().credentials(own).build().ok()?));
            let as_itself = client(credentials.clone())?;
            let for_others = client(credentials.clone().by_certificate())?;
            *relay = Some((key, Relays { as_itself, for_others }));
        }
        relay.as_ref().map(|(_, relays)| relays.clone())
    }
}
