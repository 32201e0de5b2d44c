//! `Request-Signature`: a caller's proof that it holds its agent's key.

use agtp_model::{AgentId, Digest, Invalid, PublicKey, Timestamp, base64url};
use serde::{Deserialize, Serialize};

use super::{Jws, Signer};
use crate::{HeaderValue, Request, header};

/// How far a signature's time may be from the host's, either way.
pub const SIGNATURE_WINDOW_SECONDS: i64 = 300;
const NONCE_BYTES_MIN: usize = 12;

/// In the order of RFC 8785, so that writing it out gives the canonical form.
#[derive(Serialize, Deserialize)]
pub(super) struct Claims {
    pub(super) aid: AgentId,
    #[serde(rename = "as")]
    scope: Option<String>,
    pub(super) bd: Option<Digest>,
    pub(super) dc: Option<Digest>,
    pub(super) iat: i64,
    pub(super) m: String,
    n: String,
    pub(super) p: String,
}

impl Claims {
    pub(super) fn nonce_hash(&self) -> Digest {
        Digest::of_parts(&[&self.aid.0, &self.nonce()])
    }

    fn nonce(&self) -> Vec<u8> {
        base64url::decode(self.n.trim_end_matches('=')).unwrap_or_default()
    }

    fn of(request: &Request, agent: AgentId, iat: i64, nonce: String) -> Self {
        Self {
            aid: agent,
            scope: request.headers.get(header::AUTHORITY_SCOPE).map(String::from),
            bd: (!request.body.is_empty()).then(|| Digest::of(&request.body)),
            dc: request
                .headers
                .get(header::DELEGATION_CHAIN)
                .filter(|chain| !chain.is_empty())
                .map(Digest::of),
            iat,
            m: request.method().to_owned(),
            n: nonce,
            p: request.target().to_owned(),
        }
    }
}

/// Signs a finished request as `agent`. The signer's `kid` must be that agent's id.
pub fn sign_request(request: &mut Request, agent: AgentId, signer: &Signer, now: Timestamp) {
    let nonce = base64url::encode(rand::random::<[u8; 16]>());
    let jws = signer.sign_json(&Claims::of(request, agent, now.unix_seconds(), nonce));
    request.headers.set(header::REQUEST_SIGNATURE, HeaderValue::escaped(jws));
}

/// A signature that holds, unless it has been seen before. Only its host can know that.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SignedRequest {
    /// When it was signed, in seconds since 1970.
    pub issued_at: i64,
    /// The hash of its agent and nonce.
    pub nonce: Digest,
}

/// Checks that `signature` is `agent`'s, recent, and over this very request.
pub fn verify_request(
    signature: &str,
    request: &Request,
    (agent, key): (AgentId, &PublicKey),
    now: Timestamp,
) -> Result<SignedRequest, Invalid> {
    let jws = Jws::parse(signature)?;
    let signed = jws.verify::<Claims>(key)?;
    let actual = Claims::of(request, agent, now.unix_seconds(), String::new());
    let checks = [
        (
            "its kid and aid must be the Agent-ID",
            signed.aid == agent && jws.key_id() == Some(&agent.to_string()),
        ),
        ("its m must be the method", signed.m == actual.m),
        ("its p must be the path with its query, which is input too", signed.p == actual.p),
        ("its as must be the Authority-Scope", signed.scope == actual.scope),
        ("its dc must be the hash of the Delegation-Chain", signed.dc == actual.dc),
        ("its bd must be the hash of the body", signed.bd == actual.bd),
        ("its n must be 96 bits or more in base64url", signed.nonce().len() >= NONCE_BYTES_MIN),
        (
            "its iat must be within 300 s of the host's clock",
            signed.iat.abs_diff(actual.iat) <= SIGNATURE_WINDOW_SECONDS.unsigned_abs(),
        ),
    ];
    match checks.iter().find(|(_, holds)| !holds) {
        Some((rule, _)) => Err(Invalid::new(rule)),
        None => Ok(SignedRequest { issued_at: signed.iat, nonce: signed.nonce_hash() }),
    }
}

#[cfg(test)]
mod tests {
    use agtp_model::{SecretKey, canonical};

    use super::*;

    #[test]
    fn a_signature_holds_for_its_own_request_and_time_only() {
        let key = SecretKey::generate();
        let agent = AgentId::of("caller");
        let build = |method, target, scope, body: &'static str| {
            let mut request = Request::new(method, target).unwrap();
            request.headers.append(header::AUTHORITY_SCOPE, scope).unwrap();
            request.body = body.into();
            request
        };
        let mut request = build("SET", "/a?b=1", "a:b", "{}");
        sign_request(
            &mut request,
            agent,
            &Signer::named(&key, &agent.to_string()),
            Timestamp::default(),
        );
        let signature = request.headers.get(header::REQUEST_SIGNATURE).unwrap();
        let jws = Jws::parse(signature).unwrap();
        assert_eq!(jws.payload, canonical::to_bytes(&jws.unverified_payload().unwrap()));

        let holds = |request: &Request, agent, seconds: i64| {
            let now = Timestamp::from_unix_micros(seconds * 1_000_000);
            verify_request(signature, request, (agent, &key.public_key()), now).is_ok()
        };
        assert!(holds(&request, agent, 300) && holds(&request, agent, -300));
        assert!(!holds(&request, agent, 301) && !holds(&request, agent, -301));
        assert!(!holds(&request, AgentId::of("other"), 0));
        let mut bare = build("SET", "/a", "a:b", "{}");
        sign_request(
            &mut bare,
            agent,
            &Signer::named(&key, &agent.to_string()),
            Timestamp::default(),
        );
        let of_bare = bare.headers.get(header::REQUEST_SIGNATURE).unwrap();
        assert!(
            verify_request(of_bare, &request, (agent, &key.public_key()), Timestamp::default())
                .is_err()
        );
        for changed in [
            build("FETCH", "/a?b=1", "a:b", "{}"),
            build("SET", "/a?b=2", "a:b", "{}"),
            build("SET", "/a?b=1", "a:*", "{}"),
            build("SET", "/a?b=1", "a:b", ""),
        ] {
            assert!(!holds(&changed, agent, 0), "{changed:?}");
        }
    }
}
