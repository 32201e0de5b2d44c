//! The lifecycle event: a signed change of an agent's status, or of its contracts.

use agtp_model::{AgentId, AuditId, Digest, EventType, Lineage, PublicKey, Status, Timestamp};
use serde::{Deserialize, Serialize};

use super::{SetupParts, Signer};

/// The payload of a lifecycle event. An agent's events form a chain of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Who the request said was acting.
    pub actor: Option<String>,
    /// The agent that changed.
    pub agent_id: AgentId,
    /// Who was proven to be acting: `key:FINGERPRINT`, `admin:NAME/ID`, `agent:ID`, `host` or `unproven`.
    pub authorized_by: String,
    /// How many records had bodies that were erased.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased_records: Option<u64>,
    /// What happened.
    pub event_type: EventType,
    /// When it was signed.
    pub issued_at: Timestamp,
    /// At a start or a restore: the log's origin and key, as witnesses are given them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_vkey: Option<String>,
    /// The verb of a contract.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// How that contract came about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub negotiation_origin: Option<String>,
    /// Its path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Its recipe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipe_lineage: Option<Lineage>,
    /// Its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synthesis_id: Option<String>,
    /// When a deprecated agent may be retired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration_deadline: Option<Timestamp>,
    /// The status afterwards.
    pub new_status: Status,
    /// The agent whose name and state this one has taken over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predecessor_agent_id: Option<AgentId>,
    /// The event before this one.
    pub previous_audit_id: AuditId,
    /// At a restore: the origin of the log that this one continues.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_log_origin: Option<String>,
    /// The status before. The first event has none.
    pub previous_status: Option<Status>,
    /// Stands for the principal whose bodies were erased. Only its host can tell which that is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal_hash: Option<Digest>,
    /// The first or new key of an agent, or the new key of the host's registrar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_key: Option<PublicKey>,
    /// Why, as the request said.
    pub reason: Option<String>,
    /// What the host was restored from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// Its number among the agent's events, from 1.
    pub sequence: u64,
    /// The host that signed it.
    pub server_id: String,
    /// The setup that has gone into service. Records name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup_digest: Option<Digest>,
    /// What that is made of. A rollback leaves it to the deploy's event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup_parts: Option<SetupParts>,
    /// On the host's own stream: the agent that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject_agent_id: Option<AgentId>,
    /// Whom to call in place of a deprecated or replaced agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor_agent_id: Option<AgentId>,
    /// The tenant that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant_id: Option<AgentId>,
    /// The digest of the code that a tenant now runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Digest>,
}

/// A restore from a backup. Whatever the log had after the backup's is no longer in it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    /// The backup's log.
    pub backup: LogHead,
    /// When the backup was made.
    pub backup_made_at: Timestamp,
    /// The later log whose revocations, suspensions and erasures were applied again. Without one, the
    /// operator accepted their loss.
    pub caught_up_to: Option<LogHead>,
}

/// A log at one length.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogHead {
    /// Its Merkle root.
    pub root: Digest,
    /// How many entries it has.
    pub size: u64,
}

impl Event {
    /// An agent's first event.
    pub fn first(
        agent_id: AgentId,
        server_id: &str,
        authorized_by: String,
        now: Timestamp,
    ) -> Self {
        Self {
            actor: None,
            agent_id,
            authorized_by,
            erased_records: None,
            event_type: EventType::Issued,
            issued_at: now,
            log_vkey: None,
            method: None,
            negotiation_origin: None,
            path: None,
            recipe_lineage: None,
            synthesis_id: None,
            migration_deadline: None,
            new_status: Status::Active,
            previous_audit_id: AuditId::default(),
            predecessor_agent_id: None,
            previous_log_origin: None,
            previous_status: None,
            principal_hash: None,
            public_key: None,
            reason: None,
            restore: None,
            sequence: 1,
            server_id: server_id.to_owned(),
            setup_digest: None,
            setup_parts: None,
            subject_agent_id: None,
            successor_agent_id: None,
            tenant_id: None,
            version: None,
        }
    }

    /// Signs it as a compact JWS.
    pub fn sign(&self, signer: &Signer) -> String {
        signer.sign_json(self)
    }

    /// Signs it as a tagged COSE_Sign1, with the same JSON as its payload.
    pub fn sign_as_cose(&self, signer: &Signer) -> Vec<u8> {
        super::cose::sign(&serde_json::to_vec(self).expect("an event has text keys"), signer)
    }
}
