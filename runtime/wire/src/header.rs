//! Header names, and values that cannot break a line.

use std::{borrow::Cow, fmt, ops::Deref};

use agtp_model::Invalid;
use percent_encoding::{CONTROLS, utf8_percent_encode};

macro_rules! names {
    ($($constant:ident = $name:literal,)*) => {
        $(#[doc = concat!("`", $name, "`")] pub const $constant: &str = $name;)*
        const KNOWN: &[&str] = &[$($name),*];
    };
}

names! {
    ACCEPT = "Accept",
    ACCEPT_STREAM = "Accept-Stream",
    ACTION_ID = "Action-ID",
    AGENT_ID = "Agent-ID",
    AGENT_WARNING = "AGTP-Agent-Warning",
    ALLOW_RCNS = "Allow-RCNS",
    API_VERSION = "AGTP-API-Version",
    ATTRIBUTION_RECORD = "Attribution-Record",
    AUDIT_ID = "Audit-ID",
    AUTHORITY_SCOPE = "Authority-Scope",
    AUTHORIZATION = "Authorization",
    BUDGET_LIMIT = "Budget-Limit",
    CACHE_CONTROL = "Cache-Control",
    CART_DIGEST = "Cart-Digest",
    CATALOG_WARNING = "AGTP-Catalog-Warning",
    CONNECTION = "Connection",
    CONTENT_LENGTH = "Content-Length",
    CONTENT_TYPE = "Content-Type",
    CONTINUATION_TOKEN = "Continuation-Token",
    CONTRACT_SYNTHESIZED = "Contract-Synthesized",
    COST_ESTIMATE = "Cost-Estimate",
    DELEGATION_CHAIN = "Delegation-Chain",
    ENDPOINT_WARNING = "AGTP-Endpoint-Warning",
    ETAG = "ETag",
    GOVERNANCE_TOKEN = "Governance-Token",
    HOME = "AGTP-Home",
    HOME_HOST = "AGTP-Home-Host",
    IDEMPOTENCY_KEY = "Idempotency-Key",
    INTENT_ASSERTION = "Intent-Assertion",
    LAST_EVENT_ID = "Last-Event-ID",
    LINK = "Link",
    LOCATION = "Location",
    MERCHANT_FINGERPRINT = "Merchant-Manifest-Fingerprint",
    MERCHANT_ID = "Merchant-ID",
    METHODS_VERSION = "AGTP-Methods-Version",
    NEGOTIATION_ID = "Negotiation-ID",
    OUTPUT_WARNING = "AGTP-Output-Warning",
    OWNER_ID = "Owner-ID",
    PREFER = "Prefer",
    RCNS_ATTEMPT_ID = "RCNS-Attempt-Id",
    REQUEST_ID = "Request-ID",
    REQUEST_SIGNATURE = "Request-Signature",
    RESPONSE_ID = "Response-ID",
    RETRY_AFTER = "Retry-After",
    SERVER_ID = "Server-ID",
    SESSION_ID = "Session-ID",
    SUPPORTED_METHODS = "Supported-Methods",
    SYNTHESIS_ID = "Synthesis-Id",
    TASK_ID = "Task-ID",
    TRACEPARENT = "traceparent",
    TRANSFER_ENCODING = "Transfer-Encoding",
    TRUST_TIER = "Trust-Tier",
    TRUST_WARNING = "Trust-Warning",
    TTL = "TTL",
    VERIFICATION_PATH = "Verification-Path",
    ZONE_ID = "AGTP-Zone-ID",
}

/// UTF-8 with no control character but tab, and no space at either end.
#[derive(Clone, PartialEq, Eq)]
pub struct HeaderValue(String);

impl HeaderValue {
    /// Refuses text that could end the line.
    pub fn new(text: impl Into<String>) -> Result<Self, Invalid> {
        let text = text.into();
        if !is_printable(&text) && text.chars().any(|c| c.is_control() && c != '\t') {
            return Err(Invalid::new("a header value holds a control character; remove it"));
        }
        let trimmed = text.trim_ascii();
        Ok(Self(if trimmed.len() == text.len() { text } else { trimmed.to_owned() }))
    }

    /// Takes any text, and percent-encodes whatever is not printable ASCII.
    pub fn escaped(text: impl ToString) -> Self {
        let text = text.to_string();
        if is_printable(&text) && text.trim_ascii().len() == text.len() {
            return Self(text);
        }
        Self(utf8_percent_encode(text.trim_ascii(), CONTROLS).to_string())
    }
}

/// Without an early exit, so that it compiles to vector instructions: records are long.
fn is_printable(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'))
}

impl Deref for HeaderValue {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for HeaderValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The fields of a message, in order. Names match whatever their case.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(Vec<(Cow<'static, str>, HeaderValue)>);

impl Headers {
    pub(crate) fn with_room(fields: usize) -> Self {
        Self(Vec::with_capacity(fields))
    }
    /// The first value of a field.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.value(name).map(Deref::deref)
    }

    /// The first value of a field, in a form that can be sent on.
    pub fn value(&self, name: &str) -> Option<&HeaderValue> {
        self.0.iter().find(|(held, _)| held.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Sets a field named by one of this module's constants, replacing any earlier value.
    pub fn set(&mut self, name: &'static str, value: HeaderValue) {
        debug_assert!(KNOWN.contains(&name), "use `append` for {name:?}");
        self.0.retain(|(held, _)| !held.eq_ignore_ascii_case(name));
        // Nearly every message has a dozen.
        self.0.reserve(if self.0.is_empty() { 16 } else { 1 });
        self.0.push((name.into(), value));
    }

    /// Adds a field of any name, after checking both halves.
    pub fn append(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        let is_token =
            |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        let name = match KNOWN.iter().find(|known| known.eq_ignore_ascii_case(name)) {
            Some(known) => Cow::Borrowed(*known),
            None if !name.is_empty() && name.bytes().all(is_token) => Cow::Owned(name.to_owned()),
            None => {
                return Err(Invalid::new(
                    "a header name is not a token; use letters, digits and -",
                ));
            }
        };
        self.0.push((name, HeaderValue::new(value)?));
        Ok(())
    }

    /// Every field.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }
}

/// Shows names only: values may be credentials.
impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(name, _)| name)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_break_a_line() {
        assert!(HeaderValue::new("a\r\nOwner-ID: b").is_err());
        assert!(HeaderValue::new("a\u{85}b").is_err());
        assert_eq!(&*HeaderValue::escaped("Zoë\r\nX: y"), "Zo%C3%AB%0D%0AX: y");
        assert!(Headers::default().append("A: b\r\nC", "d").is_err());
    }
}
