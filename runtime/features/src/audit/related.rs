//! The entries that tell one action's story: what led to it, what it led to, who approved it, and
//! which setup answered.

use std::{collections::HashSet, ops::ControlFlow};

use agtp_core::{
    request::{Reply, Viewer},
    shard::{Log, LogSearch, entry_line, entry_payload},
};
use agtp_model::Failure;
use agtp_storage::Entry;
use agtp_wire::{
    log::{Filter, Kind},
    signed::Record,
};
use serde_json::{Value, json};

use super::{Audit, names::names_in};

const CAUSES_MAX: usize = 32;
const WORK_MAX: usize = 300;
const DECISIONS_MAX: usize = 32;
/// All the searches of one request together. The index makes most take one.
const PAGES_MAX: usize = 256;

/// An entry and its position.
type Found = (u64, Entry);
type MayRead<'a> = &'a dyn Fn(&Entry) -> bool;

/// What goes with one entry, as far as its reader may see.
#[derive(Default)]
pub struct Related {
    /// The records of the requests that led to it, the nearest first.
    pub causes: Vec<Found>,
    /// The records of its calls and its run, and of theirs.
    pub work: Vec<Found>,
    /// The records that raised and decided the escalations that held any of those up.
    pub approvals: Vec<Found>,
    /// The events that first put its setups into service.
    pub setups: Vec<Found>,
    /// Whether there is more than one answer may hold.
    pub is_cut_short: bool,
}

struct Finder<'a> {
    log: Log<'a>,
    may_read: MayRead<'a>,
    pages_left: usize,
    is_cut_short: bool,
}

/// The entry that an id names: an Audit-ID or its start, or the id of a run or an escalation.
pub fn resolve(log: Log<'_>, id: &str, may_read: MayRead<'_>) -> Result<Found, Failure> {
    let id = id.trim().trim_matches('…');
    let mut finder = Finder::new(log, may_read);
    let mut found = log.find_by_prefix(&id.to_ascii_lowercase(), may_read)?;
    if found.len() > 1 {
        let explanation = "several Audit-IDs begin like this; give more digits";
        return Err(Failure::new(409, "ambiguous-id", explanation));
    }
    if found.is_empty() {
        found = finder.first(&of_run(id), 1, |record| is_of_run_itself(record, id))?;
    }
    if found.is_empty() {
        found = finder.first(&of_escalation(id), 1, |_| true)?;
    }
    found.pop().ok_or_else(|| {
        let explanation = "no record, run or escalation that you may read has this id; check it. Of an Audit-ID, give 8 digits or more";
        Failure::new(404, "audit-record-not-found", explanation)
    })
}

impl Related {
    /// Searches the log. An event has nothing to go with it.
    pub fn of(log: Log<'_>, found: &Found, may_read: MayRead<'_>) -> Result<Self, Failure> {
        let Some(record) = record_of(&found.1) else { return Ok(Self::default()) };
        let mut finder = Finder::new(log, may_read);
        let causes = finder.causes(found.0, &record)?;
        let work = finder.work(found, &record)?;
        let asked = Vec::from_iter([found].into_iter().chain(&causes));
        let approvals = finder.approvals(&asked, &work)?;
        let mut digests = vec![record.setup_digest, record.host_setup_digest];
        let of_work = work.iter().filter_map(|(_, entry)| record_of(entry));
        digests.extend(of_work.flat_map(|each| [each.setup_digest, each.host_setup_digest]));
        let mut seen = HashSet::new();
        let mut setups = Vec::new();
        for digest in digests.into_iter().flatten().filter(|digest| seen.insert(*digest)) {
            let mut filter = Filter::default();
            filter.kind = Some(Kind::Event);
            filter.setup_digest = Some(digest);
            setups.extend(finder.take(log.search(&filter, 0..log.size()), 1, |_| true)?);
        }
        Ok(Self { causes, work, approvals, setups, is_cut_short: finder.is_cut_short })
    }

    /// All of them.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let lists = [&self.causes, &self.work, &self.approvals, &self.setups];
        lists.into_iter().flatten().map(|(_, entry)| entry)
    }
}

