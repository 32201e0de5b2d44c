//! AGTP over TLS 1.3 on TCP.

mod connection;
mod frames;
mod listener;
mod places;
mod tls;

pub(crate) use listener::{Listener, bind};
pub(crate) use places::Places;
pub(crate) use tls::acceptor;
