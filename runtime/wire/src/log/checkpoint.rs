//! A signed tree head, in the C2SP checkpoint format.

use std::{fmt, str::FromStr};

use agtp_model::{AuditId, Digest, Invalid, PublicKey};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::merkle;
use crate::signed::{KeySet, Signer, Unverified};

const SIGNATURE_MARK: &str = "\u{2014} ";
/// The C2SP signature type.
const ED25519: u8 = 1;

/// A host's statement of how many entries its log has, and of their root hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Checkpoint {
    origin: String,
    size: u64,
    root: Digest,
    /// The signed lines, which may have more than the three above.
    body: String,
    /// Each with its key's name. It begins with four bytes that say which key.
    signatures: Vec<(String, Vec<u8>)>,
}

impl Checkpoint {
    /// Signs a tree head. The log is named after the server, less what the format forbids.
    pub fn sign(server_id: &str, (size, root): (u64, Digest), signer: &Signer) -> Self {
        let origin = server_id.replace('+', "_");
        let body = format!("{origin}\n{size}\n{}\n", STANDARD.encode(root));
        let signature = [
            &key_hash(&origin, &signer.public_key())[..],
            signer.sign_bare(body.as_bytes()).as_ref(),
        ]
        .concat();
        Self { signatures: vec![(origin.clone(), signature)], origin, size, root, body }
    }

    /// Returns the one of `keys` that signed it. Others' signatures, as of witnesses, are ignored.
    pub fn verify(&self, keys: &KeySet) -> Result<PublicKey, Unverified> {
        let mut own = self.signatures.iter().filter(|(name, _)| *name == self.origin);
        let found = own.find_map(|(name, signature)| {
            keys.iter().find_map(|key| Some((key, signature.strip_prefix(&key_hash(name, &key))?)))
        });
        match found {
            Some((key, signature)) if key.verifies(self.body.as_bytes(), signature) => Ok(key),
            Some((key, _)) => Err(Unverified::Forged(key.key_id())),
            None => Err(Unverified::UnknownKey("some other key".to_owned())),
        }
    }

    /// The name of its log.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// How many entries it covers.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Their root hash.
    pub fn root(&self) -> Digest {
        self.root
    }

    /// Whether the proof shows that it covers this entry at this position.
    #[must_use]
    pub fn includes(&self, (position, id): (u64, AuditId), proof: &[Digest]) -> bool {
        merkle::includes((self.size, &self.root), (position, &merkle::leaf(id)), proof)
    }

    /// Whether the proof shows that it only adds to an earlier checkpoint.
    #[must_use]
    pub fn extends(&self, earlier: &Self, proof: &[Digest]) -> bool {
        self.origin == earlier.origin
            && merkle::extends((earlier.size, &earlier.root), (self.size, &self.root), proof)
    }
}

fn key_hash(name: &str, key: &PublicKey) -> [u8; 4] {
    let [a, b, c, d, ..] =
        Digest::of_parts(&[name.as_bytes(), b"\n", &[ED25519], key.as_bytes()]).0;
    [a, b, c, d]
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.body)?;
        self.signatures.iter().try_for_each(|(name, signature)| {
            writeln!(f, "{SIGNATURE_MARK}{name} {}", STANDARD.encode(signature))
        })
    }
}

impl FromStr for Checkpoint {
    type Err = Invalid;

    /// Space round a line, which editors add, is dropped.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let mut lines = text.trim().lines().map(str::trim);
            let body: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
            let [origin, size, root, ..] = body[..] else { return None };
            let signature = |line: &str| {
                let (name, signature) = line.strip_prefix(SIGNATURE_MARK)?.split_once(' ')?;
                Some((name.to_owned(), STANDARD.decode(signature).ok()?))
            };
            Some(Self {
                origin: origin.to_owned(),
                size: size.parse().ok()?,
                root: Digest(STANDARD.decode(root).ok()?.try_into().ok()?),
                body: body.join("\n") + "\n",
                signatures: lines
                    .map(signature)
                    .collect::<Option<Vec<_>>>()
                    .filter(|all| !all.is_empty())?,
            })
        };
        parse().ok_or_else(|| {
            Invalid::new(
                "it is not a signed checkpoint; give what `agtp-host audit checkpoint` printed",
            )
        })
    }
}

impl TryFrom<String> for Checkpoint {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Checkpoint> for String {
    fn from(checkpoint: Checkpoint) -> Self {
        checkpoint.to_string()
    }
}
