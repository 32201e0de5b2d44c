//! Ed25519 keys, and the forms in which people keep them.

use std::{fmt, str::FromStr};

use ed25519_dalek::{
    Signature, Signer, SigningKey, VerifyingKey,
    pkcs8::{
        DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
        PublicKeyBytes, spki::der::pem::LineEnding,
    },
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Digest, Invalid, base64url};

/// A key that checks signatures. As text it is base64url; PEM is read as well.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    /// Reads a DER `SubjectPublicKeyInfo`, as a certificate holds it.
    pub fn from_spki(der: &[u8]) -> Option<Self> {
        PublicKeyBytes::from_public_key_der(der).ok().map(|key| Self(key.0))
    }

    /// The raw key.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The key as a PEM file.
    pub fn to_pem(&self) -> String {
        PublicKeyBytes(self.0).to_public_key_pem(LineEnding::LF).expect("any 32 bytes encode")
    }

    /// The SHA-256 of the raw key.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.0)
    }

    /// The `kid` by which a JWS names this key.
    pub fn key_id(&self) -> String {
        format!("ed25519-{:.16}", self.fingerprint())
    }

    /// Whether `signature` is this key's over `message`. Weak keys verify nothing.
    #[must_use]
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let key = VerifyingKey::from_bytes(&self.0);
        key.and_then(|key| key.verify_strict(message, &Signature::from_slice(signature)?)).is_ok()
    }
}

impl FromStr for PublicKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = match pem_block(text, "PUBLIC KEY") {
            Some(pem) => PublicKeyBytes::from_public_key_pem(&pem).ok().map(|key| key.0),
            None => base64url::decode(text.trim().trim_end_matches('='))
                .and_then(|bytes| bytes.try_into().ok()),
        };
        // The text is not quoted: it may be a private key given by mistake.
        bytes.map(Self).ok_or_else(|| {
            Invalid::new("not an Ed25519 public key; give PEM, or its 32 bytes as base64url")
        })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&base64url::encode(self.0))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for PublicKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for PublicKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A key that signs. `Debug` shows only its public half.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

impl SecretKey {
    /// Makes a new key.
    pub fn generate() -> Self {
        Self(SigningKey::from_bytes(&rand::random()))
    }

    /// Reads PKCS#8 of either version.
    pub fn from_pem(text: &str) -> Result<Self, Invalid> {
        let key =
            pem_block(text, "PRIVATE KEY").and_then(|pem| SigningKey::from_pkcs8_pem(&pem).ok());
        key.map(Self).ok_or_else(|| Invalid::new("not an unencrypted Ed25519 private key in PEM"))
    }

    /// Writes PKCS#8 version 1, since OpenSSL refuses version 2.
    pub fn to_pem(&self) -> String {
        let bytes = KeypairBytes { secret_key: self.0.to_bytes(), public_key: None };
        bytes.to_pkcs8_pem(LineEnding::LF).expect("any 32 bytes encode").to_string()
    }

    /// The secret itself, for handing to another Ed25519 implementation.
    pub fn seed(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    /// The matching public key.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// Signs a message.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretKey({})", self.public_key())
    }
}

/// The block with this label, without the text round it or the spacing that editors add.
fn pem_block(text: &str, label: &str) -> Option<String> {
    let begin = format!("-----BEGIN {label}-----");
    let end = format!("-----END {label}-----");
    let (body, _) = text.split_once(&begin)?.1.split_once(&end)?;
    Some(format!("{begin}\n{}\n{end}\n", body.split_whitespace().collect::<Vec<_>>().join("\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_read_back_however_their_files_were_saved() {
        let key = SecretKey::generate();
        let untidy = |pem: String| format!("my key\r\n{}\r\n", pem.replace('\n', "  \r\n"));
        let version_2 = key.0.to_pkcs8_pem(LineEnding::LF).unwrap().to_string();
        for pem in [key.to_pem(), untidy(key.to_pem()), version_2] {
            assert_eq!(SecretKey::from_pem(&pem).unwrap().public_key(), key.public_key());
        }
        for text in [untidy(key.public_key().to_pem()), key.public_key().to_string()] {
            assert_eq!(text.parse(), Ok(key.public_key()));
        }
        assert!(key.to_pem().parse::<PublicKey>().is_err());
    }
}
