//! What a server says that it has.

use rmcp::{Peer, RoleClient, ServiceError, model::ClientRequest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const TOOLS_MAX: usize = 2000;
const PAGES_MAX: usize = 200;

/// A server's tools, and whether it has resources and prompts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub(crate) tools: Vec<Tool>,
    pub(crate) has_resources: bool,
    #[serde(default)]
    pub(crate) has_prompts: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tool {
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) description: Value,
    #[serde(default)]
    pub(crate) input_schema: Value,
    pub(crate) output_schema: Option<Value>,
    #[serde(default)]
    pub(crate) annotations: Value,
}

impl Offer {
    /// It goes round the SDK's cache, since an answer also shows that the server is alive.
    pub(crate) async fn ask(server: &Peer<RoleClient>) -> Result<Self, ServiceError> {
        let capabilities =
            server.peer_info().map(|info| info.capabilities.clone()).unwrap_or_default();
        let mut offer = Self {
            tools: Vec::new(),
            has_resources: capabilities.resources.is_some(),
            has_prompts: capabilities.prompts.is_some(),
        };
        let mut page = json!({});
        for _ in 0..PAGES_MAX {
            let listed = match server.send_request(client_request("tools/list", page)?).await {
                Err(ServiceError::McpError(_)) if capabilities.tools.is_none() => return Ok(offer),
                listed => json!(listed?),
            };
            // Each is read by itself, so that an odd one does not cost the others.
            let tools = listed["tools"].as_array().ok_or(ServiceError::UnexpectedResponse)?;
            offer.tools.extend(tools.iter().filter_map(|tool| Tool::deserialize(tool).ok()));
            match listed["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
                _ if offer.tools.len() > TOOLS_MAX => break,
                Some(cursor) => page = json!({"cursor": cursor}),
                None => return Ok(offer),
            }
        }
        Err(ServiceError::ListPaginationExceeded { max_pages: PAGES_MAX })
    }
}

pub(crate) fn client_request(method: &str, params: Value) -> Result<ClientRequest, ServiceError> {
    serde_json::from_value(json!({"method": method, "params": params}))
        .map_err(|_| ServiceError::UnexpectedResponse)
}
