//! Real deployments and real host processes, for tests and benchmarks.

pub(crate) mod bare_host;
pub(crate) mod postgres;
mod process;
mod remote_worker;
mod site;
mod stand_in;
mod team;

pub(crate) use process::{children, kibibytes, open_files};
pub(crate) use remote_worker::RemoteWorker;
pub(crate) use site::{Ran, Running, Site, endpoint};
pub(crate) use stand_in::StandIn;
pub(crate) use team::Team;
