//! `memory`: durable notes, each any JSON value under a key.

use agtp_model::{Answers, Invalid, Question};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Context, Endpoint, Kind, Outcome, declare_errors, state::Encoded};

const SET: Endpoint<Note, Key> = Endpoint::new("SET", "/notes/{key}", "Keeps a note under a key.")
    .outcome("The key holds the value, in place of any earlier one.")
    .scopes(&["knowledge:write"])
    .reversible()
    .idempotent();

const REMOVE: Endpoint<Key, Removal> = Endpoint::new("REMOVE", "/notes/{key}", "Forgets a note.")
    .outcome("The key holds nothing.")
    .scopes(&["knowledge:write"])
    .idempotent();

const FETCH: Endpoint<Key, Content, FetchError> =
    Endpoint::new("FETCH", "/notes/{key}", "Returns a note.")
        .outcome("The caller has the key's value.")
        .scopes(&["knowledge:query"]);

const SEARCH: Endpoint<Question, Answers> =
    Endpoint::new("QUERY", "/", "Searches the notes for the words of an intent.")
        .outcome("The caller has the notes that match best.")
        .scopes(&["knowledge:query"]);

declare_errors! {
    enum FetchError { NoteNotFound = "no note has this key; SET one first" }
}

/// 256 characters of any kind fit a state key.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
struct NoteKey(#[schemars(length(min = 1, max = 256))] String);

#[derive(Serialize, Deserialize, JsonSchema)]
struct Key {
    key: NoteKey,
}

#[derive(Deserialize, JsonSchema)]
struct Note {
    key: NoteKey,
    value: Value,
}

#[derive(Serialize, JsonSchema)]
struct Content {
    #[schemars(with = "Value")]
    value: Encoded,
}

#[derive(Serialize, JsonSchema)]
struct Removal {
    /// Whether there was such a note.
    removed: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Memory;

impl Memory {
    async fn set(&mut self, Note { key, value }: Note, cx: &Context) -> Outcome<Key> {
        cx.state().put(&key.0, &value)?;
        Ok(Key { key })
    }

    async fn remove(&mut self, Key { key }: Key, cx: &Context) -> Outcome<Removal> {
        let removed = cx.state().contains(&key.0)?;
        cx.state().delete(&key.0)?;
        Ok(Removal { removed })
    }

    async fn search(&self, question: Question, cx: &Context) -> Outcome<Answers> {
        Ok(super::search::notes(&question, cx.state()).await?)
    }

    async fn fetch(&self, Key { key }: Key, cx: &Context) -> Outcome<Content, FetchError> {
        Ok(Content { value: cx.state().get_encoded(&key.0)?.ok_or(FetchError::NoteNotFound)? })
    }
}

pub(super) fn kind() -> Result<Kind, Invalid> {
    Kind::named("memory")
        .on(SET, Memory::set)
        .on(REMOVE, Memory::remove)
        .reading(FETCH, Memory::fetch)
        .reading(SEARCH, Memory::search)
        .build()
}
