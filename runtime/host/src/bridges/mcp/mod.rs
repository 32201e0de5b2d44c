//! Offers hosted agents' endpoints as MCP tools. Each list and each call is one AGTP request by the
//! client's agent.

mod changes;
mod message;
mod progress;
mod prompts;
mod runs;
mod schema;
mod sender;
mod server;
mod stdio;
mod tool;

pub use self::stdio::serve_mcp_on_stdio;
#[cfg(feature = "http")]
pub(crate) use self::{
    changes::ListWatch,
    message::mend_message,
    sender::{BridgedRequest, RequestSender},
    server::{KnownTools, Tools, known_tools},
};
