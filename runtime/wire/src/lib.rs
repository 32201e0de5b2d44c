//! AGTP/1.0 as bytes in and messages out, and the signed envelopes that travel in them.
//!
//! Nothing here owns a socket or reads a clock.

pub mod body;
pub mod certificate;
mod codec;
pub mod header;
pub mod log;
mod message;
pub mod signed;
mod uri;

pub use codec::{Decoder, FrameError, FrameLimits};
pub use header::{HeaderValue, Headers};
pub use message::{Request, Response, is_success};
pub use uri::{HostPort, PORT_DEFAULT, Uri};

/// The ALPN name of the protocol.
pub const ALPN: &[u8] = b"agtp";
