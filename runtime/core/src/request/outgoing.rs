//! A message that may leave the host only once a commit is durable.

use agtp_storage::{Commit, Error};
use agtp_wire::{HeaderValue, Response};

use super::Charge;

/// A sealed response, or a chunk of a stream.
pub(crate) struct Outgoing {
    response: Response,
    commit: Commit,
    charge: Charge,
    /// When its request had been read, if it is the reply to one.
    pub(crate) asked_at: Option<std::time::Instant>,
    /// It ends when the message may leave.
    pub(crate) span: tracing::Span,
}

impl Outgoing {
    /// Boxed, since even an idle connection's channel has room for 32.
    pub(crate) fn new(response: Response, commit: Commit, charge: Charge) -> Box<Self> {
        Box::new(Self { response, commit, charge, asked_at: None, span: tracing::Span::none() })
    }

    pub(crate) async fn durable(self) -> Result<(Response, Charge), Error> {
        self.commit.durable().await?;
        Ok((self.response, self.charge))
    }

    /// For a turn or a reminder, which need not wait: whatever they do is later in the log.
    pub(crate) fn within_host(self) -> (Response, Charge) {
        (self.response, self.charge)
    }

    pub(crate) fn add_header(&mut self, name: &'static str, value: HeaderValue) {
        self.response.headers.set(name, value);
    }

    pub(crate) fn is_large(&self) -> bool {
        !self.charge.is_free()
    }
}
