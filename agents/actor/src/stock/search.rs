//! The `memory` kind's QUERY. It reads notes a few at a time, and matches them off the arbiter.

use std::sync::Arc;

use agtp_model::{Answers, Match, Question, Ranking, Terms, json};
use bytes::Bytes;
use serde_json::Value;

use crate::{State, StateError, lane::Lane, state::decode};

/// A search reads every note, so past this many it stops and says so.
const NOTES_SEARCHED_MAX: usize = 100_000;
/// A note over this size is matched by itself.
const BATCH_BYTES: usize = 64 * 1024;
const BATCH_NOTES: usize = 256;
/// Once the results have this much content, the rest have none.
const CONTENT_WEIGHT_MAX: usize = 8 * 1024 * 1024;

static SMALL_NOTES: Lane = Lane::new(2);
static LARGE_NOTES: Lane = Lane::new(1);

pub(super) async fn notes(question: &Question, state: &State) -> Result<Answers, StateError> {
    let mut ranking = Ranking::new(question);
    let wanted = Arc::new(ranking.wanted().clone());
    let mut last = None::<String>;
    let mut searched = 0;
    let mut next_is_large = false;
    let is_complete = loop {
        let lane = if next_is_large { &LARGE_NOTES } else { &SMALL_NOTES };
        let most = BATCH_NOTES.min(NOTES_SEARCHED_MAX - searched);
        let matched = lane.prepare_and_run(|| {
            let batch = Batch::read(state, last.as_deref(), most, next_is_large);
            let wanted = Arc::clone(&wanted);
            move || batch?.matched_against(&wanted)
        });
        let Batch { notes, next_bytes } = matched.await?;
        searched += notes.len();
        for (key, found) in notes {
            ranking.consider_match(last.insert(key), found, || Value::Null);
        }
        match next_bytes {
            Some(bytes) if searched < NOTES_SEARCHED_MAX => next_is_large = bytes > BATCH_BYTES,
            next => break next.is_none(),
        }
    };

    let mut answers = ranking.finish(is_complete);
    let mut weight = 0;
    for answer in &mut answers.results {
        answer.content_omitted = weight >= CONTENT_WEIGHT_MAX;
        if !answer.content_omitted {
            answer.content = state.get(&answer.source)?.unwrap_or_default();
            weight += json::weight(&answer.content);
        }
    }
    Ok(answers)
}

struct Batch<T> {
    notes: Vec<(String, T)>,
    /// The size of the note that follows, if one does.
    next_bytes: Option<usize>,
}

impl Batch<Bytes> {
    fn read(
        state: &State,
        after: Option<&str>,
        most: usize,
        takes_a_large_one: bool,
    ) -> Result<Self, StateError> {
        let mut notes = Vec::new();
        let mut bytes = 0;
        for note in state.scan_stored("", after) {
            let (key, value) = note?;
            bytes += value.len();
            let fits = bytes <= BATCH_BYTES || (takes_a_large_one && notes.is_empty());
            if !fits || notes.len() == most {
                return Ok(Self { notes, next_bytes: Some(value.len()) });
            }
            notes.push((key, value));
        }
        Ok(Self { notes, next_bytes: None })
    }

    fn matched_against(self, wanted: &Terms) -> Result<Batch<Match>, StateError> {
        let matched = self.notes.into_iter().map(|(key, value)| {
            let found = wanted.match_of(&key, &decode(&value)?);
            Ok((key, found))
        });
        Ok(Batch { notes: matched.collect::<Result<_, _>>()?, next_bytes: self.next_bytes })
    }
}
