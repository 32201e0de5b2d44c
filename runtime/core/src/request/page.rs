//! Lists that come in pages, joined by `Continuation-Token`.

use std::str::FromStr;

use agtp_model::{Failure, json};
use agtp_wire::header;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{method_call::MethodCall, reply::Reply};
use crate::{
    rows::{KeyPart, RowRange, Table},
    shard::Transaction,
};

/// The most entries in one page of a list.
const ENTRIES_MAX: usize = 10_000;

/// Rows that a [`Transaction`] lists are read under its lock, so their pages are short.
const ROWS_DEFAULT: usize = 100;
const ROW_BYTES_MAX: usize = 2 * 1024 * 1024;

// The input of a method that lists in pages.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Limit")]
#[expect(missing_docs, reason = "a comment here would be published in the schema")]
pub struct PageLimit {
    /// The most entries in one page; by default 100.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
}

/// Where a page begins, as the page before it said.
pub struct Cursor(Option<String>);

impl Cursor {
    /// From the request's `Continuation-Token`.
    pub fn of(call: &MethodCall<'_>) -> Self {
        Self(call.incoming.header(header::CONTINUATION_TOKEN).map(String::from))
    }

    /// A page of the rows in a range, as the list `name`. `show` may leave a row out. The end of the
    /// rows' keys must be text, since the token is made of it.
    pub fn page<K: KeyPart, V>(
        &self,
        tx: &mut Transaction<'_>,
        name: &str,
        range: RowRange<K, V>,
        PageLimit { limit }: PageLimit,
        mut show: impl FnMut(&mut Transaction<'_>, K) -> Result<Option<Value>, Failure>,
    ) -> Result<Reply, Failure> {
        let limit = limit.unwrap_or(ROWS_DEFAULT);
        let RowRange { table, prefix, .. } = range;
        let after = self.0.as_ref().map(|last| [&prefix, last.as_bytes()].concat());
        let whole_keys = Table::<Vec<u8>, V>::any().starting_with(&prefix).after(after.as_deref());
        let keys = tx.keys(whole_keys, limit + 1)?;
        let mut entries = Vec::new();
        let mut bytes = 0;
        let mut read = 0;
        while read < keys.len().min(limit) && bytes < ROW_BYTES_MAX {
            if let Some(key) = table.parse(&keys[read]) {
                entries.extend(show(tx, key)?.inspect(|entry| bytes += json::weight(entry)));
            }
            read += 1;
        }
        let last =
            (read < keys.len()).then(|| String::from_utf8_lossy(&keys[read - 1][prefix.len()..]));
        Ok(Reply::result(json!({name: entries})).with_header(header::CONTINUATION_TOKEN, last))
    }

    /// The token's value, or `None` for the first page.
    pub fn parse<T: FromStr>(&self) -> Result<Option<T>, Failure> {
        self.0.as_deref().map(str::parse).transpose().map_err(|_| {
            Failure::new(400, "invalid-continuation-token", "the Continuation-Token is not from this list; send the one that its last page gave")
        })
    }
}

/// The first `limit` entries, and the one after them if there is one.
pub fn take_page<T, E>(
    entries: impl Iterator<Item = Result<T, E>>,
    limit: Option<usize>,
) -> Result<(Vec<T>, Option<T>), E> {
    let limit = limit.map_or(ENTRIES_MAX, |limit| limit.min(ENTRIES_MAX));
    let mut page = entries.take(limit + 1).collect::<Result<Vec<_>, _>>()?;
    let next = if page.len() > limit { page.pop() } else { None };
    Ok((page, next))
}
