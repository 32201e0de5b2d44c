//! The `log_inclusion_proof` of a Genesis.

use agtp_model::{AgentId, Digest, EventType, Invalid, PublicKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Checkpoint;
use crate::signed::{Event, KeySet, SignedEntry};

/// Shows that a log has the event which issued an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InclusionProof {
    /// The event, as a line of the log.
    pub entry: String,
    /// Its place in the log.
    pub position: u64,
    /// The hashes that lead from it to the checkpoint's root.
    pub proof: Vec<Digest>,
    /// A tree head that covers it.
    pub checkpoint: Checkpoint,
    /// The key that signed the checkpoint. Proofs from version 0.1 have none.
    pub log_key: Option<PublicKey>,
}

impl InclusionProof {
    /// The proof that a Genesis carries, not yet checked.
    pub fn read(stated: Option<&Value>) -> Result<Self, Invalid> {
        Self::deserialize(stated.ok_or_else(|| Invalid::new("it is missing"))?)
            .map_err(|_| Invalid::new("it is not {entry, position, proof, checkpoint}"))
    }

    /// Checks that a log with one of these keys has the event that issued an agent.
    pub fn check(self, agent: AgentId, log_keys: &KeySet) -> Result<(), Invalid> {
        let Self { entry, position, proof, checkpoint, .. } = self;
        let entry = SignedEntry::parse(&entry)?;
        let event: Event = entry.payload()?;
        if event.agent_id != agent || event.event_type != EventType::Issued {
            return Err(Invalid::new("its entry is not the event that issued this agent"));
        }
        if !checkpoint.includes((position, entry.audit_id()), &proof) {
            return Err(Invalid::new("its hashes do not lead from its entry to its checkpoint"));
        }
        if checkpoint.verify(log_keys).is_err() {
            return Err(Invalid::new(
                "its checkpoint is not signed by its log_key, or by one in [trust] log_keys",
            ));
        }
        Ok(())
    }
}
