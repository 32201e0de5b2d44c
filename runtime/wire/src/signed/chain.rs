//! Checks a chain from its first link to its head, holding only the last.

use std::marker::PhantomData;

use agtp_model::{AgentId, AuditId, Invalid};
use serde::de::DeserializeOwned;

use super::{Event, KeySet, Record, SignedEntry, Verified};

/// A payload that is one link of an agent's chain.
pub trait Linked: DeserializeOwned {
    /// The chain's agent, the link before, and this link's number if it states one.
    fn link(&self) -> (AgentId, AuditId, Option<u64>);
}

impl Linked for Record {
    fn link(&self) -> (AgentId, AuditId, Option<u64>) {
        (self.agent_id, self.previous_audit_id, self.sequence)
    }
}

impl Linked for Event {
    fn link(&self) -> (AgentId, AuditId, Option<u64>) {
        (self.agent_id, self.previous_audit_id, Some(self.sequence))
    }
}

/// Takes an agent's [`Record`]s or [`Event`]s, oldest first.
#[derive(Debug)]
pub struct ChainVerifier<'a, T> {
    agent: AgentId,
    keys: &'a KeySet,
    head: AuditId,
    length: u64,
    links: PhantomData<T>,
}

impl<'a, T: Linked> ChainVerifier<'a, T> {
    /// A verifier before the first link.
    pub fn new(agent: AgentId, keys: &'a KeySet) -> Self {
        Self { agent, keys, head: AuditId::default(), length: 0, links: PhantomData }
    }

    /// Checks that an entry, as [`SignedEntry::parse`] takes it, is signed and is the next link.
    pub fn push(&mut self, line: &str) -> Result<Verified<T>, Invalid> {
        let next = self.length + 1;
        let entry = SignedEntry::parse(line)
            .map_err(|fault| Invalid::new(format!("link {next}: {fault}")))?;
        let at = |fault: &dyn std::fmt::Display| {
            Invalid::new(format!("link {next} ({}): {fault}", entry.audit_id()))
        };
        let link = entry.verify::<T>(self.keys).map_err(|fault| at(&fault))?;
        match link.link() {
            (agent, ..) if agent != self.agent => Err(at(&"it belongs to another agent")),
            (_, previous, _) if previous != self.head => {
                Err(at(&"it does not follow the link before it"))
            }
            (.., Some(sequence)) if sequence != next => Err(at(&"its sequence is wrong")),
            _ => {
                self.head = link.audit_id();
                self.length = next;
                Ok(link)
            }
        }
    }

    /// The last link that held, or all zeros.
    pub fn head(&self) -> AuditId {
        self.head
    }

    /// How many links held.
    pub fn length(&self) -> u64 {
        self.length
    }
}