impl Audit {
    pub(super) fn related(&self, id: &str, viewer: &Viewer) -> Result<Reply, Failure> {
        let log = self.shard.log();
        let may_read = |entry: &Entry| viewer.may_read(entry);
        let found = resolve(log, id, &may_read)?;
        let related = Related::of(log, &found, &may_read)?;
        let show = |(position, entry): &Found| -> Result<Value, Failure> {
            Ok(json!({"position": position, "entry": entry_line(entry)?}))
        };
        let show_all = |list: &[Found]| list.iter().map(show).collect::<Result<Vec<_>, _>>();
        let all = related.entries().chain([&found.1]);
        Ok(Reply::result(json!({
            "subject": show(&found)?,
            "causes": show_all(&related.causes)?,
            "work": show_all(&related.work)?,
            "approvals": show_all(&related.approvals)?,
            "setups": show_all(&related.setups)?,
            "is_cut_short": related.is_cut_short,
            "names": names_in(&self.shard, all, |id| viewer.may_name(id))?,
        })))
    }
}

impl<'a> Finder<'a> {
    fn new(log: Log<'a>, may_read: MayRead<'a>) -> Self {
        Self { log, may_read, pages_left: PAGES_MAX, is_cut_short: false }
    }

    /// A parent's record is signed after its calls, unless it is the 202 of a run.
    fn causes(&mut self, mut position: u64, record: &Record) -> Result<Vec<Found>, Failure> {
        let log = self.log;
        let mut causes = Vec::new();
        let mut child = record.clone();
        while let Some(parent) = child.parent_response_id.clone() {
            let all = Filter::default();
            let first = if runs_of(&child).next().is_some() { 0 } else { position };
            let search = log.search(&all, first..log.size()).near_response(&parent);
            let is_it = |entry: &Entry| record_of(entry).is_some_and(|it| it.response_id == parent);
            let mut found = self.take(search, 1, is_it)?;
            // The parent of a run's step may be the run's last record, which comes when it ends.
            if let Some(step) = child.step.as_ref().filter(|_| found.is_empty()) {
                let id = &step.run_id;
                found = self.first(&of_run(id), 1, |record| is_of_run_itself(record, id))?;
            }
            let Some(found) = found.pop().filter(|_| causes.len() < CAUSES_MAX) else { break };
            let Some(record) = record_of(&found.1) else { break };
            position = found.0;
            child = record;
            causes.push(found);
        }
        Ok(causes)
    }

    /// In the order of the log.
    fn work(&mut self, found: &Found, record: &Record) -> Result<Vec<Found>, Failure> {
        let mut seen = HashSet::from([found.0]);
        let mut runs = HashSet::new();
        let mut work = Vec::new();
        let mut to_follow = vec![record.clone()];
        while let Some(record) = to_follow.pop() {
            let mut below = Vec::new();
            let is_a_step = record.step.as_ref().is_some_and(|step| step.kind.is_some());
            if let Some(id) = record.run_id.filter(|id| !is_a_step && runs.insert(id.clone())) {
                below = self.first(&of_run(&id), WORK_MAX + 2, |own| own.decision.is_none())?;
            }
            for prior in &record.prior_actions {
                // A step record builds on the step before it too, which is not its work.
                let is_work = |entry: &Entry| {
                    let step = record_of(entry).map(|own| own.step.and_then(|step| step.kind));
                    step.is_some_and(|kind| kind.is_none()) && (self.may_read)(entry)
                };
                below.extend(self.log.find(prior.audit_id)?.filter(|(_, entry)| is_work(entry)));
            }
            for found in below.into_iter().filter(|(position, _)| seen.insert(*position)) {
                self.is_cut_short |= work.len() == WORK_MAX;
                if work.len() < WORK_MAX {
                    to_follow.extend(record_of(&found.1));
                    work.push(found);
                }
            }
        }
        work.sort_by_key(|(position, _)| *position);
        Ok(work)
    }

