//! What the host keeps in the store: tables of rows, and streams of signed entries.
//!
//! Each feature declares its own [`Table`]s in its `rows.rs`. Values are MessagePack with field
//! names. What a release has written, every later one must read: add fields with defaults, and
//! rename none.

mod agents;
mod key;
mod reader;
mod streams;
mod table;
mod tenants;

pub(crate) use self::{agents::REVISION, streams::next_link};
pub use self::{
    agents::{
        AGENTS, AgentRow, DOCUMENTS, Documents, HOST_ROW, HostRow, NAMES, QUOTAS, Revision,
        Standing, StateId,
    },
    key::KeyPart,
    reader::{Rows, StoredRows, scan_read_only},
    streams::{event_stream, kind_of, record_stream, rotation_stream},
    table::{Expiring, RowKey, RowRange, Table, decode, encode},
    tenants::{
        Quotas, SealedSecret, TENANTS, TenantRow, TenantUsage, USAGE, VERSION_CODE, VERSION_RUNS,
        VERSIONS, VersionCode, VersionRow,
    },
};
