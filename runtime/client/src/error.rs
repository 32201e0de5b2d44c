//! Why a call gave no reply that can be believed.

use std::{io, time::Duration};

use agtp_model::{Failure, Invalid};
use agtp_wire::HostPort;

/// A call that failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call or the client was put together wrongly. Nothing was sent.
    #[error(transparent)]
    Usage(#[from] Invalid),
    /// No connection could be made. Nothing was sent.
    #[error(
        "cannot connect to {0} ({1}); check that the host is running, and that its certificate is trusted"
    )]
    Unreachable(HostPort, io::Error),
    /// The connection broke after the request was begun, so it may have taken effect.
    #[error("the connection broke before the reply came ({0}); the request may have taken effect")]
    Interrupted(io::Error),
    /// No reply came in time. The request may have taken effect.
    #[error("no reply came within {0:?}; the request may have taken effect")]
    TimedOut(Duration),
    /// A receipt or a document did not hold.
    #[error("the {0} is rejected: {1}")]
    Rejected(&'static str, Invalid),
    /// The host refused, with a receipt that held.
    #[error(transparent)]
    Refused(#[from] Failure),
    /// The host has said that this agent is retired, so it is not asked again.
    #[error("the agent {0} is retired for good; use another agent")]
    Retired(String),
}
