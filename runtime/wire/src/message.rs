//! Requests and responses, and how they are written.

use agtp_model::{Digest, Invalid, quote};
use bytes::Bytes;

use crate::{Headers, header};

pub(crate) const VERSION: &str = "AGTP/1.0 ";
const METHOD_BYTES_MAX: usize = 64;

/// A request whose line is safe to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    method: String,
    target: String,
    /// Its fields. `Content-Length` is not among them: it follows from the body.
    pub headers: Headers,
    /// Its body, empty if it has none.
    pub body: Bytes,
}

impl Request {
    /// A request for a path with any query, or for no path at all if `target` is empty.
    pub fn new(method: &str, target: &str) -> Result<Self, Invalid> {
        let is_plain =
            |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
        if !(1..=METHOD_BYTES_MAX).contains(&method.len()) || !is_plain(method) {
            return Err(Invalid::new(format!(
                "{} is not a method; use one word, such as QUERY",
                quote(method)
            )));
        }
        if !is_plain(target) || !(target.is_empty() || target.starts_with('/')) {
            return Err(Invalid::new(
                "a path begins with / and has no space, # or non-ASCII text; percent-encode those",
            ));
        }
        Ok(Self {
            method: method.to_owned(),
            target: target.to_owned(),
            headers: Headers::default(),
            body: Bytes::new(),
        })
    }

    /// Its verb, as sent.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// Whether its line has a path at all.
    pub fn has_path(&self) -> bool {
        !self.target.is_empty()
    }

    /// Its path and query, as sent; `/` if it has none.
    pub fn target(&self) -> &str {
        if self.has_path() { &self.target } else { "/" }
    }

    /// Its path without the query.
    pub fn path(&self) -> &str {
        self.target().split_once('?').map_or(self.target(), |(path, _)| path)
    }

    /// What follows the first `?`.
    pub fn query(&self) -> &str {
        self.target.split_once('?').map_or("", |(_, query)| query)
    }

    /// The `request_hash` of its record: over `METHOD SP target LF body`.
    pub fn hash(&self) -> Digest {
        Digest::of_parts(&[
            self.method.as_bytes(),
            b" ",
            self.target().as_bytes(),
            b"\n",
            &self.body,
        ])
    }

    /// Appends it to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let space = if self.has_path() { " " } else { "" };
        encode([&self.method, space, &self.target], &self.headers, &self.body, out);
    }
}

/// A response.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// Its status code.
    pub status: u16,
    /// Its fields. `Content-Length` is not among them: it follows from the body.
    pub headers: Headers,
    /// Its body, empty if it has none.
    pub body: Bytes,
}

impl Response {
    /// A response with no field yet.
    pub fn new(status: u16, body: Bytes) -> Self {
        Self { status, headers: Headers::default(), body }
    }

    /// Whether it is a provisional part of a stream. The last message of one has the record.
    pub fn is_chunk(&self) -> bool {
        self.headers.get(header::CONTINUATION_TOKEN).is_some()
            && self.headers.get(header::ATTRIBUTION_RECORD).is_none()
    }

    /// The words that go with its status code.
    pub fn status_text(&self) -> &'static str {
        match self.status {
            200 => "OK",
            202 => "Accepted",
            204 => "No Content",
            261 => "Negotiation In Progress",
            262 => "Authorization Required",
            263 => "Proposal Approved",
            301 => "Moved Permanently",
            400 => "Bad Request",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "Not Found",
            405 => "Method Not Allowed",
            408 => "Timeout",
            409 => "Conflict",
            410 => "Gone",
            422 => "Unprocessable",
            429 => "Rate Limited",
            455 => "Scope Violation",
            456 => "Budget Exceeded",
            457 => "Zone Violation",
            458 => "Counterparty Unverified",
            459 => "Method Violation",
            460 => "Endpoint Violation",
            461 => "RCNS Contract Available",
            462 => "Insufficient Budget",
            463 => "Proposal Rejected",
            464 => "RCNS No Contract",
            500 => "Server Error",
            501 => "Not Implemented",
            503 => "Unavailable",
            550 => "Delegation Failure",
            551 => "Authority Chain Broken",
            _ => "Status",
        }
    }

    /// Appends it to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        encode([&self.status.to_string(), " ", self.status_text()], &self.headers, &self.body, out);
    }
}

/// Whether a status means success. 262 begins with 2, but is a refusal.
pub fn is_success(status: u16) -> bool {
    (200..300).contains(&status) && status != 262
}

fn encode(line: [&str; 3], headers: &Headers, body: &[u8], out: &mut Vec<u8>) {
    let length = body.len().to_string();
    let fields = headers.iter().filter(|(name, _)| *name != header::CONTENT_LENGTH);
    let mut write =
        |parts: &[&str]| parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    write(&[VERSION, line[0], line[1], line[2], "\r\n"]);
    for (name, value) in fields.chain([(header::CONTENT_LENGTH, length.as_str())]) {
        write(&[name, ": ", value, "\r\n"]);
    }
    write(&["\r\n"]);
    out.extend_from_slice(body);
}
