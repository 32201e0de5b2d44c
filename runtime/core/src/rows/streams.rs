//! The streams of signed entries that an agent has in the log.

use agtp_model::{AgentId, AuditId};
use agtp_storage::{Store, Stream};
use agtp_wire::log::Kind;

/// An agent's Attribution-Records, each a compact JWS.
pub fn record_stream(id: AgentId) -> Stream {
    Stream { owner: id.0, kind: 0 }
}

/// An agent's lifecycle events, each a compact JWS or a COSE_Sign1.
pub fn event_stream(id: AgentId) -> Stream {
    Stream { owner: id.0, kind: 1 }
}

/// The rotations of the host's key, under its own agent, each a compact JWS.
pub fn rotation_stream(id: AgentId) -> Stream {
    Stream { owner: id.0, kind: 2 }
}

/// What a stream's entries are.
pub fn kind_of(stream: Stream) -> Kind {
    match stream.kind {
        0 => Kind::Record,
        1 => Kind::Event,
        _ => Kind::Rotation,
    }
}

/// What the next link of a chain points at, and its number. The store knows the last seal even
/// before it is durable, so a successor actor never starts from an older head.
pub(crate) fn next_link(
    store: &Store,
    stream: Stream,
) -> Result<(AuditId, u64), agtp_storage::Error> {
    Ok(store
        .head(stream)?
        .map_or((AuditId::default(), 1), |head| (AuditId(head.id), head.sequence + 1)))
}
