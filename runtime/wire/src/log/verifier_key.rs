//! A named public key, in the C2SP signed-note format: `NAME+ID+KEY`.

use std::{fmt, str::FromStr};

use agtp_model::{Digest, Invalid, PublicKey, base64url};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

/// The key of a log, or of a witness.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct VerifierKey {
    name: String,
    signature_type: SignatureType,
    key: PublicKey,
}

/// Both are Ed25519.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SignatureType {
    Note = 1,
    Cosignature = 4,
}

impl VerifierKey {
    /// The key of the log that has this origin.
    pub fn of_log(origin: &str, key: PublicKey) -> Self {
        Self { name: origin.to_owned(), signature_type: SignatureType::Note, key }
    }

    /// A log's origin, or a witness's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key itself.
    pub fn key(&self) -> PublicKey {
        self.key
    }

    /// The bytes that its signatures of a type begin with. Some witnesses publish a key of the other type.
    pub(super) fn id(&self, signature_type: SignatureType) -> [u8; 4] {
        let parts = [self.name.as_bytes(), b"\n", &[signature_type as u8], self.key.as_bytes()];
        let [a, b, c, d, ..] = Digest::of_parts(&parts).0;
        [a, b, c, d]
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = [&[self.signature_type as u8][..], self.key.as_bytes()].concat();
        let id = u32::from_be_bytes(self.id(self.signature_type));
        write!(f, "{}+{id:08x}+{}", self.name, STANDARD.encode(key))
    }
}

impl FromStr for VerifierKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts = || {
            let (name, rest) = text.trim().split_once('+')?;
            let (id, key) = rest.split_once('+')?;
            let is_a_name = !name.is_empty() && !name.contains(char::is_whitespace);
            is_a_name.then_some((
                name,
                u32::from_str_radix(id, 16).ok()?,
                STANDARD.decode(key).ok()?,
            ))
        };
        let (name, id, bytes) = parts().ok_or_else(|| {
            Invalid::new("it is no verifier key; write it like witness.example+1a2b3c4d+BASE64")
        })?;
        let (signature_type, key) = match &bytes[..] {
            [1, key @ ..] => (SignatureType::Note, key),
            [4, key @ ..] => (SignatureType::Cosignature, key),
            _ => return Err(Invalid::new("it is not an Ed25519 key; ask its owner for one")),
        };
        let key = base64url::encode(key).parse().ok();
        let this = key.map(|key| Self { name: name.to_owned(), signature_type, key });
        this.filter(|this| this.id(signature_type) == id.to_be_bytes()).ok_or_else(|| {
            Invalid::new("its id does not match its name and key; copy the whole key again")
        })
    }
}

impl TryFrom<String> for VerifierKey {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<VerifierKey> for String {
    fn from(key: VerifierKey) -> Self {
        key.to_string()
    }
}
