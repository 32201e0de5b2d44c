//! The keys that a host signs with, as its manifest lists them.

use agtp_model::{Invalid, PublicKey, quote};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Jws, Verified};

/// The keys whose signatures a reader accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeySet(Vec<PublicKey>);

impl KeySet {
    /// Reads the Ed25519 keys of a JWK set, and passes over any others.
    pub fn from_jwks(jwks: &Value) -> Self {
        let keys =
            jwks["keys"].as_array().into_iter().flatten().filter(|key| key["crv"] == "Ed25519");
        keys.filter_map(|key| key["x"].as_str()?.parse().ok()).collect()
    }

    /// Writes it as a JWK set.
    pub fn to_jwks(&self) -> Value {
        let jwk = |key: &PublicKey| json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": key.key_id(), "x": key});
        json!({"keys": self.0.iter().map(jwk).collect::<Vec<_>>()})
    }

    /// Whether it has this key.
    pub fn contains(&self, key: &PublicKey) -> bool {
        self.0.contains(key)
    }

    /// Checks a JWS against the key that it names.
    pub fn verify<T: DeserializeOwned>(&self, compact: &str) -> Result<Verified<T>, Invalid> {
        let jws = Jws::parse(compact)?;
        jws.verify(self.named(jws.key_id())?)
    }

    pub(super) fn named(&self, key_id: Option<&str>) -> Result<&PublicKey, Invalid> {
        let key_id = key_id.unwrap_or_default();
        self.0.iter().find(|key| key.key_id() == key_id).ok_or_else(|| {
            Invalid::new(format!(
                "it is signed by {}, which is not a key that was given for this host",
                quote(key_id)
            ))
        })
    }
}

impl FromIterator<PublicKey> for KeySet {
    fn from_iter<I: IntoIterator<Item = PublicKey>>(keys: I) -> Self {
        Self(keys.into_iter().collect())
    }
}
