//! The built binary, as operators, callers and auditors meet it. One test binary keeps builds short.

// Helpers fail a test by panicking, just as its body does.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../authoring/mod.rs"]
mod authoring;

mod audit;
mod bad_input;
mod bodies;
mod callers;
mod catalogs;
mod check;
mod client;
mod commands;
mod discovery;
mod durability;
mod endpoint_files;
mod examples;
mod harness;
mod lifecycle;
mod manifest;
mod method_policy;
mod modules;
mod openapi;
mod openssl;
mod python;
mod registration;
mod reload;
mod routing;
mod streams;
mod turns;
mod upstreams;
mod vectors;
