//! Patterns with look-around or back-references. Only an engine that backtracks can match those, and
//! a caller's text can make that take for ever, so it is given limits.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use jsonschema::{
    Keyword, PatternOptions, ValidationError, ValidationOptions, Validator,
    error::ValidationErrorKind,
};
use serde_json::{Value, json};

/// How many steps back a match may take, fewest first.
const STEPS_BACK: [usize; 4] = [256, 4096, 32_768, 131_072];
/// For `patternProperties`, whose matches the library makes by itself and nothing times.
const STEPS_BACK_IN_A_NAME: usize = 1024;

/// What the patterns of one check may take.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// For all its texts. With none left, the check has no answer.
    time: Duration,
    /// For one text. A step back may read all of it again, so a long text gets fewer steps.
    steps_times_bytes: usize,
}

impl Budget {
    pub(super) const FULL: Self = Self { time: Duration::from_secs(1), steps_times_bytes: 1 << 30 };
    pub(super) const BRIEF: Self = Self { time: Duration::from_millis(5), steps_times_bytes: 0 };

    /// Runs one check. `None` means that a pattern was not matched to its end, so that the answer
    /// cannot be trusted either way.
    pub(super) fn run<T>(self, check: impl FnOnce() -> T) -> Option<T> {
        LEFT.set(self);
        let answer = check();
        (!LEFT.get().time.is_zero()).then_some(answer)
    }
}

thread_local! {
    /// Of the check that this thread is making.
    static LEFT: Cell<Budget> = const { Cell::new(Budget::FULL) };
}

struct Pattern {
    text: String,
    /// One for each of [`STEPS_BACK`].
    validators: Vec<Validator>,
}

/// Options with which any pattern compiles, if it takes no more than `bytes_max`.
pub(super) fn with_backtracking(bytes_max: Option<usize>) -> ValidationOptions<'static> {
    let limited = move |steps| {
        let patterns = PatternOptions::fancy_regex().backtrack_limit(steps);
        jsonschema::options().with_pattern_options(
            bytes_max.into_iter().fold(patterns, |own, most| own.size_limit(most)),
        )
    };
    limited(STEPS_BACK_IN_A_NAME).with_keyword("pattern", move |_, pattern, _| {
        let schema = json!({"pattern": pattern});
        let validators = STEPS_BACK.iter().map(|steps| limited(*steps).build(&schema));
        Ok(Box::new(Pattern {
            text: pattern.as_str().unwrap_or_default().to_owned(),
            validators: validators.collect::<Result<_, _>>()?,
        }))
    })
}

impl<'i> Keyword<'i> for Pattern {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        match self.is_valid(instance) {
            true => Ok(()),
            false => Err(ValidationError::custom(format!("does not match \"{}\"", self.text))),
        }
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        let Value::String(text) = instance else { return true };
        let left = LEFT.get();
        let began = Instant::now();
        if left.time.is_zero() {
            return false;
        }
        let is_affordable = |steps: &usize| steps * text.len() <= left.steps_times_bytes;
        let validator = &self.validators[STEPS_BACK.iter().rposition(is_affordable).unwrap_or(0)];
        let outcome = validator.validate(instance);
        let time = match outcome.as_ref().map_err(ValidationError::kind) {
            Err(ValidationErrorKind::BacktrackLimitExceeded { .. }) => Duration::ZERO,
            _ => left.time.saturating_sub(began.elapsed()),
        };
        LEFT.set(Budget { time, ..left });
        outcome.is_ok()
    }
}
