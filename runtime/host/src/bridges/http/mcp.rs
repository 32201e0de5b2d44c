//! MCP's Streamable HTTP at `/mcp`. It keeps no sessions, so each request is let in on its own.

use std::sync::Arc;

use agtp_model::Failure;
use agtp_wire::{HeaderValue, header};
use http_body_util::Full;
use quick_cache::sync::Cache;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};

use super::{Response, visit::Visit};
use crate::bridges::mcp::{Door, Errand, Listed, TOOLS_CACHED, Tools};

const FORWARDED: [&str; 5] = [
    header::AUTHORITY_SCOPE,
    header::BUDGET_LIMIT,
    header::TRACEPARENT,
    header::TTL,
    header::ZONE_ID,
];

pub(super) type Known = Arc<Cache<String, Arc<Listed>>>;

pub(super) fn known() -> Known {
    Arc::new(Cache::new(TOOLS_CACHED))
}

pub(super) async fn respond(visit: Visit) -> Response {
    let request = hyper::Request::from_parts(visit.head.clone(), Full::new(visit.body.clone()));
    // The listener has checked Host and Origin, and the size.
    let config =
        StreamableHttpServerConfig::default().disable_allowed_hosts().disable_allowed_origins();
    let config = config
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(usize::MAX);
    let visit = Arc::new(visit);
    let tools =
        move || Ok(Tools { door: Arc::clone(&visit), known: Arc::clone(&visit.visitor.tools) });
    StreamableHttpService::new(tools, Arc::new(NeverSessionManager::default()), config)
        .handle(request)
        .await
}

impl Door for Arc<Visit> {
    async fn send(
        &self,
        Errand { method, target, body, headers }: Errand,
    ) -> Result<agtp_wire::Response, Failure> {
        let mut request = self.request(&method, &target, &FORWARDED)?;
        headers
            .into_iter()
            .for_each(|(name, value)| request.headers.set(name, HeaderValue::escaped(value)));
        if !body.is_null() {
            request.body = body.to_string().into();
        }
        let answered = self.submit(request).next().await.map(|(response, _)| response);
        answered.ok_or_else(|| {
            Failure::new(
                503,
                "unanswered",
                "the host is past a limit, or is stopping; try again later",
            )
        })
    }
}
