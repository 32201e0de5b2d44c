//! The clients that reach one listed peer, or all hosts that a pattern allows.

use std::{sync::Arc, time::Duration};

use agtp_client::{Client, ClientBuilder, Credentials};
use agtp_model::PublicKey;
use parking_lot::Mutex;

use crate::{error::Error, files::Deployment};

/// How long a peer may take to answer a question about an agent.
pub(crate) const LOOK_UP_TIME_MAX: Duration = Duration::from_secs(5);

pub(super) struct Dialler {
    pub(super) builder: ClientBuilder,
    /// Has the registrar's certificate and names no agent, so that the peer need not ask back.
    pub(super) asker: Client,
    /// With the host's key that they sign with.
    relays: Mutex<Option<(PublicKey, Relays)>>,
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

impl Dialler {
    pub(super) fn new(deployment: &Deployment, builder: ClientBuilder) -> Result<Arc<Self>, Error> {
        let registrar = Credentials::registrar(deployment.registrar_key()?);
        let asker = builder.clone().credentials(registrar).timeout(LOOK_UP_TIME_MAX).build();
        let asker = asker.map_err(|cause| Error::Usage(cause.to_string()))?;
        Ok(Arc::new(Self { builder, asker, relays: Mutex::default() }))
    }

    pub(super) fn relays(&self, key: PublicKey, credentials: &Credentials) -> Option<Relays> {
        let mut relays = self.relays.lock();
        if relays.as_ref().is_none_or(|(used, _)| *used != key) {
            let client = |own| Some(Arc::new(self.builder.clone().credentials(own).build().ok()?));
            let as_itself = client(credentials.clone())?;
            let for_others = client(credentials.clone().by_certificate())?;
            *relays = Some((key, Relays { as_itself, for_others }));
        }
        relays.as_ref().map(|(_, relays)| relays.clone())
    }
}
