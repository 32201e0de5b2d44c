//! What to ask, before the client adds who is asking.

use agtp_model::{Invalid, ScopeSet, Timestamp};
use agtp_wire::{
    HeaderValue, Request, Uri,
    body::{Document, Format},
    header,
    signed::{Delegation, sign_request},
};
use bytes::Bytes;
use serde_json::Value;
use uuid::Uuid;

use crate::Credentials;

/// A method on a URI.
#[derive(Clone)]
#[must_use]
pub struct Call {
    pub(crate) method: String,
    pub(crate) uri: Uri,
    body: Option<(Bytes, Format)>,
    scope: Option<ScopeSet>,
    headers: Vec<(String, String)>,
}

impl Call {
    /// A call with no body.
    pub fn new(method: &str, uri: Uri) -> Self {
        Self { method: method.to_owned(), uri, body: None, scope: None, headers: Vec::new() }
    }

    /// The same call on another URI.
    pub fn to(self, uri: Uri) -> Self {
        Self { uri, ..self }
    }

    /// Sends this as the body.
    pub fn json(self, body: &Value) -> Self {
        self.body(Format::Json.encode(body), Format::Json)
    }

    /// Sends these bytes as the body.
    pub fn body(self, bytes: impl Into<Bytes>, format: Format) -> Self {
        Self { body: Some((bytes.into(), format)), ..self }
    }

    /// Claims this in place of the credentials' scope.
    pub fn scope(self, scope: ScopeSet) -> Self {
        Self { scope: Some(scope), ..self }
    }

    /// Acts under a delegation to this caller, and claims its scope unless the call names one.
    pub fn under(self, chain: &Delegation) -> Self {
        let scope = self.scope.clone().or_else(|| chain.unverified_scope());
        Self { scope, ..self }.header(header::DELEGATION_CHAIN, &chain.to_string())
    }

    /// Adds a header. It takes the place of one that the client would have set.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds a header, unless the call has it.
    pub fn header_unless_set(self, name: &str, value: &str) -> Self {
        if self.has_header(name) { self } else { self.header(name, value) }
    }

    pub(crate) fn with_header_of(mut self, other: &Self, wanted: &str) -> Self {
        let same = other.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
        self.headers.extend(same.cloned());
        self
    }

    pub(crate) fn has_header(&self, wanted: &str) -> bool {
        self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted))
    }

    /// Where it goes.
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// The request as it goes on the wire, with a fresh `Request-ID` and signature.
    pub fn to_request(&self, credentials: &Credentials) -> Result<Request, Invalid> {
        let mut request = Request::new(&self.method, self.uri.target())?;
        for (name, value) in &self.headers {
            request.headers.append(name, value)?;
        }
        let (id, grant) = credentials.agent.as_ref().map(|(id, scope)| (*id, scope)).unzip();
        let defaults = [
            (header::AGENT_ID, id.map(HeaderValue::escaped)),
            (header::AUTHORITY_SCOPE, self.scope.as_ref().or(grant).map(HeaderValue::escaped)),
            (header::REQUEST_ID, Some(HeaderValue::escaped(Uuid::now_v7()))),
            (
                header::CONTENT_TYPE,
                self.body
                    .as_ref()
                    .map(|(_, format)| HeaderValue::escaped(format.media_type(Document::Plain))),
            ),
        ];
        for (name, value) in defaults {
            if let Some(value) = value.filter(|_| request.headers.get(name).is_none()) {
                request.headers.set(name, value);
            }
        }
        request.body = self.body.as_ref().map(|(bytes, _)| bytes.clone()).unwrap_or_default();
        if let (Some(id), Some(signer), None) =
            (id, &credentials.signer, request.headers.get(header::REQUEST_SIGNATURE))
        {
            sign_request(&mut request, id, signer, Timestamp::now());
        }
        Ok(request)
    }
}

/// Leaves out headers and body, which may hold secrets.
impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.method, self.uri)
    }
}