    /// `asked` are the entry and its causes.
    fn approvals(&mut self, asked: &[&Found], work: &[Found]) -> Result<Vec<Found>, Failure> {
        let mut escalations = Vec::new();
        let mut searched = HashSet::new();
        for (position, entry) in asked {
            let Some(record) = record_of(entry) else { continue };
            for run in runs_of(&record).filter(|run| searched.insert((*run).clone())) {
                escalations.extend(self.decided(of_run(run))?.into_iter().map(|(_, id)| id));
            }
            let Some(task) =
                record.task_id.as_ref().filter(|task| searched.insert((*task).clone()))
            else {
                continue;
            };
            let mut filter = Filter::default();
            filter.task = Some(task.clone());
            for (_, id) in self.decided(filter)?.into_iter().filter(|(at, _)| at < position) {
                // Each caller has tasks of its own, whatever they are called.
                let paused_it = |raised: &Record| {
                    raised.decision.is_none()
                        && raised.task_id == record.task_id
                        && raised.caller_agent_id == record.caller_agent_id
                        && raised.principal_id == record.principal_id
                };
                if !self.first(&of_escalation(&id), 1, paused_it)?.is_empty() {
                    escalations.push(id);
                }
            }
        }
        for record in asked.iter().copied().chain(work).filter_map(|(_, entry)| record_of(entry)) {
            escalations.extend(record.target_id.filter(|_| record.context_hash.is_some()));
            escalations.extend(record.escalation_id);
            escalations.extend(record.further_escalations.into_iter().map(|it| it.escalation_id));
        }
        escalations.sort();
        escalations.dedup();
        self.is_cut_short |= escalations.len() > DECISIONS_MAX;
        let mut approvals = Vec::new();
        for id in escalations.iter().take(DECISIONS_MAX) {
            approvals.extend(self.first(&of_escalation(id), 8, |it| it.context_hash.is_some())?);
        }
        approvals.sort_by_key(|(position, _)| *position);
        approvals.dedup_by_key(|(position, _)| *position);
        Ok(approvals)
    }

    /// The escalations that were decided under a filter, each with the position of its decision.
    fn decided(&mut self, mut filter: Filter) -> Result<Vec<(u64, String)>, Failure> {
        filter.method = Some("CONFIRM".to_owned());
        let found = self.first(&filter, DECISIONS_MAX + 1, |it| it.context_hash.is_some())?;
        let target = |(position, entry): Found| Some((position, record_of(&entry)?.target_id?));
        Ok(found.into_iter().filter_map(target).collect())
    }

    /// The oldest records that pass.
    fn first(
        &mut self,
        filter: &Filter,
        most: usize,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<Vec<Found>, Failure> {
        let search = self.log.search(filter, 0..self.log.size());
        self.take(search, most, |entry| record_of(entry).is_some_and(|record| is_wanted(&record)))
    }

    fn take(
        &mut self,
        mut search: LogSearch<'_>,
        most: usize,
        is_wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Vec<Found>, Failure> {
        let mut found = Vec::new();
        while found.len() < most && !search.rest.is_empty() {
            let Some(left) = self.pages_left.checked_sub(1) else {
                self.is_cut_short = true;
                break;
            };
            self.pages_left = left;
            search.read_page(|position, entry| {
                if is_wanted(&entry) && (self.may_read)(&entry) {
                    found.push((position, entry));
                }
                Ok(if found.len() < most {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            })?;
        }
        Ok(found)
    }
}

/// `None` for an event, and for a record that is archived.
fn record_of(entry: &Entry) -> Option<Record> {
    entry.bytes().and_then(|_| entry_payload(entry).ok())
}

fn runs_of(record: &Record) -> impl Iterator<Item = &String> {
    record.run_id.iter().chain(record.step.as_ref().map(|step| &step.run_id))
}

/// Whether it answers the run's own request, and is not one of its steps or decisions.
fn is_of_run_itself(record: &Record, id: &str) -> bool {
    record.run_id.as_ref().is_some_and(|own| own.ends_with(id))
        && record.decision.is_none()
        && record.step.as_ref().is_none_or(|step| step.kind.is_none())
}

fn of_run(id: &str) -> Filter {
    let mut filter = Filter::default();
    filter.run_id = Some(id.to_owned());
    filter
}

fn of_escalation(id: &str) -> Filter {
    let mut filter = Filter::default();
    filter.escalation_id = Some(id.to_owned());
    filter
}
