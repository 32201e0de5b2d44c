//! The prompts of hosted MCP servers, each named `AGENT__PROMPT`.

use agtp_model::{Failure, encode_segment};
use serde_json::{Value, json};

use super::{
    sender::{BridgedRequest, RequestSender},
    tool::Listed,
};
use crate::bridges::body_of;

/// Of one server's list.
const PAGES_MAX: usize = 20;
const BYTES_MAX: usize = 1024 * 1024;

/// A server that is down, or that answers badly, costs only its own prompts.
pub(super) async fn list(sender: &impl RequestSender, endpoint: &Listed) -> Vec<Value> {
    let agent = endpoint.name.split("__").next().unwrap_or_default();
    let mut prompts = Vec::new();
    let mut asked = Value::Null;
    let mut bytes = 0;
    for _ in 0..PAGES_MAX {
        let response =
            sender.send(BridgedRequest::new("QUERY", &endpoint.path, asked.clone())).await;
        let page = response.iter().find_map(|response| body_of(response).ok()).unwrap_or_default();
        for prompt in page["prompts"].as_array().into_iter().flatten() {
            if let Some(name) = prompt["name"].as_str() {
                let mut prompt = prompt.clone();
                prompt["name"] = format!("{agent}__{name}").into();
                prompts.push(prompt);
            }
        }
        bytes += response.map_or(0, |response| response.body.len());
        let next =
            page["nextCursor"].as_str().filter(|next| !next.is_empty() && asked["cursor"] != *next);
        let Some(cursor) = next.filter(|_| bytes < BYTES_MAX) else { break };
        asked = json!({"cursor": cursor});
    }
    prompts
}

pub(super) async fn get(
    sender: &impl RequestSender,
    name: &str,
    arguments: Value,
) -> Result<Value, Failure> {
    let (agent, name) = name.split_once("__").ok_or_else(|| {
        Failure::new(404, "not-found", "there is no such prompt; list them again")
    })?;
    let target = format!("/agents/{}{}", encode_segment(agent), agtp_mcp::PROMPTS_PATH);
    let asked = json!({"name": name, "arguments": arguments});
    body_of(&sender.send(BridgedRequest::new("QUERY", target, asked)).await?)
}
