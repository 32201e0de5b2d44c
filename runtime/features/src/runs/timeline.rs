//! A run's steps with their times, for INSPECT and the console. It shows no step's result.

use std::collections::BTreeMap;

use agtp_agent::hosting::OperationOutcome;
use agtp_core::shard::{Shard, entry_payload};
use agtp_model::{AuditId, Failure, Timestamp};
use agtp_recipes::run::Slot;
use agtp_wire::{
    is_success,
    signed::{Record, StepKind},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    durable::{Event, Journal},
    rows::{RunSummary, progress_of},
};

const STEPS_SHOWN_MAX: usize = 1000;

#[derive(Serialize)]
pub(super) struct TimelineStep {
    number: u32,
    kind: StepKind,
    name: Option<String>,
    status: StepStatus,
    started_at: Timestamp,
    ended_at: Option<Timestamp>,
    audit_id: Option<AuditId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip)]
    is_undo: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum StepStatus {
    Open,
    Completed,
    Failed,
    Cancelled,
    /// The handler stopped waiting for it.
    Abandoned,
}

/// The latest steps, and how many earlier ones are left out. A step's own error is only for operators.
pub(super) fn of(
    shard: &Shard,
    run: &RunSummary,
    shows_errors: bool,
) -> Result<(Vec<TimelineStep>, usize), Failure> {
    let mut steps = match run.route {
        Some(_) => of_handler(shard, run, shows_errors)?,
        None => of_recipe(shard, run)?,
    };
    let left_out = steps.len().saturating_sub(STEPS_SHOWN_MAX);
    Ok((steps.split_off(left_out), left_out))
}

fn of_handler(
    shard: &Shard,
    run: &RunSummary,
    shows_errors: bool,
) -> Result<Vec<TimelineStep>, Failure> {
    let mut journal = Journal::at_start(&run.id);
    let mut steps = BTreeMap::new();
    while let Some(entry) = journal.read_next(shard.rows())? {
        match entry.event {
            Event::Stretch(stretch) => {
                steps.extend(stretch.began.into_iter().map(|begun| {
                    let step = TimelineStep {
                        number: begun.number,
                        kind: begun.kind,
                        name: begun.name,
                        status: if run.end.is_some() {
                            StepStatus::Abandoned
                        } else {
                            StepStatus::Open
                        },
                        started_at: entry.at,
                        ended_at: None,
                        audit_id: None,
                        error: None,
                        is_undo: false,
                    };
                    (begun.number, step)
                }));
                for number in stretch.abandoned {
                    let Some(step) = steps.get_mut(&number) else { continue };
                    step.status = StepStatus::Abandoned;
                    step.ended_at = Some(entry.at);
                }
            }
            Event::Ended(number, outcome) => {
                let Some(step) = steps.get_mut(&number) else { continue };
                step.ended_at = Some(entry.at);
                step.audit_id = entry.record;
                (step.status, step.error) = match outcome {
                    OperationOutcome::Value(_) => (StepStatus::Completed, None),
                    OperationOutcome::Cancelled(_) => (StepStatus::Cancelled, None),
                    OperationOutcome::Raised(raised) => {
                        (StepStatus::Failed, shows_errors.then_some(raised.message))
                    }
                    OperationOutcome::Failure(failure) if shows_errors => {
                        (StepStatus::Failed, Some(failure.to_string()))
                    }
                    OperationOutcome::Failure(_) => (StepStatus::Failed, None),
                };
            }
            Event::Waiting(_) | Event::Refused => {}
        }
    }
    Ok(steps.into_values().collect())
}

/// A recipe keeps no times, so they come from its steps' records. Each step is taken to have begun
/// when the one before it ended.
fn of_recipe(shard: &Shard, run: &RunSummary) -> Result<Vec<TimelineStep>, Failure> {
    shard.barrier().wait().map_err(agtp_core::failures::internal)?;
    let read = |id: AuditId| -> Result<Option<Record>, Failure> {
        let found = shard.log().find(id)?.filter(|(_, entry)| entry.bytes().is_some());
        found.map(|(_, entry)| entry_payload(&entry)).transpose()
    };
    let mut ids = Vec::new();
    let mut failed = Vec::new();
    match &run.end {
        Some((outcome, last)) => {
            let priors = read(*last)?.into_iter().flat_map(|last| last.prior_actions);
            ids.extend(priors.map(|prior| prior.audit_id));
            let details = outcome.as_ref().err().map(|failure| json!(failure.details));
            failed.extend(details.and_then(|details| FailedStep::deserialize(details).ok()));
        }
        None => {
            for row in shard.rows().values(progress_of(&run.id)) {
                let (slot, settled) = row?;
                ids.extend(settled.records.into_iter().map(|(_, id)| id));
                if let (Slot::Step(place), Err(cause)) = (slot, settled.outcome) {
                    failed.push(FailedStep { number: place as u32 + 1, method: None, cause });
                }
            }
        }
    }
    let mut records = Vec::new();
    for id in ids {
        records.extend(read(id)?.map(|record| (id, record)));
    }
    records.sort_by_key(|(_, record)| record.issued_at);
    let mut started_at = run.started_at;
    let step = |(id, record): (AuditId, Record)| {
        let is_undo = record.step.as_ref().is_some_and(|step| step.undo);
        let undo = if is_undo { "undo: " } else { "" };
        TimelineStep {
            is_undo,
            number: record.step.map_or(0, |step| step.number as u32),
            kind: StepKind::Call,
            name: Some(format!(
                "{undo}{} {}",
                record.method.unwrap_or_default(),
                record.path.unwrap_or_default()
            )),
            status: if is_success(record.status) {
                StepStatus::Completed
            } else {
                StepStatus::Failed
            },
            started_at: std::mem::replace(&mut started_at, record.issued_at),
            ended_at: Some(record.issued_at),
            audit_id: Some(id),
            error: (!is_success(record.status))
                .then(|| format!("it was answered with {}", record.status)),
        }
    };
    let mut steps = Vec::from_iter(records.into_iter().map(step));
    for each in failed {
        each.mark_in(&mut steps, run);
    }
    Ok(steps)
}

/// A recipe's step that failed, as `composition_failed` tells of it.
#[derive(Deserialize)]
struct FailedStep {
    #[serde(rename = "failed_step")]
    number: u32,
    #[serde(rename = "step_method")]
    method: Option<String>,
    cause: Failure,
}

impl FailedStep {
    /// Its record may show a success, as that of an approval which was then rejected does. A step
    /// that was never sent has no record.
    fn mark_in(self, steps: &mut Vec<TimelineStep>, run: &RunSummary) {
        let own = steps.iter().rposition(|step| step.number == self.number && !step.is_undo);
        let place = own.unwrap_or_else(|| {
            let place = steps.iter().take_while(|step| !step.is_undo).count();
            let before = steps[..place].last().and_then(|step| step.ended_at);
            let started_at = before.unwrap_or(run.started_at);
            let unsent = TimelineStep {
                number: self.number,
                kind: StepKind::Call,
                name: self.method,
                status: StepStatus::Failed,
                started_at,
                ended_at: Some(started_at),
                audit_id: None,
                error: None,
                is_undo: false,
            };
            steps.insert(place, unsent);
            place
        });
        steps[place].status = StepStatus::Failed;
        steps[place].error = Some(self.cause.to_string());
    }
}
