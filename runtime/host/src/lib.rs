//! The host: it opens a [`Deployment`] folder and answers AGTP for the agents in it.
//!
//! A request comes in through `net`, takes the one `pipeline`, is answered by the `floor` or by
//! an agent that the `registry` woke, and is sealed by a `ledger`.

mod deployment;
mod directory;
mod error;
mod floor;
mod host;
mod ledger;
mod lifecycle;
mod net;
mod pipeline;
mod programs;
mod registry;
mod reminders;
mod rows;
mod server;
mod test_host;

pub use deployment::{AgentFiles, Deployment, NewAgent, read_text};
pub use directory::{AgentSummary, AtRest};
pub use error::Error;
pub use reminders::ReminderSummary;
pub use server::Server;
pub use test_host::{TestCaller, TestHost, TestHostBuilder};
