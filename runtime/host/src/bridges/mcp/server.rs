//! Answers an MCP client's requests.

use std::sync::Arc;

use agtp_core::{failures::invalid, files::HOST};
use agtp_model::{Failure, fill_path};
use agtp_wire::{header, is_success};
use quick_cache::sync::Cache;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, GetPromptRequestParams,
        GetPromptResponse, GetPromptResult, Implementation, ListPromptsResult, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, SubscriptionFilter,
    },
    service::{RequestContext, SubscriptionContext},
};
use serde_json::{Value, json};

use super::{
    changes::ListWatch,
    progress::{Progress, cancelled},
    prompts, runs,
    sender::{BridgedRequest, RequestSender},
    tool::{self, Listed, TOOLS_PER_PAGE},
};

const TOOLS_CACHED: usize = 4096;

/// Each tool's endpoint, by tool name. An entry gives no right to call the tool.
pub(crate) type KnownTools = Arc<Cache<String, Arc<Listed>>>;

pub(crate) fn known_tools() -> KnownTools {
    Arc::new(Cache::new(TOOLS_CACHED))
}

pub(crate) struct Tools<D> {
    pub(crate) sender: D,
    pub(crate) known: KnownTools,
}

impl<D: RequestSender> Tools<D> {
    async fn list(
        &self,
        target: String,
        cursor: Option<String>,
    ) -> Result<(Vec<Arc<Listed>>, Option<String>), Failure> {
        let headers = Vec::from_iter(cursor.map(|cursor| (header::CONTINUATION_TOKEN, cursor)));
        let request =
            BridgedRequest { headers, ..BridgedRequest::new("DISCOVER", target, Value::Null) };
        let response = self.sender.send(request).await?;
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

    async fn callable(
        &self,
        page: Option<PaginatedRequestParams>,
    ) -> Result<(Vec<Arc<Listed>>, Option<String>), ErrorData> {
        let target = format!("/tools?callable=true&limit={TOOLS_PER_PAGE}");
        self.list(target, page.and_then(|page| page.cursor)).await.map_err(error_of)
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
        let mut progress = Progress::new(context, tool.is_an_mcp_tool());
        let follows = tool.is_followed(progress.is_wanted());
        let headers = headers.chain(follows.then(|| (header::PREFER, "respond-async".to_owned())));
        let request = BridgedRequest {
            headers: headers.collect(),
            ..BridgedRequest::new(&tool.method, target, body)
        };
        // A hosted MCP server hears of a cancel when the stream of its call is dropped.
        let mut response = match !follows && (progress.is_wanted() || tool.is_an_mcp_tool()) {
            true => tokio::select! {
                response = progress.stream(&self.sender, request) => response?,
                () = cancelled(&self.sender, context) => return Err(call_cancelled()),
            },
            false => self.sender.send(request).await?,
        };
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
        let offered = ServerCapabilities::builder()
            .enable_prompts()
            .enable_tools()
            .enable_tool_list_changed();
        let mut config = ServerConfig::new(offered.build());
        config.server_info = Implementation::new("agtp-host", env!("CARGO_PKG_VERSION"));
        config
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let (listed, next) = self.callable(page).await?;
        let tools = listed.iter().filter(|tool| !tool.has_prompts());
        let tools = tools.filter_map(|tool| serde_json::from_value(tool.to_mcp()).ok());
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

    async fn list_prompts(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        let (listed, next) = self.callable(page).await?;
        let endpoints = listed.iter().filter(|endpoint| endpoint.has_prompts());
        let lists = futures_util::future::join_all(
            endpoints.map(|endpoint| prompts::list(&self.sender, endpoint)),
        )
        .await;
        let prompts =
            lists.into_iter().flatten().filter_map(|prompt| serde_json::from_value(prompt).ok());
        let mut result = ListPromptsResult::with_all_items(prompts.collect());
        result.next_cursor = next;
        Ok(result)
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default().into();
        let prompt =
            prompts::get(&self.sender, &request.name, arguments).await.map_err(error_of)?;
        let prompt: GetPromptResult = serde_json::from_value(prompt)
            .map_err(|cause| ErrorData::internal_error(cause.to_string(), None))?;
        Ok(prompt.into())
    }

    fn accepted_subscription_filter(
        &self,
        asked: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(asked.clone())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let mut watch = ListWatch::default();
        let tell_of_changes = async {
            while watch.changed(&self.sender).await.is_ok()
                && subscription.sink().notify_tool_list_changed().await.is_ok()
            {}
        };
        tokio::select! {
            () = tell_of_changes, if subscription.accepted().tools_list_changed == Some(true) => {}
            () = subscription.cancelled() => {}
        }
        Ok(())
    }
}

fn error_of(failure: Failure) -> ErrorData {
    match failure.status {
        400 | 404 | 422 => ErrorData::invalid_params(failure.to_string(), Some(json!(failure))),
        _ => ErrorData::internal_error(failure.to_string(), Some(json!(failure))),
    }
}

fn call_cancelled() -> Failure {
    let mut failure = Failure::new(409, "call-cancelled", "the client has cancelled this call");
    failure.side_effects = agtp_model::SideEffects::Unknown;
    failure
}
