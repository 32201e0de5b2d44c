//! Lists that come in pages, joined by `Continuation-Token`.

use std::str::FromStr;

use agtp_model::{Failure, json};
use agtp_wire::{Request, header};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{change::Change, pipeline::Reply};

/// The most entries in one page of a list.
pub(super) const ENTRIES_MAX: usize = 10_000;

/// Rows that a [`Change`] lists are read under its lock, so their pages are short.
const ROWS_DEFAULT: usize = 100;
const ROW_BYTES_MAX: usize = 2 * 1024 * 1024;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Limit {
    /// The most entries in one page; by default 100.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
}

/// Where a page begins, as the page before it said.
pub(super) struct Cursor(Option<String>);

impl Cursor {
    pub(super) fn of(request: &Request) -> Self {
        Self(request.headers.get(header::CONTINUATION_TOKEN).map(String::from))
    }

    /// A page of the rows under a prefix, as the list `name`. `show` may leave a row out.
    pub(super) fn page(
        &self,
        change: &mut Change<'_>,
        (name, prefix): (&str, &[u8]),
        Limit { limit }: Limit,
        mut show: impl FnMut(&mut Change<'_>, &[u8]) -> Result<Option<Value>, Failure>,
    ) -> Result<Reply, Failure> {
        let (limit, after) = (
            limit.unwrap_or(ROWS_DEFAULT),
            self.0.as_ref().map(|last| [prefix, last.as_bytes()].concat()),
        );
        let keys = change.keys(prefix, after.as_deref(), limit + 1)?;
        let (mut entries, mut bytes, mut read) = (Vec::new(), 0, 0);
        while read < keys.len().min(limit) && bytes < ROW_BYTES_MAX {
            entries
                .extend(show(change, &keys[read])?.inspect(|entry| bytes += json::weight(entry)));
            read += 1;
        }
        let last =
            (read < keys.len()).then(|| String::from_utf8_lossy(&keys[read - 1][prefix.len()..]));
        Ok(Reply::result(json!({name: entries})).with(header::CONTINUATION_TOKEN, last))
    }

    pub(super) fn parse<T: FromStr>(&self) -> Result<Option<T>, Failure> {
        self.0.as_deref().map(str::parse).transpose().map_err(|_| {
            Failure::new(400, "invalid-continuation-token", "the Continuation-Token is not from this list; send the one that its last page gave")
        })
    }
}

/// The first `limit` entries, and the one after them if there is one.
pub(super) fn take<T, E>(
    entries: impl Iterator<Item = Result<T, E>>,
    limit: Option<usize>,
) -> Result<(Vec<T>, Option<T>), E> {
    let limit = limit.map_or(ENTRIES_MAX, |limit| limit.min(ENTRIES_MAX));
    let mut page = entries.take(limit + 1).collect::<Result<Vec<_>, _>>()?;
    let next = if page.len() > limit { page.pop() } else { None };
    Ok((page, next))
}
