//! The other hosts in the configuration. These are the only addresses that the host dials.

mod address;
mod visitors;

use std::{path::PathBuf, sync::Arc, time::Duration};

pub(crate) use address::{Address, Place};
use agtp_client::{Client, ClientBuilder, Credentials};
use agtp_model::{AgentId, PublicKey, ScopeSet};
use agtp_wire::HostPort;
use serde::Deserialize;
pub(crate) use visitors::{Found, Visit};

use self::visitors::Visitors;
use crate::{
    Deployment, Findings,
    deployment::{Config, Source, read_pem},
    host::Host,
};

const LOOK_UP_TIME_MAX: Duration = Duration::from_secs(5);

/// `[peers.NAME]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PeerSection {
    address: String,
    /// Its certificate, or its authority's. Without one, the system's roots.
    certificate: Option<PathBuf>,
    signing_key: Option<PublicKey>,
    /// The names or ids of its agents to which tasks may be delegated.
    #[serde(default)]
    agents: Vec<String>,
    /// The most that its agents may do here.
    scope: Option<ScopeSet>,
}

#[derive(Default)]
pub(crate) struct Peers {
    hosts: Vec<PeerHost>,
    visitors: Visitors,
}

pub(crate) struct PeerHost {
    pub(crate) name: String,
    address: HostPort,
    declared: PeerSection,
    /// Has the registrar's certificate and names no agent, so that the peer need not ask back.
    asker: Client,
    builder: ClientBuilder,
    /// With the host's key that it signs with.
    relay: parking_lot::Mutex<Option<(PublicKey, Arc<Client>)>>,
}

impl Peers {
    pub(crate) fn load(
        deployment: &Deployment,
        (source, config): (&Source, &Config),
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
                address::parse_host(&declared.address).map_err(|cause| fault("address", &cause))?;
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
            ..Self::default()
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    pub(crate) fn named(&self, name: &str) -> Option<&PeerHost> {
        self.hosts.iter().find(|peer| peer.name == name)
    }

    /// The peer that is declared to have an agent of this name or id.
    pub(crate) fn declaring(&self, label: &str) -> Option<&PeerHost> {
        self.hosts.iter().find(|peer| peer.declares(label))
    }
}

impl PeerHost {
    pub(crate) fn declares(&self, label: &str) -> bool {
        self.declared.agents.iter().any(|agent| agent == label)
    }

    /// The id of its agent of this name, or `None` if it says that it has none.
    pub(crate) async fn id_of(&self, name: &str) -> Result<Option<AgentId>, agtp_client::Error> {
        match self
            .asker
            .genesis(&format!("/agents/{}", agtp_model::encode_segment(name)).parse()?)
            .await
        {
            Err(agtp_client::Error::Refused(failure)) if failure.status == 404 => Ok(None),
            genesis => Ok(Some(genesis?.id())),
        }
    }

    /// Calls as this host's own agent, to pass a DELEGATE on. Its caller bounds the wait.
    pub(crate) fn relay(&self, host: &Host) -> Option<Arc<Client>> {
        let (keys, mut relay) = (host.keys(), self.relay.lock());
        let key = keys.signer.public_key();
        if relay.as_ref().is_none_or(|(used, _)| *used != key) {
            let builder = self.builder.clone().credentials(keys.credentials.clone());
            *relay = Some((key, Arc::new(builder.build().ok()?)));
        }
        relay.as_ref().map(|(_, client)| Arc::clone(client))
    }
}
