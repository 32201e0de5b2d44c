//! An entry of `DISCOVER /tools` as an MCP tool, and a response as its result.

use agtp_model::{Impact, Semantic};
use agtp_wire::{Response, header, is_success};
use rmcp::model::ContentBlock;
use serde::Deserialize;
use serde_json::{Value, json};

use super::schema;

pub(super) const TOOLS_PER_PAGE: usize = 500;

#[derive(Deserialize)]
pub(crate) struct Listed {
    pub(crate) name: String,
    pub(crate) method: String,
    pub(crate) path: String,
    description: String,
    input_schema: Value,
    output_schema: Value,
    #[serde(default)]
    output_may_drift: bool,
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
    pub(super) fn is_an_mcp_tool(&self) -> bool {
        self.namespace.as_deref() == Some(agtp_mcp::KIND) && self.method == "EXECUTE"
    }

    /// Whether it stands for a hosted MCP server's prompts, and so is no tool.
    pub(super) fn has_prompts(&self) -> bool {
        self.namespace.as_deref() == Some(agtp_mcp::KIND)
            && self.method == "QUERY"
            && self.path.ends_with(agtp_mcp::PROMPTS_PATH)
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
            "inputSchema": schema::for_input(&self.input_schema),
            "annotations": {
                "title": format!("{} {}", self.method, self.path),
                "readOnlyHint": impact == Impact::Informational,
                "destructiveHint": impact == Impact::Irreversible,
                "idempotentHint": is_idempotent,
                "openWorldHint": self.handler["type"] != "registered_function",
            },
        });
        // A run may answer that it waits, in place of its output. A client would refuse an output that drifts.
        if self.output_schema["type"] == "object"
            && !self.output_may_drift
            && !self.is_an_mcp_tool()
            && !self.is_followed(true)
        {
            tool["outputSchema"] = schema::for_output(&self.output_schema);
        }
        tool
    }

    /// The Audit-ID is in the text too, since few clients show `_meta`.
    pub(crate) fn result_of(&self, response: &Response) -> Value {
        let mut body = crate::bridges::read_reply(&response.body);
        let has_succeeded = is_success(response.status);
        let [audit_id, record] = [header::AUDIT_ID, header::ATTRIBUTION_RECORD]
            .map(|name| response.headers.get(name).unwrap_or_default());
        let body_was_a_result = self.is_an_mcp_tool() && body["content"].is_array();
        let (mut content, structured) =
            match body.get_mut("content").filter(|_| self.is_an_mcp_tool()).map(Value::take) {
                Some(Value::Array(content)) => (
                    content.into_iter().map(known_block).collect(),
                    body["structuredContent"].take(),
                ),
                _ => (vec![text(String::from_utf8_lossy(&response.body))], body),
            };
        let notes = response.headers.iter().filter(|(name, _)| is_for_the_model(name));
        content.extend(notes.map(|(name, value)| text(format!("{name}: {value}"))));
        content.push(text(format!("Audit-ID: {audit_id}")));
        let meta = json!({"agtp/status": response.status, "agtp/audit-id": audit_id, "agtp/attribution-record": record});
        let mut result = json!({"content": content, "isError": !has_succeeded, "_meta": meta});
        if (has_succeeded || body_was_a_result) && structured.is_object() {
            result["structuredContent"] = structured;
        }
        result
    }
}

/// The way to an upstream's next page, and the warning of an output that drifts.
fn is_for_the_model(header: &str) -> bool {
    [header::LINK, header::OUTPUT_WARNING].iter().any(|name| name.eq_ignore_ascii_case(header))
        || header.to_ascii_lowercase().starts_with("upstream-")
}

/// A block of a kind that MCP does not have would make a client refuse the whole result.
fn known_block(block: Value) -> Value {
    if ContentBlock::deserialize(&block).is_ok() { block } else { text(block) }
}

pub(crate) fn text(text: impl ToString) -> Value {
    json!({"type": "text", "text": text.to_string()})
}
