//! Other protocols, each translated into requests for the one pipeline.

#[cfg(feature = "a2a")]
pub(crate) mod a2a;
#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
mod settings;

use serde_json::{Value, json};
pub(crate) use settings::HttpSection;

use crate::{host::Host, setup::Setup};

/// The manifest's `apis`: the operator's, and the gateway if it is on.
pub(crate) fn apis(host: &Host, setup: &Setup) -> Vec<Value> {
    let own = setup.config.http_url(host.http_address.get().copied());
    let own = own.map(|url| json!({"path": url, "openapi": format!("{url}/openapi.json"), "description": "This host's HTTP gateway."}));
    setup.config.apis.iter().map(|api| json!(api)).chain(own).collect()
}

/// The manifest's `hosted_protocols`: the operator's, and those that some agent or listener speaks.
pub(crate) fn hosted_protocols(host: &Host, setup: &Setup) -> Vec<Value> {
    let (config, url) = (&setup.config, setup.config.http_url(host.http_address.get().copied()));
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

/// The `payload_type` of the endpoint that takes an agent's A2A tasks.
pub(crate) const A2A_TYPE: &str = "application/vnd.a2a+json";
const ACP_TYPE: &str = "application/vnd.acp+json";

/// A reply's body, for a bridge that wraps it in a message of its own. Wrapping makes several copies,
/// so a body of very many parts is passed on as text.
#[cfg(any(feature = "mcp", all(feature = "a2a", feature = "http")))]
pub(crate) fn read_reply(body: &[u8]) -> serde_json::Value {
    const PARTS_WEIGHT_MAX: usize = 16 * 1024 * 1024;
    if agtp_model::json::weight_of_text(body) > body.len() + PARTS_WEIGHT_MAX {
        return String::from_utf8_lossy(body).into();
    }
    serde_json::from_slice(body).unwrap_or_default()
}
