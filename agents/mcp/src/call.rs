//! The handlers of a server's tools, resources and prompts.

use std::sync::Arc;

use agtp_agent::{
    Context,
    hosting::{Fault, warn_of_drift},
};
use agtp_model::{Failure, Reason, Schema};
use serde_json::{Value, json};

use crate::ToolServer;

pub(crate) const ERRORS: [&str; 5] = [
    "tool_error",
    Reason::UpstreamError.as_str(),
    Reason::UpstreamTimeout.as_str(),
    Reason::UpstreamConnectionError.as_str(),
    Reason::UpstreamMalformedResponse.as_str(),
];

pub(crate) struct Tool {
    pub(crate) server: Arc<ToolServer>,
    pub(crate) name: String,
    pub(crate) acts: bool,
    /// What its `structuredContent` should fit.
    pub(crate) structure: Option<Schema>,
}

impl Tool {
    pub(crate) async fn call(
        self: Arc<Self>,
        arguments: Value,
        cx: &Context,
    ) -> Result<Value, Fault> {
        let params = Value::from_iter([("name", json!(self.name)), ("arguments", arguments)]);
        let mut result = self.server.shared.request(("tools/call", params), self.acts, cx).await?;
        let [content, mut structured] =
            ["content", "structuredContent"].map(|name| take(&mut result, name));
        let content = match content {
            Value::Array(blocks) => blocks,
            Value::Null => Vec::new(),
            Value::String(text) => vec![json!({"type": "text", "text": text})],
            block => vec![block],
        };
        if result["isError"] == true {
            return Err(Fault::Refused(
                Failure::new(422, "tool_error", "the tool reports an error; see content")
                    .with("content", content)
                    .with("structuredContent", structured),
            ));
        }
        if let Some(schema) = &self.structure {
            structured = warn_of_drift(schema, structured, cx).await;
        }
        let mut output = Value::from_iter([("content", content)]);
        if !structured.is_null() {
            output["structuredContent"] = structured;
        }
        Ok(output)
    }
}

pub(crate) async fn resources(
    server: Arc<ToolServer>,
    input: Value,
    cx: &Context,
) -> Result<Value, Fault> {
    let (request, fields) = match input.get("uri").or(input.get("mcp_resource_uri")) {
        Some(uri) => (("resources/read", json!({"uri": uri})), &["contents"][..]),
        None => (
            ("resources/list", json!({"cursor": input["cursor"]})),
            &["resources", "nextCursor"][..],
        ),
    };
    Ok(only(fields, server.shared.request(request, false, cx).await?))
}

pub(crate) async fn prompts(
    server: Arc<ToolServer>,
    input: Value,
    cx: &Context,
) -> Result<Value, Fault> {
    let (request, fields) = match input.get("name") {
        Some(name) => (
            ("prompts/get", json!({"name": name, "arguments": input["arguments"]})),
            ["description", "messages"],
        ),
        None => (("prompts/list", json!({"cursor": input["cursor"]})), ["prompts", "nextCursor"]),
    };
    Ok(only(&fields, server.shared.request(request, false, cx).await?))
}

fn only(fields: &[&str], mut result: Value) -> Value {
    fields.iter().map(|name| (*name, take(&mut result, name))).collect()
}

fn take(result: &mut Value, field: &str) -> Value {
    result.get_mut(field).map(Value::take).unwrap_or_default()
}
