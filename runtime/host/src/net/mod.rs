//! AGTP over TLS 1.3, on TCP and QUIC, and what the HTTP listeners share with it.

mod connection;
mod connection_table;
mod frames;
mod listener;
#[cfg(feature = "quic")]
pub(crate) mod quic;
mod web;

use std::{net::IpAddr, sync::Arc};

use agtp_core::{
    node::Node,
    request::{Certificate, Source},
    setup::certificate_key,
    shard::Shard,
};
use agtp_features::governance;
use rustls::pki_types::CertificateDer;

pub(crate) use self::{
    connection_table::{ConnectionSlot, ConnectionTable},
    listener::{Door, Entrance, Handed, Listener, bind},
    web::{WebStream, secure_web_stream},
};
#[cfg(feature = "http")]
pub(crate) use self::{frames::next_read_by, listener::incoming};
use crate::pipeline::Pipeline;

/// What a listener needs to take connections and hand their requests on.
pub(crate) struct Ingress {
    pub(crate) node: Arc<Node>,
    pub(crate) shard: Arc<Shard>,
    pub(crate) pipeline: Arc<Pipeline>,
    #[cfg(feature = "http")]
    pub(crate) witnesses: Arc<agtp_features::audit::Witnesses>,
    pub(crate) connections: Arc<ConnectionTable>,
}

impl Ingress {
    /// Describes the client after its TLS handshake. A connection with a valid Agent Certificate
    /// counts against that agent from now on.
    fn source_of(
        &self,
        address: IpAddr,
        chain: &[CertificateDer<'_>],
        slot: &ConnectionSlot,
    ) -> Source {
        let Some(first) = chain.first() else { return Source::stranger(address) };
        let certificate =
            certificate_key(first).map_or(Certificate::OtherAlgorithm, Certificate::Ed25519);
        let vouched = self
            .shard
            .setup()
            .authorities
            .vouch(chain)
            .inspect_err(
                |cause| tracing::debug!(%address, %cause, "a certificate counts only for its key"),
            )
            .ok();
        let source = Source::Remote { address, certificate, vouched: vouched.map(Box::new) };
        let agent =
            governance::certified_agent(&self.shard.view(), &source, self.node.clock().now());
        agent.inspect(|agent| slot.prove(*agent, true));
        source
    }
}
