//! Compact JWS with EdDSA, and no other algorithm.

use std::{fmt, ops::Deref};

use agtp_model::{AuditId, Invalid, PublicKey, SecretKey, base64url, canonical, json};
use aws_lc_rs::signature::Ed25519KeyPair;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// Signs on the path of every request.
///
/// It uses aws-lc, which is twice as fast as ed25519-dalek and gives the same bytes.
pub struct Signer {
    pair: Ed25519KeyPair,
    public_key: PublicKey,
    /// The encoded protected header and its dot.
    prefix: String,
}

impl Signer {
    /// A signer whose `kid` is the key's own id.
    pub fn new(key: &SecretKey) -> Self {
        Self::named(key, &key.public_key().key_id())
    }

    /// A signer with another `kid`, such as an Agent-ID.
    pub fn named(key: &SecretKey, key_id: &str) -> Self {
        let header = canonical::to_bytes(&json!({"alg": "EdDSA", "kid": key_id, "typ": "JWT"}));
        Self {
            pair: Ed25519KeyPair::from_seed_unchecked(key.seed()).expect("any 32 bytes are a seed"),
            public_key: key.public_key(),
            prefix: base64url::encode(header) + ".",
        }
    }

    /// The key that checks its signatures.
    pub fn public_key(&self) -> PublicKey {
        self.public_key
    }

    /// A compact JWS over these bytes.
    pub fn sign(&self, payload: &[u8]) -> String {
        let mut jws = String::with_capacity(self.prefix.len() + payload.len() * 4 / 3 + 96);
        jws.push_str(&self.prefix);
        base64url::append(payload, &mut jws);
        let signature = self.sign_bare(jws.as_bytes());
        jws.push('.');
        base64url::append(signature, &mut jws);
        jws
    }

    pub(crate) fn sign_bare(&self, message: &[u8]) -> impl AsRef<[u8]> + use<> {
        self.pair.sign(message)
    }

    pub(super) fn sign_json(&self, payload: &impl Serialize) -> String {
        let mut json = Vec::with_capacity(2048);
        serde_json::to_writer(&mut json, payload).expect("our payloads have text keys");
        self.sign(&json)
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Signer({})", self.public_key)
    }
}

/// A JWS that is well formed, and not yet believed.
#[derive(Debug)]
pub struct Jws<'a> {
    compact: &'a str,
    pub(super) signed: &'a str,
    pub(super) key_id: Option<String>,
    pub(super) payload: Vec<u8>,
    pub(super) signature: Vec<u8>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<Value>,
}

impl<'a> Jws<'a> {
    /// Splits and decodes a compact JWS. `alg: none` is refused.
    pub fn parse(compact: &'a str) -> Result<Self, Invalid> {
        let parts = || {
            let (signed, signature) = compact.rsplit_once('.')?;
            let (header, payload) = signed.split_once('.')?;
            let header: Header = serde_json::from_slice(&base64url::decode(header)?).ok()?;
            Some((signed, header, base64url::decode(payload)?, base64url::decode(signature)?))
        };
        let (signed, header, payload, signature) =
            parts().ok_or_else(|| Invalid::new("it is not a compact JWS"))?;
        if header.alg != "EdDSA" || header.crit.is_some() {
            return Err(Invalid::new("it is not signed with plain EdDSA"));
        }
        Ok(Self { compact, signed, key_id: header.kid, payload, signature })
    }

    /// The key that it says signed it.
    pub fn key_id(&self) -> Option<&str> {
        self.key_id.as_deref()
    }

    /// Its payload, for a reader that has other grounds to believe it.
    pub fn unverified_payload(&self) -> Result<Value, Invalid> {
        json::parse(&self.payload, json::DEPTH_DEFAULT)
    }

    /// Checks the signature, and only then reads the payload.
    pub fn verify<T: DeserializeOwned>(&self, key: &PublicKey) -> Result<Verified<T>, Invalid> {
        self.check_signature(key)?;
        let payload = serde_json::from_slice(&self.payload);
        let payload = payload
            .map_err(|cause| Invalid::new(format!("its payload is not as expected: {cause}")))?;
        Ok(Verified { audit_id: AuditId::of(self.compact), payload })
    }

    pub(super) fn check_signature(&self, key: &PublicKey) -> Result<(), Invalid> {
        if key.verifies(self.signed.as_bytes(), &self.signature) {
            return Ok(());
        }
        Err(Invalid::new(format!("its signature is not that of the key {}", key.key_id())))
    }
}

/// A payload whose signature held. Only a check of that signature makes one.
#[derive(Clone, Debug)]
pub struct Verified<T> {
    pub(super) audit_id: AuditId,
    pub(super) payload: T,
}

impl<T> Verified<T> {
    /// The hash of the signed bytes that it came from.
    pub fn audit_id(&self) -> AuditId {
        self.audit_id
    }

    /// The payload, for a reader that is done with the proof.
    pub fn into_payload(self) -> T {
        self.payload
    }
}

impl<T> Deref for Verified<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.payload
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_signing_libraries_give_the_same_bytes() {
        for length in [0, 1, 127, 900, 70_000] {
            let key = SecretKey::generate();
            let message = vec![length as u8; length];
            assert_eq!(Signer::new(&key).sign_bare(&message).as_ref(), key.sign(&message));
        }
    }

    #[test]
    fn only_the_right_key_and_algorithm_verify() {
        let key = SecretKey::generate();
        let jws = Signer::new(&key).sign(b"7");
        assert_eq!(*Jws::parse(&jws).unwrap().verify::<u8>(&key.public_key()).unwrap(), 7);
        assert!(
            Jws::parse(&jws).unwrap().verify::<u8>(&SecretKey::generate().public_key()).is_err()
        );
        let unsigned = format!("{}.Nw.", base64url::encode(r#"{"alg":"none"}"#));
        assert!(Jws::parse(&unsigned).unwrap_err().to_string().contains("EdDSA"));
    }
}
