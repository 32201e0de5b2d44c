//! Walks an agent's two chains through INSPECT, and checks every link.

use agtp_model::{AgentId, AuditId, Invalid, Reason, Status, Transition};
use agtp_wire::{
    Uri,
    signed::{ChainVerifier, Event, KeySet, Record},
};
use serde_json::{Value, json};

use crate::{Call, Client, Error};

/// Events come newest first and are checked oldest first, so they are all held.
const EVENTS_MAX: usize = 1_000_000;

/// What a walk found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Every link holds, up to the head that the host named.
    Intact,
    /// This is the first fault.
    Broken(Invalid),
}

/// The result of checking one agent's records and lifecycle events.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChainReport {
    /// The agent.
    pub agent_id: AgentId,
    /// How many records held.
    pub records: u64,
    /// The last of them.
    pub head: Option<AuditId>,
    /// How many lifecycle events held.
    pub events: u64,
    /// Whether all did.
    pub verdict: Verdict,
}

impl Client {
    /// Verifies an agent's chains on the host of `uri`, up to the head as it is now.
    ///
    /// `each` sees every record that holds, oldest first.
    pub async fn verify_chains(
        &self,
        uri: &Uri,
        agent: AgentId,
        mut each: impl FnMut(AuditId, &Record),
    ) -> Result<ChainReport, Error> {
        let keys = self.keys(uri).await?;
        let root = uri.with_target("/")?;
        let inspect = |target| {
            Call::new("INSPECT", root.clone()).json(&json!({"target": target, "agent_id": agent}))
        };

        let head = match self.send(&inspect("chain_head")).await?.success() {
            Err(Error::Refused(failure)) if failure.is(Reason::ChainHeadNotFound) => {
                json!({"sequence": 0, "audit_id": AuditId::default()})
            }
            reply => reply?.json()?,
        };
        let length = head["sequence"].as_u64().unwrap_or_default();
        let mut records = ChainVerifier::<Record>::new(agent, &keys);
        let mut checked = Ok(());
        self.pages(&inspect("chain"), |page| {
            let wanted = usize::try_from(length - records.length()).unwrap_or(usize::MAX);
            checked = signed(&page["records"]).take(wanted).try_for_each(|jws| {
                records.push(&jws).map(|record| each(record.audit_id(), &record))
            });
            Ok(checked.is_ok() && records.length() < length)
        })
        .await?;
        if checked.is_ok()
            && (records.length() != length || json!(records.head()) != head["audit_id"])
        {
            checked = Err(Invalid::new(format!(
                "they end at link {}, not at the head that the host names",
                records.length()
            )));
        }

        let mut newest_first = Vec::new();
        self.pages(&inspect("lifecycle"), |page| {
            newest_first.extend(signed(&page["events"]));
            Ok(newest_first.len() < EVENTS_MAX)
        })
        .await?;
        let (events, events_checked) = verify_events(agent, &keys, &newest_first);

        let faults = [("records", checked), ("lifecycle events", events_checked)];
        let fault = faults.into_iter().find_map(|(chain, checked)| {
            Some(Invalid::new(format!("{chain}: {}", checked.err()?)))
        });
        Ok(ChainReport {
            agent_id: agent,
            records: records.length(),
            head: (records.length() > 0).then(|| records.head()),
            events,
            verdict: fault.map_or(Verdict::Intact, Verdict::Broken),
        })
    }
}

fn verify_events(
    agent: AgentId,
    keys: &KeySet,
    newest_first: &[String],
) -> (u64, Result<(), Invalid>) {
    let mut chain = ChainVerifier::<Event>::new(agent, keys);
    let mut status = None;
    let checked = newest_first.iter().rev().try_for_each(|jws| {
        let event = chain.push(jws)?;
        let is_legal = match status {
            None => event.new_status == Status::Active,
            Some(from) if event.event_type.keeps_status() => event.new_status == from,
            Some(from) => {
                Transition::between(from, event.new_status)
                    == Ok(Transition::Event(event.event_type))
            }
        };
        if !is_legal || event.previous_status != status.replace(event.new_status) {
            return Err(Invalid::new(format!(
                "link {} ({}) is not a legal change of status",
                event.sequence,
                event.audit_id()
            )));
        }
        Ok(())
    });
    (
        chain.length(),
        checked
            .and(status.map(drop).ok_or_else(|| Invalid::new("there is none, not even the first"))),
    )
}

/// Only the signed bytes count; the parsed payloads beside them are the host's word.
fn signed(entries: &Value) -> impl Iterator<Item = String> {
    entries.as_array().into_iter().flatten().map(|entry| match entry["cose"].as_str() {
        Some(cose) => format!("cose:{cose}"),
        None => entry["jws"].as_str().unwrap_or_default().to_owned(),
    })
}
