//! Holds one receipt against the bodies of its request and its response.

use agtp_model::{Digest, Invalid};
use agtp_wire::signed::Record;

/// Checks the bodies that are given, and with the request any signature of its caller. `query` is
/// what followed the `?` of the request's path, if anything did: a record has only its hash.
pub fn check_bodies(
    record: &Record,
    (query, request): (Option<&str>, Option<&[u8]>),
    response: Option<&[u8]>,
) -> Result<(), Invalid> {
    request.map_or(Ok(()), |body| check_request(record, query, body))?;
    match (response, record.chunks) {
        (Some(_), Some(_)) => Err(Invalid::new("it covers a whole stream, and not one body")),
        (Some(body), None) if record.result_hash != Some(Digest::of(body)) => Err(Invalid::new(
            "it is not the receipt of this response; the body must be the very bytes that came",
        )),
        _ => Ok(()),
    }
}

fn check_request(record: &Record, query: Option<&str>, body: &[u8]) -> Result<(), Invalid> {
    let (sent, path) = record.as_requested();
    let query_part = query.map(|query| format!("?{query}")).unwrap_or_default();
    let is_hashed = |method: &str| {
        let line = format!("{method} {path}{query_part}\n");
        record.request_hash == Some(Digest::of_parts(&[line.as_bytes(), body]))
    };
    // Over HTTP, the hash has the verb that the gateway made of the method that was sent.
    if !is_hashed(sent) && !record.method.as_deref().is_some_and(is_hashed) {
        return Err(Invalid::new(
            "it is not the receipt of this request; the body must be the very bytes that were sent, and any query must be given",
        ));
    }
    let Some(kept) = &record.request_signature else { return Ok(()) };
    let body_hash = (!body.is_empty()).then(|| Digest::of(body));
    match kept.verify(record, query) {
        Ok(Some(call)) if call.body != body_hash => {
            Err(Invalid::new("its caller signed another body"))
        }
        Ok(_) => Ok(()),
        Err(cause) => Err(Invalid::new(format!("its caller's signature does not hold: {cause}"))),
    }
}
