//! AGTP over TLS 1.3 on TCP.

mod connection;
mod frames;
mod listener;
mod tls;

pub(crate) use listener::Listener;
pub(crate) use tls::acceptor;

/// Tells an actor to finish what it has begun and take nothing new.
pub(crate) struct Drain;

impl actix::Message for Drain {
    type Result = ();
}
