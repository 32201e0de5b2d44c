//! The host: it opens a [`Deployment`] folder and answers AGTP for the agents in it.
//!
//! A request comes in through `net`, takes the one `pipeline`, is answered by the `floor` or by
//! an agent that the `registry` woke, and is sealed by a `ledger`. What the operator's files
//! decide is the `setup`.

mod access_tokens;
mod admin;
mod backup;
mod bridges;
mod change;
mod clock_watch;
mod compaction;
mod delegation;
mod deployment;
mod directory;
mod disk;
mod error;
mod escalations;
mod floor;
mod governance;
mod history;
mod host;
mod inbox;
mod keyring;
mod ledger;
mod lifecycle;
mod meter;
mod negotiation;
mod net;
mod peers;
mod pipeline;
mod registry;
mod reload;
mod reminders;
mod rows;
mod runs;
mod server;
mod sessions;
mod set_aside;
mod setup;
mod slots;
mod state_size;
mod test_host;
mod timers;
mod trace;
mod upgrade;

pub use access_tokens::TokenKind;
pub use backup::{
    Archived, BackedUp, BackupOptions, BackupRecipient, CaughtUp, RestoreOptions, Restored,
};
#[cfg(feature = "mcp")]
#[doc(hidden)]
pub use bridges::mcp::serve_mcp_on_stdio;
pub use compaction::Compacted;
pub use deployment::{AgentFiles, Deployment, Findings, NewAgent, read_document, read_text};
pub use directory::{AgentSummary, AtRest};
pub use error::Error;
pub use reminders::ReminderSummary;
pub use server::{Listening, Server};
pub use setup::CatalogDiff;
pub use test_host::{TestCaller, TestHost, TestHostBuilder};
