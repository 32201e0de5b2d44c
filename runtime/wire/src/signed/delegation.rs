//! `Delegation-Chain`: signed tokens that hand ever less authority from one agent to the next.

use std::{fmt, str::FromStr, time::Duration};

use agtp_model::{AgentId, Digest, Failure, Invalid, PublicKey, ScopeSet, SecretKey, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Jws, SIGNATURE_WINDOW_SECONDS, Signer};

const ORIGIN: &str = "origin";

/// In the order of RFC 8785, so that writing it out gives the canonical form.
#[derive(Serialize, Deserialize)]
struct Claims {
    authority: Option<String>,
    delegate: AgentId,
    depth: usize,
    exp: i64,
    iat: i64,
    parent: String,
    parent_tok: Option<Digest>,
    scope: ScopeSet,
}

/// Hops from the originator to the last delegate, well formed and not yet believed. As text it is
/// the header's value.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Delegation {
    /// Never empty.
    hops: Vec<(AgentId, String)>,
}

/// What a verifier knows of a member of a chain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Member {
    /// It is in service, with this key, if it has one, and this grant.
    Active(Option<PublicKey>, ScopeSet),
    /// It is suspended or retired.
    Inactive,
    /// No host that the verifier trusts has it.
    Unknown,
    /// Its host could not be asked.
    Unavailable,
}

/// What a chain that holds gives its last delegate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delegated {
    /// The last hop's scope.
    pub scope: ScopeSet,
    /// When the first of its tokens expires.
    pub expires_at: Timestamp,
}

impl Delegation {
    /// The most hops in a chain.
    pub const HOPS_MAX: usize = 8;
    /// The longest that a token may last.
    pub const LIFETIME_MAX: Duration = Duration::from_secs(24 * 3600);

    /// Hop 0, in which an agent states the part of its own grant that it may pass on.
    pub fn originate(
        agent: AgentId,
        key: &SecretKey,
        scope: ScopeSet,
        (now, lifetime): (Timestamp, Duration),
    ) -> Self {
        let iat = now.unix_seconds();
        let exp = now.plus(lifetime).unix_seconds();
        let claims = Claims {
            authority: None,
            delegate: agent,
            depth: 0,
            exp,
            iat,
            parent: ORIGIN.to_owned(),
            parent_tok: None,
            scope,
        };
        Self { hops: vec![(agent, Signer::named(key, &agent.to_string()).sign_json(&claims))] }
    }

    /// The chain with one more hop, signed with the last delegate's key. Nothing is checked here.
    #[must_use]
    pub fn extend(
        &self,
        key: &SecretKey,
        (delegate, scope): (AgentId, ScopeSet),
        (now, lifetime): (Timestamp, Duration),
    ) -> Self {
        let parent = self.delegate().to_string();
        // A parent whose clock is ahead must not make its child look older.
        let stated = Jws::parse(self.token()).and_then(|jws| jws.unverified_payload());
        let iat = now
            .unix_seconds()
            .max(stated.ok().and_then(|claims| claims["iat"].as_i64()).unwrap_or(0));
        let signer = Signer::named(key, &parent);
        let exp = now.plus(lifetime).unix_seconds();
        let parent_tok = Some(Digest::of(self.token()));
        let claims = Claims {
            authority: None,
            delegate,
            depth: self.hops.len(),
            exp,
            iat,
            parent,
            parent_tok,
            scope,
        };
        self.with_hop(delegate, &signer.sign_json(&claims))
    }

    /// The chain with one more hop, whose token someone else has made.
    #[must_use]
    pub fn with_hop(&self, delegate: AgentId, token: &str) -> Self {
        Self { hops: [&self.hops[..], &[(delegate, token.to_owned())]].concat() }
    }

    /// The chain without its last hop, unless that is its only one.
    pub fn parent(&self) -> Option<Self> {
        (self.hops.len() > 1).then(|| Self { hops: self.hops[..self.hops.len() - 1].to_vec() })
    }

    /// Its agents, the originator first.
    pub fn members(&self) -> impl Iterator<Item = AgentId> {
        self.hops.iter().map(|(agent, _)| *agent)
    }

    /// The agent whose grant it draws on.
    pub fn originator(&self) -> AgentId {
        self.hops[0].0
    }

    /// The agent that it empowers.
    pub fn delegate(&self) -> AgentId {
        self.hops[self.hops.len() - 1].0
    }

    /// The last hop's token.
    pub fn token(&self) -> &str {
        &self.hops[self.hops.len() - 1].1
    }

    /// The scope that the last hop states, for a reader that has other grounds to believe it.
    pub fn unverified_scope(&self) -> Option<ScopeSet> {
        ScopeSet::deserialize(&Jws::parse(self.token()).ok()?.unverified_payload().ok()?["scope"])
            .ok()
    }

