//! A client's message, before the MCP library reads it.

use agtp_model::json::mend;
use serde::de::IgnoredAny;

/// The library would round a very large integer, and drop a message that has half a surrogate pair. What is
/// not JSON at all, such as `NaN`, stays for it to refuse.
pub(crate) fn mend_message(sent: &[u8]) -> Vec<u8> {
    match str::from_utf8(sent).ok().filter(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
    {
        Some(text) => mend(text).into_owned().into(),
        None => sent.to_vec(),
    }
}
