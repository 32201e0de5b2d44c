//! Reads requests from a stream, within the limits on time and memory.

use std::time::{Duration, Instant};

use agtp_agent::hosting::Clock;
use agtp_core::{
    node::{FREE_BYTES, Reservation},
    request::Source,
};
use agtp_model::Failure;
use agtp_wire::{Decoder, Request};
use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Ingress;

const READ_BYTES_MIN: usize = 1024;
/// The slowest rate at which a request may arrive, so that a trickle cannot hold a connection open.
const BYTES_PER_SECOND_MIN: u64 = 16 * 1024;

pub(crate) struct Frames<R> {
    stream: R,
    decoder: Decoder<Request>,
    buffer: BytesMut,
    clock: Clock,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub(crate) fn new(stream: R, ingress: &Ingress) -> Self {
        Self {
            stream,
            decoder: Decoder::new(ingress.node.limits().frames()),
            buffer: BytesMut::new(),
            clock: ingress.node.clock().clone(),
        }
    }

    /// For a client that sends nothing more until it has its reply.
    pub(crate) fn into_stream(self) -> R {
        self.stream
    }

    /// Waits for the first byte of a request. It loses nothing if it is cancelled.
    pub(crate) async fn has_more(&mut self, ingress: &Ingress) -> bool {
        !self.buffer.is_empty()
            || self
                .fill(
                    self.clock.instant() + ingress.node.limits().idle_connection_seconds.duration(),
                )
                .await
    }

    /// Waits until the client has closed the connection. One that has sent its next request is not watched
    /// any further.
    pub(crate) async fn closed(&mut self) {
        self.buffer.reserve(READ_BYTES_MIN);
        if self.stream.read_buf(&mut self.buffer).await.is_ok_and(|read| read > 0) {
            std::future::pending().await
        }
    }

    /// Reads the request that has begun. `None` if its sender stalled or left.
    pub(crate) async fn request(
        &mut self,
        ingress: &Ingress,
        source: &Source,
    ) -> Result<Option<(Request, Reservation)>, Failure> {
        let began = self.clock.instant();
        let mut reservation = Reservation::default();
        let mut is_proven = None;
        loop {
            if let Some(request) = self.decoder.decode(&mut self.buffer)? {
                if request.body.len() > 4 * READ_BYTES_MIN {
                    // Copy the rest, or the connection would keep the large buffer until it closes.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok(Some((request, reservation)));
            }
            if !self.fill(next_read_by(ingress, began, self.buffer.len())).await {
                return Ok(None);
            }
            // Reserve memory as the body arrives, so that only announcing a large body reserves
            // nothing.
            if let Some(head) = self.decoder.head().filter(|_| self.buffer.len() > FREE_BYTES) {
                let is_proven =
                    *is_proven.get_or_insert_with(|| ingress.pipeline.seems_proven(source, head));
                ingress.node.memory().pool(is_proven).grow(&mut reservation, self.buffer.len())?;
            }
        }
    }

    /// Discards what the client is still sending. To close on unread bytes would reset the
    /// connection, and the client might never see its last response.
    pub(crate) async fn linger(&mut self, time: Duration) {
        let deadline = self.clock.instant() + time;
        while self.clock.instant() < deadline && self.fill(deadline).await {
            self.buffer.clear();
        }
    }

    async fn fill(&mut self, deadline: Instant) -> bool {
        self.buffer.reserve(READ_BYTES_MIN);
        matches!(
            self.clock.timeout_at(deadline, self.stream.read_buf(&mut self.buffer)).await,
            Some(Ok(1..))
        )
    }
}

/// The deadline for the next read of a request that started at `began` and has `bytes` so far.
pub(crate) fn next_read_by(ingress: &Ingress, began: Instant, bytes: usize) -> Instant {
    let earned = Duration::from_millis(bytes as u64 * 1000 / BYTES_PER_SECOND_MIN);
    ingress.node.clock().instant().min(began + earned)
        + ingress.node.limits().stall_seconds.duration()
}
