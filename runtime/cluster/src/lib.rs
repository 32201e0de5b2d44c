//! Several nodes with one history. PostgreSQL holds every commit and says who leads, and each node's own
//! store is a cache of that. This crate knows bytes and ids, and nothing of AGTP. Its calls block.
//!
//! | Module | Holds |
//! |---|---|
//! | `member` | A running node: it follows, claims the lead, and keeps its lease |
//! | `operate` | What commands do: create, look, hand over and leave |
//! | `replica` | Brings a store up to the journal's end |
//! | `snapshot` | The copy of the store behind which the journal is trimmed |
//! | `journal` | The one statement that commits a group |
//! | `database` | A connection that is made again when it breaks |
//! | `settings` | The connection string, and its TLS |
//! | `secret` | The key that all nodes have, and the database never does |
//! | `standing` | A node's role, and what it knows of the others |
//! | `error` | What can go wrong |

mod database;
mod error;
mod journal;
mod member;
mod operate;
mod replica;
mod secret;
mod settings;
mod snapshot;
mod standing;

pub use error::Error;
pub use member::{About, Member};
pub use operate::{NodeStatus, Status};
pub use replica::StoreFolder;
pub use secret::ClusterKey;
pub use settings::Cluster;
pub use standing::{Role, Standing};
