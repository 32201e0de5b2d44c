//! QUERY's parameters, and the ranked answer that needs no model.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Match, Terms};

const RESULTS_DEFAULT: usize = 10;

/// The input of `QUERY /`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Question {
    /// What is wanted, as text or as a structure.
    #[schemars(extend("type" = ["string", "object", "array"], "minLength" = 1, "maxLength" = 8192))]
    pub intent: Value,
    /// The sources to keep to, or with a leading `!` to leave out.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub scope: Vec<String>,
    /// How the caller would like the answer.
    pub format: Option<AnswerFormat>,
    /// The least confidence that a result may have.
    #[schemars(range(min = 0.0, max = 1.0))]
    pub confidence_threshold: Option<f64>,
    /// How many results; by default 10.
    #[schemars(range(min = 1, max = 100))]
    pub max_results: Option<usize>,
}

/// The forms in which an answer may be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum AnswerFormat {
    Structured,
    Natural,
    Raw,
}

/// The output of `QUERY /`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answers {
    /// The best first.
    pub results: Vec<Answer>,
    /// How many there are.
    pub result_count: usize,
    /// How they were found.
    pub technique: String,
    /// Whether every source was looked at.
    pub complete: bool,
}

/// One result.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answer {
    /// What was found.
    pub content: Value,
    /// Where.
    pub source: String,
    /// The share of the intent's terms that it has.
    pub confidence: f64,
    /// Whether `content` is null because the answer had no room for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub content_omitted: bool,
}

/// Keeps the best of the sources that it is shown.
#[derive(Debug)]
pub struct Ranking<'q> {
    question: &'q Question,
    wanted: Terms,
    /// Each with its number of terms: of two equal matches, the shorter is more to the point.
    best: Vec<(Answer, usize)>,
}

impl<'q> Ranking<'q> {
    /// A ranking that has seen nothing yet.
    pub fn new(question: &'q Question) -> Self {
        Self { question, wanted: Terms::of_question(&question.intent), best: Vec::new() }
    }

    /// The terms of its question.
    pub fn wanted(&self) -> &Terms {
        &self.wanted
    }

    /// Shows it a source, with its terms.
    pub fn consider(&mut self, source: &str, terms: &Terms, content: impl FnOnce() -> Value) {
        let found = Match { confidence: self.wanted.share_in(terms), terms: terms.len() };
        self.consider_match(source, found, content);
    }

    /// Shows it a source that has been matched against [`wanted`](Self::wanted) already.
    pub fn consider_match(&mut self, source: &str, found: Match, content: impl FnOnce() -> Value) {
        let Match { confidence, terms: length } = found;
        let is_enough =
            confidence > 0.0 && confidence >= self.question.confidence_threshold.unwrap_or(0.0);
        let most = self.question.max_results.unwrap_or(RESULTS_DEFAULT);
        let place = self.best.partition_point(|(found, its_length)| {
            (found.confidence, length) >= (confidence, *its_length)
        });
        if is_enough && place < most && self.is_in_scope(source) {
            self.best.insert(
                place,
                (
                    Answer {
                        content: content(),
                        source: source.to_owned(),
                        confidence,
                        content_omitted: false,
                    },
                    length,
                ),
            );
            self.best.truncate(most);
        }
    }

    /// The answer.
    pub fn finish(self, complete: bool) -> Answers {
        let results: Vec<_> = self.best.into_iter().map(|(found, _)| found).collect();
        Answers {
            result_count: results.len(),
            results,
            technique: "term-overlap".to_owned(),
            complete,
        }
    }

    /// An entry of the scope names the sources that begin with it.
    fn is_in_scope(&self, source: &str) -> bool {
        let (left_out, kept): (Vec<_>, Vec<_>) =
            self.question.scope.iter().partition(|entry| entry.starts_with('!'));
        !left_out.iter().any(|entry| source.starts_with(&entry[1..]))
            && (kept.is_empty() || kept.iter().any(|entry| source.starts_with(*entry)))
    }
}
