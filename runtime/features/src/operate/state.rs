//! `INSPECT /agents/{agent}/state`: an operator's look at what an agent keeps.

use std::sync::Arc;

use agtp_agent::hosting::{Encoded, KEYED_PREFIX, TYPED_KEY};
use agtp_core::{
    failures::internal,
    request::{Method, MethodCall, Reply},
    rows::StateId,
    setup::MethodSpec,
    shard::Shard,
};
use agtp_model::{Failure, quote};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Operate;

/// A page ends with the entry that reaches one of these.
const ENTRIES_MAX: usize = 1000;
const BYTES_MAX: usize = 1024 * 1024;

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// One key, whose value alone is wanted.
    key: Option<String>,
    /// Only the keys that begin with this.
    #[serde(default)]
    prefix: String,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Default, Serialize)]
struct Page {
    entries: Vec<Entry>,
    /// A Rust kind's own struct. It is on the first page.
    #[serde(skip_serializing_if = "Option::is_none")]
    typed: Option<Encoded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Serialize)]
struct Entry {
    key: String,
    value: Encoded,
}

/// INSPECT: shows an agent's state, for an operator.
pub(crate) fn state_method() -> Method<Arc<Operate>> {
    let spec = MethodSpec::new(
        "INSPECT",
        &["/agents/{agent}/state"],
        "Shows an agent's state, for an operator.",
    );
    let spec = MethodSpec {
        is_open: true,
        yields_to_handler: true,
        works_out_of_service: |_| true,
        ..spec
    };
    Method::new(spec, Operate::state)
}

impl Operate {
    async fn state(self: &Arc<Self>, input: Input, call: MethodCall<'_>) -> Result<Reply, Failure> {
        let agent = call.target_for_operator()?.state_id;
        let read = move |shard: &Shard| {
            let json = match &input.key {
                Some(key) => serde_json::to_vec(&one(shard, agent, key)?),
                None => serde_json::to_vec(&page(shard, agent, &input)?),
            };
            json.map_err(internal)
        };
        let json = self.node.run_blocking(true, &self.shard, read).await?;
        Ok(Reply::bytes(json.into(), "application/json".to_owned()))
    }
}

fn stored(key: &str) -> Vec<u8> {
    [KEYED_PREFIX, key.as_bytes()].concat()
}

fn one(shard: &Shard, agent: StateId, key: &str) -> Result<Entry, Failure> {
    let value = shard.state_value(agent, &stored(key))?.ok_or_else(|| {
        Failure::new(
            404,
            "key-not-found",
            format!("the state has no key {}; list its keys", quote(key)),
        )
    })?;
    Ok(Entry { key: key.to_owned(), value: Encoded(value) })
}

fn page(shard: &Shard, agent: StateId, input: &Input) -> Result<Page, Failure> {
    let mut page = Page::default();
    if input.after.is_none() && input.prefix.is_empty() {
        page.typed = shard.state_value(agent, TYPED_KEY)?.map(Encoded);
    }
    let prefix = stored(&input.prefix);
    let mut after =
        input.after.as_deref().filter(|after| *after >= input.prefix.as_str()).map(stored);
    let mut bytes = 0;
    while let Some((key, value)) = shard.next_state_value(agent, &prefix, after.as_deref())? {
        if page.entries.len() == ENTRIES_MAX || bytes >= BYTES_MAX {
            page.next = page.entries.last().map(|entry| entry.key.clone());
            break;
        }
        bytes += key.len() + value.len();
        let text = String::from_utf8_lossy(&key[KEYED_PREFIX.len()..]).into_owned();
        page.entries.push(Entry { key: text, value: Encoded(value) });
        after = Some(key);
    }
    Ok(page)
}
