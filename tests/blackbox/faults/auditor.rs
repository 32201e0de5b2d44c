//! Follows a log from one life of its host to the next, and checks each entry once.

use std::collections::{HashMap, HashSet};

use agtp_model::{AgentId, AuditId};
use agtp_wire::{
    log::{
        Facts, Kind,
        merkle::{Frontier, leaf},
    },
    signed::SignedEntry,
};

use crate::harness::*;

#[derive(Default)]
pub(super) struct Auditor {
    pub(super) size: u64,
    tree: Frontier,
    /// By agent, and whether it is the chain of records.
    heads: HashMap<(AgentId, bool), (AuditId, u64)>,
}

impl Auditor {
    /// The log must still begin as it did, its chains must go on, and what is new must have
    /// every one of these receipts.
    pub(super) async fn catch_up(&mut self, stage: &Stage, mut receipts: HashSet<AuditId>) {
        let (client, host) = (stage.client("operator+cert"), uri("/"));
        let (keys, (checkpoint, _)) =
            (client.keys(&host).await.unwrap(), client.checkpoint(&host).await.unwrap());
        while self.size < checkpoint.size() {
            for row in client
                .log(&host, &Default::default(), self.size, Some(&checkpoint))
                .await
                .unwrap()
                .entries
            {
                let entry = SignedEntry::parse(&row.entry).unwrap().verify::<Facts>(&keys).unwrap();
                let head =
                    self.heads.entry((entry.agent_id, entry.kind() == Kind::Record)).or_default();
                assert_eq!(
                    (entry.previous_audit_id, entry.sequence),
                    (Some(head.0), Some(head.1 + 1)),
                    "a chain is broken at {}",
                    row.position
                );
                *head = (entry.audit_id(), head.1 + 1);
                receipts.remove(&entry.audit_id());
                self.tree.push(leaf(entry.audit_id()));
                self.size += 1;
            }
        }
        assert_eq!(
            (checkpoint.size(), checkpoint.root()),
            (self.size, self.tree.root()),
            "history has changed"
        );
        assert!(receipts.is_empty(), "acknowledged receipts are lost: {receipts:?}");
    }
}
