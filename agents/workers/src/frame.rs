//! Frames on a worker's socket: a big-endian 32-bit length, and a JSON object with a `type`.

use std::io;

use agtp_agent::hosting::LARGE_ANSWERS;
use agtp_model::json;
use agtp_sandbox::Secrets;
use bytes::{Buf, BytesMut};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    task::JoinHandle,
};

const FRAME_BYTES_MAX: usize = 16 * 1024 * 1024;
/// A frame wraps a body that may be as deep as any host allows.
const DEPTH_MAX: usize = 126;
const SMALL_FRAME_BYTES: usize = 64 * 1024;
const READ_BYTES_MIN: usize = 4096;

pub(crate) struct Framed {
    pub(crate) reader: FrameReader,
    pub(crate) writer: OwnedWriteHalf,
}

pub(crate) struct FrameReader {
    stream: OwnedReadHalf,
    buffer: BytesMut,
    /// A large frame that is being read on another thread.
    parsing: Option<JoinHandle<io::Result<Value>>>,
    secrets: Secrets,
    /// The most that may wait unparsed.
    bytes_max: usize,
}

impl Framed {
    pub(crate) fn new(stream: UnixStream) -> Self {
        let (stream, writer) = stream.into_split();
        let reader = FrameReader {
            stream,
            buffer: BytesMut::new(),
            parsing: None,
            secrets: Secrets::default(),
            bytes_max: usize::MAX,
        };
        Self { reader, writer }
    }

    /// A worker's errors and log lines go to the log, and may quote these.
    pub(crate) fn masking(mut self, secrets: Secrets) -> Self {
        self.reader.secrets = secrets;
        self
    }

    /// For a peer whose frames are all small.
    pub(crate) fn limited_to(mut self, bytes_max: usize) -> Self {
        self.reader.bytes_max = bytes_max;
        self
    }

    pub(crate) async fn send(&mut self, frame: &Value) -> io::Result<()> {
        self.send_encoded(&encode(frame)?).await
    }

    pub(crate) async fn send_encoded(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes).await
    }
}

impl FrameReader {
    /// It loses nothing if it is cancelled.
    pub(crate) async fn receive(&mut self) -> io::Result<Value> {
        let mut frame = self.next_frame().await?;
        let mask = |text: Option<&mut Value>| {
            if let Some(Value::String(text)) = text {
                *text = self.secrets.mask(text.as_bytes());
            }
        };
        if frame["type"] == "error" || frame["op"] == "log" {
            mask(frame.get_mut("message"));
        } else if let Some(raised) = frame.get_mut("raised") {
            mask(raised.get_mut("message"));
        } else if let Some(Value::Array(errors)) = frame.get_mut("errors") {
            errors.iter_mut().for_each(|error| mask(error.get_mut("detail")));
        }
        Ok(frame)
    }

    async fn next_frame(&mut self) -> io::Result<Value> {
        loop {
            if let Some(parsing) = &mut self.parsing {
                let frame = parsing.await;
                self.parsing = None;
                return frame?;
            }
            match split(&mut self.buffer)? {
                Some(bytes) if bytes.len() <= SMALL_FRAME_BYTES => return parse(&bytes),
                Some(bytes) => {
                    self.parsing = Some(tokio::spawn(LARGE_ANSWERS.run(move || parse(&bytes))));
                    continue;
                }
                None if self.buffer.len() > self.bytes_max => {
                    return Err(io::Error::other("a frame is too large"));
                }
                None => {}
            }
            self.buffer.reserve(READ_BYTES_MIN);
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it has gone"));
            }
        }
    }
}

pub(crate) fn encode(frame: &Value) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, frame)?;
    let length = check_length(bytes.len() - 4)? as u32;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    Ok(bytes)
}

/// Takes the first frame off the buffer, if it is all there.
pub(crate) fn split(buffer: &mut BytesMut) -> io::Result<Option<BytesMut>> {
    let Some(length) = buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize)
    else {
        return Ok(None);
    };
    if buffer.len() < 4 + check_length(length)? {
        return Ok(None);
    }
    buffer.advance(4);
    Ok(Some(buffer.split_to(length)))
}

pub(crate) fn parse(bytes: &[u8]) -> io::Result<Value> {
    match json::parse(bytes, DEPTH_MAX).or_else(|cause| salvage(bytes, &cause))? {
        frame if frame["type"].is_string() => Ok(frame),
        _ => Err(io::Error::other("a frame has no type")),
    }
}

/// A value that the host cannot hold exactly is its handler's mistake, and no fault of the worker.
fn salvage(bytes: &[u8], cause: &agtp_model::Invalid) -> io::Result<Value> {
    #[derive(Deserialize)]
    struct Head {
        request_id: String,
        operation_id: Option<Value>,
        op: Option<String>,
        number: Option<u32>,
        attempt: Option<u32>,
    }
    let Head { request_id, operation_id, op, number, attempt } =
        serde_json::from_slice(bytes).map_err(|_| io::Error::other(cause.to_string()))?;
    let mut frame = match op.as_deref() {
        None => json!({"type": "error", "message": cause.to_string()}),
        Some("begin") => {
            json!({"type": "operation", "op": op, "kind": "invalid", "message": cause.to_string()})
        }
        Some("finish") => {
            json!({"type": "operation", "op": op, "number": number, "attempt": attempt, "invalid": cause.to_string()})
        }
        Some(_) => {
            json!({"type": "operation", "operation_id": operation_id, "op": "unreadable", "message": cause.to_string()})
        }
    };
    frame["request_id"] = request_id.into();
    Ok(frame)
}

fn check_length(length: usize) -> io::Result<usize> {
    if length > FRAME_BYTES_MAX {
        Err(io::Error::other("a frame is over 16 MiB"))
    } else {
        Ok(length)
    }
}
