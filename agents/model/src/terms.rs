//! Text as the words that a search compares. No model is involved.

use std::{
    collections::{BTreeSet, HashSet},
    hash::{BuildHasher, RandomState},
};

use rust_stemmers::{Algorithm, Stemmer};
use serde_json::Value;
use unicode_segmentation::UnicodeSegmentation;

/// Longer words are cut, so that a term fits an index key.
const TERM_CHARS_MAX: usize = 48;

/// English words that say nothing of a topic, in order.
const FILLER: &[&str] = &[
    "a", "about", "all", "an", "and", "any", "are", "as", "at", "be", "been", "but", "by", "can",
    "did", "do", "does", "for", "from", "had", "has", "have", "how", "i", "if", "in", "into", "is",
    "it", "its", "me", "my", "of", "on", "or", "our", "please", "s", "so", "some", "than", "that",
    "the", "their", "them", "then", "there", "these", "they", "this", "those", "to", "was", "we",
    "were", "what", "when", "where", "which", "who", "why", "will", "with", "you", "your",
];

/// The distinct words of a text: in lower case, without English filler, and cut to their stems.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms(BTreeSet<String>);

/// How well a source matches a question.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    /// The share of the question's terms that it has.
    pub confidence: f64,
    /// How many terms it has in all.
    pub terms: usize,
}

impl Terms {
    /// The terms of a text.
    pub fn of(text: &str) -> Self {
        Self(Self::each_in(text).collect())
    }

    /// How well a source matches these terms, by its name and every key, text and number of its
    /// content. Of its other terms only a hash is kept, so a large source takes little memory.
    pub fn match_of(&self, name: &str, content: &Value) -> Match {
        let hasher = RandomState::new();
        let mut distinct = HashSet::new();
        let mut found = 0;
        let mut note = |text: &str| {
            for term in Self::each_in(text) {
                let is_new = distinct.insert(hasher.hash_one(&term));
                found += usize::from(is_new && self.contains(&term));
            }
        };
        note(name);
        each_text(content, true, &mut note);
        Match { confidence: share(found, self.len()), terms: distinct.len() }
    }

    /// The terms of a question that is text or a structure, whose keys are only its form.
    pub fn of_question(value: &Value) -> Self {
        let mut terms = Self::default();
        each_text(value, false, &mut |text| terms.add(text));
        terms
    }

    /// A text's terms in order, with their repeats.
    pub fn each_in(text: &str) -> impl Iterator<Item = String> {
        let stemmer = Stemmer::create(Algorithm::English);
        text.unicode_words()
            .flat_map(|word| word.split(|c: char| c.is_ascii_punctuation() || c == '’'))
            .map(|word| word.chars().take(TERM_CHARS_MAX).collect::<String>().to_lowercase())
            .filter(|word| !word.is_empty() && FILLER.binary_search(&word.as_str()).is_err())
            .map(move |word| stemmer.stem(&word).into_owned())
    }

    /// Adds the terms of a text.
    pub fn add(&mut self, text: &str) {
        self.0.extend(Self::each_in(text));
    }

    /// Its terms, in alphabetical order.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// How many terms it has.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has this term.
    pub fn contains(&self, term: &str) -> bool {
        self.0.contains(term)
    }

    /// The share of these terms that a text has too, from 0 to 1, to three places.
    pub fn share_in(&self, text: &Self) -> f64 {
        self.share_where(|term| text.contains(term))
    }

    /// The share of these terms that pass a test.
    pub fn share_where(&self, passes: impl Fn(&str) -> bool) -> f64 {
        share(self.iter().filter(|term| passes(term)).count(), self.len())
    }
}

fn each_text(value: &Value, with_keys: bool, visit: &mut impl FnMut(&str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Number(number) => visit(&number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| each_text(item, with_keys, visit)),
        Value::Object(fields) => fields.iter().for_each(|(key, value)| {
            visit(if with_keys { key } else { "" });
            each_text(value, with_keys, visit);
        }),
        Value::Null | Value::Bool(_) => {}
    }
}

impl IntoIterator for Terms {
    type Item = String;
    type IntoIter = std::collections::btree_set::IntoIter<String>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl FromIterator<String> for Terms {
    fn from_iter<I: IntoIterator<Item = String>>(terms: I) -> Self {
        Self(terms.into_iter().collect())
    }
}

/// A part of a whole, rounded up to three places so that any part at all is above 0.
pub fn share(part: usize, whole: usize) -> f64 {
    (part * 1000).div_ceil(whole.max(1)) as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_of_a_word_meet_and_filler_goes() {
        assert!(FILLER.is_sorted());
        assert_eq!(Terms::of("Booking the hotel's ROOMS"), Terms::of("book_room hotel"));
        assert_eq!(Terms::of("café hours").share_in(&Terms::of("The Café opens at 9")), 0.5);
        assert_eq!(Terms::of("東京").share_in(&Terms::of("東京のホテル")), 1.0);
        assert!(Terms::of("what is it?").is_empty());
    }
}
