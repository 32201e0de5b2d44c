//! The built binary, as operators, callers and auditors meet it. One test binary keeps builds short.

// Helpers fail a test by panicking, just as its body does.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../authoring/mod.rs"]
mod authoring;

mod addressing;
mod audit;
mod auditors;
mod backup;
mod bad_input;
mod bodies;
#[cfg(all(feature = "a2a", feature = "http", feature = "mcp", feature = "quic"))]
mod bridges;
mod budgets;
mod callers;
mod catalogs;
mod certificates;
mod chat;
mod check;
mod client;
mod clock;
mod cluster;
mod cognition;
mod commands;
mod compaction;
mod console;
mod delegation;
mod delegation_policy;
mod dev;
mod discovery;
mod disk;
mod domains;
mod drafts;
mod durability;
mod durable;
mod endpoint_files;
mod escalations;
mod examples;
mod execute;
mod export;
mod faults;
mod gate;
mod harness;
mod idempotency;
mod languages;
mod lifecycle;
mod log;
mod manifest;
mod manual;
mod method_policy;
mod modules;
mod monitoring;
mod negotiation;
mod notifications;
mod oauth;
mod on_call;
mod openapi;
mod openssl;
mod packages;
mod pages;
mod peer_calls;
mod peers;
mod pid_1;
mod purchases;
mod python;
mod quotas;
mod rechecks;
mod recipes;
mod registration;
mod reload;
mod reminders;
mod restore;
mod retention;
mod routing;
mod runs;
mod sandbox;
mod search;
mod sessions;
mod set_aside;
mod state;
mod state_limit;
mod stored_formats;
mod streams;
mod telemetry;
mod tenants;
mod trust;
mod turns;
mod upstreams;
mod vectors;
mod webhooks;
