//! `Authorization: Bearer`: whom a caller acts for. Of the token, only its principal goes on.

use std::time::Duration;

use agtp_model::{Catalog, Failure, Proof};
use agtp_wire::{Request, header};
use jsonwebtoken::{Algorithm, AlgorithmFamily, Header, Validation, errors::ErrorKind};
use serde::Deserialize;
use serde_json::Value;

use super::jwks::Jwks;
use crate::{
    Deployment, Findings,
    access_tokens::{PRINCIPAL_BYTES_MAX, bearer},
    deployment::{Config, Limit, Source},
    pipeline::{Exchange, Peer},
    setup::Setup,
};

const LEEWAY_SECONDS: u16 = 30;
const REFRESH_DEFAULT: Duration = Duration::from_secs(300);

/// `[policies.oauth]`.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OauthSection {
    /// By default, whether anything else is set.
    enabled: Option<bool>,
    required_on_methods: Vec<String>,
    validator: Option<Validator>,
    #[serde(alias = "expected_issuer")]
    issuer: Option<String>,
    #[serde(alias = "expected_audience")]
    audience: Option<String>,
    jwks: Option<String>,
    jwks_refresh_seconds: Option<Limit>,
    #[serde(alias = "allowed_algs")]
    algorithms: Option<Vec<Algorithm>>,
    leeway_seconds: Option<u16>,
    principal_id_claim: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Validator {
    Jwt,
}

impl OauthSection {
    pub(crate) fn is_on(&self) -> bool {
        self.enabled.unwrap_or(*self != Self::default())
    }
}

pub(crate) struct Oauth {
    pub(crate) required_on: Vec<String>,
    /// Its algorithms are all that are allowed.
    rules: Validation,
    claim: String,
    keys: Jwks,
}

impl Oauth {
    pub(crate) fn load(
        deployment: &Deployment,
        (source, config, catalog): (&Source, &Config, &Catalog),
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
        (rules.algorithms, rules.validate_nbf) = (algorithms, true);
        rules.leeway = section.leeway_seconds.unwrap_or(LEEWAY_SECONDS).into();
        let refresh = section.jwks_refresh_seconds.map_or(REFRESH_DEFAULT, Limit::duration);
        let keys = findings.keep(Jwks::open(deployment, (source, config), jwks.trim(), refresh))?;
        Some(Self {
            required_on,
            rules,
            claim: section.principal_id_claim.clone().unwrap_or("sub".to_owned()),
            keys,
        })
    }

    /// Whom an `Authorization` value is for. No refusal quotes any of it.
    pub(crate) async fn principal(&self, authorization: &str) -> Result<String, Failure> {
        let invalid = |cause: &str| {
            Failure::new(
                401,
                "oauth-invalid",
                format!("the bearer token is refused: {cause}; get a new one"),
            )
        };
        let token = bearer(authorization);
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| invalid("it is not a signed JWT"))?;
        if !self.rules.algorithms.contains(&header.alg) || header.crit.is_some() {
            return Err(invalid("its algorithm or a critical header is not allowed"));
        }
        let mut rules = self.rules.clone();
        rules.algorithms = vec![header.alg];
        let mut cause = "none of its issuer's keys has signed it";
        for key in self.keys.for_token(&header).await? {
            cause = match jsonwebtoken::decode::<Value>(token, &key, &rules)
                .map_err(|error| error.into_kind())
            {
                Ok(token) if !is_an_access_token(&header, &token.claims) => {
                    "it is an ID, logout or refresh token, and only an access token counts"
                }
                Ok(token) => match token.claims[&self.claim].as_str() {
                    Some(principal) if (1..=PRINCIPAL_BYTES_MAX).contains(&principal.len()) => {
                        return Ok(principal.to_owned());
                    }
                    _ => "it names no principal",
                },
                Err(ErrorKind::ExpiredSignature | ErrorKind::ImmatureSignature) => {
                    "it has expired, or does not hold yet"
                }
                Err(ErrorKind::InvalidIssuer) => "it is from another issuer",
                Err(ErrorKind::InvalidAudience) => "it is for another audience",
                Err(ErrorKind::MissingRequiredClaim(_)) => "it lacks exp, iss or aud",
                Err(_) => cause,
            };
        }
        Err(invalid(cause))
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

/// Takes the principal from the request's token, if it has one and the host checks them.
pub(crate) async fn check(
    setup: &Setup,
    peer: &Peer,
    request: &Request,
    exchange: &mut Exchange,
) -> Result<(), Failure> {
    let Some(oauth) = &setup.oauth else { return Ok(()) };
    if let Some(authorization) = request.headers.get(header::AUTHORIZATION) {
        let principal = Some(Box::pin(oauth.principal(authorization)).await?);
        exchange.ties.owner.iter_mut().for_each(|owner| owner.principal.clone_from(&principal));
        (exchange.record.principal_id, exchange.inherited.principal) =
            (principal.clone(), principal);
    }
    let verbs = [&exchange.record.method, &exchange.record.requested_method];
    verbs.into_iter().flatten().try_for_each(|verb| require(setup, verb, peer, exchange))
}

/// An agent that calls for itself from its own turn has no token, and nor has a registrar. Any
/// other way to a verb needs one, so that no recipe, task or EXECUTE leads round it.
pub(super) fn require(
    setup: &Setup,
    verb: &str,
    peer: &Peer,
    exchange: &Exchange,
) -> Result<(), Failure> {
    let is_listed = setup
        .oauth
        .as_ref()
        .is_some_and(|oauth| oauth.required_on.iter().any(|listed| listed == verb));
    let is_excused = || {
        exchange.is_undo()
            || exchange.registrar().is_some()
            || peer.hosted().is_some_and(|hosted| hosted.proof == Proof::Hosted)
    };
    if is_listed && exchange.inherited.principal.is_none() && !is_excused() {
        return Err(Failure::new(
            401,
            "oauth-required",
            format!("{verb} needs a principal here; send Authorization: Bearer with a token"),
        ));
    }
    Ok(())
}
