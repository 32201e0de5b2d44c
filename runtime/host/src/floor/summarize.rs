//! SUMMARIZE, for an agent with no handler of its own: the source's own most typical sentences.

use std::collections::HashMap;

use agtp_model::{Digest, Failure, Terms, share};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use unicode_segmentation::UnicodeSegmentation;

use crate::{error::invalid, pipeline::Reply};

/// Text with no full stop must not come back whole as its own summary.
const SENTENCE_BYTES_MAX: usize = 600;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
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

pub(super) fn reply(input: &Input) -> Result<Reply, Failure> {
    let text = text_of(&input.source)?;
    let sentences: Vec<_> =
        sentences_of(text).into_iter().map(|sentence| (Terms::of(&sentence), sentence)).collect();
    // In how many sentences each term is, until a chosen one has it.
    let mut weights: HashMap<&str, usize> = HashMap::new();
    sentences
        .iter()
        .flat_map(|(terms, _)| terms.iter())
        .for_each(|term| *weights.entry(term).or_default() += 1);
    let (whole, focus) =
        (weights.values().sum::<usize>(), Terms::of(input.focus.as_deref().unwrap_or_default()));
    let mut chosen = Vec::new();
    for _ in 0..input.length.unwrap_or(Length::Standard) as usize {
        let score = |place: &usize| {
            let terms = &sentences[*place].0;
            let weight: usize = terms.iter().filter_map(|term| weights.get(term)).sum();
            // Divided by the root of its length, so that a sentence does not win by being long.
            (weight > 0)
                .then(|| (focus.share_in(terms), weight as f64 / (terms.len() as f64).sqrt()))
        };
        let scored = (0..sentences.len()).rev().filter_map(|place| Some((score(&place)?, place)));
        let Some((_, best)) =
            scored.max_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)))
        else {
            break;
        };
        sentences[best].0.iter().for_each(|term| _ = weights.remove(term));
        chosen.push(best);
    }
    if chosen.is_empty() {
        return Err(invalid("source has no words to summarize; send some text"));
    }
    chosen.sort_unstable();
    let chosen: Vec<_> = chosen.into_iter().map(|place| sentences[place].1.as_str()).collect();
    let summary = match input.format.unwrap_or(Layout::Prose) {
        Layout::Prose => json!(chosen.join(" ")),
        Layout::Bullets => json!(format!("- {}", chosen.join("\n- "))),
        Layout::Structured => json!(chosen),
    };
    let confidence = share(whole - weights.values().sum::<usize>(), whole);
    Ok(Reply::result(
        json!({"summary": summary, "source_hash": Digest::of(text), "confidence": confidence,
        "technique": "extractive", "source_sentences": sentences.len(), "summary_sentences": chosen.len()}),
    ))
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
fn sentences_of(text: &str) -> Vec<String> {
    let mut unwrapped = String::with_capacity(text.len());
    for line in text.lines().map(str::trim) {
        let goes_on = line.starts_with(char::is_lowercase) && !unwrapped.ends_with('\n');
        unwrapped.extend([if goes_on { " " } else { "\n" }, line]);
    }
    let mut sentences = Vec::new();
    for mut rest in unwrapped.unicode_sentences().map(str::trim) {
        while !rest.is_empty() {
            let most = rest.floor_char_boundary(SENTENCE_BYTES_MAX);
            let end = if most == rest.len() {
                most
            } else {
                rest[..most].rfind(' ').filter(|end| *end > 0).unwrap_or(most)
            };
            sentences.push(rest[..end].to_owned());
            rest = rest[end..].trim_start();
        }
    }
    sentences
}
