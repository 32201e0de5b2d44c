//! Real deployments and real host processes, for tests and benchmarks.

pub(crate) mod bare_host;
mod process;
mod site;
mod stand_in;

pub(crate) use process::{children, kibibytes, open_files};
#[allow(unused_imports, reason = "benchmarks never name it")]
pub(crate) use site::Ran;
pub(crate) use site::{Running, Site, endpoint};
pub(crate) use stand_in::StandIn;
