//! Offers hosted agents' endpoints as MCP tools. Each list and each call is one AGTP request by the
//! client's agent.

mod runs;
mod stdio;
mod tool;

use std::sync::Arc;

use agtp_core::{failures::invalid, files::HOST};
use agtp_model::{Failure, fill_path};
use agtp_wire::{Response, header, is_success};
use quick_cache::sync::Cache;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use serde_json::{Value, json};

pub use self::stdio::serve_mcp_on_stdio;
pub(crate) use self::tool::Listed;

const TOOLS_PER_PAGE: usize = 500;
pub(crate) const TOOLS_CACHED: usize = 4096;

/// A request without its caller, which the [`RequestSender`] adds.
pub(crate) struct BridgedRequest {
    pub(crate) method: String,
    pub(crate) target: String,
    /// Null for none.
    pub(crate) body: Value,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// If present, the request asks for a stream, and each chunk goes here with its number.
    pub(crate) chunks: Option<tokio::sync::mpsc::Sender<(u64, Value)>>,
}

/// Sends requests to the host, always as the same caller.
pub(crate) trait RequestSender: Send + Sync + 'static {
    /// A call's arguments, if the sender has kept them out of its message.
    fn arguments(&self) -> Option<Value> {
        None
    }

    /// Whether the host is stopping. That ends a client's connection, and must not cancel its run.
    fn is_stopping(&self) -> bool {
        false
    }

    fn send(
        &self,
        request: BridgedRequest,
    ) -> impl Future<Output = Result<Response, Failure>> + Send;
}

pub(crate) struct Tools<D> {
    pub(crate) sender: D,
    /// A cache of each tool's endpoint, by tool name. An entry gives no right to call the tool.
    pub(crate) known: Arc<Cache<String, Arc<Listed>>>,
}

impl<D: RequestSender> Tools<D> {
    async fn list(
        &self,
        target: String,
        cursor: Option<String>,
    ) -> Result<(Vec<Arc<Listed>>, Option<String>), Failure> {
        let headers = Vec::from_iter(cursor.map(|cursor| (header::CONTINUATION_TOKEN, cursor)));
        let response = self
            .sender
            .send(BridgedRequest {
                method: "DISCOVER".to_owned(),
                target,
                body: Value::Null,
                headers,
                chunks: None,
            })
            .await?;
        if !is_success(response.status) {
            return Err(
                serde_json::from_slice(&response.body).unwrap_or_else(|_| Failure::internal())
            );
        }
        let listed: Vec<Arc<Listed>> =
            serde_json::from_slice(&response.body).map_err(|_| Failure::internal())?;
        listed.iter().for_each(|tool| self.known.insert(tool.name.clone(), Arc::clone(tool)));
        Ok((listed, response.headers.get(header::CONTINUATION_TOKEN).map(String::from)))
    }

    /// A tool that the agent may not call is found too, so that its refusal is the pipeline's own.
    async fn find(&self, name: &str) -> Result<Option<Arc<Listed>>, Failure> {
        if let Some(known) = self.known.get(name) {
            return Ok(Some(known));
        }
        let Some((agent, _)) = name.split_once("__") else { return Ok(None) };
        let target = match agent {
            HOST => format!("/tools?limit={TOOLS_PER_PAGE}"),
            agent => format!("/agents/{}/tools", agtp_model::encode_segment(agent)),
        };
        match self.list(target, None).await {
            Err(failure) if matches!(failure.status, 400 | 404 | 460) => Ok(None),
            listed => Ok(listed?.0.into_iter().find(|tool| tool.name == name)),
        }
    }

    async fn call(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<Option<Value>, Failure> {
        let meta = json!(context.meta);
        let Some(tool) = self.find(&request.name).await? else { return Ok(None) };
        let in_the_message = || Value::Object(request.arguments.unwrap_or_default());
        let mut body = self.sender.arguments().unwrap_or_else(in_the_message);
        let target = fill_path(&tool.path, &mut body).map_err(invalid)?;
        let passed_on = [
            (header::TRACEPARENT, "traceparent"),
            (header::IDEMPOTENCY_KEY, "agtp/idempotency-key"),
        ];
        let headers = passed_on
            .into_iter()
            .filter_map(|(name, key)| Some((name, meta[key].as_str()?.to_owned())));
        let follows = tool.is_followed(context.meta.get_progress_token().is_some());
        let headers = headers.chain(follows.then(|| (header::PREFER, "respond-async".to_owned())));
        let mut response = self
            .sender
            .send(BridgedRequest {
                method: tool.method.clone(),
                target,
                body,
                headers: headers.collect(),
                chunks: None,
            })
            .await?;
        if matches!(response.status, 404 | 405) {
            self.known.remove(&tool.name);
        }
        if follows && response.status == 202 {
            response = runs::RunCall::finish(&self.sender, context, response).await?;
        }
        Ok(Some(tool.result_of(&response)))
    }
}

impl<D: RequestSender> ServerHandler for Tools<D> {
    fn get_info(&self) -> ServerConfig {
        let mut config = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        config.server_info = Implementation::new("agtp-host", env!("CARGO_PKG_VERSION"));
        config
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let listed = self
            .list(
                format!("/tools?callable=true&limit={TOOLS_PER_PAGE}"),
                page.and_then(|page| page.cursor),
            )
            .await;
        let (listed, next) = listed.map_err(|failure| {
            ErrorData::internal_error(failure.to_string(), Some(json!(failure)))
        })?;
        let tools = listed.iter().filter_map(|tool| serde_json::from_value(tool.to_mcp()).ok());
        let mut result = ListToolsResult::with_all_items(tools.collect());
        result.next_cursor = next;
        Ok(result)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = match self.call(request, &context).await {
            Ok(result) => result.ok_or_else(|| {
                ErrorData::invalid_params("there is no such tool; list them again", None)
            })?,
            Err(failure) => json!({"isError": true, "content": [tool::text(json!(failure))]}),
        };
        let result: CallToolResult = serde_json::from_value(result)
            .map_err(|cause| ErrorData::internal_error(cause.to_string(), None))?;
        Ok(result.into())
    }
}
