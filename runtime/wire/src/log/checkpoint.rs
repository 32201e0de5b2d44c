//! A signed tree head, in the C2SP checkpoint format.

use std::{fmt, str::FromStr};

use agtp_model::{AuditId, Digest, Invalid, PublicKey, Timestamp};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

use super::{
    merkle,
    verifier_key::{SignatureType, VerifierKey},
};
use crate::signed::{KeySet, Signer, Unverified};

const SIGNATURE_MARK: &str = "\u{2014} ";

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
    /// Signs a tree head with each of the log's keys.
    pub fn sign<'a>(
        origin: &str,
        (size, root): (u64, Digest),
        signers: impl IntoIterator<Item = &'a Signer>,
    ) -> Self {
        let body = format!("{origin}\n{size}\n{}\n", STANDARD.encode(root));
        let sign = |signer: &Signer| {
            let id = VerifierKey::of_log(origin, signer.public_key()).id(SignatureType::Note);
            (origin.to_owned(), [&id[..], signer.sign_bare(body.as_bytes()).as_ref()].concat())
        };
        let signatures = signers.into_iter().map(sign).collect();
        Self { signatures, origin: origin.to_owned(), size, root, body }
    }

    /// Returns the one of `keys` that signed it. Others' signatures, as of witnesses, are ignored.
    pub fn verify(&self, keys: &KeySet) -> Result<PublicKey, Unverified> {
        let found = keys.iter().find_map(|key| {
            let named = VerifierKey::of_log(&self.origin, key);
            Some((key, self.signature_by(&named, SignatureType::Note)?))
        });
        match found {
            Some((key, signature)) if key.verifies(self.body.as_bytes(), signature) => Ok(key),
            Some((key, _)) => Err(Unverified::Forged(key.key_id())),
            None => Err(Unverified::UnknownKey("some other key".to_owned())),
        }
    }

    /// Whether it is of the log that has this name and key.
    pub fn is_signed_by(&self, log: &VerifierKey) -> bool {
        self.origin == log.name() && self.verify(&KeySet::from_iter([log.key()])).is_ok()
    }

    /// When a witness says that it cosigned it (C2SP tlog-cosignature). `None` if it has not.
    pub fn cosigned_at(&self, witness: &VerifierKey) -> Option<Result<Timestamp, Unverified>> {
        let cosignature = self.signature_by(witness, SignatureType::Cosignature)?;
        let checked = || {
            let (time, signature) = cosignature.split_first_chunk()?;
            let time = i64::try_from(u64::from_be_bytes(*time)).ok()?;
            let message = format!("cosignature/v1\ntime {time}\n{}", self.body);
            witness.key().verifies(message.as_bytes(), signature).then_some(time)
        };
        let forged = || Unverified::Forged(witness.name().to_owned());
        Some(checked().map(Timestamp::from_unix_seconds).ok_or_else(forged))
    }

    /// Whether anyone but its log has signed it.
    pub fn has_cosignatures(&self) -> bool {
        self.signatures.iter().any(|(name, _)| *name != self.origin)
    }

    /// The body of a witness's `add-checkpoint`. The proof leads from the tree of `old_size`.
    pub fn witness_request(&self, old_size: u64, proof: &[Digest]) -> String {
        let proof = String::from_iter(proof.iter().map(|hash| STANDARD.encode(hash) + "\n"));
        format!("old {old_size}\n{proof}\n{self}")
    }

    /// It with the one of these signature lines that is the witness's, if that holds.
    pub fn with_cosignature(&self, witness: &VerifierKey, lines: &str) -> Option<Self> {
        lines.lines().filter_map(read_signature).find_map(|line| {
            let signatures = [&self.signatures[..], &[line]].concat();
            let cosigned = Self { signatures, ..self.clone() };
            cosigned.cosigned_at(witness)?.is_ok().then_some(cosigned)
        })
    }

    /// Adds the signatures that another copy of the same checkpoint has.
    pub fn take_signatures_of(&mut self, other: &Self) {
        for signature in other.signatures.iter().filter(|_| other.body == self.body) {
            if !self.signatures.contains(signature) {
                self.signatures.push(signature.clone());
            }
        }
    }

    fn signature_by(&self, key: &VerifierKey, signature_type: SignatureType) -> Option<&[u8]> {
        let mut named = self.signatures.iter().filter(|(name, _)| name == key.name());
        named.find_map(|(_, signature)| signature.strip_prefix(&key.id(signature_type)))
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

    /// Whether the proof shows that it only adds to an earlier checkpoint. Their origins differ if a
    /// restore came between them.
    #[must_use]
    pub fn extends(&self, earlier: &Self, proof: &[Digest]) -> bool {
        merkle::extends((earlier.size, &earlier.root), (self.size, &self.root), proof)
    }
}

fn read_signature(line: &str) -> Option<(String, Vec<u8>)> {
    let (name, signature) = line.strip_prefix(SIGNATURE_MARK)?.split_once(' ')?;
    Some((name.to_owned(), STANDARD.decode(signature).ok()?))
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
            Some(Self {
                origin: origin.to_owned(),
                size: size.parse().ok()?,
                root: Digest(STANDARD.decode(root).ok()?.try_into().ok()?),
                body: body.join("\n") + "\n",
                signatures: lines
                    .map(read_signature)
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
