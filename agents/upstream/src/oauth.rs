//! Access tokens by OAuth's client credentials grant (RFC 6749, section 4.4).

use std::time::Duration;

use agtp_model::{Timestamp, encode_segment, json};
use http::{HeaderValue, Request, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::{Upstreams, causes::causes, secrets::basic_authorization};

const ANSWER_BYTES_MAX: usize = 64 * 1024;
/// For a token that names no lifetime. A 401 ends any token early.
const LIFETIME_DEFAULT_SECONDS: u64 = 3600;
const LIFETIME_MAX_SECONDS: u64 = 86_400;

/// The `oauth` table.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientCredentials {
    token_url: String,
    client_id: String,
    client_secret: String,
    #[serde(default)]
    scopes: Vec<String>,
    #[serde(default)]
    client_auth: ClientAuth,
}

/// Where the client's id and secret go.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ClientAuth {
    #[default]
    Basic,
    Post,
}

/// One client's token, which all of its endpoints share.
pub(crate) struct TokenSource {
    client: ClientCredentials,
    /// Held during a fetch, so that racing calls make one.
    token: Mutex<Option<Token>>,
}

struct Token {
    authorization: HeaderValue,
    renew_at: Timestamp,
}

impl ClientCredentials {
    pub(crate) fn filled(
        self,
        fill: impl Fn(&str) -> Result<String, String>,
    ) -> Result<Self, String> {
        if !self.token_url.starts_with("https://") || self.token_url.parse::<Uri>().is_err() {
            return Err("token_url is not an https:// address; correct it".to_owned());
        }
        Ok(Self {
            client_id: fill(&self.client_id)?,
            client_secret: fill(&self.client_secret)?,
            ..self
        })
    }

    fn request(&self) -> http::Result<Request<Full<bytes::Bytes>>> {
        let [id, secret] = [&self.client_id, &self.client_secret].map(|text| encode_segment(text));
        let mut form = "grant_type=client_credentials".to_owned();
        if !self.scopes.is_empty() {
            form += &format!("&scope={}", encode_segment(&self.scopes.join(" ")));
        }
        let request = Request::post(&self.token_url)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(header::ACCEPT, "application/json")
            .header(header::USER_AGENT, crate::USER_AGENT);
        match self.client_auth {
            ClientAuth::Basic => request
                .header(header::AUTHORIZATION, basic_authorization(&id, &secret))
                .body(form.into()),
            ClientAuth::Post => {
                request.body(format!("{form}&client_id={id}&client_secret={secret}").into())
            }
        }
    }
}

impl TokenSource {
    pub(crate) fn new(client: ClientCredentials) -> Self {
        Self { client, token: Mutex::default() }
    }

    /// The `Authorization` header. `refused` is one that the upstream has just answered with 401.
    pub(crate) async fn authorization(
        &self,
        upstreams: &Upstreams,
        now: Timestamp,
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue, String> {
        let mut held = self.token.lock().await;
        let token = match held.take() {
            Some(token) if now < token.renew_at && Some(&token.authorization) != refused => token,
            _ => self.fetch(upstreams, now).await?,
        };
        Ok(held.insert(token).authorization.clone())
    }

    /// An error has the status and OAuth's error code, and nothing else of the answer.
    async fn fetch(&self, upstreams: &Upstreams, now: Timestamp) -> Result<Token, String> {
        let request = self.client.request().map_err(|cause| cause.to_string())?;
        let response = upstreams.client.request(request).await.map_err(|cause| causes(&cause))?;
        let status = response.status();
        let body = Limited::new(response.into_body(), ANSWER_BYTES_MAX).collect().await;
        let body = body.map_err(|cause| cause.to_string())?.to_bytes();
        let answer = json::parse_mending(&body, json::DEPTH_DEFAULT).unwrap_or_default();
        let token = answer["access_token"].as_str().filter(|_| status.is_success()).ok_or_else(|| {
            let is_code = |code: &&str| code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
            let code = answer["error"].as_str().filter(is_code).unwrap_or("with no token");
            format!("token_url answered {status} {code:.60}; check the client's id, secret and scopes")
        })?;
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| "token_url gave a token that no header can hold")?;
        authorization.set_sensitive(true);
        let lifetime =
            crate::style::plain(&answer["expires_in"]).parse().unwrap_or(LIFETIME_DEFAULT_SECONDS);
        let usable = Duration::from_secs(lifetime.min(LIFETIME_MAX_SECONDS)).mul_f64(0.9);
        Ok(Token { authorization, renew_at: now.plus(usable) })
    }
}
