//! The frames on a machine's first connection.

use std::{collections::BTreeMap, io, time::Duration};

use agtp_model::Digest;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{io::AsyncWriteExt, net::unix::OwnedWriteHalf, time::timeout};

use crate::{
    frame::{self, FrameReader},
    supervised::Language,
};

/// The version of these frames. A host refuses a machine that has another.
pub const PROTOCOL: u32 = 1;
/// Each side sends a frame at least this often.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);
/// A side that is silent for so long is taken to be gone.
const SILENCE_MAX: Duration = Duration::from_secs(10);

/// From the host.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Order {
    Heartbeat,
    /// Fetch this version, and install its packages.
    Prepare {
        version: Digest,
    },
    /// Start a process, and attach it with this ticket.
    Start {
        ticket: u64,
        language: Language,
        launch: Launch,
    },
    /// Have a process log where it is, and end it.
    Interrupt {
        ticket: u64,
    },
    /// Attach again, and then leave on this connection.
    Reattach,
}

/// From a machine.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Report {
    Heartbeat,
    Prepared {
        version: Digest,
        fault: Option<String>,
    },
    NotStarted {
        ticket: u64,
        fault: String,
    },
    /// A line for the tenant's log.
    Log {
        line: String,
    },
    /// It wants no new work. The host closes the connection once its processes have ended theirs.
    Leave,
}

/// What a tenant's process runs with.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    /// The version of its code.
    pub version: Digest,
    /// Its variables.
    pub secrets: BTreeMap<String, String>,
    /// The tenant's quota.
    pub memory_bytes: u64,
}

pub(super) async fn send(writer: &mut OwnedWriteHalf, message: &impl Serialize) -> io::Result<()> {
    writer.write_all(&frame::encode(&serde_json::to_value(message)?)?).await
}

pub(super) async fn receive<T: DeserializeOwned>(reader: &mut FrameReader) -> io::Result<T> {
    let frame = timeout(SILENCE_MAX, reader.receive()).await;
    let frame = frame.map_err(|_| io::Error::other("it was silent for ten seconds"))??;
    // serde's own words may quote a secret.
    serde_json::from_value(frame).map_err(|_| io::Error::other("it sent an unknown frame"))
}
