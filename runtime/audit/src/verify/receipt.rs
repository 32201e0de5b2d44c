//! Holds one receipt against the bodies of its request and its response.

use agtp_model::{Digest, Invalid};
use agtp_wire::signed::Record;

/// Checks the bodies that are given. `query` is what followed the `?` of the request's path, if
/// anything did: a record has only its hash.
pub fn check_bodies(
    record: &Record,
    (query, request): (Option<&str>, Option<&[u8]>),
    response: Option<&[u8]>,
) -> Result<(), Invalid> {
    let method =
        record.requested_method.as_ref().or(record.method.as_ref()).map_or("", String::as_str);
    let path = record.requested_path.as_ref().or(record.path.as_ref()).map_or("", String::as_str);
    let line =
        format!("{method} {path}{}\n", query.map(|query| format!("?{query}")).unwrap_or_default());
    if request
        .is_some_and(|body| record.request_hash != Some(Digest::of_parts(&[line.as_bytes(), body])))
    {
        return Err(Invalid::new(
            "it is not the receipt of this request; the body must be the very bytes that were sent, and any query must be given",
        ));
    }
    match (response, record.chunks) {
        (Some(_), Some(_)) => Err(Invalid::new("it covers a whole stream, and not one body")),
        (Some(body), None) if record.result_hash != Some(Digest::of(body)) => Err(Invalid::new(
            "it is not the receipt of this response; the body must be the very bytes that came",
        )),
        _ => Ok(()),
    }
}
