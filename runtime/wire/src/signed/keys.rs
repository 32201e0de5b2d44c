//! The keys that a host signs with, as its manifest lists them.

use agtp_model::{Invalid, PublicKey, quote};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Jws, Rotation, Verified};

/// The keys whose signatures a reader accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeySet(Vec<(String, PublicKey)>);

impl KeySet {
    /// Reads the Ed25519 keys of a JWK set, and passes over any others.
    pub fn from_jwks(jwks: &Value) -> Self {
        let keys =
            jwks["keys"].as_array().into_iter().flatten().filter(|key| key["crv"] == "Ed25519");
        keys.filter_map(|key| key["x"].as_str()?.parse().ok()).collect()
    }

    /// Writes it as a JWK set.
    pub fn to_jwks(&self) -> Value {
        let jwk = |key: PublicKey| json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": key.key_id(), "x": key});
        json!({"keys": self.iter().map(jwk).collect::<Vec<_>>()})
    }

    /// Whether it has this key.
    pub fn contains(&self, key: &PublicKey) -> bool {
        self.iter().any(|each| each == *key)
    }

    /// Its keys.
    pub fn iter(&self) -> impl Iterator<Item = PublicKey> + use<'_> {
        self.0.iter().map(|(_, key)| *key)
    }

    /// The key that has this `kid`.
    pub fn with_id(&self, key_id: &str) -> Option<&PublicKey> {
        self.0.iter().find(|(id, _)| id == key_id).map(|(_, key)| key)
    }

    /// Takes in each key that one of its own has signed for. `rotations` come oldest first, and
    /// those that do not hold are passed over.
    pub fn follow(&mut self, rotations: &[String]) {
        for rotation in rotations {
            if let Ok(rotation) = self.verify::<Rotation>(rotation)
                && !self.contains(&rotation.next_key)
            {
                self.0.push((rotation.next_key.key_id(), rotation.next_key));
            }
        }
    }

    /// Checks a JWS against the key that it names.
    pub fn verify<T: DeserializeOwned>(&self, compact: &str) -> Result<Verified<T>, Invalid> {
        let jws = Jws::parse(compact)?;
        jws.verify(self.named(jws.key_id())?)
    }

    pub(super) fn named(&self, key_id: Option<&str>) -> Result<&PublicKey, Invalid> {
        let key_id = key_id.unwrap_or_default();
        self.with_id(key_id).ok_or_else(|| {
            Invalid::new(format!(
                "it is signed by {}, which is not a key that was given for this host",
                quote(key_id)
            ))
        })
    }
}

impl FromIterator<PublicKey> for KeySet {
    fn from_iter<I: IntoIterator<Item = PublicKey>>(keys: I) -> Self {
        Self(keys.into_iter().map(|key| (key.key_id(), key)).collect())
    }
}
