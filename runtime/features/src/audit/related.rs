//! The entries that tell one action's story: what led to it, what it led to, who approved it, and
//! which setup answered.

use std::{
    collections::{BTreeSet, HashSet},
    ops::ControlFlow,
};

use agtp_core::{
    request::{Reply, Viewer},
    shard::{Log, LogSearch, entry_line, try_payload},
};
use agtp_model::Failure;
use agtp_storage::Entry;
use agtp_wire::{
    log::{Filter, Kind},
    signed::Record,
};
use serde_json::{Map, Value, json};

use super::{Audit, names::names_in};
use crate::escalations;

const CAUSES_MAX: usize = 32;
const CONTEXTS_WEIGHT_MAX: usize = 1024 * 1024;
const WORK_MAX: usize = 300;
const ESCALATIONS_MAX: usize = 32;
/// Of the decisions that put one escalation off.
const DEFERRALS_MAX: usize = 7;
/// All the searches of one request together. The index makes most take one.
const PAGES_MAX: usize = 512;

/// An entry and its position.
type Found = (u64, Entry);
type Ids = BTreeSet<String>;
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
    /// The same for those that only paused its task, some time before it. Its caller names that task.
    pub task_approvals: Vec<Found>,
    /// The events that first put its setups into service.
    pub setups: Vec<Found>,
    /// Whether there is more than fits in one answer.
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
        // A run's escalation has the story of that run.
        if let Some(step) = found.first().and_then(|(_, entry)| record_of(entry)?.step) {
            let run = &step.run_id;
            found.extend(finder.first(&of_run(run), 1, |record| is_of_run_itself(record, run))?);
        }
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
        let read = |(_, entry): &Found| record_of(entry);
        let asked = Vec::from_iter([found].into_iter().chain(&causes).filter_map(read));
        let mut own = finder.decided_in_runs(&asked, found.0)?;
        let all = asked.iter().cloned().chain(work.iter().filter_map(read));
        own.extend(all.flat_map(escalations_named_by));
        let of_tasks = &finder.decided_in_tasks(&asked, found.0)? - &own;
        let approvals = finder.records_of(&own)?;
        let task_approvals = finder.records_of(&of_tasks)?;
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
        Ok(Self {
            causes,
            work,
            approvals,
            task_approvals,
            setups,
            is_cut_short: finder.is_cut_short,
        })
    }

    /// All of them.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let lists = [&self.causes, &self.work, &self.approvals, &self.task_approvals, &self.setups];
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
        let escalations = match viewer.is_auditor() {
            true => self.contexts(&related)?,
            false => Map::new(),
        };
        Ok(Reply::result(json!({
            "subject": show(&found)?,
            "causes": show_all(&related.causes)?,
            "work": show_all(&related.work)?,
            "approvals": show_all(&related.approvals)?,
            "task_approvals": show_all(&related.task_approvals)?,
            "setups": show_all(&related.setups)?,
            "escalations": escalations,
            "is_cut_short": related.is_cut_short,
            "names": names_in(&self.shard, all, |id| viewer.may_name(id))?,
        })))
    }

    /// What the escalations asked, by their ids, for as many as fit.
    fn contexts(&self, related: &Related) -> Result<Map<String, Value>, Failure> {
        let records = related.approvals.iter().chain(&related.task_approvals);
        let records = records.filter_map(|(_, entry)| record_of(entry));
        let mut contexts = Map::new();
        let mut weight = 0;
        for id in Ids::from_iter(records.flat_map(escalations_named_by)) {
            let kept = escalations::context_and_reason(self.shard.rows(), &id)?;
            let Some(kept) = kept.filter(|_| weight < CONTEXTS_WEIGHT_MAX) else { continue };
            weight += agtp_model::json::weight(&kept);
            contexts.insert(id, kept);
        }
        Ok(contexts)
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

    /// The escalations that the runs of these records had decided before `position`.
    fn decided_in_runs(&mut self, asked: &[Record], position: u64) -> Result<Ids, Failure> {
        let mut ids = Ids::new();
        for run in BTreeSet::from_iter(asked.iter().flat_map(runs_of)) {
            ids.extend(self.decided(of_run(run), position)?);
        }
        Ok(ids)
    }

    /// The same for their tasks. Each caller has tasks of its own, whatever they are called.
    fn decided_in_tasks(&mut self, asked: &[Record], position: u64) -> Result<Ids, Failure> {
        let task_of = |record: &Record| {
            Some((record.task_id.clone()?, record.caller_agent_id, record.principal_id.clone()))
        };
        let mut ids = Ids::new();
        for task in HashSet::<_>::from_iter(asked.iter().filter_map(task_of)) {
            let mut filter = Filter::default();
            filter.task = Some(task.0.clone());
            for id in self.decided(filter, position)? {
                let paused_it =
                    |it: &Record| it.decision.is_none() && task_of(it).as_ref() == Some(&task);
                if !self.first(&of_escalation(&id), 1, paused_it)?.is_empty() {
                    ids.insert(id);
                }
            }
        }
        Ok(ids)
    }

    /// For each escalation, the record that first raised it, and its last decisions.
    fn records_of(&mut self, escalations: &Ids) -> Result<Vec<Found>, Failure> {
        self.is_cut_short |= escalations.len() > ESCALATIONS_MAX;
        let mut found = Vec::new();
        for id in escalations.iter().take(ESCALATIONS_MAX) {
            let mut filter = of_escalation(id);
            found.extend(self.first(&filter, 1, |it| it.context_hash.is_some())?);
            filter.method = Some("CONFIRM".to_owned());
            let search = self.log.search(&filter, 0..self.log.size()).newest_first();
            let decides =
                |entry: &Entry| record_of(entry).is_some_and(|it| it.context_hash.is_some());
            found.extend(self.take(search, DEFERRALS_MAX + 1, decides)?);
        }
        found.sort_by_key(|(position, _)| *position);
        found.dedup_by_key(|(position, _)| *position);
        Ok(found)
    }

    /// The latest escalations that were decided under a filter, before a position.
    fn decided(&mut self, mut filter: Filter, before: u64) -> Result<Vec<String>, Failure> {
        filter.method = Some("CONFIRM".to_owned());
        let target =
            |entry: &Entry| record_of(entry).filter(|it| it.context_hash.is_some())?.target_id;
        let search = self.log.search(&filter, 0..before).newest_first();
        let found = self.take(search, ESCALATIONS_MAX + 1, |entry| target(entry).is_some())?;
        Ok(found.iter().filter_map(|(_, entry)| target(entry)).collect())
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
            self.pages_left = self.pages_left.checked_sub(1).ok_or_else(|| {
                let explanation = "too much of the log has no index yet; wait until agtp_log_unindexed_entries is 0, or use `audit find`";
                Failure::new(503, "log-not-indexed", explanation).retry_after(60)
            })?;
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
    try_payload(entry)
}

fn escalations_named_by(record: Record) -> impl Iterator<Item = String> {
    let decided = record.target_id.filter(|_| record.context_hash.is_some());
    let further = record.further_escalations.into_iter().map(|each| each.escalation_id);
    decided.into_iter().chain(record.escalation_id).chain(further)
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
