//! Checks OAuth bearer tokens. Only the principal that a token names goes any further.

use std::time::Duration;

use agtp_agent::hosting::Clock;
use agtp_model::{Catalog, Failure, Timestamp};
use jsonwebtoken::{Algorithm, AlgorithmFamily, Header, Validation, errors::ErrorKind};
use serde_json::Value;

use super::jwks::Jwks;
use crate::files::{
    Config, Deployment, Findings, Limit, PRINCIPAL_BYTES_MAX, SourceFile, bearer_token,
};

const LEEWAY_SECONDS: u16 = 30;
const REFRESH_DEFAULT: Duration = Duration::from_secs(300);

pub struct Oauth {
    pub required_on: Vec<String>,
    /// Its algorithms are all that are allowed.
    rules: Validation,
    leeway_seconds: u16,
    claim: String,
    keys: Jwks,
}

impl Oauth {
    pub(crate) fn load(
        deployment: &Deployment,
        source: &SourceFile,
        config: &Config,
        catalog: &Catalog,
        findings: &mut Findings,
    ) -> Option<Self> {
        let section = &config.policies.oauth;
        if !section.is_on() {
            return None;
        }
        let mut refuse =
            |key, fault: &str| findings.faults.push(source.fault(&["oauth", key], fault));
        let required_on: Vec<_> =
            section.required_on_methods.iter().map(|verb| verb.trim().to_uppercase()).collect();
        for verb in required_on.iter().filter(|verb| !catalog.contains(verb)) {
            let remedy = catalog.suggest(verb).unwrap_or("one of its verbs");
            refuse(
                "required_on_methods",
                &format!("{} is not in the method catalog; use {remedy}", agtp_model::quote(verb)),
            );
        }
        let algorithms = section.algorithms.clone().unwrap_or(vec![
            Algorithm::RS256,
            Algorithm::ES256,
            Algorithm::EdDSA,
        ]);
        if algorithms.is_empty()
            || algorithms.iter().any(|each| AlgorithmFamily::Hmac.algorithms().contains(each))
        {
            refuse(
                "algorithms",
                "a JWKS is public, so it cannot check HS tokens; list algorithms such as RS256",
            );
        }
        let (Some(issuer), Some(audience), Some(jwks)) =
            (&section.issuer, &section.audience, &section.jwks)
        else {
            refuse(
                "oauth",
                "[policies.oauth] needs issuer, audience and jwks; give all three, or enabled = false",
            );
            return None;
        };
        let mut rules = Validation::default();
        rules.set_issuer(&[issuer]);
        rules.set_audience(&[audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        rules.algorithms = algorithms;
        // The library would take the time from the system, so `is_current` checks it instead.
        rules.validate_exp = false;
        let refresh = section.jwks_refresh_seconds.map_or(REFRESH_DEFAULT, Limit::duration);
        let keys = findings.keep(Jwks::open(deployment, source, config, jwks.trim(), refresh))?;
        Some(Self {
            required_on,
            rules,
            leeway_seconds: section.leeway_seconds.unwrap_or(LEEWAY_SECONDS),
            claim: section.principal_id_claim.clone().unwrap_or("sub".to_owned()),
            keys,
        })
    }

    /// Whom an `Authorization` value is for. No refusal quotes any of it.
    pub async fn principal(&self, authorization: &str, clock: &Clock) -> Result<String, Failure> {
        let invalid = |cause: &str| {
            Failure::new(
                401,
                "oauth-invalid",
                format!("the bearer token is refused: {cause}; get a new one"),
            )
        };
        let token = bearer_token(authorization);
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| invalid("it is not a signed JWT"))?;
        if !self.rules.algorithms.contains(&header.alg) || header.crit.is_some() {
            return Err(invalid("its algorithm or a critical header is not allowed"));
        }
        let mut rules = self.rules.clone();
        rules.algorithms = vec![header.alg];
        let mut cause = "none of its issuer's keys has signed it";
        for key in self.keys.for_token(&header, clock).await? {
            cause = match jsonwebtoken::decode::<Value>(token, &key, &rules)
                .map_err(|error| error.into_kind())
            {
                Ok(token) if !self.is_current(&token.claims, clock.now()) => {
                    "it has expired, or does not hold yet"
                }
                Ok(token) if !is_an_access_token(&header, &token.claims) => {
                    "it is an ID, logout or refresh token, and only an access token counts"
                }
                Ok(token) => match token.claims[&self.claim].as_str() {
                    Some(principal) if (1..=PRINCIPAL_BYTES_MAX).contains(&principal.len()) => {
                        return Ok(principal.to_owned());
                    }
                    _ => "it names no principal",
                },
                Err(ErrorKind::InvalidIssuer) => "it is from another issuer",
                Err(ErrorKind::InvalidAudience) => "it is for another audience",
                Err(ErrorKind::MissingRequiredClaim(_)) => "it lacks exp, iss or aud",
                Err(_) => cause,
            };
        }
        Err(invalid(cause))
    }

    /// Whether `now` lies between the token's `nbf` and `exp`, give or take the leeway.
    fn is_current(&self, claims: &Value, now: Timestamp) -> bool {
        let now = now.unix_seconds() as f64;
        let leeway = f64::from(self.leeway_seconds);
        let has_begun = |first: &Value| first.as_f64().is_some_and(|first| first <= now + leeway);
        claims["exp"].as_f64().is_some_and(|last| last >= now - leeway)
            && claims.get("nbf").is_none_or(has_begun)
    }

    /// Whether a request with this verb needs a principal.
    pub fn is_required_for(&self, verb: &str) -> bool {
        self.required_on.iter().any(|listed| listed == verb)
    }

    /// Who issues the tokens that it takes.
    pub fn issuer(&self) -> Option<&String> {
        self.rules.iss.as_ref()?.iter().next()
    }
}

/// An issuer signs its other tokens with the same keys, and often for the same audience. Few say what they
/// are (RFC 9068), so a token is also judged by the claims that only OpenID Connect's have.
fn is_an_access_token(header: &Header, claims: &Value) -> bool {
    let lower = |text: Option<&str>| text.map(str::to_ascii_lowercase);
    let media_type = lower(header.typ.as_deref());
    // Cognito writes token_use, and Keycloak typ.
    let stated_use = lower(claims["token_use"].as_str().or(claims["typ"].as_str()));
    let has = |names: &[&str]| names.iter().any(|name| !claims[name].is_null());
    if has(&["events", "at_hash", "c_hash"]) {
        return false;
    }
    match (
        media_type.as_deref().map(|name| name.trim_start_matches("application/")),
        stated_use.as_deref(),
    ) {
        (_, Some("id" | "logout" | "refresh" | "offline")) => false,
        (Some("at+jwt"), _) | (None | Some("jwt" | "jose"), Some("access" | "bearer")) => true,
        (None | Some("jwt" | "jose"), _) => {
            has(&["scope", "scp"]) || !has(&["nonce", "auth_time", "sid"])
        }
        _ => false,
    }
}
