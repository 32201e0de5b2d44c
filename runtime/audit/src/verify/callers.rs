//! Checks callers' own signatures: that each is for its record, by its caller's key, and used once.

use std::{
    collections::{HashMap, HashSet},
    io,
};

use agtp_model::{AgentId, Digest, EventType, Invalid, Proof, PublicKey};
use agtp_wire::{
    log::Facts,
    signed::{Event, Record, SignedEntry},
};

use super::{
    Checked, Evidence,
    buckets::{Buckets, place_of},
    coverage::Extent,
    report::Findings,
};

/// What an entry says about callers' keys.
pub(super) enum KeyUse {
    None,
    /// An event gives its agent a first key, or a later one.
    Given(PublicKey, EventType),
    /// A caller has signed the request with this id.
    Signed(PublicKey, Digest),
    /// A request whose proven caller rests on the host's word.
    Unchecked,
}

pub(super) struct Callers<'a> {
    /// The keys that the auditor has from agents' own Geneses.
    pinned: &'a HashMap<AgentId, PublicKey>,
    given: HashMap<AgentId, Keys>,
    calls: Buckets,
}

#[derive(Default)]
struct Keys {
    /// Agents of the first release, and of other hosts, have none in the log.
    first: Option<PublicKey>,
    later: HashSet<PublicKey>,
}

impl KeyUse {
    pub(super) fn of(entry: &SignedEntry<'_>, facts: &Facts) -> Result<Self, Invalid> {
        if let Some(event_type @ (EventType::Issued | EventType::KeyRotated)) = facts.event_type {
            let key = entry.payload::<Event>().ok().and_then(|event| event.public_key);
            return Ok(key.map_or(Self::None, |key| Self::Given(key, event_type)));
        }
        if facts.request_signature.is_none() {
            let is_proven = facts.caller_proof.is_some_and(Proof::is_proven);
            let is_one = is_proven && facts.caller_agent_id.is_some();
            return Ok(if is_one { Self::Unchecked } else { Self::None });
        }
        let record: Record = entry.payload()?;
        let Some(kept) = &record.request_signature else { return Ok(Self::None) };
        let call = kept.verify(&record, None).map_err(|cause| {
            Invalid::new(format!("its caller's signature does not hold: {cause}"))
        })?;
        Ok(call.map_or(Self::Unchecked, |call| Self::Signed(kept.key, call.id)))
    }
}

impl<'a> Callers<'a> {
    pub(super) fn new(evidence: &'a Evidence) -> Self {
        Self { pinned: &evidence.caller_keys, given: HashMap::new(), calls: Buckets::default() }
    }

    pub(super) fn add(
        &mut self,
        entry: &Checked,
        extent: Extent,
        findings: &mut Findings,
    ) -> io::Result<()> {
        match (&entry.key_use, entry.facts.caller_agent_id) {
            (KeyUse::Given(key, event_type), _) => {
                let keys = self.given.entry(entry.facts.agent_id).or_default();
                match event_type {
                    EventType::Issued => keys.first = Some(*key),
                    _ => drop(keys.later.insert(*key)),
                }
            }
            (KeyUse::Signed(key, id), Some(caller)) => {
                self.check_key(entry, (caller, key), extent, findings);
                findings.signed_calls += 1;
                self.calls.add(id.0, caller, entry.place)?;
            }
            (KeyUse::Unchecked, Some(caller)) => {
                findings.unchecked_calls += 1;
                if self.pinned.contains_key(&caller) {
                    *findings.unsigned_by_agent.entry(caller).or_default() += 1;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// An earlier key counts too, since a run may be answered long after its request.
    fn check_key(
        &self,
        entry: &Checked,
        (caller, key): (AgentId, &PublicKey),
        extent: Extent,
        findings: &mut Findings,
    ) {
        let pinned = self.pinned.get(&caller);
        let given = self.given.get(&caller);
        let first = pinned.or(given.and_then(|keys| keys.first.as_ref()));
        let is_known = first == Some(key) || given.is_some_and(|keys| keys.later.contains(key));
        if pinned != Some(key) {
            findings.calls_by_stated_keys += 1;
        }
        if is_known || first.is_none() {
            return;
        }
        let cause = format!("its request is signed by the key {key}, which {caller} was not given");
        match extent {
            Extent::Whole => findings.broken(entry.place, cause),
            _ if pinned.is_some() => findings.doubt(entry.place, cause + " in this file"),
            _ => {}
        }
    }

    pub(super) fn finish(self, findings: &mut Findings) -> io::Result<()> {
        for mut bucket in self.calls.into_each() {
            let mut seen = HashSet::new();
            bucket.read(|item @ (id, caller, _)| {
                if !seen.insert(id) {
                    let cause = format!(
                        "an earlier record has the same signature by {caller}, who made one call"
                    );
                    findings.broken(place_of(item), cause);
                }
            })?;
        }
        Ok(())
    }
}