    /// Checks every hop, first to last. The failure is a 551 that names the first bad one.
    pub fn verify(
        &self,
        now: Timestamp,
        mut look_up: impl FnMut(AgentId) -> Member,
    ) -> Result<Delegated, Failure> {
        let mut parent: Option<(Option<PublicKey>, Claims)> = None;
        let mut expires = i64::MAX;
        for (depth, (agent, _)) in self.hops.iter().enumerate() {
            let (key, grant) = match look_up(*agent) {
                Member::Active(key, grant) => (key, grant),
                Member::Inactive => {
                    return Err(Self::broken(
                        depth,
                        "member-inactive",
                        "its agent is out of service",
                    ));
                }
                Member::Unknown => {
                    return Err(Self::broken(
                        depth,
                        "link-unverifiable",
                        "this host does not know its agent",
                    ));
                }
                Member::Unavailable => {
                    let failure = Self::broken(
                        depth,
                        "input-unavailable",
                        "its agent's host could not be asked",
                    );
                    return Err(failure
                        .with("evaluation", "incomplete")
                        .with("missing_input", agent)
                        .retry_after(5));
                }
            };
            let signer = parent.as_ref().map_or(key, |(key, _)| *key);
            let claims = self
                .link(depth, signer)
                .map_err(|cause| Self::broken(depth, "link-unverifiable", cause))?;
            let before = parent.as_ref().map(|(_, claims)| claims);
            if let Some((reason, cause)) = self.fault(&claims, before, &grant, now.unix_seconds()) {
                return Err(Self::broken(depth, reason, cause));
            }
            expires = expires.min(claims.exp);
            parent = Some((key, claims));
        }
        let scope = parent.map(|(_, claims)| claims.scope).unwrap_or_default();
        Ok(Delegated { scope, expires_at: Timestamp::from_unix_seconds(expires) })
    }

    /// A 551 for the hop at `depth`.
    pub fn broken(depth: usize, reason: &'static str, cause: impl fmt::Display) -> Failure {
        Failure::new(
            551,
            reason,
            format!("hop {depth} of the delegation is refused: {cause}; get a new token"),
        )
        .with("failing_hop", depth)
        .with("evaluation", "refused")
    }

    /// A hop's claims, if its parent signed them for this very place in this very chain.
    fn link(&self, depth: usize, signer: Option<PublicKey>) -> Result<Claims, Invalid> {
        let (agent, token) = &self.hops[depth];
        let before = depth.checked_sub(1).map(|depth| &self.hops[depth]);
        let signer_id = before.map_or(agent, |(parent, _)| parent).to_string();
        let jws = Jws::parse(token)?;
        let claims = jws
            .verify::<Claims>(&signer.ok_or_else(|| Invalid::new("its signer has no key"))?)?
            .into_payload();
        let fits = jws.key_id() == Some(&signer_id)
            && claims.parent == if before.is_some() { &signer_id } else { ORIGIN }
            && (claims.delegate, claims.depth) == (*agent, depth)
            && claims.parent_tok == before.map(|(_, token)| Digest::of(token));
        fits.then_some(claims)
            .ok_or_else(|| Invalid::new("its token was made for another agent, place or chain"))
    }

    fn fault(
        &self,
        claims: &Claims,
        parent: Option<&Claims>,
        grant: &ScopeSet,
        now: i64,
    ) -> Option<(&'static str, &'static str)> {
        let Claims { delegate, depth, exp, iat, scope, .. } = claims;
        let narrows = parent.map_or_else(
            || grant.lacks(scope).is_none(),
            |parent| scope.is_strict_subset_of(&parent.scope),
        );
        let checks = [
            (
                narrows,
                "scope-exceeds-parent",
                "its scope must be within the originator's grant, and less than its parent's",
            ),
            (now < *exp, "chain-expired", "it has expired"),
            (
                exp.abs_diff(*iat) <= Self::LIFETIME_MAX.as_secs(),
                "chain-expired",
                "it lasts over 24 hours",
            ),
            (*iat <= now + SIGNATURE_WINDOW_SECONDS, "chain-expired", "it is dated in the future"),
            (
                parent.is_none_or(|parent| parent.iat <= *iat),
                "chain-expired",
                "it is older than its parent",
            ),
            (*depth < Self::HOPS_MAX, "depth-exceeded", "a chain has 8 hops at most"),
            (
                !self.members().take(*depth).any(|member| member == *delegate),
                "cycle-detected",
                "its agent is in the chain already",
            ),
        ];
        checks.into_iter().find(|(holds, ..)| !holds).map(|(_, reason, cause)| (reason, cause))
    }
}

impl FromStr for Delegation {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let hop = |(depth, hop): (usize, &str)| {
            let parts = hop
                .trim()
                .split_once(';')
                .filter(|(_, token)| token.bytes().all(|byte| byte.is_ascii_graphic()));
            let parsed =
                parts.and_then(|(agent, token)| Some((agent.parse().ok()?, token.to_owned())));
            parsed
                .ok_or_else(|| Self::broken(depth, "link-unverifiable", "it is not AGENT-ID;TOKEN"))
        };
        // One hop more than is allowed is enough to be refused for it.
        Ok(Self {
            hops: text
                .split(',')
                .take(Self::HOPS_MAX + 1)
                .enumerate()
                .map(hop)
                .collect::<Result<_, _>>()?,
        })
    }
}

impl TryFrom<String> for Delegation {
    type Error = Failure;

    fn try_from(text: String) -> Result<Self, Failure> {
        text.parse()
    }
}

impl From<Delegation> for String {
    fn from(chain: Delegation) -> Self {
        chain.to_string()
    }
}

impl fmt::Display for Delegation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hops: Vec<_> =
            self.hops.iter().map(|(agent, token)| format!("{agent};{token}")).collect();
        f.write_str(&hops.join(","))
    }
}

/// Leaves out the tokens, which are credentials.
impl fmt::Debug for Delegation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.members()).finish()
    }
}
