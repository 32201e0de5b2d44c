//! An entry of the log in either envelope: a compact JWS, or a COSE_Sign1.

use std::borrow::Cow;

use agtp_model::{AuditId, Invalid, base64url};
use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use serde::de::DeserializeOwned;

use super::{Jws, KeySet, Verified, cose};

const COSE_PREFIX: &str = "cose:";

/// Why a signature is not believed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unverified {
    /// It may be good, but its key is not among those given.
    #[error("it is signed by {0}, which is not a key that was given for this host")]
    UnknownKey(String),
    /// It is not that of the key with this id, which it names.
    #[error("its signature is not that of the key {0}")]
    Forged(String),
}

/// An entry that is well formed, and not yet believed.
#[derive(Debug)]
pub struct SignedEntry<'a> {
    audit_id: AuditId,
    key_id: String,
    signed: Cow<'a, [u8]>,
    payload: Vec<u8>,
    signature: Vec<u8>,
}

impl<'a> SignedEntry<'a> {
    /// Stored bytes as a line: a JWS as it is, and a COSE_Sign1 as `cose:` and its base64url.
    pub fn line_of(bytes: &[u8]) -> Cow<'_, str> {
        // The tag that begins a COSE_Sign1 is never the start of ASCII.
        match str::from_utf8(bytes) {
            Ok(jws) if jws.is_ascii() => jws.into(),
            _ => format!("{COSE_PREFIX}{}", base64url::encode(bytes)).into(),
        }
    }

    /// Reads such a line. A JWS may have `jws:` before it.
    pub fn parse(line: &'a str) -> Result<Self, Invalid> {
        if let Some(encoded) = line.strip_prefix(COSE_PREFIX) {
            let bytes = base64url::decode(encoded.trim_end_matches('=')).unwrap_or_default();
            let cose::Sign1 { key_id, signed, payload, signature } = cose::parse(&bytes)?;
            return Ok(Self {
                audit_id: AuditId::of(bytes),
                key_id,
                signed: signed.into(),
                payload,
                signature,
            });
        }
        let compact = line.strip_prefix("jws:").unwrap_or(line);
        let Jws { signed, key_id, payload, signature, .. } = Jws::parse(compact)?;
        Ok(Self {
            audit_id: AuditId::of(compact),
            key_id: key_id.unwrap_or_default(),
            signed: signed.as_bytes().into(),
            payload,
            signature,
        })
    }

    /// The hash of its bytes.
    pub fn audit_id(&self) -> AuditId {
        self.audit_id
    }

    /// The key that it says signed it.
    pub fn key_id(&self) -> &str {
        &self.key_id
    }

    /// Its payload, which only [`check`](Self::check) gives grounds to believe.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T, Invalid> {
        serde_json::from_slice(&self.payload)
            .map_err(|cause| Invalid::new(format!("its payload is not as expected: {cause}")))
    }

    /// Checks its signature against the one of `keys` that it names.
    pub fn check(&self, keys: &KeySet) -> Result<(), Unverified> {
        let key = keys
            .with_id(&self.key_id)
            .ok_or_else(|| Unverified::UnknownKey(agtp_model::quote(&self.key_id).to_string()))?;
        UnparsedPublicKey::new(&ED25519, key.as_bytes())
            .verify(&self.signed, &self.signature)
            .map_err(|_| Unverified::Forged(self.key_id.clone()))
    }

    /// Checks its signature, and only then reads its payload.
    pub fn verify<T: DeserializeOwned>(&self, keys: &KeySet) -> Result<Verified<T>, Invalid> {
        self.check(keys).map_err(|cause| Invalid::new(cause.to_string()))?;
        Ok(Verified { audit_id: self.audit_id, payload: self.payload()? })
    }
}
