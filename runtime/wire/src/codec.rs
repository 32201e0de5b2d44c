//! Cuts a stream of bytes into messages. How the bytes were split never changes the result.

use agtp_model::{Failure, Invalid};
use bytes::{Bytes, BytesMut};

use crate::{Headers, Request, Response, header, message::VERSION};

/// Fields of which two would leave it open who is calling, or what the body is.
const SINGLE: &[&str] = &[
    header::AGENT_ID,
    header::AUTHORITY_SCOPE,
    header::AUTHORIZATION,
    header::BUDGET_LIMIT,
    header::CART_DIGEST,
    header::GOVERNANCE_TOKEN,
    header::HOME,
    header::HOME_HOST,
    header::INTENT_ASSERTION,
    header::MERCHANT_FINGERPRINT,
    header::MERCHANT_ID,
    header::TTL,
    header::ZONE_ID,
    header::CONTENT_TYPE,
    header::DELEGATION_CHAIN,
    header::IDEMPOTENCY_KEY,
    header::REQUEST_ID,
    header::REQUEST_SIGNATURE,
    header::SESSION_ID,
    header::TASK_ID,
];

/// How large a message may be.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FrameLimits {
    /// The first line and the fields together.
    pub header_bytes: usize,
    /// The number of fields.
    pub header_fields: usize,
    /// The path with its query.
    pub path_bytes: usize,
    /// The body.
    pub body_bytes: usize,
}

impl Default for FrameLimits {
    fn default() -> Self {
        Self {
            header_bytes: 64 * 1024,
            header_fields: 100,
            path_bytes: 2048,
            body_bytes: 8 * 1024 * 1024,
        }
    }
}

/// Bytes that are no message. Nothing after them can be trusted, so the connection must close.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{explanation}")]
pub struct FrameError {
    reason: &'static str,
    explanation: String,
}

impl FrameError {
    fn new(reason: &'static str, explanation: impl ToString) -> Self {
        Self { reason, explanation: explanation.to_string() }
    }

    fn line(explanation: impl ToString) -> Self {
        Self::new("invalid-request-line", explanation)
    }

    fn header(explanation: impl ToString) -> Self {
        Self::new("invalid-header", explanation)
    }
}

impl From<FrameError> for Failure {
    fn from(error: FrameError) -> Self {
        Self::new(400, error.reason, error.explanation)
    }
}

/// Takes [`Request`]s or [`Response`]s off the front of a buffer.
#[derive(Debug)]
pub struct Decoder<M> {
    limits: FrameLimits,
    /// How much of the head has been looked at, so that a trickle costs no more than a flood.
    scanned: usize,
    /// A message whose head is read, and the length of its body.
    awaiting_body: Option<(M, usize)>,
}

impl Decoder<Request> {
    /// The next request, or `None` until more bytes come.
    pub fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Request>, FrameError> {
        let path_bytes = self.limits.path_bytes;
        let message = self.next(buffer, |line, headers| {
            let (method, target) = line.split_once(' ').unwrap_or((line, ""));
            if target.len() > path_bytes {
                let explanation =
                    format!("the path is over {path_bytes} bytes; move its data to the body");
                return Err(FrameError::new("path-too-long", explanation));
            }
            let mut request = Request::new(method, target).map_err(FrameError::line)?;
            request.headers = headers;
            Ok(request)
        })?;
        Ok(message.map(|(mut request, body)| {
            request.body = body;
            request
        }))
    }
}

impl Decoder<Response> {
    /// The next response, or `None` until more bytes come.
    pub fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Response>, FrameError> {
        let message = self.next(buffer, |line, headers| {
            let code = line
                .split(' ')
                .next()
                .filter(|code| code.len() == 3)
                .and_then(|code| code.parse().ok())
                .filter(|code| *code >= 100);
            let status =
                code.ok_or_else(|| FrameError::line("the response line has no status code"))?;
            Ok(Response { status, headers, body: Bytes::new() })
        })?;
        Ok(message.map(|(response, body)| Response { body, ..response }))
    }
}

impl<M> Decoder<M> {
    /// A decoder at the start of a stream.
    pub fn new(limits: FrameLimits) -> Self {
        Self { limits, scanned: 0, awaiting_body: None }
    }

    /// The message whose head it has read and whose body it waits for.
    pub fn head(&self) -> Option<&M> {
        self.awaiting_body.as_ref().map(|(message, _)| message)
    }

