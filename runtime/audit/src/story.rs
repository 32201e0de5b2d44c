//! One action's story, made only of entries whose signatures have been checked.

use std::collections::BTreeMap;

use agtp_client::{Client, KeptEscalation, LogEntry, Related};
use agtp_model::{AgentId, AuditId, Cost, Digest, Invalid};
use agtp_wire::{
    Uri,
    signed::{Event, KeySet, Record, SignedEntry, hash_of_context},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::Error;

/// A record or an event that its host has signed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Signed<T> {
    /// Its id.
    pub audit_id: AuditId,
    /// Where its host says that it is in the log.
    pub position: u64,
    /// What it says.
    pub payload: T,
}

/// What the log says of one request.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Story {
    /// The request's record.
    pub record: Signed<Record>,
    /// Whether that has its caller's own signature, and it was checked.
    pub is_signed_by_caller: bool,
    /// The requests that led to it, the first one first.
    pub causes: Vec<Signed<Record>>,
    /// The escalations that held it up, or that it raised or decided.
    pub approvals: Vec<Approval>,
    /// Those that only paused its task, some time before it. They may have been about something else.
    pub task_approvals: Vec<Approval>,
    /// Its calls and the other records of its run, and theirs, in the order of the log.
    pub work: Vec<Signed<Record>>,
    /// The prices and the reported costs of it and its work.
    pub cost: Cost,
    /// The events that say what its setups are made of.
    pub setups: Vec<Signed<Event>>,
    /// Whether its host has left out some work or approvals, since there are too many.
    pub is_cut_short: bool,
    /// What its host calls the agents now. No entry vouches for these.
    pub names: BTreeMap<AgentId, String>,
}

/// An escalation, with what was decided.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Approval {
    /// Its id.
    pub escalation_id: String,
    /// The hash of what was asked. All of its records have the same.
    pub context_hash: Digest,
    /// What was asked, if its host still has that and tells the reader. It has that hash.
    pub context: Option<Value>,
    /// The reason that was given for its decision. No record vouches for this.
    pub reason: Option<String>,
    /// The record that raised it, if the reader may see that.
    pub raised: Option<Signed<Record>>,
    /// The records of the decisions on it. Any but the last put it off.
    pub decisions: Vec<Signed<Record>>,
}

/// What an id names.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Explained {
    /// A request.
    Request(Box<Story>),
    /// A lifecycle event, which tells its own story.
    Event {
        /// The event.
        event: Box<Signed<Event>>,
        /// What its host calls the agents now.
        names: BTreeMap<AgentId, String>,
    },
}

impl<T: DeserializeOwned> Signed<T> {
    /// Checks an entry's signature.
    pub fn verify(entry: &LogEntry, keys: &KeySet) -> Result<Self, Error> {
        let verified = SignedEntry::parse(&entry.entry).and_then(|signed| signed.verify::<T>(keys));
        let verified =
            verified.map_err(|cause| rejected(format!("position {}: {cause}", entry.position)))?;
        let audit_id = verified.audit_id();
        Ok(Self { audit_id, position: entry.position, payload: verified.into_payload() })
    }
}

/// Asks a host about an Audit-ID or its start, a run or an escalation.
pub async fn explain(client: &Client, host: &Uri, id: &str) -> Result<Explained, Error> {
    let related = client.related(host, id).await?;
    let keys = client.keys(host).await?;
    if let Ok(event) = Signed::<Event>::verify(&related.subject, &keys) {
        return Ok(Explained::Event { event: Box::new(event), names: related.names });
    }
    Ok(Explained::Request(Box::new(Story::new(related, &keys)?)))
}

impl Story {
    fn new(related: Related, keys: &KeySet) -> Result<Self, Error> {
        let record = Signed::<Record>::verify(&related.subject, keys)?;
        let signature = record.payload.request_signature.as_ref();
        let signed_call = signature.map(|kept| kept.verify(&record.payload, None)).transpose();
        let signed_call =
            signed_call.map_err(|cause| rejected(format!("its caller's signature: {cause}")))?;
        let mut causes = verify_all(&related.causes, keys)?;
        causes.reverse();
        let work = verify_all::<Record>(&related.work, keys)?;
        let mut costs = work.iter().map(|each| &each.payload.cost);
        let cost = costs.try_fold(record.payload.cost.clone(), |sum, cost| sum.plus(cost));
        let setups = verify_all::<Event>(&related.setups, keys)?;
        let is_sound = |Signed { payload: event, .. }: &Signed<Event>| {
            event.setup_parts.iter().all(|parts| Some(parts.digest()) == event.setup_digest)
        };
        if !setups.iter().all(is_sound) {
            return Err(rejected("the parts of a setup do not hash to its digest"));
        }
        Ok(Self {
            is_signed_by_caller: signed_call.flatten().is_some(),
            approvals: pair_up(verify_all(&related.approvals, keys)?, &related.escalations)?,
            task_approvals: pair_up(
                verify_all(&related.task_approvals, keys)?,
                &related.escalations,
            )?,
            cost: cost.map_err(|cause| rejected(format!("its costs cannot be added: {cause}")))?,
            is_cut_short: related.is_cut_short,
            names: related.names,
            record,
            causes,
            work,
            setups,
        })
    }
}

fn pair_up(
    records: Vec<Signed<Record>>,
    kept: &BTreeMap<String, KeptEscalation>,
) -> Result<Vec<Approval>, Error> {
    let mut approvals = Vec::<Approval>::new();
    for signed in records {
        let record = &signed.payload;
        let first =
            record.target_id.clone().or(record.escalation_id.clone()).zip(record.context_hash);
        let further = record.further_escalations.iter();
        let further = further.map(|each| (each.escalation_id.clone(), each.context_hash));
        for (escalation_id, context_hash) in first.into_iter().chain(further) {
            let known = approvals.iter().position(|each| each.escalation_id == escalation_id);
            let place = known.unwrap_or_else(|| {
                let kept = kept.get(&escalation_id);
                approvals.push(Approval {
                    context: kept.map(|kept| kept.context.clone()),
                    reason: kept.and_then(|kept| kept.reason.clone()),
                    escalation_id,
                    context_hash,
                    raised: None,
                    decisions: Vec::new(),
                });
                approvals.len() - 1
            });
            let approval = &mut approvals[place];
            let mut hashes = approval.context.iter().map(hash_of_context).chain([context_hash]);
            if hashes.any(|hash| hash != approval.context_hash) {
                let id = &approval.escalation_id;
                return Err(rejected(format!(
                    "the records of the escalation {id} differ on what was asked"
                )));
            }
            match record.decision {
                Some(_) => approval.decisions.push(signed.clone()),
                None => drop(approval.raised.get_or_insert_with(|| signed.clone())),
            }
        }
    }
    Ok(approvals)
}

fn verify_all<T: DeserializeOwned>(
    entries: &[LogEntry],
    keys: &KeySet,
) -> Result<Vec<Signed<T>>, Error> {
    entries.iter().map(|entry| Signed::verify(entry, keys)).collect()
}

fn rejected(cause: impl ToString) -> Error {
    agtp_client::Error::Rejected("entry", Invalid::new(cause)).into()
}
