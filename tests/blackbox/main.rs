//! The built binary, as operators, callers and auditors meet it. One test binary keeps builds short.

// Helpers fail a test by panicking, just as its body does.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod bad_input;
mod bodies;
mod callers;
mod client;
mod commands;
mod discovery;
mod durability;
mod harness;
mod lifecycle;
mod openssl;
mod routing;
mod turns;
mod vectors;
