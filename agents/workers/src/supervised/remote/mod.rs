//! Remote workers: a tenant's worker processes, on other machines than the host's.
//!
//! A machine keeps one connection to the host, on which it gets orders. For each process that it is
//! told to start, it opens another, and copies bytes between that and the process. So the host
//! supervises a remote process as it does one of its own. docs/remote-workers.md is the guide.
//!
//! | File | Job |
//! |---|---|
//! | `lender` | The machine's side: staying attached, and starting processes |
//! | `placement` | The host's side: which machine a process goes to |
//! | `machines` | The host's side: the machines that are attached |
//! | `messages`, `tunnel` | What the two sides say, and the connections that carry it |

mod lender;
mod machines;
mod messages;
mod placement;
mod tunnel;

pub(super) use self::placement::{Capacity, RemoteProcess};
pub use self::{
    lender::{AttachError, Host, lend},
    machines::{MachineReport, Machines},
    messages::{Launch, PROTOCOL},
    placement::RemoteWorkers,
    tunnel::Tunnel,
};
