//! The Governance Token: a governance runtime's verdict on one request of one agent.

use std::time::Duration;

use agtp_model::{AgentId, Digest, Invalid, Timestamp, base64url};
use serde::{Deserialize, Serialize};

use super::Signer;
use crate::Request;

/// The claims of a Governance Token.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GovernanceToken {
    /// Its id, by which it is used once.
    pub jti: String,
    /// When it ends, in seconds since 1970.
    pub exp: i64,
    iat: i64,
    aud: String,
    verdict: String,
    agent_id: AgentId,
    action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Action {
    method: String,
    path: String,
    request_hash: Digest,
}

impl Action {
    fn of(request: &Request) -> Self {
        Self {
            method: request.method().to_owned(),
            path: request.path().to_owned(),
            request_hash: request.hash(),
        }
    }
}

impl GovernanceToken {
    /// The longest that one may last.
    pub const LIFETIME: Duration = Duration::from_secs(30);
    /// How far ahead of the host's an issuer's clock may be.
    const SKEW_SECONDS: i64 = 5;

    /// Signs that an agent may send this request to the host with this server id.
    pub fn allow(
        (server_id, agent_id): (&str, AgentId),
        request: &Request,
        signer: &Signer,
        now: Timestamp,
    ) -> String {
        signer.sign_json(&Self {
            jti: base64url::encode(rand::random::<[u8; 16]>()),
            exp: now.plus(Self::LIFETIME).unix_seconds(),
            iat: now.unix_seconds(),
            aud: server_id.to_owned(),
            verdict: "ALLOW".to_owned(),
            agent_id,
            action: Action::of(request),
        })
    }

    /// All but its signature, and whether it has been used.
    pub fn check(
        &self,
        (server_id, agent): (&str, AgentId),
        request: &Request,
        now: Timestamp,
    ) -> Result<(), Invalid> {
        let now = now.unix_seconds();
        let lifetime = self.exp.saturating_sub(self.iat);
        let checks = [
            (self.verdict == "ALLOW", "its verdict is not ALLOW"),
            (self.aud == server_id, "its aud is not this host's server id"),
            (self.agent_id == agent, "it is for another agent"),
            (self.action == Action::of(request), "it is for another method, path or body"),
            (lifetime <= Self::LIFETIME.as_secs() as i64, "it lasts over 30 seconds"),
            (self.iat <= now + Self::SKEW_SECONDS, "it is dated ahead"),
            (now < self.exp, "it has expired"),
        ];
        checks
            .iter()
            .find(|(holds, _)| !holds)
            .map_or(Ok(()), |(_, fault)| Err(Invalid::new(fault)))
    }
}
