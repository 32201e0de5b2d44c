//! HTTP's conditional headers (RFC 9110, section 13). Only the manifest has an entity tag, and nothing
//! has a date.

use agtp_model::Failure;
use hyper::{
    Method,
    header::{ETAG, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE},
    http::request::Parts,
};

use super::{Response, reply};

/// Refuses a condition that the gateway cannot test. A read that only wants to spare a copy is let through,
/// since the whole answer is a right one.
pub(crate) fn check(head: &Parts) -> Result<(), Failure> {
    let is_a_read = [Method::GET, Method::HEAD].contains(&head.method);
    let only_spares_a_copy = |name| {
        is_a_read
            && [IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE].contains(name)
            && head.headers[name] != "*"
    };
    let conditions = [IF_MATCH, IF_UNMODIFIED_SINCE, IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE];
    match conditions
        .iter()
        .find(|name| head.headers.contains_key(*name) && !only_spares_a_copy(*name))
    {
        Some(name) => Err(Failure::new(
            412,
            "condition-unsupported",
            format!(
                "the gateway cannot test {name}, so nothing was done; leave it out, or give the endpoint the condition as input"
            ),
        )),
        None => Ok(()),
    }
}

/// Whether the client says that it has this answer already.
pub(crate) fn is_unmodified(head: &Parts, answer: &agtp_wire::Response) -> bool {
    let known = head.headers.get(IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    let both = known.zip(answer.headers.get(ETAG.as_str())).filter(|_| answer.status == 200);
    both.is_some_and(|(known, current)| {
        known
            .split(',')
            .any(|tag| tag.trim().trim_start_matches("W/") == current.trim_start_matches("W/"))
    })
}

pub(crate) fn not_modified(answer: &agtp_wire::Response) -> Response {
    let mut response = reply::bare(304);
    response
        .headers_mut()
        .extend(answer.headers.get(ETAG.as_str()).and_then(|tag| Some((ETAG, tag.parse().ok()?))));
    response
}
