//! Everything that carries a signature, and how each is checked.

mod chain;
mod cose;
mod delegation;
mod documents;
mod entry;
mod event;
mod governance;
mod jws;
mod kept_signature;
mod keys;
mod record;
mod request;
mod rotation;
mod session;
mod setup;
mod stream;

pub use chain::{ChainVerifier, Linked};
pub use delegation::{Delegated, Delegation, Member};
pub use documents::{
    NAMESPACE_FRESH_SECONDS, sign_document, sign_manifest, verify_document, verify_manifest,
    verify_namespace,
};
pub use entry::{SignedEntry, Unverified};
pub use event::{Event, LogHead, Restore};
pub use governance::GovernanceToken;
pub use jws::{Jws, Signer, Verified};
pub use kept_signature::{KeptSignature, SignedCall};
pub use keys::KeySet;
pub use record::{
    Decision, PriorAction, RaisedEscalation, Record, ReminderNote, StepKind, StepNote,
    hash_of_context,
};
pub use request::{SIGNATURE_WINDOW_SECONDS, SignedRequest, sign_request, verify_request};
pub use rotation::Rotation;
pub use session::{SessionEnd, SessionRoot};
pub use setup::SetupParts;
pub use stream::StreamHash;
