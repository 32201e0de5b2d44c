//! What every feature of the host stands on. A module imports only those listed below it.
//!
//! | Module | Holds |
//! |---|---|
//! | [`request`] | What a request is: its source, its caller, its receipt, and built-in methods |
//! | [`shard`] | One store and what orders it: transactions, timers, the log |
//! | [`directory`] | Which agents exist, and their status |
//! | [`actors`] | The registry that starts, restarts and stops actors |
//! | [`node`] | What a process has once: clock, limits, memory, disk, threads |
//! | [`setup`] | The operator's files and the tenants' code, loaded and checked, and the router |
//! | [`rows`] | Typed tables in the store |
//! | [`files`] | The deployment folder: settings, keys, agent and endpoint files |
//! | [`failures`], [`error`], [`ids`] | Refusals of requests, errors of commands, and new ids |

pub mod actors;
pub mod directory;
pub mod error;
pub mod failures;
pub mod files;
pub mod ids;
pub mod node;
pub mod request;
pub mod rows;
pub mod setup;
pub mod shard;
