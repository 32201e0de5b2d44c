//! MCP's Streamable HTTP at `/mcp`. It keeps no sessions, so each request is let in on its own.

use std::sync::Arc;

use agtp_model::{Failure, json};
use agtp_wire::{HeaderValue, header};
use bytes::Bytes;
use http_body_util::Full;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::{Value, json};

use super::{Answer, visit::Visit};
use crate::{
    bridges::mcp::{Door, Errand, Listed, TOOLS_CACHED, Tools},
    pipeline::{
        Charge, FREE_BYTES,
        body::{self, Parsed},
    },
};

const REST_WEIGHT_MAX: usize = 1024 * 1024;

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

/// A visit as the MCP library's way to the pipeline.
struct Entrance {
    visit: Visit,
    /// Those of a large call. The library would buffer them many times over, so it never sees them.
    arguments: Mutex<Option<Value>>,
    /// For those, until they are text again.
    charge: Mutex<Charge>,
}

pub(super) async fn respond(visit: Visit) -> Answer {
    let (mut message, mut arguments, mut charge) = (visit.body.clone(), None, Charge::default());
    if message.len() > FREE_BYTES {
        match take_arguments(&visit).await {
            Ok((rest, taken, held)) => (message, arguments, charge) = (rest, taken, held),
            Err(failure) => return visit.visitor.refuse(failure).await,
        }
    }
    let request = hyper::Request::from_parts(visit.head.clone(), Full::new(message));
    // The listener has checked Host and Origin, and the size.
    let config =
        StreamableHttpServerConfig::default().disable_allowed_hosts().disable_allowed_origins();
    let config = config
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(usize::MAX);
    let known = Arc::clone(&visit.visitor.tools);
    let door = Arc::new(Entrance { visit, arguments: arguments.into(), charge: charge.into() });
    let tools = move || Ok(Tools { door: Arc::clone(&door), known: Arc::clone(&known) });
    let service =
        StreamableHttpService::new(tools, Arc::new(NeverSessionManager::default()), config);
    Some(service.handle(request).await)
}

/// A message without its arguments, those arguments, and the charge for them.
async fn take_arguments(visit: &Visit) -> Result<(Bytes, Option<Value>, Charge), Failure> {
    let Parsed { value, charge } = visit.parse_body().await?;
    let mut message = value.map_err(body::unreadable)?;
    let arguments = message.pointer_mut("/params/arguments").filter(|given| given.is_object());
    let arguments = arguments.map(|given| std::mem::replace(given, json!({})));
    if json::is_heavier_than(&message, REST_WEIGHT_MAX) {
        let explanation = "only a tool's arguments may be this large; send less beside them";
        return Err(Failure::new(400, "body-too-large", explanation));
    }
    Ok((message.to_string().into(), arguments, charge))
}

impl Door for Arc<Entrance> {
    fn arguments(&self) -> Option<Value> {
        self.arguments.lock().take()
    }

    async fn send(
        &self,
        Errand { method, target, body, headers }: Errand,
    ) -> Result<agtp_wire::Response, Failure> {
        let mut request = self.visit.request(&method, &target, &FORWARDED)?;
        headers
            .into_iter()
            .for_each(|(name, value)| request.headers.set(name, HeaderValue::escaped(value)));
        if !body.is_null() {
            let is_large = self.visit.body.len() > FREE_BYTES;
            request.body = body::lane(true).run_if(is_large, move || body.to_string().into()).await;
            // The pipeline charges for them anew.
            *self.charge.lock() = Charge::default();
        }
        let answered = self.visit.submit(request).next().await.map(|(response, _)| response);
        answered.ok_or_else(|| {
            Failure::new(
                503,
                "unanswered",
                "the host is past a limit, or is stopping; try again later",
            )
        })
    }
}
