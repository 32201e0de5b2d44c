//! `composition_failed`: what went wrong, what was undone, and what was not.

use agtp_model::{Failure, SideEffects, json};
use serde_json::{Map, json};

use super::{Ended, Progress, Slot};
use crate::Recipe;

/// The error that every composition declares.
pub const FAILED: &str = agtp_model::Reason::CompositionFailed.as_str();

/// How much of the steps' outputs a failure repeats.
const OUTPUTS_WEIGHT_MAX: usize = 8 * 1024 * 1024;

pub(super) fn failure(recipe: &Recipe, progress: &Progress) -> Ended {
    let mut undone = Vec::new();
    let mut not_undone = Vec::new();
    let mut completed = Vec::new();
    let mut outputs = Map::new();
    let mut side_effects = SideEffects::None;
    let mut needs_attention = false;
    let mut room = OUTPUTS_WEIGHT_MAX;
    for (place, step) in recipe.steps.iter().enumerate().rev() {
        let Some(settled) = progress.0.get(&Slot::Step(place)) else { continue };
        let mut stands = |why: &str, cause: Option<&Failure>| {
            not_undone.push(json!({"step": place + 1, "method": step.call.method, "reason": why, "cause": cause}));
        };
        side_effects = side_effects.and(settled.side_effects);
        if let Ok(output) = &settled.outcome {
            completed.insert(0, place + 1);
            let name = step.capture_as.clone().unwrap_or_else(|| (place + 1).to_string());
            let left = room.checked_sub(json::weight(output));
            room = left.unwrap_or(room);
            outputs.insert(name, left.map_or(json!({"output_omitted": true}), |_| output.clone()));
        }
        match (
            &settled.outcome,
            progress.0.get(&Slot::Undo(place)).map(|undo| &undo.outcome),
            settled.side_effects,
        ) {
            (_, Some(Ok(_)), _) => undone.push(place + 1),
            (_, Some(Err(cause)), _) => {
                stands("undo-failed", Some(cause));
                needs_attention = true;
            }
            (.., SideEffects::None) => {}
            (Ok(_), ..) => stands("no-undo", None),
            (Err(cause), ..) if cause.reason == FAILED && !cause.partial => {}
            (Err(_), _, SideEffects::Committed) => stands("failed-part-way", None),
            (Err(_), ..) => {
                stands("outcome-unknown", None);
                needs_attention = true;
            }
        }
    }
    let (slot, cause) = progress
        .first_failure()
        .map_or((Slot::Result, Failure::internal()), |(slot, cause)| (slot, cause.clone()));
    let step = if let Slot::Step(place) = slot {
        Some((place + 1, &recipe.steps[place].call))
    } else {
        None
    };
    let culprit = step.map_or("the result".to_owned(), |(number, call)| {
        format!("step {number} ({} {})", call.method, call.path)
    });
    let rest = if not_undone.is_empty() {
        "nothing of the run stands"
    } else {
        "see not_undone for what still stands"
    };
    let mut failure = Failure::new(
        422,
        FAILED,
        format!(
            "{culprit} of {} failed with {} {}; {rest}",
            recipe.name, cause.status, cause.reason
        ),
    );
    failure.partial = !not_undone.is_empty();
    failure.side_effects = side_effects;
    let details = json!({
        "recipe": recipe.name, "recipe_version": recipe.version,
        "failed_step": step.map(|(number, _)| number), "step_method": step.map(|(_, call)| &call.method), "step_status": cause.status,
        "cause": cause, "outputs": outputs, "completed_steps": completed, "undone": undone, "not_undone": not_undone    });
    failure.details = serde_json::from_value(details).unwrap_or_default();
    Ended { outcome: Err(failure), records: progress.records(), needs_attention }
}
