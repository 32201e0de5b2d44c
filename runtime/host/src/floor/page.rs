//! Lists that come in pages, joined by `Continuation-Token`.

use std::str::FromStr;

use agtp_model::Failure;
use agtp_wire::{Request, header};

/// The most entries in one page of a list.
pub(super) const ENTRIES_MAX: usize = 10_000;

/// Where a page begins, as the page before it said.
pub(super) struct Cursor(Option<String>);

impl Cursor {
    pub(super) fn of(request: &Request) -> Self {
        Self(request.headers.get(header::CONTINUATION_TOKEN).map(String::from))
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
