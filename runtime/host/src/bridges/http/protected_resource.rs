//! OAuth's metadata of a protected resource (RFC 9728), by which a client finds where to get a token.

use std::net::SocketAddr;

use agtp_core::setup::Setup;
use hyper::{
    Request,
    header::{AUTHORIZATION, HOST, HeaderValue},
    http::uri::Authority,
};
use serde_json::json;

use super::{Response, reply};

const PATH: &str = "/.well-known/oauth-protected-resource";

/// `None` unless the request asks for it, and the host takes OAuth's tokens.
pub(crate) fn metadata<B>(
    setup: &Setup,
    bound: SocketAddr,
    request: &Request<B>,
) -> Option<Response> {
    let resource = request
        .uri()
        .path()
        .strip_prefix(PATH)
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
    Some(reply::document(&json!({
        "resource": origin(setup, bound, request)? + resource,
        "authorization_servers": [setup.oauth.as_ref()?.issuer()],
        "bearer_methods_supported": ["header"],
    })))
}

/// The `WWW-Authenticate` for a 401 to this request, if the host takes OAuth's tokens.
pub(crate) fn challenge<B>(
    setup: &Setup,
    bound: SocketAddr,
    request: &Request<B>,
) -> Option<HeaderValue> {
    setup.oauth.as_ref()?;
    let path = request.uri().path();
    let resource = if matches!(path, "/mcp" | "/mcp/") { path } else { "" };
    let error = if request.headers().contains_key(AUTHORIZATION) {
        r#", error="invalid_token""#
    } else {
        ""
    };
    let origin = origin(setup, bound, request)?;
    format!(r#"Bearer resource_metadata="{origin}{PATH}{resource}"{error}"#).parse().ok()
}

/// As the client has written it, since the client must refuse metadata that names another.
fn origin<B>(setup: &Setup, bound: SocketAddr, request: &Request<B>) -> Option<String> {
    let host: Authority = request.headers().get(HOST)?.to_str().ok()?.parse().ok()?;
    let is_named = |listed: &String| {
        listed
            .parse::<Authority>()
            .is_ok_and(|listed| listed.host().eq_ignore_ascii_case(host.host()))
    };
    let is_secure = !bound.ip().is_loopback() || setup.config.http.hosts.iter().any(is_named);
    Some(format!("{}://{host}", if is_secure { "https" } else { "http" }))
}
