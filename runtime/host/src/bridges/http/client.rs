//! Who an HTTP client is, by its bearer token.

use agtp_core::{
    files::{TokenKind, bearer_token, is_own_token},
    setup::Setup,
};
use agtp_model::Failure;
use agtp_wire::header;
use hyper::{Method, http::request::Parts};

use super::{HttpConnection, request::AGTP_METHOD};
use crate::pipeline::token_required;

pub(crate) enum Client {
    /// It has no token, and may discover what anyone may.
    Stranger,
    /// It acts as the gateway's agent.
    Admitted { principal: Option<String> },
}

impl Client {
    /// Checks the client's bearer token. No refusal quotes any part of the token.
    pub(crate) async fn identify(
        connection: &HttpConnection,
        setup: &Setup,
        head: &Parts,
    ) -> Result<Self, Failure> {
        let authorization =
            head.headers.get(header::AUTHORIZATION).map(|value| value.to_str().unwrap_or_default());
        let token = bearer_token(authorization.unwrap_or_default());
        let clock = connection.ingress.node.clock();
        let principal = match (authorization, &setup.oauth) {
            _ if is_own_token(token) => {
                connection
                    .ingress
                    .node
                    .deployment()
                    .check_token(TokenKind::Gateway, token, clock.now())
                    .ok_or_else(|| invalid(setup))?
                    .principal
            }
            (Some(authorization), Some(oauth)) => {
                Some(oauth.principal(authorization, clock).await?)
            }
            _ if !setup.config.http.needs_token(Some(connection.bound)) => None,
            (Some(_), None) => return Err(invalid(setup)),
            (None, _) if may_be_discovery(head) => return Ok(Self::Stranger),
            (None, _) => return Err(token_required(setup)),
        };
        Ok(Self::Admitted { principal })
    }
}

/// Whether a request with no token could be discovery. This only filters out requests that are sure
/// to be refused: the pipeline makes the real decision.
fn may_be_discovery(head: &Parts) -> bool {
    match head.headers.get(AGTP_METHOD) {
        Some(verb) => verb == "DISCOVER" || verb == "DESCRIBE" || verb == "INSPECT",
        None => {
            [Method::GET, Method::HEAD].contains(&head.method)
                && !matches!(head.uri.path(), "/mcp" | "/mcp/")
        }
    }
}

fn invalid(setup: &Setup) -> Failure {
    Failure::new(
        401,
        if setup.oauth.is_some() { "oauth-invalid" } else { "token-invalid" },
        "the bearer token is wrong, expired or revoked; get a new one, such as from `agtp-host token gateway --dir DIR`",
    )
}
