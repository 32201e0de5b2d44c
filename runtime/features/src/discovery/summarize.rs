//! SUMMARIZE, for an agent with no handler of its own: the source's own most typical sentences.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use agtp_core::{
    failures::invalid,
    node::FREE_BYTES,
    request::{Method, MethodCall, Reply, body_lane, typed},
    setup::{HOST_OR_AGENT, MethodSpec, StepRule},
};
use agtp_model::{Digest, Failure, Terms, share};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use unicode_segmentation::UnicodeSegmentation;

use super::Discovery;

/// Text with no full stop must not come back whole as its own summary.
const SENTENCE_BYTES_MAX: usize = 600;

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// The text itself, or an object with it as `content`. No URI is fetched.
    #[schemars(extend("type" = ["string", "object"]))]
    source: Value,
    /// 1, 3 or 7 sentences; by default `standard`.
    length: Option<Length>,
    /// Sentences with these words come first.
    #[schemars(length(max = 1024))]
    focus: Option<String>,
    /// By default `prose`.
    format: Option<Layout>,
    /// Accepted, but sentences are never reworded.
    #[expect(dead_code, reason = "it is here for the schema")]
    audience: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Length {
    Brief = 1,
    Standard = 3,
    Detailed = 7,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Layout {
    Bullets,
    Prose,
    Structured,
}

/// SUMMARIZE: picks the most typical sentences of a text.
pub(crate) fn summarize_method() -> Method<Arc<Discovery>> {
    let spec =
        MethodSpec::new("SUMMARIZE", HOST_OR_AGENT, "Picks the most typical sentences of a text.");
    Method::untyped(
        MethodSpec {
            body_bytes_max: usize::MAX,
            yields_to_handler: true,
            step: StepRule::Reads,
            ..spec
        },
        Discovery::summarize,
    )
    .with_schema_of::<Input>()
}

impl Discovery {
    async fn summarize(
        self: &Arc<Self>,
        input: Value,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let summarize = move || summary_of(&typed(input)?);
        match call.incoming.request.body.len() > FREE_BYTES {
            true => body_lane(call.caller.is_proven).run(summarize).await,
            false => self.node.run_blocking(call.caller.is_proven, self, |_| summarize()).await,
        }
    }
}

fn summary_of(input: &Input) -> Result<Reply, Failure> {
    let text = text_of(&input.source)?;
    let unwrapped = unwrap_lines(text);
    let mut index = Index::of(&unwrapped, &Terms::of(input.focus.as_deref().unwrap_or_default()));
    let whole = index.weight_left();
    let wanted = input.length.unwrap_or(Length::Standard) as usize;
    let chosen = Vec::from_iter(std::iter::from_fn(|| index.take_best()).take(wanted));
    if chosen.is_empty() {
        return Err(invalid("source has no words to summarize; send some text"));
    }
    let chosen = sentences_of(&unwrapped).enumerate().filter(|(place, _)| chosen.contains(place));
    let chosen: Vec<_> = chosen.map(|(_, sentence)| sentence).collect();
    let summary = match input.format.unwrap_or(Layout::Prose) {
        Layout::Prose => json!(chosen.join(" ")),
        Layout::Bullets => json!(format!("- {}", chosen.join("\n- "))),
        Layout::Structured => json!(chosen),
    };
    let confidence = share(whole - index.weight_left(), whole);
    Ok(Reply::result(
        json!({"summary": summary, "source_hash": Digest::of(text), "confidence": confidence,
        "technique": "extractive", "source_sentences": index.ends.len(), "summary_sentences": chosen.len()}),
    ))
}

/// A text's sentences as lists of numbered terms, in a few bytes for each word.
#[derive(Default)]
struct Index {
    /// The distinct terms of each sentence, one sentence after another.
    terms: Vec<u32>,
    /// Where each sentence's terms end.
    ends: Vec<u32>,
    /// By term: in how many sentences it is, until a chosen one has it.
    weights: Vec<u32>,
    is_in_focus: Vec<bool>,
}

impl Index {
    fn of(text: &str, focus: &Terms) -> Self {
        let mut this = Self::default();
        let hasher = RandomState::new();
        let mut numbers = HashMap::new();
        for sentence in sentences_of(text) {
            for term in Terms::of(sentence) {
                let number = *numbers.entry(hasher.hash_one(&term)).or_insert_with(|| {
                    this.weights.push(0);
                    this.is_in_focus.push(focus.contains(&term));
                    this.weights.len() as u32 - 1
                });
                this.weights[number as usize] += 1;
                this.terms.push(number);
            }
            this.ends.push(this.terms.len() as u32);
        }
        this
    }

    fn weight_left(&self) -> usize {
        self.weights.iter().map(|weight| *weight as usize).sum()
    }

    /// The place of the sentence that adds most, or of the first of several. Its terms then weigh nothing.
    fn take_best(&mut self) -> Option<usize> {
        let scored =
            (0..self.ends.len()).rev().filter_map(|place| Some((self.score(place)?, place)));
        let (_, best) = scored.max_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))?;
        for term in self.span(best) {
            self.weights[self.terms[term] as usize] = 0;
        }
        Some(best)
    }

    /// How many terms of the focus it has, and then its weight.
    fn score(&self, place: usize) -> Option<(usize, f64)> {
        let terms = self.terms[self.span(place)].iter().map(|term| *term as usize);
        let weight: usize = terms.clone().map(|term| self.weights[term] as usize).sum();
        let in_focus = terms.clone().filter(|term| self.is_in_focus[*term]).count();
        // Divided by the root of its length, so that a sentence does not win by being long.
        (weight > 0).then(|| (in_focus, weight as f64 / (terms.len() as f64).sqrt()))
    }

    fn span(&self, place: usize) -> std::ops::Range<usize> {
        place.checked_sub(1).map_or(0, |before| self.ends[before]) as usize
            ..self.ends[place] as usize
    }
}

fn text_of(source: &Value) -> Result<&str, Failure> {
    let text = [source, &source["content"], &source["text"]].into_iter().find_map(Value::as_str);
    let is_uri = |text: &str| {
        !text.contains(char::is_whitespace)
            && (text.contains("://")
                || ["urn:", "file:", "data:"].iter().any(|scheme| text.starts_with(scheme)))
    };
    match text {
        Some(text) if !is_uri(text.trim()) => Ok(text),
        None if source.get("uri").or(source.get("url")).is_none() => {
            Err(invalid("source has no text; give it as a string"))
        }
        _ => Err(Failure::new(
            422,
            "source-not-fetched",
            "source is a URI, and this host fetches none; send the text itself",
        )),
    }
}

/// A line that ends in mid-sentence and goes on in lower case was only wrapped.
fn unwrap_lines(text: &str) -> String {
    let mut unwrapped = String::with_capacity(text.len());
    for line in text.lines().map(str::trim) {
        let goes_on = line.starts_with(char::is_lowercase) && !unwrapped.ends_with('\n');
        unwrapped.extend([if goes_on { " " } else { "\n" }, line]);
    }
    unwrapped
}

fn sentences_of(text: &str) -> impl Iterator<Item = &str> {
    text.unicode_sentences().map(str::trim).flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let most = rest.floor_char_boundary(SENTENCE_BYTES_MAX);
            let end = if most == rest.len() {
                most
            } else {
                rest[..most].rfind(' ').filter(|end| *end > 0).unwrap_or(most)
            };
            let (sentence, after) = rest.split_at(end);
            rest = after.trim_start();
            Some(sentence).filter(|sentence| !sentence.is_empty())
        })
    })
}
