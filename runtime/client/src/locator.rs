//! How a client finds the addresses of a host, if not by the system's resolver.

use std::{fmt::Debug, io, net::SocketAddr, pin::Pin};

use agtp_wire::HostPort;

/// Finds where a host listens.
pub trait Locator: Debug + Send + Sync {
    /// The places to try in turn, or for each why it cannot be. Only their addresses are dialled.
    fn locate<'a>(
        &'a self,
        host: &'a HostPort,
    ) -> Pin<Box<dyn Future<Output = Vec<io::Result<Place>>> + Send + 'a>>;
}

/// A place where a host may be.
#[derive(Debug)]
pub struct Place {
    /// The name that its certificate must have.
    pub name: String,
    /// Its addresses.
    pub addresses: Vec<SocketAddr>,
}
