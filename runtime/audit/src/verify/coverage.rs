//! Holds the entries against the checkpoints, and against what the auditor saved earlier.

use std::collections::{HashMap, HashSet};

use agtp_model::AuditId;
use agtp_wire::{
    log::{Checkpoint, Facts, Kind, merkle::Frontier},
    signed::{KeySet, SignedEntry},
};

use super::{
    Checked, Evidence,
    report::{Findings, Place},
};
use crate::format::Head;

/// How much of a log a file claims to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Whole,
    /// Some chains, each from its first link.
    Chains,
    /// Entries from anywhere.
    Scattered,
    /// Entries with no positions and no checkpoint.
    Bare,
}

pub(super) struct Coverage<'a> {
    evidence: &'a Evidence,
    /// The part in hand: its line, its head, and the id of the key that signed its checkpoint.
    part: Option<(u64, Head, Option<String>)>,
    extent: Extent,
    /// The lowest position that the next entry may have.
    next: u64,
    tree: Frontier,
    /// The saved checkpoints that are yet to be compared.
    unmet: Vec<&'a Checkpoint>,
    /// The saved receipts that are yet to be found.
    unseen: HashMap<AuditId, &'a str>,
    /// The key whose turn it is, once a whole log has shown that.
    signer: Option<String>,
    /// The keys that had handed over when the part in hand began.
    outgoing: HashSet<String>,
}

impl<'a> Coverage<'a> {
    pub(super) fn new(evidence: &'a Evidence) -> Self {
        Self {
            evidence,
            part: None,
            extent: Extent::Bare,
            next: 0,
            tree: Frontier::default(),
            unmet: evidence.checkpoints.iter().collect(),
            unseen: evidence
                .receipts
                .iter()
                .map(|receipt| (AuditId::of(receipt), receipt.as_str()))
                .collect(),
            signer: None,
            outgoing: HashSet::new(),
        }
    }

    pub(super) fn has_saved_evidence(&self) -> bool {
        !self.evidence.checkpoints.is_empty() || !self.evidence.receipts.is_empty()
    }

    pub(super) fn extent(&self) -> Extent {
        self.extent
    }

    pub(super) fn begin_part(
        &mut self,
        line: u64,
        head: Head,
        keys: &KeySet,
        findings: &mut Findings,
    ) {
        self.end_part(keys, findings);
        let place = Place { line: Some(line), ..Place::default() };
        match &self.part {
            Some((_, earlier, _)) if earlier.filter != head.filter => {
                findings.broken(place, "its filter is not that of the part before it")
            }
            Some((_, earlier, _))
                if !head.checkpoint.extends(&earlier.checkpoint, &head.consistency) =>
            {
                findings.broken(
                    place,
                    "its checkpoint does not extend the one before it: history was rewritten",
                );
            }
            None if self.next > 0 => {
                findings.broken(place, "the entries before it belong to no export")
            }
            _ => {}
        }
        self.outgoing.clear();
        let rotations =
            head.key_rotations.iter().filter_map(|rotation| SignedEntry::parse(rotation).ok());
        if !rotations
            .filter(|rotation| rotation.check(keys).is_ok())
            .all(|rotation| self.outgoing.insert(rotation.key_id().to_owned()))
        {
            findings.broken(place, "in its key_rotations, one key hands over twice");
        }
        let key = head.checkpoint.verify(keys);
        findings.signature(place, key.clone().map(drop));
        self.extent = match &head.filter {
            filter if filter.is_empty() => Extent::Whole,
            filter if filter.keeps_chains_whole() => Extent::Chains,
            _ => Extent::Scattered,
        };
        self.compare_saved(head.checkpoint.size(), head.checkpoint.root(), keys, findings);
        self.part = Some((line, head, key.ok().map(|key| key.key_id())));
    }

    pub(super) fn check_place(&self, entry: &Checked, findings: &mut Findings) {
        let fault = match (&self.part, entry.place.position) {
            (None, _) if entry.is_archived() => {
                "it stands in for an archived record, outside any export".to_owned()
            }
            _ if entry.is_archived()
                && (self.outgoing.contains(&entry.key_id)
                    || entry.facts.kind() != Kind::Record) =>
            {
                "it says that an entry is archived, and is no record or is signed by a past key"
                    .to_owned()
            }
            (None, None) => return,
            (None, Some(_)) => "the head of the export, with its checkpoint, is missing".to_owned(),
            (Some(_), None) => "it has no position".to_owned(),
            (Some((_, head, _)), Some(position)) if position >= head.checkpoint.size() => {
                "it lies beyond the checkpoint".to_owned()
            }
            (_, Some(position)) if position < self.next => {
                "its position has been passed: it is repeated, or out of order".to_owned()
            }
            (_, Some(position)) if position > self.next && self.extent == Extent::Whole => {
                format!("the entry at position {} is missing, or out of order", self.next)
            }
            (Some((_, head, _)), Some(position))
                if self.extent != Extent::Whole
                    && !head.checkpoint.includes((position, entry.id), &entry.proof) =>
            {
                "the checkpoint does not have it at this position".to_owned()
            }
            (Some((_, head, _)), _) if !head.filter.matches(&entry.facts) => {
                "it does not pass the filter that the export states".to_owned()
            }
            _ => return,
        };
        findings.broken(entry.place, fault);
    }

