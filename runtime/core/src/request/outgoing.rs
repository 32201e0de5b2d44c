//! A message that may leave the host only once a commit is durable.

use agtp_storage::Commit;
use agtp_wire::{HeaderValue, Response};

use crate::{error::StoreError, node::Reservation, setup::tenants::Tunnel};

/// A sealed response, or a chunk of a stream.
pub struct Outgoing {
    response: Response,
    commit: Commit,
    reservation: Reservation,
    /// When its request had been read, if it is the reply to one.
    pub asked_at: Option<std::time::Instant>,
    /// What its connection is to carry once it has left.
    pub tunnel: Option<Tunnel>,
    /// It ends when the message may leave.
    pub(crate) span: tracing::Span,
}

impl Outgoing {
    /// Boxed, since even an idle connection's channel has room for 32.
    pub fn new(response: Response, commit: Commit, reservation: Reservation) -> Box<Self> {
        Box::new(Self {
            response,
            commit,
            reservation,
            asked_at: None,
            tunnel: None,
            span: tracing::Span::none(),
        })
    }

    /// Waits until its record is on disk, and gives up the response with the memory that it holds.
    pub async fn durable(self) -> Result<(Response, Reservation), StoreError> {
        self.commit.durable().await?;
        Ok((self.response, self.reservation))
    }

    /// For work inside the host, which need not wait: whatever it does next is later in the log.
    pub fn without_waiting(self) -> (Response, Reservation) {
        (self.response, self.reservation)
    }

    /// Adds a header that the record does not cover.
    pub fn add_header(&mut self, name: &'static str, value: HeaderValue) {
        self.response.headers.set(name, value);
    }

    /// Whether it counts against the memory budget.
    pub fn is_large(&self) -> bool {
        !self.reservation.is_free()
    }
}
