//! `[admin.sign_in]`: people sign in to the console by OpenID Connect, with an authorization code and PKCE.
//! The browser keeps the secret of its own attempt, so the host stores nothing between the two steps.

use std::{collections::BTreeMap, time::Duration};

use agtp_agent::hosting::Clock;
use agtp_model::{AgentName, Digest, Failure, base64url};
use agtp_upstream::Upstreams;
use base64::{Engine, engine::general_purpose::STANDARD};
use jsonwebtoken::{AlgorithmFamily, Validation};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::jwks::Jwks;
use crate::{
    error::Error,
    files::{Config, Deployment, SourceFile},
};

const ANSWER_TIME_MAX: Duration = Duration::from_secs(5);
const ANSWER_BYTES_MAX: usize = 1024 * 1024;
const KEYS_REFRESH: Duration = Duration::from_secs(300);
/// A token has this after a prefix, and may have 256.
const PERSON_BYTES_MAX: usize = 240;

pub struct SignIn {
    issuer: String,
    client_id: String,
    client_secret: Option<String>,
    claim: String,
    people: BTreeMap<String, AgentName>,
    http: Upstreams,
    provider: OnceCell<(Endpoints, Jwks)>,
}

/// From the issuer's discovery document.
#[derive(Deserialize)]
struct Endpoints {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
}

impl SignIn {
    pub(super) fn load(
        deployment: &Deployment,
        source: &SourceFile,
        config: &Config,
    ) -> Result<Option<Self>, Error> {
        let Some(section) = &config.admin.sign_in else { return Ok(None) };
        let fault = |key, cause: &str| {
            source.fault(&["sign_in", key], format!("[admin.sign_in] {key}: {cause}"))
        };
        if !section.issuer.starts_with("https://") {
            return Err(fault("issuer", "give an https URL, as the issuer's tokens have it"));
        } else if section.people.keys().any(|person| person.len() > PERSON_BYTES_MAX) {
            return Err(fault("people", "a name is over 240 bytes; use a shorter claim"));
        }
        let fill = |text| agtp_model::fill_variables(text, |name| std::env::var(name).ok());
        let secret = section.client_secret.as_deref().map(fill).transpose();
        Ok(Some(Self {
            issuer: section.issuer.clone(),
            client_id: section.client_id.clone(),
            client_secret: secret.map_err(|cause| fault("client_secret", &cause.to_string()))?,
            claim: section.claim.clone().unwrap_or("sub".to_owned()),
            people: section.people.clone(),
            http: Upstreams::new(deployment.https_client(config)?, ANSWER_BYTES_MAX),
            provider: OnceCell::new(),
        }))
    }

    /// The agent for which a person decides.
    pub fn agent_of(&self, person: &str) -> Option<&AgentName> {
        self.people.get(person)
    }

    /// Where the browser goes to sign in. `verifier` is the secret of this attempt.
    pub async fn url(
        &self,
        verifier: &str,
        state: &str,
        redirect_uri: &str,
        clock: &Clock,
    ) -> Result<String, Failure> {
        let endpoint = &self.provider(clock).await?.0.authorization_endpoint;
        let query = form(&[
            ("response_type", "code"),
            ("client_id", &self.client_id),
            ("redirect_uri", redirect_uri),
            ("scope", if self.claim == "sub" { "openid" } else { "openid email profile" }),
            ("state", state),
            ("nonce", &nonce_of(verifier)),
            ("code_challenge", &base64url::encode(Digest::of(verifier).0)),
            ("code_challenge_method", "S256"),
        ]);
        Ok(format!("{endpoint}{}{query}", if endpoint.contains('?') { '&' } else { '?' }))
    }

