//! The HTTP APIs and the other protocols that a host says it has.

use std::sync::Arc;

use agtp_core::{
    node::Node,
    request::{Method, MethodCall, NoInput, Reply},
    setup::{MethodSpec, Setup},
};
use agtp_model::Failure;
use agtp_wire::body::Document;
use serde_json::{Value, json};

use super::Discovery;
use crate::identity::A2A_TYPE;

/// DISCOVER: lists the host's HTTP APIs.
pub(crate) fn apis_method() -> Method<Arc<Discovery>> {
    let spec = MethodSpec::new("DISCOVER", &["/apis"], "Lists the host's HTTP APIs.");
    Method::new(MethodSpec { output_types: &["array"], ..spec }, Discovery::apis)
}

impl Discovery {
    async fn apis(self: &Arc<Self>, _: NoInput, call: MethodCall<'_>) -> Result<Reply, Failure> {
        Ok(Reply::document(
            &json!(api_list(&self.node, &call.setup)),
            Document::Plain,
            call.incoming.format,
        ))
    }
}

/// The manifest's `apis`: the operator's, and the gateway if it is on.
pub(crate) fn api_list(node: &Node, setup: &Setup) -> Vec<Value> {
    let own = setup.config.http_url(node.listeners().http.get().copied());
    let own = own.map(|url| json!({"path": url, "openapi": format!("{url}/openapi.json"), "description": "This host's HTTP gateway."}));
    setup.config.apis.iter().map(|api| json!(api)).chain(own).collect()
}

/// The manifest's `hosted_protocols`: the operator's, and those that some agent or listener speaks.
pub(crate) fn hosted_protocols(node: &Node, setup: &Setup) -> Vec<Value> {
    let config = &setup.config;
    let url = setup.config.http_url(node.listeners().http.get().copied());
    let is_taken = |media_type: &str| {
        setup.programs.all().any(|(_, kind)| {
            kind.public()
                .any(|binding| binding.contract.payload_type.as_deref() == Some(media_type))
        })
    };
    let carried = |protocol, method, is_on: bool| {
        is_on.then(|| json!({"protocol": protocol, "method": method, "path": "/agents/{agent}"}))
    };
    let served = |protocol, path, is_on: bool| {
        url.as_ref()
            .filter(|_| is_on)
            .map(|url| json!({"protocol": protocol, "endpoint": format!("{url}{path}")}))
    };
    let takes_tasks = cfg!(feature = "a2a") && is_taken(A2A_TYPE);
    let own = [
        #[cfg(feature = "mcp")]
        carried("mcp", "EXECUTE", setup.hosts_tool_servers()),
        served("mcp", "/mcp", config.http.serves_mcp()),
        carried("a2a", "DELEGATE", takes_tasks),
        served("a2a", "/agents/{agent}/a2a", takes_tasks && config.http.serves_a2a()),
        carried("acp", "EXECUTE", is_taken(ACP_TYPE)),
    ];
    config
        .hosted_protocols
        .iter()
        .map(|protocol| json!(protocol))
        .chain(own.into_iter().flatten())
        .collect()
}

const ACP_TYPE: &str = "application/vnd.acp+json";
