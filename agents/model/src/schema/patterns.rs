//! Patterns with look-around or back-references. Only an engine that backtracks can match those, and
//! a caller's text can make that take for ever, so it is given limits.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use jsonschema::{Keyword, PatternOptions, ValidationError, ValidationOptions, Validator};
use serde_json::{Value, json};

/// For all the texts of one value.
const TIME_MAX: Duration = Duration::from_secs(1);
/// One step back may read the whole text again, so a long text gets fewer.
const SHORT_TEXT_BYTES_MAX: usize = 4096;
const STEPS_BACK_IN_SHORT_TEXT: usize = 100_000;
const STEPS_BACK_IN_LONG_TEXT: usize = 200;

thread_local! {
    /// What matching has taken in the check that this thread is making.
    static SPENT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

struct Pattern {
    text: String,
    for_short: Validator,
    for_long: Validator,
}

/// Options with which any pattern compiles.
pub(super) fn with_backtracking() -> ValidationOptions<'static> {
    limited(STEPS_BACK_IN_SHORT_TEXT).with_keyword("pattern", |_, pattern, _| {
        let schema = json!({"pattern": pattern});
        let compile = |steps| limited(steps).build(&schema);
        Ok(Box::new(Pattern {
            text: pattern.as_str().unwrap_or_default().to_owned(),
            for_short: compile(STEPS_BACK_IN_SHORT_TEXT)?,
            for_long: compile(STEPS_BACK_IN_LONG_TEXT)?,
        }))
    })
}

/// Runs one check. `None` means that its patterns took too long, so its answer cannot be trusted.
pub(super) fn in_time<T>(check: impl FnOnce() -> T) -> Option<T> {
    SPENT.set(Duration::ZERO);
    let answer = check();
    (SPENT.get() < TIME_MAX).then_some(answer)
}

fn limited(steps: usize) -> ValidationOptions<'static> {
    jsonschema::options().with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(steps))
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
        let validator =
            if text.len() <= SHORT_TEXT_BYTES_MAX { &self.for_short } else { &self.for_long };
        let began = Instant::now();
        let matches = SPENT.get() < TIME_MAX && validator.is_valid(instance);
        SPENT.set(SPENT.get() + began.elapsed());
        matches
    }
}
