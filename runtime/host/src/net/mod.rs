//! AGTP over TLS 1.3, on TCP and QUIC, and what the HTTP listeners share with it.

mod connection;
mod frames;
mod listener;
mod places;
#[cfg(feature = "quic")]
pub(crate) mod quic;
mod tls;
pub(crate) mod web;

pub(crate) use listener::{Listener, bind};
pub(crate) use places::Places;
pub(crate) use tls::{Acceptors, acceptors};
#[cfg(feature = "http")]
pub(crate) use {frames::next_read_by, listener::incoming, places::Place};
