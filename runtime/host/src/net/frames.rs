//! Reads requests from a stream, within the limits on time and memory.

use std::time::Duration;

use agtp_model::Failure;
use agtp_wire::{Decoder, Request};
use bytes::BytesMut;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::{Instant, timeout_at},
};

use crate::{
    host::Host,
    pipeline::{Charge, FREE_BYTES, Peer, seems_proven},
};

const READ_BYTES_MIN: usize = 1024;
/// A sender earns more time only at this rate, so a trickle cannot hold a connection.
const BYTES_PER_SECOND_MIN: u64 = 16 * 1024;

pub(super) struct Frames<R> {
    stream: R,
    decoder: Decoder<Request>,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub(super) fn new(stream: R, host: &Host) -> Self {
        Self { stream, decoder: Decoder::new(host.limits.frames()), buffer: BytesMut::new() }
    }

    /// Waits for the first byte of a request. It loses nothing if it is cancelled.
    pub(super) async fn has_more(&mut self, host: &Host) -> bool {
        !self.buffer.is_empty()
            || self.fill(Instant::now() + host.limits.idle_connection_seconds.duration()).await
    }

    /// Reads the request that has begun. `None` if its sender stalled or left.
    pub(super) async fn request(
        &mut self,
        host: &Host,
        peer: &Peer,
    ) -> Result<Option<(Request, Charge)>, Failure> {
        let began = Instant::now();
        let (mut charge, mut is_proven) = (Charge::default(), None);
        loop {
            if let Some(request) = self.decoder.decode(&mut self.buffer)? {
                if request.body.len() > 4 * READ_BYTES_MIN {
                    // Or the connection would keep the large buffer for as long as it lives.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok(Some((request, charge)));
            }
            if !self.fill(next_read_by(host, began, self.buffer.len())).await {
                return Ok(None);
            }
            // Charged as it arrives, so that announcing a large body reserves nothing.
            if let Some(head) = self.decoder.head().filter(|_| self.buffer.len() > FREE_BYTES) {
                let is_proven = *is_proven.get_or_insert_with(|| seems_proven(host, peer, head));
                host.budget.pool(is_proven).grow(&mut charge, self.buffer.len())?;
            }
        }
    }

    /// Discards what the client is still sending. To close on unread bytes would reset the
    /// connection, and the client might never see its last response.
    pub(super) async fn linger(&mut self, time: Duration) {
        let deadline = Instant::now() + time;
        while Instant::now() < deadline && self.fill(deadline).await {
            self.buffer.clear();
        }
    }

    async fn fill(&mut self, deadline: Instant) -> bool {
        self.buffer.reserve(READ_BYTES_MIN);
        matches!(timeout_at(deadline, self.stream.read_buf(&mut self.buffer)).await, Ok(Ok(1..)))
    }
}

/// When more of a request must have come, of which `bytes` have since it began.
pub(crate) fn next_read_by(host: &Host, began: Instant, bytes: usize) -> Instant {
    let earned = Duration::from_millis(bytes as u64 * 1000 / BYTES_PER_SECOND_MIN);
    Instant::now().min(began + earned) + host.limits.stall_seconds.duration()
}
