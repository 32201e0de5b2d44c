//! The chunks that go to a caller ahead of its response.

use std::sync::Arc;

use agtp_model::Failure;
use agtp_wire::{
    HeaderValue, Response,
    body::{Document, Format},
    header,
    signed::StreamHash,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;

use super::{granted::Granted, outgoing::Outgoing};
use crate::{node::Reservation, shard::Shard};

/// Where a connection takes the chunks of a streamed response.
pub type ChunkSender = mpsc::Sender<Box<Outgoing>>;

/// The stream of one request that has asked for one.
pub struct ChunkStream {
    shard: Arc<Shard>,
    format: Format,
    response_id: String,
    is_proven: bool,
    /// `None` once the stream has been closed.
    listener: Mutex<Option<ChunkSender>>,
    hash: Mutex<StreamHash>,
}

impl ChunkStream {
    /// `None` unless the request has `Accept-Stream: true`, and comes from outside the host.
    pub fn of(
        shard: &Arc<Shard>,
        granted: &Granted<'_>,
        sender: Option<&ChunkSender>,
    ) -> Option<Self> {
        let incoming = granted.incoming;
        incoming.header(header::ACCEPT_STREAM).filter(|wish| wish.eq_ignore_ascii_case("true"))?;
        Some(Self {
            shard: Arc::clone(shard),
            format: incoming.format,
            response_id: incoming.response_id.clone(),
            is_proven: granted.caller.proof.is_proven(),
            listener: Mutex::new(Some(sender?.clone())),
            hash: Mutex::default(),
        })
    }

    /// Waits while the caller is slow to read, and then sends a chunk if `check` allows that. Returns
    /// whether the caller still listens. Without a `number`, chunks are counted from 1.
    pub async fn send(
        &self,
        number: Option<u64>,
        chunk: &Value,
        check: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<bool, Failure> {
        let Some(listener) = self.listener.lock().clone() else { return Ok(false) };
        let Ok(slot) = listener.reserve().await else { return Ok(false) };
        check()?;
        let node = self.shard.node();
        let mut response = Response::new(200, self.format.encode(chunk).into());
        let mut reservation = Reservation::default();
        node.memory().pool(self.is_proven).grow(&mut reservation, response.body.len())?;
        let revision = self.shard.view().revision().number;
        let mut hash = self.hash.lock();
        hash.add(&response.body);
        for (name, value) in [
            (header::API_VERSION, revision.to_string().as_str()),
            (header::SERVER_ID, node.server_id()),
            (header::RESPONSE_ID, &self.response_id),
            (header::CONTINUATION_TOKEN, &number.or(hash.count()).unwrap_or_default().to_string()),
            (header::CONTENT_TYPE, self.format.media_type(Document::Plain)),
        ] {
            response.headers.set(name, HeaderValue::escaped(value));
        }
        // A chunk may reveal what earlier turns wrote, so it is held until those writes are on disk.
        slot.send(Outgoing::new(response, self.shard.barrier(), reservation));
        Ok(true)
    }

    /// Waits until the caller is known to have left.
    pub async fn left(&self) {
        let listener = self.listener.lock().clone();
        if let Some(listener) = listener {
            listener.closed().await;
        }
    }

    /// Ends the stream, and returns the hash of its chunks for the record.
    pub fn close(&self) -> StreamHash {
        self.listener.lock().take();
        self.hash.lock().clone()
    }
}
