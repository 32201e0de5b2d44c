//! A call on its way from a handler to its host.

use agtp_model::ScopeSet;
use serde_json::Value;

/// A request that a handler makes.
#[derive(Clone)]
pub struct Outbound {
    /// Its verb.
    pub method: String,
    /// Its whole path.
    pub path: String,
    /// Its body, or null.
    pub input: Value,
    /// Whether it is made as the turn's caller, in place of the agent.
    pub on_behalf: bool,
    /// What it claims, if not all that it may.
    pub scope: Option<ScopeSet>,
}
