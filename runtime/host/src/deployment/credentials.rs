//! What lets a person or an agent in: a link to the console, and an Agent Certificate.

use std::{fs, net::SocketAddr, time::Duration};

use agtp_core::{
    directory::AgentSummary,
    error::Error,
    files::{Deployment, OPERATOR, TokenKind, reachable, web_url},
};
use agtp_features::hosting::console_principal;
use agtp_model::{Invalid, PublicKey, ScopeSet, Status};

/// A link that opens the running host's console, valid for `lifetime`. Its token is in the URL's
/// fragment, which a browser never sends to a server.
pub fn console_link(deployment: &Deployment, lifetime: Duration) -> Result<String, Error> {
    link_for(deployment, None, lifetime)
}

/// The same, with which its holder also decides the escalations that wait for `operator`.
pub fn deciding_link(deployment: &Deployment, lifetime: Duration) -> Result<String, Error> {
    let operator = OPERATOR.parse().map_err(|cause: Invalid| Error::Usage(cause.to_string()))?;
    let principal = console_principal(&deployment.agent(&operator)?.profile, true);
    link_for(deployment, principal, lifetime)
}

fn link_for(
    deployment: &Deployment,
    principal: Option<String>,
    lifetime: Duration,
) -> Result<String, Error> {
    let root = deployment.root().display();
    if deployment.address().is_none() {
        return Err(Error::Refused(format!(
            "no host is serving {root}; start one with `agtp-host serve {root}`"
        )));
    }
    let address = fs::read_to_string(deployment.admin_address_file())
        .ok()
        .and_then(|text| text.trim().parse::<SocketAddr>().ok());
    let address = address.ok_or_else(|| {
            Error::Refused("the console is off; set listen = \"127.0.0.1:4481\" under [admin] in agtp-server.toml, and restart".to_owned())
        })?;
    let token = deployment.issue_token(TokenKind::Console, principal, lifetime)?;
    let scheme = web_url(address).replace(&address.to_string(), "");
    Ok(format!("{scheme}{}/#token={token}", reachable(address)))
}

/// Issues an Agent Certificate as PEM, by default for the agent's own key and whole grant.
pub fn issue_certificate(
    deployment: &Deployment,
    agent: &AgentSummary,
    key: Option<PublicKey>,
    scope: Option<ScopeSet>,
    lifetime: Duration,
) -> Result<String, Error> {
    let name = &agent.name;
    if agent.status != Status::Active {
        return Err(Error::Refused(format!(
            "{name} is {}, and only an active agent gets a certificate",
            agent.status
        )));
    }
    deployment.sign_certificate(name, agent.trust.trust_tier, key, scope, lifetime)
}