    fn next(
        &mut self,
        buffer: &mut BytesMut,
        begin: impl FnOnce(&str, Headers) -> Result<M, FrameError>,
    ) -> Result<Option<(M, Bytes)>, FrameError> {
        if self.awaiting_body.is_none() {
            let Some((head_bytes, lines)) = self.scan_head(buffer)? else { return Ok(None) };
            let head = buffer.split_to(head_bytes);
            let line_end = head.iter().position(|&byte| byte == b'\n').unwrap_or_default();
            let line = head.get(VERSION.len()..line_end.saturating_sub(1)).unwrap_or_default();
            let line = str::from_utf8(line)
                .map_err(|_| FrameError::line("the first line is not UTF-8"))?;
            let (headers, body_bytes) = self.parse_fields(&head[line_end + 1..], lines - 2)?;
            self.awaiting_body = Some((begin(line, headers)?, body_bytes));
        }
        let whole = self.awaiting_body.take_if(|(_, length)| buffer.len() >= *length);
        Ok(whole.map(|(message, length)| (message, buffer.split_to(length).freeze())))
    }

    /// The head's length in bytes and lines, once its blank line has come.
    fn scan_head(&mut self, buffer: &[u8]) -> Result<Option<(usize, usize)>, FrameError> {
        if buffer.iter().zip(VERSION.bytes()).any(|(&got, wanted)| got != wanted) {
            return Err(FrameError::line(
                "a message begins with \"AGTP/1.0 \", then the method and the path",
            ));
        }
        let allowed = &buffer[..buffer.len().min(self.limits.header_bytes)];
        while let Some(offset) =
            allowed.get(self.scanned..).and_then(|rest| memchr::memchr(b'\n', rest))
        {
            self.scanned += offset + 1;
            let head = &allowed[..self.scanned];
            if !head.ends_with(b"\r\n") {
                return Err(FrameError::new(
                    "invalid-line-ending",
                    "a line ends in a bare LF; end each with CR LF",
                ));
            }
            if head.ends_with(b"\n\r\n") {
                self.scanned = 0;
                return Ok(Some((head.len(), memchr::memchr_iter(b'\n', head).count())));
            }
        }
        self.scanned = allowed.len();
        if allowed.len() == self.limits.header_bytes {
            let explanation =
                format!("the headers are over {} bytes; send fewer", self.limits.header_bytes);
            return Err(FrameError::new("header-too-large", explanation));
        }
        Ok(None)
    }

    fn parse_fields(&self, block: &[u8], count: usize) -> Result<(Headers, usize), FrameError> {
        if count > self.limits.header_fields {
            let explanation =
                format!("there are over {} headers; send fewer", self.limits.header_fields);
            return Err(FrameError::new("header-too-large", explanation));
        }
        let mut slots = vec![httparse::EMPTY_HEADER; count];
        let Ok(httparse::Status::Complete((_, fields))) =
            httparse::parse_headers(block, &mut slots)
        else {
            return Err(FrameError::header(
                "a header is malformed; write each as Name: value on one line",
            ));
        };
        let mut headers = Headers::with_room(fields.len());
        let mut body_bytes = None;
        for field in fields {
            let is = |name: &str| field.name.eq_ignore_ascii_case(name);
            let value =
                str::from_utf8(field.value).map_err(|_| Invalid::new("a header is not UTF-8"));
            let value = value.map_err(FrameError::header)?;
            if is(header::TRANSFER_ENCODING) {
                return Err(FrameError::header(
                    "AGTP has no Transfer-Encoding; send Content-Length",
                ));
            } else if is(header::CONTENT_LENGTH) {
                if body_bytes.replace(self.parse_length(value)?).is_some() {
                    return Err(FrameError::new(
                        "invalid-content-length",
                        "Content-Length appears twice; send one",
                    ));
                }
            } else if let Some(name) =
                SINGLE.iter().find(|name| is(name) && headers.get(name).is_some())
            {
                return Err(FrameError::header(format!("{name} appears twice; send one")));
            } else {
                headers.append(field.name, value).map_err(FrameError::header)?;
            }
        }
        Ok((headers, body_bytes.unwrap_or(0)))
    }

    fn parse_length(&self, value: &str) -> Result<usize, FrameError> {
        let value = value.trim_ascii();
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(FrameError::new(
                "invalid-content-length",
                "Content-Length is not a number; give the body's bytes",
            ));
        }
        value.parse().ok().filter(|&length| length <= self.limits.body_bytes).ok_or_else(|| {
            FrameError::new(
                "body-too-large",
                format!("the body is over {} bytes; send less", self.limits.body_bytes),
            )
        })
    }
}

#[cfg(test)]
mod tests;
