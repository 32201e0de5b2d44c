//! What a request holds until it is sealed. Every answer goes through the one seal, so none can skip these.

use agtp_model::{AuditId, Failure, SideEffects};
use agtp_wire::{Response, signed::Record};

use super::caller::CallerKey;
use crate::shard::Transaction;

/// The parts of one request. The seal asks them in the order in which they were added.
pub type SealParts = Vec<Box<dyn SealPart>>;

/// A feature's share in a request's seal, such as an idempotency key or a place in a session.
pub trait SealPart: Send + Sync {
    /// Refuses work that is about to begin: a turn, or a built-in's work at commit. The caller
    /// holds a view, so this must only read committed rows.
    fn check_before_work(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// Refuses at the seal, if what the request was admitted on has ended since.
    fn check(&self, _tx: &mut Transaction<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// The keys of the agent's state that [`apply`](Self::apply) writes.
    fn state_keys(&self) -> Vec<&[u8]> {
        Vec::new()
    }

    /// Adds what goes with a success. An error discards the transaction, and becomes the answer.
    fn apply(&mut self, _tx: &mut Transaction<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// Adds what goes with any outcome, once the record is signed.
    fn record(
        &mut self,
        _tx: &mut Transaction<'_>,
        _sealed: &SealedRecord<'_>,
    ) -> Result<(), Failure> {
        Ok(())
    }
}

/// A response whose record has just been signed.
pub struct SealedRecord<'a> {
    /// The record.
    pub record: &'a Record,
    /// Its id.
    pub audit_id: AuditId,
    /// The principal of the work that led to it, even where the record may not say.
    pub originating_principal: Option<&'a str>,
    /// The response.
    pub response: &'a Response,
    /// The failure without its explanation and details, if it is one.
    pub failure: Option<&'a Failure>,
    /// What the request did.
    pub side_effects: SideEffects,
    /// Its caller, if one was believed. `None` also for ESTABLISH, which is not a request in the
    /// session that its record names.
    pub session_caller: Option<&'a CallerKey>,
}

impl SealedRecord<'_> {
    /// Whether it answers a run, whose steps stand whatever becomes of its response.
    pub fn is_a_run(&self) -> bool {
        self.record.run_id.is_some()
    }
}
