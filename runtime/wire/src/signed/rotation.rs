//! The statement by which a host's signing key hands over to the next.

use agtp_model::{AgentId, AuditId, PublicKey, Timestamp};
use serde::{Deserialize, Serialize};

use super::Signer;

/// The payload of a rotation, which the outgoing key signs. A host's rotations form a chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rotation {
    /// The host's own agent.
    pub agent_id: AgentId,
    /// When it was signed.
    pub issued_at: Timestamp,
    /// The key that signs all that follows it in the log.
    pub next_key: PublicKey,
    /// The rotation before this one.
    pub previous_audit_id: AuditId,
    /// The key that signs this, and nothing after it.
    pub previous_key: PublicKey,
    /// Its number among the host's rotations, from 1.
    pub sequence: u64,
    statement: Statement,
}

/// Nothing else that a host signs has this, so nothing else can pass for a rotation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Statement {
    #[serde(rename = "key-rotation")]
    KeyRotation,
}

impl Rotation {
    /// Signs a rotation, as a compact JWS, that is the given link of the host's chain of them.
    pub fn sign(
        agent_id: AgentId,
        (outgoing, next_key): (&Signer, PublicKey),
        (previous_audit_id, sequence): (AuditId, u64),
        issued_at: Timestamp,
    ) -> String {
        let previous_key = outgoing.public_key();
        let statement = Statement::KeyRotation;
        outgoing.sign_json(&Self {
            agent_id,
            issued_at,
            next_key,
            previous_audit_id,
            previous_key,
            sequence,
            statement,
        })
    }
}