    pub(super) fn add(&mut self, entry: &Checked, findings: &mut Findings) {
        if self.extent == Extent::Whole && entry.signature.is_ok() && !entry.is_archived() {
            let due = self.signer.get_or_insert_with(|| entry.key_id.clone());
            if *due != entry.key_id {
                findings.broken(
                    entry.place,
                    format!(
                        "it is signed by {}, but the host had handed over to {due}",
                        entry.key_id
                    ),
                );
            }
        }
        if let Some(next) = entry.facts.next_key {
            self.signer = entry.signature.is_ok().then(|| next.key_id());
        }
        if !self.unseen.is_empty() {
            self.unseen.remove(&entry.id);
        }
        self.next = entry.place.position.unwrap_or(self.next).saturating_add(1);
        if self.extent == Extent::Whole {
            self.tree.push(entry.leaf);
            if self.unmet.iter().any(|saved| saved.size() == self.next) {
                let mut keys = self.evidence.keys.clone();
                self.part.iter().for_each(|(_, head, _)| keys.follow(&head.key_rotations));
                self.compare_saved(self.next, self.tree.root(), &keys, findings);
            }
        }
    }

    /// Returns the last head.
    pub(super) fn finish(mut self, keys: &KeySet, findings: &mut Findings) -> Option<Head> {
        self.end_part(keys, findings);
        let head = self.part.map(|(_, head, _)| head);
        for saved in self
            .unmet
            .into_iter()
            .filter(|saved| findings.believes(saved, keys))
            .collect::<Vec<_>>()
        {
            let size = saved.size();
            match &head {
                Some(head) if head.checkpoint.size() < size => findings.broken(
                    Place { position: Some(head.checkpoint.size()), ..Place::default() },
                    format!("the log ends here, but a saved checkpoint covers {size} entries: its tail was cut off, unless the export is the older of the two"),
                ),
                _ => findings.doubt(Place::default(), format!("only a whole export can be compared with the saved checkpoint of size {size}")),
            }
        }
        for (id, receipt) in self.unseen {
            let place = Place { audit_id: Some(id), ..Place::default() };
            match SignedEntry::parse(receipt).and_then(|entry| entry.verify::<Facts>(keys)) {
                Err(cause) => findings.doubt(place, format!("this saved receipt shows nothing: {cause}")),
                Ok(facts) if head.as_ref().is_some_and(|head| !head.filter.matches(&facts)) => {
                    findings.doubt(place, "this saved receipt is outside the export's filter");
                }
                Ok(_) => findings.broken(place, "this saved receipt is not there: the log was cut off or rewritten, unless the export is the older of the two"),
            }
        }
        head
    }

    fn end_part(&mut self, keys: &KeySet, findings: &mut Findings) {
        let Some((line, Head { checkpoint, key_rotations, .. }, key_id)) = &self.part else {
            return;
        };
        // A new key may sign a checkpoint just before its rotation is on disk.
        let is_handed = |(from, to): (&String, &String)| {
            let mut rotations =
                key_rotations.iter().filter_map(|rotation| SignedEntry::parse(rotation).ok());
            from == to
                || rotations.any(|rotation| {
                    let next = rotation.payload::<Facts>().ok().and_then(|facts| facts.next_key);
                    rotation.key_id() == from
                        && rotation.check(keys).is_ok()
                        && next.is_some_and(|next| next.key_id() == *to)
                })
        };
        let place = Place { line: Some(*line), ..Place::default() };
        if self.extent == Extent::Whole && self.next < checkpoint.size() {
            findings.broken(
                Place { position: Some(self.next), ..Place::default() },
                format!("the entries end here, but the checkpoint covers {}: the tail was cut off; if an export was interrupted, run it again", checkpoint.size()),
            );
        } else if self.extent == Extent::Whole && self.tree.root() != checkpoint.root() {
            findings.broken(place, "the entries do not hash to this checkpoint's root: one was replaced, or their order was changed");
        } else if !self.signer.as_ref().zip(key_id.as_ref()).is_none_or(is_handed) {
            findings.broken(place, "this checkpoint is signed by a key whose turn it was not");
        }
        self.next = checkpoint.size();
    }

    fn compare_saved(
        &mut self,
        size: u64,
        root: agtp_model::Digest,
        keys: &KeySet,
        findings: &mut Findings,
    ) {
        // One that a later key signed waits for the part that brings that key.
        let is_due = |saved: &mut &Checkpoint| {
            saved.size() == size && (saved.root() != root || saved.verify(keys).is_ok())
        };
        for saved in self.unmet.extract_if(.., is_due) {
            if saved.root() != root && findings.believes(saved, keys) {
                findings.broken(
                    Place { position: size.checked_sub(1), ..Place::default() },
                    "the log up to here is not the one that a saved checkpoint covers: history was rewritten",
                );
            }
        }
    }
}
