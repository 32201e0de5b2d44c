//! Who is calling, how we know, and what they may do.

use serde::{Deserialize, Serialize};

use crate::{AgentId, Failure, ScopeSet};

/// How a caller showed who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Proof {
    /// It named nobody.
    Anonymous,
    /// It named an agent, and proved nothing.
    PossessionUnproven,
    /// It signed the request with the agent's key.
    Signature,
    /// Its TLS certificate has the key.
    Certificate,
    /// It is an agent of this host, calling from one of its own turns.
    Hosted,
    /// It signed the token of a DELEGATE that its own host, or its delegator, passed on.
    Delegation,
    /// It is an agent of a peer, and that host has made the call for it.
    HomeHost,
    /// It is the agent of this host's HTTP gateway, which has let a client in.
    Gateway,
    /// A person has decided for it in the console, by their own sign-in or with a link that its key asked for.
    Console,
}

impl Proof {
    /// Whether the caller showed that it holds the key.
    pub fn is_proven(self) -> bool {
        !matches!(self, Self::Anonymous | Self::PossessionUnproven)
    }
}

/// An admitted caller and the scope of one request. It is never widened.
#[derive(Clone, Debug)]
pub struct Authority {
    agent: AgentId,
    proof: Proof,
    grant: ScopeSet,
    claim: Option<ScopeSet>,
    principal: Option<std::sync::Arc<str>>,
}

impl Authority {
    /// Refuses a claim that goes beyond the grant.
    pub fn new(
        agent: AgentId,
        proof: Proof,
        grant: ScopeSet,
        claim: Option<ScopeSet>,
    ) -> Result<Self, Failure> {
        if let Some(excess) = claim.as_ref().and_then(|claim| grant.lacks(claim)) {
            let explanation = "Authority-Scope claims more than the caller's Genesis, or its delegation, grants; claim less";
            return Err(Failure::new(455, "scope-claim-invalid", explanation)
                .with("invalid_scopes", excess));
        }
        Ok(Self { agent, proof, grant, claim, principal: None })
    }

    /// The same caller, for the principal that its token has proven.
    #[doc(hidden)]
    #[must_use]
    pub fn for_principal(self, principal: Option<&str>) -> Self {
        Self { principal: principal.map(Into::into), ..self }
    }

    /// Whom it acts for, if an OAuth token has proven that.
    pub fn principal(&self) -> Option<&str> {
        self.principal.as_deref()
    }

    /// The same caller, with only what is also within `limit`.
    #[must_use]
    pub fn within(&self, limit: &ScopeSet) -> Self {
        let claim = self.claim.as_ref().map(|claim| claim.within(limit));
        Self { grant: self.grant.within(limit), claim, principal: self.principal.clone(), ..*self }
    }

    /// The calling agent.
    pub fn id(&self) -> AgentId {
        self.agent
    }

    /// How it was proven.
    pub fn proof(&self) -> Proof {
        self.proof
    }

    /// What it claimed, or its whole grant if it claimed nothing.
    pub fn scope(&self) -> &ScopeSet {
        self.claim.as_ref().unwrap_or(&self.grant)
    }

    /// The most that it could have claimed.
    pub fn grant(&self) -> &ScopeSet {
        &self.grant
    }

    /// Whether it is proven and acts with `inspect:all`.
    pub fn is_operator(&self) -> bool {
        self.proof.is_proven() && self.scope().holds_inspect_all()
    }

    /// 455 for what the caller can never have, and 262 for what it only has to claim.
    pub fn authorize(&self, needed: &ScopeSet, claim_required: bool) -> Result<(), Failure> {
        if let Some(missing) = self.grant.lacks(needed) {
            let explanation = format!(
                "this needs {missing}; call as an agent whose Genesis grants it, and in no delegation, session or tenant whose scope leaves it out. An agent of another host also needs it in [peers] scope or [trust] stranger_scope here"
            );
            return Err(
                Failure::new(455, "scope-exceeded", explanation).with("missing_scopes", missing)
            );
        }
        let (explanation, missing) = match self.scope().lacks(needed) {
            Some(missing) => (format!("this needs {missing}; add it to Authority-Scope"), missing),
            None if claim_required && self.claim.is_none() => (
                "this host wants the scope of each call claimed; send Authority-Scope, even if empty".into(),
                needed.clone(),
            ),
            None => return Ok(()),
        };
        Err(Failure::new(262, "scope-required", explanation).with("missing_scopes", missing))
    }
}
