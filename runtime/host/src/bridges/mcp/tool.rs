//! An entry of `DISCOVER /tools` as an MCP tool, and a response as its result.

use agtp_model::{Impact, Semantic};
use agtp_wire::{Response, header, is_success};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub(crate) struct Listed {
    pub(crate) name: String,
    pub(crate) method: String,
    pub(crate) path: String,
    description: String,
    input_schema: Value,
    output_schema: Value,
    semantic: Semantic,
    handler: Value,
    namespace: Option<String>,
    #[serde(default)]
    durable: bool,
    #[serde(default)]
    requires_approval: bool,
}

impl Listed {
    /// Whether its output is an MCP result already.
    fn is_an_mcp_tool(&self) -> bool {
        self.namespace.as_deref() == Some(agtp_mcp::KIND) && self.method == "EXECUTE"
    }

    /// Whether a call is detached and then followed. A recipe is followed only for a client that wants
    /// progress, since a detached one is not held to its request's time.
    pub(super) fn is_followed(&self, wants_progress: bool) -> bool {
        self.durable
            || self.requires_approval
            || (wants_progress && self.handler["type"] == "composition")
    }

    pub(crate) fn to_mcp(&self) -> Value {
        let Semantic { impact, is_idempotent, .. } = self.semantic;
        let mut tool = json!({
            "name": self.name,
            "description": self.description,
            "inputSchema": self.input_schema,
            "annotations": {
                "title": format!("{} {}", self.method, self.path),
                "readOnlyHint": impact == Impact::Informational,
                "destructiveHint": impact == Impact::Irreversible,
                "idempotentHint": is_idempotent,
                "openWorldHint": self.handler["type"] != "registered_function",
            },
        });
        // A run may answer that it waits, in place of its output.
        if self.output_schema["type"] == "object"
            && !self.is_an_mcp_tool()
            && !self.is_followed(true)
        {
            tool["outputSchema"] = self.output_schema.clone();
        }
        tool
    }

    /// The Audit-ID is in the text too, since few clients show `_meta`.
    pub(crate) fn result_of(&self, response: &Response) -> Value {
        let mut body = crate::bridges::read_reply(&response.body);
        let has_succeeded = is_success(response.status);
        let [audit_id, record] = [header::AUDIT_ID, header::ATTRIBUTION_RECORD]
            .map(|name| response.headers.get(name).unwrap_or_default());
        let (mut content, structured) =
            match body.get_mut("content").filter(|_| self.is_an_mcp_tool()).map(Value::take) {
                Some(Value::Array(content)) => (content, body["structuredContent"].take()),
                _ => (vec![text(String::from_utf8_lossy(&response.body))], body),
            };
        content.push(text(format!("Audit-ID: {audit_id}")));
        let meta = json!({"agtp/status": response.status, "agtp/audit-id": audit_id, "agtp/attribution-record": record});
        let mut result = json!({"content": content, "isError": !has_succeeded, "_meta": meta});
        if has_succeeded && structured.is_object() {
            result["structuredContent"] = structured;
        }
        result
    }
}

pub(crate) fn text(text: impl ToString) -> Value {
    json!({"type": "text", "text": text.to_string()})
}
