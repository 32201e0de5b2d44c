//! The other hosts in the configuration. These are the only addresses that the host dials.

use std::{sync::Arc, time::Duration};

use agtp_client::{Client, ClientBuilder, Credentials};
use agtp_model::{AgentId, PublicKey};
use agtp_wire::HostPort;

use crate::files::{Config, Deployment, Findings, PeerSection, SourceFile, parse_host, read_pem};

/// How long a peer may take to answer a question about an agent.
pub(crate) const LOOK_UP_TIME_MAX: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Peers {
    pub(crate) hosts: Vec<PeerHost>,
}

/// Another host that the operator has listed.
pub struct PeerHost {
    /// Its name in the settings.
    pub name: String,
    pub(crate) address: HostPort,
    pub(crate) declared: PeerSection,
    /// Has the registrar's certificate and names no agent, so that the peer need not ask back.
    pub(crate) asker: Client,
    builder: ClientBuilder,
    /// With the host's key that it signs with.
    relay: parking_lot::Mutex<Option<(PublicKey, Arc<Client>)>>,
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
            if config.trust.issuers.is_empty() {
                return Err(source.fault(&["peers"], "no peer's agent can be accepted; put each peer's registrar key in [trust] issuers"));
            }
            let address =
                parse_host(&declared.address).map_err(|cause| fault("address", &cause))?;
            let mut builder = Client::builder().home(address.clone());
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

    /// The peer that is declared to have an agent of this name or id.
    pub fn declaring(&self, label: &str) -> Option<&PeerHost> {
        self.hosts.iter().find(|peer| peer.declares(label))
    }
}

impl PeerHost {
    /// Whether the settings list this agent as one of its own.
    pub fn declares(&self, label: &str) -> bool {
        self.declared.agents.iter().any(|agent| agent == label)
    }

    /// The id of its agent of this name, or `None` if it says that it has none.
    pub async fn id_of(&self, name: &str) -> Result<Option<AgentId>, agtp_client::Error> {
        match self
            .asker
            .genesis(&format!("/agents/{}", agtp_model::encode_segment(name)).parse()?)
            .await
        {
            Err(agtp_client::Error::Refused(failure)) if failure.status == 404 => Ok(None),
            genesis => Ok(Some(genesis?.id())),
        }
    }

    /// A client that calls as this host's own agent, whose key is `key`. Its caller bounds the wait.
    pub fn relay(&self, key: PublicKey, credentials: &Credentials) -> Option<Arc<Client>> {
        let mut relay = self.relay.lock();
        if relay.as_ref().is_none_or(|(used, _)| *used != key) {
            let builder = self.builder.clone().credentials(credentials.clone());
            *relay = Some((key, Arc::new(builder.build().ok()?)));
        }
        relay.as_ref().map(|(_, client)| Arc::clone(client))
    }
}
