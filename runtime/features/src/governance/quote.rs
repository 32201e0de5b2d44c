//! QUOTE: what a call would cost, without making it.

use agtp_model::Failure;
use agtp_wire::header;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Ask;
use crate::{error::invalid, host::Host, pipeline::Reply, runs, setup::whole_path};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    /// The verb of the call.
    #[schemars(length(max = 64))]
    method: String,
    /// Its whole path, or one below the agent that is asked.
    #[schemars(length(max = 2048))]
    path: String,
    /// Its input. A published price does not depend on it.
    #[serde(rename = "input")]
    _input: Option<Value>,
}

pub(super) fn reply(
    host: &Host,
    Input { method, path, .. }: Input,
    ask: &Ask<'_>,
) -> Result<Reply, Failure> {
    let path = match ask.target.as_ref().filter(|_| !path.starts_with("/agents/")) {
        Some(agent) => whole_path(agent.profile.name.as_str(), &path),
        None => path,
    };
    let method = method.to_ascii_uppercase();
    let price = runs::price_of(host, (&method, &path)).map_err(invalid)?;
    let quote = json!({"method": method, "path": path, "cost_estimate": price});
    Ok(Reply::result(quote).with(header::COST_ESTIMATE, Some(price)))
}
