//! A caller's `Request-Signature`, as a record keeps it.

use agtp_model::{Digest, Invalid, PublicKey, base64url};
use serde::{Deserialize, Serialize};

use super::{Jws, Record, SIGNATURE_WINDOW_SECONDS, request::Claims};

/// What shows that a caller, and not its host, made a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptSignature {
    /// The key that the host checked it with.
    pub key: PublicKey,
    /// The header's value. If the request had a query, that is cut out of the payload.
    jws: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lacks_query: bool,
}

/// What a caller is shown to have signed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SignedCall {
    /// The hash of its agent, nonce and time. A host takes no two requests with the same.
    pub id: Digest,
    /// The hash of its body, if it had one.
    pub body: Option<Digest>,
}

impl KeptSignature {
    /// Keeps a signature that has been verified. A query is input, which no record holds.
    pub fn new(jws: &str, key: PublicKey, query: Option<&str>) -> Self {
        let Some(query) = query else {
            return Self { key, jws: jws.to_owned(), lacks_query: false };
        };
        let cut = |payload: String| match payload.split_once(&format!("?{}", in_json(query))) {
            Some((before, after)) => format!("{before}?{after}"),
            None => String::new(),
        };
        Self { key, jws: edit_payload(jws, cut).unwrap_or_default(), lacks_query: true }
    }

    /// Checks that the record's caller signed the request that the record describes. `None` if that
    /// takes the request's query, and none is given.
    pub fn verify(
        &self,
        record: &Record,
        query: Option<&str>,
    ) -> Result<Option<SignedCall>, Invalid> {
        let (method, path) = record.as_requested();
        let (jws, target) = match query.filter(|_| self.lacks_query) {
            None if self.lacks_query => return Ok(None),
            None => (self.jws.clone(), path.to_owned()),
            // Its caller escaped the query in a way of its own, so the whole payload was left out.
            Some(_) if self.jws.contains("..") => return Ok(None),
            Some(query) => {
                let put_back =
                    |payload: String| payload.replacen('?', &format!("?{}", in_json(query)), 1);
                (edit_payload(&self.jws, put_back).unwrap_or_default(), format!("{path}?{query}"))
            }
        };
        let signed = Jws::parse(&jws)?.verify::<Claims>(&self.key)?;
        let hash_with_no_body = || Digest::of(format!("{method} {target}\n"));
        let checks = [
            ("caller", Some(signed.aid) == record.caller_agent_id),
            ("method", signed.m == method),
            ("path", signed.p == target),
            ("delegation", signed.dc.is_none() || signed.dc == record.delegation_sequence_digest),
            ("body", signed.bd.is_some() || record.request_hash == Some(hash_with_no_body())),
            ("time", signed.iat <= record.issued_at.unix_seconds() + CLOCK_SECONDS_MAX),
        ];
        match checks.iter().find(|(_, holds)| !holds) {
            Some((what, _)) => Err(Invalid::new(format!("it was made for another {what}"))),
            None => {
                let id = Digest::of_parts(&[&signed.nonce_hash().0, &signed.iat.to_be_bytes()]);
                Ok(Some(SignedCall { id, body: signed.bd }))
            }
        }
    }
}

/// A caller's clock may be ahead, and the host's may be set back while it answers.
const CLOCK_SECONDS_MAX: i64 = SIGNATURE_WINDOW_SECONDS + 24 * 3600;

/// Text as it stands between the quotes of a JSON string.
fn in_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn edit_payload(jws: &str, edit: impl FnOnce(String) -> String) -> Option<String> {
    let (header, rest) = jws.split_once('.')?;
    let (payload, signature) = rest.split_once('.')?;
    let payload = edit(String::from_utf8(base64url::decode(payload)?).ok()?);
    Some(format!("{header}.{}.{signature}", base64url::encode(payload)))
}
