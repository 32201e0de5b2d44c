//! Real deployments and real host processes, for tests and benchmarks.

pub(crate) mod bare_host;
mod site;

pub(crate) use site::{Ran, Running, Site};
