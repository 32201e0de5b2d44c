//! What an AGTP agent is: ids, Genesis, scopes, lifecycle states, the method catalog, paths and
//! endpoint contracts. Nothing here touches a socket or a file.

mod approval;
mod authority;
pub mod base64url;
pub mod canonical;
mod catalog;
mod contract;
mod cost;
mod deadline;
mod deprecation;
mod escalation;
mod failure;
mod genesis;
mod id;
mod identity;
pub mod json;
mod keys;
mod lifecycle;
mod name;
mod notice;
mod path;
mod question;
mod reason;
mod retry;
mod router;
mod run_status;
mod schema;
mod scope;
mod terms;
mod time;
mod trust;
mod variables;

pub use approval::Approval;
pub use authority::{Authority, Proof};
pub use catalog::{Catalog, Category, Floor};
pub use contract::{Contract, HandlerType, Impact, Lineage, Semantic};
pub use cost::Cost;
pub use deadline::{Deadline, Period};
pub use deprecation::{Deprecation, Successor};
pub use escalation::{Escalation, EscalationReason, Priority};
pub use failure::{Failure, SideEffects};
pub use genesis::{Archetype, Genesis, GenesisTerms};
pub use id::{AgentId, AuditId, Digest};
pub use identity::{IdentityDocument, Profile};
pub use keys::{PublicKey, SecretKey};
pub use lifecycle::{EventType, Status, Transition};
pub use name::AgentName;
pub use notice::{Guarantee, Notice, Notification, Topic, Urgency};
pub use path::{Path, Template, encode_segment, fill_path, list_in_path};
pub use question::{Answer, AnswerFormat, Answers, Question, Ranking};
pub use reason::Reason;
pub use retry::RetryPolicy;
pub use router::{Route, Router};
pub use run_status::RunStatus;
pub use schema::{Schema, SchemaAllowance, SharedFiles, input_refusal, visit_schemas};
pub use scope::{Scope, ScopeSet};
pub use terms::{Match, Terms, share};
pub use time::Timestamp;
pub use trust::{Tier, Trust, TrustClaim, VerificationPath};
pub use variables::{fill_table, fill_variables};

/// Text or a document that is not what it should be. The message names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    /// Wraps a message.
    pub fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }
}

/// Quotes someone else's text for a message: escaped, and cut short if long.
pub fn quote(text: &str) -> String {
    const CHARS_MAX: usize = 80;
    match text.char_indices().nth(CHARS_MAX) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
