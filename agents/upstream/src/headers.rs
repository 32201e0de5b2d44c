//! Headers that an endpoint file sets.

use agtp_model::quote;
use http::{HeaderName, HeaderValue};

/// The client sets these, and they decide where a request goes or ends.
const FRAMING_HEADERS: [&str; 5] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade"];

pub(crate) fn header_name(name: &str) -> Result<HeaderName, String> {
    let parsed = name
        .trim()
        .parse::<HeaderName>()
        .ok()
        .filter(|name| !FRAMING_HEADERS.contains(&name.as_str()));
    parsed.ok_or(format!("{} is not a header that can be set; remove it", quote(name)))
}

pub(crate) fn secret_header(name: &str, text: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(text.trim())
        .map_err(|_| format!("the header {name} holds a control character; remove it"))?;
    value.set_sensitive(true);
    Ok(value)
}