    /// Exchanges the code that the browser has brought back, and returns who has signed in.
    pub async fn person(
        &self,
        verifier: &str,
        code: &str,
        redirect_uri: &str,
        clock: &Clock,
    ) -> Result<String, Failure> {
        let (endpoints, keys) = self.provider(clock).await?;
        let body = form(&[
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("client_id", &self.client_id),
            ("code_verifier", verifier),
        ]);
        let encoded =
            |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        let basic = self.client_secret.as_ref().map(|secret| {
            format!(
                "Basic {}",
                STANDARD.encode(format!("{}:{}", encoded(&self.client_id), encoded(secret)))
            )
        });
        let mut headers = vec![("content-type", "application/x-www-form-urlencoded")];
        headers.extend(basic.as_deref().map(|basic| ("authorization", basic)));
        let posted = clock
            .timeout(ANSWER_TIME_MAX, self.http.post(&endpoints.token_endpoint, &headers, body));
        let (_, answer) =
            posted.await.unwrap_or(Err("no answer".to_owned())).map_err(unavailable)?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        let Some(token) = answer["id_token"].as_str() else {
            let error = answer["error"].as_str().unwrap_or("no ID token");
            return Err(refused(&format!("the issuer answered {error:.64}")));
        };
        let claims = self.verify(token, keys, clock).await?;
        if claims["nonce"] != nonce_of(verifier) {
            return Err(refused("the ID token is from another attempt"));
        } else if self.claim == "email" && claims["email_verified"] != true {
            return Err(refused("the issuer has not verified the address"));
        }
        let person = claims[&self.claim].as_str().unwrap_or_default();
        self.agent_of(person).map(|_| person.to_owned()).ok_or_else(|| {
            let explanation = format!("{person:.240?} may not sign in; the operator can add that to [admin.sign_in] people");
            Failure::new(403, "person-not-listed", explanation)
        })
    }

    async fn verify(&self, token: &str, keys: &Jwks, clock: &Clock) -> Result<Value, Failure> {
        let header = jsonwebtoken::decode_header(token).ok();
        let header = header.filter(|it| !AlgorithmFamily::Hmac.algorithms().contains(&it.alg));
        let header =
            header.ok_or_else(|| refused("the ID token is not signed with a public key"))?;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.issuer]);
        rules.set_audience(&[&self.client_id]);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        let keys = keys.for_token(&header, clock).await?;
        let verified =
            keys.iter().find_map(|key| jsonwebtoken::decode::<Value>(token, key, &rules).ok());
        verified.map(|token| token.claims).ok_or_else(|| refused("the ID token does not hold"))
    }

    async fn provider(&self, clock: &Clock) -> Result<&(Endpoints, Jwks), Failure> {
        let discover = async || {
            let url =
                format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
            let document = clock
                .timeout(ANSWER_TIME_MAX, self.http.fetch(&url))
                .await
                .ok_or("no answer")??;
            let found: Endpoints =
                serde_json::from_slice(&document).map_err(|cause| cause.to_string())?;
            let urls = [&found.authorization_endpoint, &found.token_endpoint, &found.jwks_uri];
            if found.issuer != self.issuer || !urls.iter().all(|url| url.starts_with("https://")) {
                return Err(
                    "its document names another issuer, or a URL that is not https".to_owned()
                );
            }
            let keys = Jwks::at_url(&found.jwks_uri, self.http.clone(), KEYS_REFRESH);
            Ok((found, keys))
        };
        self.provider.get_or_try_init(discover).await.map_err(unavailable)
    }
}

fn form(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

fn nonce_of(verifier: &str) -> String {
    Digest::of_parts(&[b"nonce", verifier.as_bytes()]).to_string()
}

fn refused(cause: &str) -> Failure {
    Failure::new(401, "sign-in-failed", format!("{cause}; sign in again"))
}

fn unavailable(cause: String) -> Failure {
    tracing::warn!(?cause, "the console's OpenID issuer could not be asked");
    let explanation = "the issuer could not be asked; try again, or see the host's log";
    Failure::new(503, "oauth-unavailable", explanation)
}
