//! Each agent's chains: links, sequences and changes of status. It holds only their ends.

use std::collections::HashMap;

use agtp_model::{AgentId, AuditId, EventType, Status, Transition};
use agtp_wire::log::{Facts, Kind};

use super::{AgentReport, Checked, coverage::Extent, report::Findings};

#[derive(Default)]
pub(super) struct Chains {
    agents: HashMap<AgentId, Agent>,
    rotations: End,
}

#[derive(Default)]
struct Agent {
    records: End,
    events: End,
    status: Option<Status>,
}

#[derive(Default)]
struct End {
    id: AuditId,
    sequence: u64,
    count: u64,
}

impl Chains {
    pub(super) fn add(&mut self, entry: &Checked, extent: Extent, findings: &mut Findings) {
        let facts = &entry.facts;
        let agent = self.agents.entry(entry.facts.agent_id).or_default();
        let end = match facts.kind() {
            Kind::Record => &mut agent.records,
            Kind::Event => &mut agent.events,
            _ => &mut self.rotations,
        };
        let sequence = facts.sequence.unwrap_or(end.sequence.saturating_add(1));
        let is_next = end.sequence.checked_add(1) == Some(sequence);
        let is_linked = is_next && (entry.is_archived() || facts.previous_audit_id == Some(end.id));
        // The reference implementation neither links nor numbers its events.
        let is_loose =
            extent == Extent::Bare && facts.kind() == Kind::Event && facts.sequence.is_none();
        let follows_a_gap = extent == Extent::Scattered && sequence > end.sequence && !is_next;
        if is_linked || is_loose || follows_a_gap {
            findings.has_loose_events |= is_loose;
        } else if extent == Extent::Bare && end.count == 0 {
            findings.doubt(entry.place, "the link before it is not in the file");
        } else if is_next {
            findings.broken(
                entry.place,
                format!("it does not follow {}, the link before it on its agent's chain", end.id),
            );
        } else {
            findings.broken(
                entry.place,
                format!(
                    "it is link {sequence} of its agent's chain, and the one before it is link {}",
                    end.sequence
                ),
            );
        }
        *end = End { id: entry.id, sequence, count: end.count + 1 };

        match facts.change_of_status() {
            Some((from, to)) => {
                let known = match (is_loose, is_linked) {
                    (true, _) => agent.status.or(from),
                    (_, true) => agent.status,
                    _ => from,
                };
                if from != known || !is_legal(from, to, facts) {
                    let from = known.map_or("nothing".to_owned(), |status| status.to_string());
                    findings.broken(
                        entry.place,
                        format!("it is not a legal change of status, from {from} to {to}"),
                    );
                }
                agent.status = Some(to);
            }
            None if extent == Extent::Whole && agent.status.is_none() => {
                findings.broken(entry.place, "its agent had not been issued by then")
            }
            None => {}
        }
    }

    pub(super) fn has(&self, agent: AgentId) -> bool {
        self.agents.contains_key(&agent)
    }

    pub(super) fn rotations(&self) -> u64 {
        self.rotations.count
    }

    pub(super) fn into_reports(self) -> Vec<AgentReport> {
        let report = |(agent_id, Agent { records, events, status })| AgentReport {
            agent_id,
            records: records.count,
            head: (records.count > 0).then_some(records.id),
            events: events.count,
            status,
        };
        let mut reports: Vec<_> = self.agents.into_iter().map(report).collect();
        reports.sort_by_key(|report| report.agent_id);
        reports
    }
}

fn is_legal(from: Option<Status>, to: Status, facts: &Facts) -> bool {
    match (from, facts.event_type) {
        (None, stated) => {
            to == Status::Active && stated.is_none_or(|stated| stated == EventType::Issued)
        }
        (Some(from), Some(stated)) if stated.keeps_status() => from == to,
        (Some(from), Some(EventType::Barred)) => from != Status::Retired && to == Status::Suspended,
        (Some(from), Some(EventType::Unbarred)) => {
            from == Status::Suspended && to != Status::Retired
        }
        (Some(from), stated) => {
            matches!(Transition::between(from, to), Ok(Transition::Event(due)) if stated.is_none_or(|stated| stated == due))
        }
    }
}
