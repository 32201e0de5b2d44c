//! The choices that make a client.

use std::{sync::Arc, time::Duration};

use agtp_model::PublicKey;
use agtp_wire::HostPort;
use parking_lot::Mutex;

use super::Client;
use crate::{Credentials, Error, Locator, connection::Dialler, tls};

/// A host answers by its endpoint's deadline, which may be a day away. One that is gone is noticed
/// much sooner, by keep-alive.
const TIMEOUT_DEFAULT: Duration = Duration::from_secs(25 * 3600);
const REPLY_BYTES_DEFAULT: usize = 128 * 1024 * 1024;

/// Puts a [`Client`] together.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    home: Option<HostPort>,
    trusted: Option<String>,
    extra_roots: Vec<String>,
    locator: Option<Arc<dyn Locator>>,
    is_for_many_hosts: bool,
    keys: Vec<PublicKey>,
    credentials: Credentials,
    timeout: Option<Duration>,
    reply_bytes_max: Option<usize>,
    #[cfg(feature = "quic")]
    by_quic: bool,
}

impl ClientBuilder {
    /// The host for URIs that name none: `agtp://ID`, or a bare path.
    pub fn home(self, host: HostPort) -> Self {
        Self { home: Some(host), ..self }
    }

    /// Trusts these PEM certificates in place of the system's: a host's own, or its authority's.
    pub fn trust(self, pem: &str) -> Self {
        Self { trusted: Some(pem.to_owned()), ..self }
    }

    /// Trusts the certificates in these PEM texts too.
    pub fn also_trust(self, extra_roots: Vec<String>) -> Self {
        Self { extra_roots, ..self }
    }

    /// Finds hosts by this, in place of the system's resolver. QUIC does not use it.
    pub fn locator(self, locator: Arc<dyn Locator>) -> Self {
        Self { locator: Some(locator), ..self }
    }

    /// Keeps little of each host: no manifest, and few idle connections.
    pub fn for_many_hosts(self) -> Self {
        Self { is_for_many_hosts: true, ..self }
    }

    /// Accepts receipts only from the keys given here, and those that they have handed over to.
    /// With none, each host's keys are taken from its manifest, and so rest on its TLS certificate.
    pub fn signing_key(mut self, key: PublicKey) -> Self {
        self.keys.push(key);
        self
    }

    /// Who it calls as.
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { credentials, ..self }
    }

    /// How long to wait for one response. The default, 25 hours, outlasts any endpoint's deadline.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// The largest body that it reads. The default is 128 MiB.
    pub fn reply_bytes_max(self, bytes: usize) -> Self {
        Self { reply_bytes_max: Some(bytes), ..self }
    }

    /// Calls over QUIC, which the host must have on.
    #[cfg(feature = "quic")]
    pub fn quic(self) -> Self {
        Self { by_quic: true, ..self }
    }

    /// The client. It connects when it is first used.
    pub fn build(self) -> Result<Client, Error> {
        Ok(Client {
            dialler: Dialler {
                tls: tls::connector(self.trusted.as_deref(), &self.extra_roots, &self.credentials)?,
                locator: self.locator,
                reply_bytes_max: self.reply_bytes_max.unwrap_or(REPLY_BYTES_DEFAULT),
                #[cfg(feature = "quic")]
                by_quic: self.by_quic,
            },
            home: self.home,
            is_for_many_hosts: self.is_for_many_hosts,
            pinned_keys: (!self.keys.is_empty()).then(|| self.keys.into_iter().collect()),
            credentials: self.credentials,
            timeout: self.timeout.unwrap_or(TIMEOUT_DEFAULT),
            hosts: Mutex::default(),
        })
    }
}
