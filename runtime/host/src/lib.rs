//! The host: it opens a [`Deployment`] folder and answers AGTP for the agents in it. A module imports
//! only those listed below it, and all stand on `agtp-features` and `agtp-core`.
//!
//! | Module | Holds |
//! |---|---|
//! | `test_host` | [`TestHost`] |
//! | `server` | Start, reload and stop. The only place that puts the parts together |
//! | [`deployment`] | What commands do to a folder: init, check, backup, restore |
//! | `admin` | The console, metrics and health checks |
//! | `cluster` | A node's listeners and keys, which outlast its terms as leader |
//! | `bridges` | HTTP, MCP and A2A, each translated into requests |
//! | `net` | AGTP over TCP and QUIC |
//! | `pipeline` | The order of the checks, a turn's port, and the seal |
//! | `families` | Prometheus's metric families, from plain numbers |

mod admin;
mod bridges;
mod cluster;
pub mod deployment;
mod families;
mod net;
mod pipeline;
mod server;
mod test_host;

pub use agtp_cluster::Status as ClusterStatus;
pub use agtp_core::{
    directory::AgentSummary,
    error::Error,
    files::{
        AgentFiles, Deployment, Findings, LimitEntry, Limits, NewAgent, Package, TokenKind,
        read_document, read_text,
    },
    rows::Quotas,
};
#[doc(hidden)]
pub use agtp_core::{
    files::replace_file,
    request::REQUEST_LOG,
    setup::{
        NODE_PACKAGE, anchor_text,
        tenants::{
            ARCHIVE_BYTES_MAX, Code, DEPLOYED_PATHS, TenantFolder, UNPACKED_BYTES_MAX, Workplace,
        },
    },
};
pub use agtp_features::runs::KillMoment;
pub use agtp_features::{
    hosting::{TenantReport, UsageReport},
    operate::Compacted,
    reminders::ReminderSummary,
};
#[cfg(feature = "mcp")]
#[doc(hidden)]
pub use bridges::mcp::serve_mcp_on_stdio;
#[doc(hidden)]
pub use server::Controls;
pub use server::{Listening, Server};
pub use test_host::{TestCaller, TestHost, TestHostBuilder};
