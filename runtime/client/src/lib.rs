//! An AGTP client that proves its caller, reuses connections, and believes no response until
//! its receipt has been verified.
//!
//! ```no_run
//! use agtp_client::{Call, Client, Credentials};
//! use serde_json::json;
//!
//! # async fn example(pem: &str, credentials: Credentials) -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::builder().trust(pem).credentials(credentials).build()?;
//! let uri = "agtp://127.0.0.1:4480/agents/notes/notes/greeting".parse()?;
//! let reply = client.send(&Call::new("SET", uri).json(&json!({"value": "hello"}))).await?;
//! println!("{} is on the chain", reply.success()?.record().audit_id());
//! # Ok(())
//! # }
//! ```

mod audit;
mod call;
mod client;
mod connection;
mod credentials;
mod discovery;
mod documents;
mod error;
mod locator;
mod log;
mod negotiation;
mod pem;
mod purchase;
#[cfg(feature = "quic")]
mod quic;
mod reply;
mod runs;
mod tls;

pub use agtp_model::RunStatus;
pub use agtp_wire::signed::{Delegation, SessionRoot};
pub use audit::{ChainReport, Verdict};
pub use call::Call;
pub use client::{Client, ClientBuilder};
pub use connection::{Connection, Upgraded};
pub use credentials::Credentials;
pub use error::Error;
pub use locator::{Locator, Place};
pub use log::{KeptEscalation, KeptRequest, LogEntry, LogPage, Related};
pub use negotiation::Negotiated;
pub use reply::Reply;
pub use runs::Run;
#[doc(hidden)]
pub use tls::https_config;
